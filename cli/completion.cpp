#include "completion.h"

#include <format>
#include <map>

#include "pintpot/json.h"

namespace pintpot::cli {
namespace {

struct Completion {
  /// With its dashes.
  std::string name;
  std::string help;
  bool takes_value;
  /// Separated by spaces.
  std::string_view choices;
};

std::string_view choices_of(const CLI::Option* flag, const Commands& commands) {
  for (const auto& command : commands) {
    const auto found = std::ranges::find(command->bindings(), flag, &Binding::flag);
    if (found != command->bindings().end()) return found->option->rules.choices;
  }
  return "";
}

std::vector<Completion> flags_of(const CLI::App& command, const Commands& commands) {
  std::vector<Completion> flags;
  for (const CLI::Option* flag : command.get_options()) {
    const auto add = [&](const std::string& name) {
      flags.push_back({name, flag->get_description(), flag->get_items_expected_max() > 0, choices_of(flag, commands)});
    };
    for (const std::string& name : flag->get_lnames()) add("--" + name);
    for (const std::string& name : flag->get_snames()) add("-" + name);
  }
  return flags;
}

std::vector<const CLI::App*> commands_of(const CLI::App& program) {
  return program.get_subcommands([](const CLI::App* command) { return !command->get_group().empty(); });
}

std::string with_backslashes(std::string_view text, std::string_view special) {
  std::string escaped;
  for (const char c : text)
    escaped += special.find(c) == std::string_view::npos ? std::string{c} : std::string{'\\', c};
  return escaped;
}

std::string bash_script(const CLI::App& program, const Commands& commands) {
  std::string choice_cases, flag_cases;
  const auto names_of = [&](const CLI::App& command) {
    std::string names;
    for (const Completion& flag : flags_of(command, commands)) {
      names += flag.name + ' ';
      if (flag.choices.empty()) continue;
      choice_cases += std::format("    '{} {}') names='{}' ;;\n", command.get_name(), flag.name, flag.choices);
    }
    return names;
  };
  std::string first = names_of(program);
  for (const CLI::App* command : commands_of(program)) {
    first += command->get_name() + ' ';
    flag_cases += std::format("      {}) names='{}' ;;\n", command->get_name(), names_of(*command));
  }
  return std::format(R"(_pintpot() {{
  local word=${{COMP_WORDS[COMP_CWORD]}} names=
  if ((COMP_CWORD == 1)); then
    names='{}'
  elif [[ $word == -* ]]; then
    case ${{COMP_WORDS[1]}} in
{}    esac
  fi
  case "${{COMP_WORDS[1]}} ${{COMP_WORDS[COMP_CWORD - 1]}}" in
{}  esac
  mapfile -t COMPREPLY < <(compgen -W "$names" -- "$word")
}}
complete -o default -F _pintpot pintpot
)",
                     first, flag_cases, choice_cases);
}

std::string zsh_script(const CLI::App& program, const Commands& commands) {
  const auto word = [](std::string_view text) {
    std::string quoted = "'";
    for (const char c : text) quoted += c == '\'' ? R"('\'')" : std::string{c};
    return quoted + "'";
  };
  const auto specifications = [&](const CLI::App& command) {
    std::string words;
    for (const Completion& flag : flags_of(command, commands)) {
      const bool may_join = flag.takes_value && flag.name.starts_with("--");
      const std::string value = flag.choices.empty() ? ":value:_files" : std::format(":value:({})", flag.choices);
      words += " \\\n      " + word(std::format("*{}{}[{}]{}", flag.name, may_join ? "=" : "",
                                                with_backslashes(flag.help, "\\[]:"), flag.takes_value ? value : ""));
    }
    return words;
  };
  std::string names, cases;
  for (const CLI::App* command : commands_of(program)) {
    names += "\n    " + word(command->get_name() + ':' + command->get_description());
    cases +=
        std::format("    {}) _arguments '*:argument:_files'{} ;;\n", command->get_name(), specifications(*command));
  }
  return std::format(R"(#compdef pintpot
_pintpot() {{
  local -a subcommands=({})
  if ((CURRENT == 2)); then
    _arguments '1:command:{{_describe command subcommands}}'{}
    return
  fi
  shift words
  ((CURRENT--))
  case $words[1] in
{}  esac
}}
if [[ $funcstack[1] == _pintpot ]]; then _pintpot "$@"; else compdef _pintpot pintpot; fi
)",
                     names, specifications(program), cases);
}

std::string fish_script(const CLI::App& program, const Commands& commands) {
  std::string script;
  const auto add = [&](std::string_view condition, std::string_view what, std::string_view help) {
    script += std::format("complete -c pintpot -n '{}' {} -d '{}'\n", condition, what, with_backslashes(help, "\\'"));
  };
  const auto add_flags = [&](std::string_view condition, const CLI::App& command) {
    for (const Completion& flag : flags_of(command, commands)) {
      const std::string name = flag.name.starts_with("--") ? "-l " + flag.name.substr(2) : "-s " + flag.name.substr(1);
      const std::string value = flag.choices.empty() ? " -r" : std::format(" -x -a '{}'", flag.choices);
      add(condition, flag.takes_value ? name + value : name, flag.help);
    }
  };
  add_flags("__fish_use_subcommand", program);
  for (const CLI::App* command : commands_of(program)) {
    add("__fish_use_subcommand", "-f -a " + command->get_name(), command->get_description());
    add_flags("__fish_seen_subcommand_from " + command->get_name(), *command);
  }
  return script;
}

}  // namespace

void add_completion_command(CLI::App& program, Console& console, const Commands& commands) {
  static const std::map<std::string, std::string (*)(const CLI::App&, const Commands&)> kScripts = {
      {"bash", bash_script}, {"fish", fish_script}, {"zsh", zsh_script}};
  CLI::App& command = *program.add_subcommand("completion", "Print a script that completes commands and options");
  const auto print = [&](const std::string& shell) {
    const auto script = kScripts.find(shell);
    if (script == kScripts.end()) throw CLI::ValidationError("SHELL must be bash, zsh or fish");
    console.print(script->second(program, commands));
  };
  command.add_option_function<std::string>("SHELL", print, "bash, zsh or fish")->required();
}

void add_option_listing_command(CLI::App& program, Console& console, const Commands& commands) {
  program.add_subcommand("options")->group("")->callback([&] {
    for (const auto& command : commands) {
      for (const auto& [option, flag] : command->bindings()) {
        if (flag->get_positional()) continue;
        const Json line = {{"command", command->app().get_name()},
                           {"section", flag->get_group()},
                           {"names", option->names()},
                           {"placeholder", option->type == OptionType::kFlag ? "" : flag->get_type_name()},
                           {"help", option->help},
                           {"allowed", option->allowed_values()},
                           {"default", option->shown_default()},
                           {"default_value", option->rules.default_value},
                           {"request_field", option->rules.request_field}};
        console.print(dump_json(line) + '\n');
      }
    }
  });
}

}  // namespace pintpot::cli
