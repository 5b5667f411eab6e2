#pragma once

#include <CLI/CLI.hpp>
#include <algorithm>
#include <charconv>
#include <memory>

#include "console.h"
#include "pintpot/error.h"
#include "pintpot/job.h"
#include "pintpot/options.h"
#include "pintpot/row.h"
#include "setup/files/job_files.h"

namespace pintpot::cli {

constexpr const char* kRowsHelp =
    "Rows: a JSON, CSV, TSV, Parquet or text file, a folder, a Hub data set, or - for stdin";

/// How the help shows the value of an option that may be repeated.
constexpr const char* kRepeatedText = "TEXT...";

/// Spells declared names as flags: "top_p" as "--top-p".
std::string flags_for(std::string_view names);

/// One subcommand: it binds its options, and runs once they are parsed.
class Command {
 public:
  virtual ~Command() = default;

  /// Makes `~` the home folder in every option that names a path, and notes the job's files. Call it once all are
  /// bound.
  void watch_paths();
  bool was_chosen() const { return app_.parsed(); }
  /// Returns the exit status, if that is of other processes which have done the work.
  std::optional<int> execute();

 protected:
  /// Completes the options and checks them.
  virtual void prepare() {}
  virtual bool can_share_its_rows() const { return false; }
  virtual void run() = 0;
  /// `name`'s rows, for a job of this command.
  std::unique_ptr<RowSource> rows_named(const std::string& name, const RowFormat& format) const;

  /// Adds MODEL and the options of every command.
  Command(CLI::App& program, Console& console, const std::string& name, const std::string& description);

  /// Makes a flag of each option that `options` declares.
  template <class Options>
  std::vector<CLI::Option*> bind(Options& options, const std::string& group) {
    std::vector<CLI::Option*> bound;
    options.declare([&]<class Field>(std::string_view names, Field& field, const std::string& help) {
      if constexpr (std::is_same_v<Field, bool>) {
        bound.push_back(app_.add_flag(flags_for(names), field, help)->group(group));
      } else {
        bound.push_back(bind_text(flags_for(names), field, help)->group(group));
      }
    });
    return bound;
  }

  /// Takes the value exactly as typed. CLI11's own conversions read `[a,b]` as a list, 010 as octal and "" as unset.
  template <class Field>
  CLI::Option* bind_text(const std::string& name, Field& field, const std::string& help) {
    using Value = Field::value_type;
    const auto take = [name = name.substr(0, name.find(',')), &field](const std::string& text) {
      if constexpr (std::is_arithmetic_v<Value>) {
        const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), field.emplace());
        if (error != std::errc() || end != text.data() + text.size()) {
          throw InputError("{} takes a {}number, not '{}'", name, std::is_integral_v<Value> ? "whole " : "", text);
        }
      } else if constexpr (requires { field.push_back(text); }) {
        field.push_back(text);
      } else {
        field = text;
      }
    };
    return app_.add_option_function<std::string>(name, take, help)
        ->trigger_on_parse()
        ->type_name(std::is_arithmetic_v<Value>                 ? "NUMBER"
                    : std::is_same_v<Field, std::vector<Value>> ? kRepeatedText
                                                                : "TEXT");
  }

  void bind_upload(UploadOptions& options);

  /// Prints the job's plan if --plan is set, and otherwise runs it and prints the closing line.
  void carry_out(Job& job);

  CLI::App& app_;
  Console& console_;
  ModelOptions model_;
  ResourceOptions resources_;
  bool plan_ = false;
  bool json_ = false;

 private:
  std::string stats_path_;
  JobFiles files_;
};

using Commands = std::vector<std::unique_ptr<Command>>;

void add_inference_commands(CLI::App& program, Console& console, Commands& commands);
void add_checkpoint_commands(CLI::App& program, Console& console, Commands& commands);
void add_detect_command(CLI::App& program, Console& console, Commands& commands);
void add_serve_command(CLI::App& program, Console& console, Commands& commands);
void add_training_commands(CLI::App& program, Console& console, Commands& commands);

}  // namespace pintpot::cli
