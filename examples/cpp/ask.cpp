// ask MODEL QUESTION: prints the answer as it is written, inside 64 MiB.
#include <pintpot/model.h>
#include <pintpot/system.h>

#include <iostream>
#include <utility>

namespace {

class Printer final : public pintpot::GenerationListener {
 public:
  void on_text(std::string_view piece) override { std::cout << piece << std::flush; }
  void on_answer(const pintpot::Generation& /*answer*/) override { std::cout << '\n'; }
};

class Question final : public pintpot::RowSource {
 public:
  explicit Question(std::string text) : row_(pintpot::Row{.prompt = std::move(text)}) {}
  std::optional<pintpot::Row> next() override { return std::exchange(row_, std::nullopt); }

 private:
  std::optional<pintpot::Row> row_;
};

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: ask MODEL QUESTION\n";
    return 2;
  }
  pintpot::own_process();
  try {
    pintpot::Progress silence;
    pintpot::Model model({.model = argv[1]}, silence);
    Question question(argv[2]);
    Printer printer;
    // A job borrows what it is made from.
    pintpot::GenerationOptions generation;
    generation.max_new_tokens = 16;
    generation.temperature = 0;
    const pintpot::InferenceOptions inference;
    pintpot::ResourceOptions resources;
    resources.memory = 64 * pintpot::kMiB;
    model.generate(&question, generation, inference, resources, printer)->run();
  } catch (const pintpot::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
