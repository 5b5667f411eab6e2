#include "command.h"
#include "os/signals.h"
#include "pintpot/report.h"
#include "pintpot/upload.h"

namespace pintpot::cli {
namespace {

class Rewrite : public Command {
 protected:
  Rewrite(CLI::App& program, Console& console, const std::string& name, const std::string& description)
      : Command(program, console, name, description) {
    app_.add_option("-o,--output-dir,--output", options_.output_dir, "The folder of the new model")
        ->required()
        ->group("OUTPUT");
    bind(options_, "OUTPUT");
    bind_upload(upload_);
  }

  /// A note that nobody reads is no reason to lose the model.
  void prepare() override { outlive_closed_pipes(); }

  void write(std::unique_ptr<Job> job) {
    carry_out(*with_upload(std::move(job), Upload::kModel, upload_, options_.output_dir));
  }

  RewriteOptions options_;

 private:
  UploadOptions upload_;
};

class Merge final : public Rewrite {
 public:
  Merge(CLI::App& program, Console& console)
      : Rewrite(program, console, "merge", "Write a model with its adapters folded in") {
    app_.add_option("ADAPTER", adapters_, "Applied in turn")->excludes("--adapter");
  }

  void run() override {
    if (!adapters_.empty()) model_.adapter = adapters_;
    Model model(model_, console_);
    write(model.merge(options_, resources_));
  }

 private:
  std::vector<std::string> adapters_;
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
    app_.get_option("--to")->required();
  }
};

class Inspect final : public Command {
 public:
  Inspect(CLI::App& program, Console& console)
      : Command(program, console, "inspect",
                "Say what a model or adapter is, what it needs and what is wrong with it") {}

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
