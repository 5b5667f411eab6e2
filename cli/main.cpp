#include <iostream>

#include "command.h"
#include "completion.h"
#include "pintpot/processes.h"
#include "pintpot/system.h"
#include "pintpot/version.h"
#include "usage.h"

namespace pintpot::cli {
namespace {

enum ExitStatus { kDone = 0, kFailed = 1, kBadInput = 2, kBudgetTooSmall = 3 };

/// Lets every option be spelled with underscores, as Python spells it. CLI11 wants the arguments last to first.
std::vector<std::string> arguments_with_dashes(CLI::App& program, std::span<char*> given) {
  std::vector<std::string> arguments(given.rbegin(), given.rend());
  for (std::string& argument : arguments) {
    std::string name = argument.substr(0, argument.find('='));
    std::ranges::replace(name, '_', '-');
    const auto has_option = [&](CLI::App* command) { return command->get_option_no_throw(name) != nullptr; };
    if (name.starts_with("--") && !program.get_subcommands(has_option).empty()) argument.replace(0, name.size(), name);
  }
  return arguments;
}

int run(std::span<char*> arguments, Console& console) {
  CLI::App program("Runs Hugging Face checkpoints of any size inside one memory budget.", "pintpot");
  program.set_version_flag("--version", std::format("pintpot {}", version()));
  program.require_subcommand(0, 1);
  lay_out_help(program);
  Commands commands;
  add_inference_commands(program, console, commands);
  add_serve_command(program, console, commands);
  add_detect_command(program, console, commands);
  add_training_commands(program, console, commands);
  add_checkpoint_commands(program, console, commands);
  add_completion_command(program, console, commands);
  add_option_listing_command(program, console, commands);
  try {
    program.parse(arguments_with_dashes(program, arguments));
  } catch (const CLI::Success& request) {
    return program.exit(request);
  } catch (const CLI::ParseError& error) {
    throw InputError("{}", explain_misuse(program, error));
  }
  for (const auto& command : commands) {
    if (command->app().parsed()) return command->execute().value_or(kDone);
  }
  // The commands that describe the program have run during parsing.
  if (!program.get_subcommands().empty()) return kDone;
  std::cerr << program.help();
  return kBadInput;
}

int run_and_report(std::span<char*> arguments) {
  Console console;
  try {
    return run(arguments, console);
  } catch (const std::exception& error) {
    console.note(std::format("error: {}", error.what()));
    if (dynamic_cast<const BudgetError*>(&error) != nullptr) return kBudgetTooSmall;
    return dynamic_cast<const InputError*>(&error) != nullptr ? kBadInput : kFailed;
  }
}

}  // namespace
}  // namespace pintpot::cli

int main(int argc, char** argv) {
  using namespace pintpot;
  own_process();
  const StartedRank process(std::span(argv, argc));
  return process.ending_with(cli::run_and_report(process.arguments()));
}
