#include "command.h"
#include "pintpot/report.h"
#include "pintpot/system.h"
#include "pintpot/upload.h"

namespace pintpot::cli {
namespace {

class Rewrite : public Command {
 protected:
  Rewrite(CLI::App& program, Console& console, const std::string& name, const std::string& description)
      : Command(program, console, name, description) {
    bind_own("OUTPUT");
    flag_of(output_dir_)->required();
    bind(options_, "OUTPUT");
    bind(options_.gptq, "GPTQ");
    bind(upload_, "HUB");
  }

  void prepare() override {
    options_.output_dir = *output_dir_;
    // Failing to print a note must not lose the model.
    outlive_closed_pipes();
  }

  void write(std::unique_ptr<Job> job) {
    carry_out(*with_upload(std::move(job), Upload::kModel, upload_, options_.output_dir));
  }

  RewriteOptions options_;

 private:
  Option<std::string> output_dir_{
      this, "output_dir output o", "The folder of the new model", {.path = PathRole::kOutput}};
  UploadOptions upload_;
};

class Merge final : public Rewrite {
 public:
  Merge(CLI::App& program, Console& console)
      : Rewrite(program, console, "merge", "Write a model with its adapters merged in") {
    bind_own();
    flag_of(adapters_)->excludes(flag_of(model_.adapter));
  }

  void run() override {
    if (!adapters_.empty()) model_.adapter = adapters_;
    Model model(model_, console_);
    write(model.merge(options_, resources_));
  }

 private:
  ListOption adapters_{this, "ADAPTER", "Adapters to merge, in order", {.path = PathRole::kInput}};
};

class Convert : public Rewrite {
 public:
  Convert(CLI::App& program, Console& console, const std::string& name = "convert",
          const std::string& description = "Write a model as safetensors or GGUF, in another type or other shards")
      : Rewrite(program, console, name, description) {}

  void run() override {
    Model model(model_, console_);
    write(model.convert(options_, resources_));
  }
};

class Quantize final : public Convert {
 public:
  Quantize(CLI::App& program, Console& console)
      : Convert(program, console, "quantize", "Write a model in nf4, int8, gptq, or a GGUF type such as q4_k_m") {
    flag_of(options_.to)->required();
  }
};

class Inspect final : public Command {
 public:
  Inspect(CLI::App& program, Console& console)
      : Command(program, console, "inspect", "Describe a model or adapter, its memory needs and its problems") {}

  void run() override {
    const Inspection report = Model(model_, console_).inspect();
    console_.print(json_ ? inspection_as_json(report) : inspection_as_text(report));
  }
};

}  // namespace

void add_checkpoint_commands(CLI::App& program, Console& console, Commands& commands) {
  commands.push_back(std::make_unique<Inspect>(program, console));
  commands.push_back(std::make_unique<Merge>(program, console));
  commands.push_back(std::make_unique<Convert>(program, console));
  commands.push_back(std::make_unique<Quantize>(program, console));
}

}  // namespace pintpot::cli
