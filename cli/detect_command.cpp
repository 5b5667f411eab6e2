#include "command.h"
#include "pintpot/report.h"

namespace pintpot::cli {
namespace {

class Detect final : public Command {
 public:
  Detect(CLI::App& program, Console& console) : Command(program, console, "detect", "Find objects in images") {
    bind_own();
    bind(options_, "DETECTION");
  }

  void run() override {
    Model model(model_, console_);
    carry_out(*model.detect({images_.begin(), images_.end()}, options_, resources_, [&](const Detection& found) {
      console_.print_above_bar(json_ ? detection_as_json(found) : detection_as_text(found));
    }));
  }

 private:
  ListOption images_{
      this, "IMAGE", "JPEG, PNG or PPM files, folders of them, or - for a stream on stdin", {.path = PathRole::kInput}};
  DetectionOptions options_;
};

}  // namespace

void add_detect_command(CLI::App& program, Console& console, Commands& commands) {
  commands.push_back(std::make_unique<Detect>(program, console));
}

}  // namespace pintpot::cli
