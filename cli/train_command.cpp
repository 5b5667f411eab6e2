#include "command.h"
#include "config_file.h"
#include "pintpot/processes.h"
#include "pintpot/report.h"
#include "pintpot/system.h"
#include "pintpot/upload.h"

namespace pintpot::cli {
namespace {

class TrainingPrinter final : public TrainingListener {
 public:
  TrainingPrinter(Console& console, bool json) : console_(console), json_(json) {}

  void on_preview(const RowPreview& row) override {
    console_.print(json_ ? preview_as_json(row) : preview_as_text(row));
  }

  void on_start() override { catch_stop_signals(); }
  bool wants_stop() override { return stop_was_signalled() || has_lost_stdout_; }

  void on_step(uint64_t /*step*/, uint64_t /*total_steps*/, double loss) override {
    console_.status = std::format("rows, loss {:.4f}", loss);
  }

  void on_report(const TrainingReport& report) override {
    try {
      console_.print_above_bar(json_ ? report.as_json() : training_report_as_text(report));
    } catch (const Error& error) {
      // Ctrl-C also ends a pipe's reader, and that is not worth a note.
      if (!std::exchange(has_lost_stdout_, true) && !stop_was_signalled()) console_.note(error.message);
    }
  }

  /// Once reports cannot be printed, the run saves and stops as it does on SIGHUP.
  bool has_lost_stdout() const { return has_lost_stdout_; }

 private:
  Console& console_;
  bool json_;
  bool has_lost_stdout_ = false;
};

class Train final : public Command {
 public:
  Train(CLI::App& program, Console& console) : Command(program, console, "train", "Tune a LoRA adapter") {
    flag_of(model_name_)->required(false);
    bind_own("TRAINING");
    bind(options_, "TRAINING");
    bind(format_, "ROWS");
    bind(inference_, "PROMPTS");
    bind(upload_, "HUB");
  }

  bool runs_on_ranks() const override { return true; }

  void prepare() override {
    if (config_) apply_config_file(*config_, *this);
    options_.output_dir = output_dir_.get();
    if (model_name_.get().empty()) throw InputError("name the MODEL to tune");
    if (!data_) throw InputError("give the rows to learn from with --data");
    if (options_.output_dir.empty() && !plan_ && !options_.preview)
      throw InputError("name the adapter's folder with -o");
    if (!options_.preview) outlive_closed_pipes();
    if (data_ == "-" && eval_data_ == "-") throw InputError("--data and --eval-data cannot both be stdin");
    if (std::error_code no_file; std::filesystem::is_regular_file(config_.value_or(""), no_file)) {
      options_.other_inputs.push_back(*config_);
    } else if (config_ && processes_to_start(resources_) > 0) {
      throw InputError("each of --num-processes reads --config, so that must be a file and not a pipe");
    }
  }

  void run() override {
    const auto rows = rows_named(*data_, format_);
    const RowFormat eval_format = format_.for_evaluation(eval_split_, !eval_data_ || eval_data_ == data_);
    const auto eval_rows = eval_data_ || eval_split_ ? rows_named(eval_data_.value_or(*data_), eval_format) : nullptr;
    Model model(model_, console_);
    TrainingPrinter printer(console_, json_);
    auto job = model.train(*rows, eval_rows.get(), options_, inference_, resources_, printer);
    carry_out(*with_upload(std::move(job), Upload::kAdapter, upload_, options_.preview ? "" : options_.output_dir));
    if (printer.has_lost_stdout() && !stop_was_signalled()) {
      throw Error("the last reports were not printed, but {} is whole and has them in its log", options_.output_dir);
    }
  }

 private:
  Option<std::string> data_{this, "data dataset_name", kRowsHelp, {.path = PathRole::kInput}};
  Option<std::string> eval_data_{this, "eval_data", "Rows to evaluate on", {.path = PathRole::kInput}};
  Option<std::string> eval_split_{this, "eval_split", "The split to evaluate on, of --eval-data or else --data"};
  Option<std::string> output_dir_{
      this, "output_dir output o", "The folder of the new adapter", {.path = PathRole::kOutput}};
  Option<std::string> config_{
      this, "config", "A YAML file of options, with `model` for MODEL; flags override it", {.path = PathRole::kInput}};
  TrainingOptions options_;
  UploadOptions upload_;
  RowFormat format_;
  InferenceOptions inference_;
};

}  // namespace

void add_training_commands(CLI::App& program, Console& console, Commands& commands) {
  commands.push_back(std::make_unique<Train>(program, console));
}

}  // namespace pintpot::cli
