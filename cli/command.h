#pragma once

#include <CLI/CLI.hpp>
#include <algorithm>
#include <memory>

#include "console.h"
#include "pintpot/job.h"
#include "pintpot/options.h"

namespace pintpot::cli {

/// One subcommand: it binds its options, and runs once they are parsed.
class Command {
 public:
  virtual ~Command() = default;

  bool was_chosen() const { return app_.parsed(); }
  virtual void run() = 0;

 protected:
  /// Adds MODEL and the options of every command.
  Command(CLI::App& program, Console& console, const std::string& name, const std::string& description);

  /// Makes a flag of each option that `options` declares.
  template <class Options>
  void bind(Options& options, const std::string& group) {
    options.declare([&]<class Field>(std::string name, Field& field, const std::string& help) {
      std::ranges::replace(name, '_', '-');
      if constexpr (std::is_same_v<Field, bool>) {
        app_.add_flag("--" + name, field, help)->group(group);
      } else {
        app_.add_option("--" + name, field, help)->group(group)->allow_extra_args(false);
      }
    });
  }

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
};

using Commands = std::vector<std::unique_ptr<Command>>;

void add_inference_commands(CLI::App& program, Console& console, Commands& commands);
void add_checkpoint_commands(CLI::App& program, Console& console, Commands& commands);

}  // namespace pintpot::cli
