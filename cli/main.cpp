#include <fcntl.h>
#include <unistd.h>

#include <iostream>

#include "command.h"
#include "completion.h"
#include "os/mpi/mpiexec.h"
#include "pintpot/model.h"
#include "pintpot/version.h"
#include "usage.h"

namespace pintpot::cli {
namespace {

enum ExitStatus { kDone = 0, kFailed = 1, kBadInput = 2, kBudgetTooSmall = 3 };

/// Lets every option be spelt with underscores, as Python spells it. CLI11 wants the arguments last to first.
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
  for (const auto& command : commands) command->watch_paths();
  const CLI::App& completion = add_completion_command(program, console);
  try {
    program.parse(arguments_with_dashes(program, arguments));
  } catch (const CLI::Success& request) {
    return program.exit(request);
  } catch (const CLI::ParseError& error) {
    throw InputError("{}", explain_misuse(program, error));
  }
  if (completion.parsed()) return kDone;
  for (const auto& command : commands) {
    if (command->was_chosen()) return command->execute().value_or(kDone);
  }
  std::cerr << program.help();
  return kBadInput;
}

/// Otherwise the next file to be opened would take a closed stream's place, and get what is written to that.
/// Results that have nowhere to go must still fail, so stdout cannot be written.
void fill_closed_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", stream == STDERR_FILENO ? O_WRONLY : O_RDONLY);
  }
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
  cli::fill_closed_streams();
  own_process();
  const StartedRank process(std::span(argv, argc));
  return process.ending_with(cli::run_and_report(process.arguments()));
}
