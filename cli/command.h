#pragma once

#include <CLI/CLI.hpp>
#include <memory>

#include "console.h"
#include "pintpot/job.h"
#include "pintpot/options.h"
#include "pintpot/row.h"

namespace pintpot::cli {

constexpr std::string_view kRowsHelp =
    "A JSON, CSV, TSV, Parquet or text file, a folder, a Hub data set, or - for stdin";

/// A declared option, and the flag or argument that was made of it.
struct Binding {
  AnyOption* option;
  CLI::Option* flag;
};

/// One subcommand: it binds groups of options, and runs once they are parsed. It is itself the group of the options
/// that only the command line has. A name in upper case declares a positional argument, and a single letter a short
/// flag.
class Command : protected OptionGroup {
 public:
  virtual ~Command() = default;

  const CLI::App& app() const { return app_; }
  const std::vector<Binding>& bindings() const { return bindings_; }
  /// Returns an exit status if it started other processes to do the work.
  std::optional<int> execute();

 protected:
  /// Binds MODEL and the options of every command.
  Command(CLI::App& program, Console& console, const std::string& name, const std::string& description);

  /// Completes the options and checks how they combine.
  virtual void prepare() {}
  virtual bool runs_on_ranks() const { return false; }
  virtual void run() = 0;

  /// Makes a flag of each of the group's options that has none yet, in this section of the help.
  void bind(OptionGroup& group, const std::string& section);
  /// Binds the options that are members of the command itself.
  void bind_own(const std::string& section = "GENERAL") { bind(*this, section); }
  CLI::Option* flag_of(const AnyOption& option) const;

  /// Opens rows for a job of this command, and shows a count while they are read.
  std::unique_ptr<RowSource> rows_named(const std::string& name, const RowFormat& format) const;
  /// Prints the job's plan if --plan is set, and otherwise runs it and prints the closing line.
  void carry_out(Job& job);

  CLI::App& app_;
  Console& console_;
  ModelOptions model_;
  ResourceOptions resources_;

  Option<std::string> model_name_{this, "MODEL", "A folder, a weights file or a Hub id", {.path = PathRole::kInput}};
  Flag plan_{this, "plan", "Print the memory plan, the smallest budget and a time estimate; run nothing"};
  Flag json_{this, "json", "Print JSON Lines"};

 private:
  Flag quiet_{this, "quiet", "Show no progress and no closing line"};
  Option<std::string> stats_{
      this, "stats", "Write counts, times and peak memory to this JSON file", {.path = PathRole::kOther}};

  std::vector<Binding> bindings_;
};

using Commands = std::vector<std::unique_ptr<Command>>;

void add_inference_commands(CLI::App& program, Console& console, Commands& commands);
void add_checkpoint_commands(CLI::App& program, Console& console, Commands& commands);
void add_detect_command(CLI::App& program, Console& console, Commands& commands);
void add_serve_command(CLI::App& program, Console& console, Commands& commands);
void add_training_commands(CLI::App& program, Console& console, Commands& commands);

}  // namespace pintpot::cli
