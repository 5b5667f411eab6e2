#include "usage.h"

#include <algorithm>
#include <format>

#include "pintpot/strings.h"

namespace pintpot::cli {
namespace {

constexpr const char* kExamples = R"(
EXAMPLES:
    pintpot run HuggingFaceTB/SmolLM2-135M-Instruct "Hello" --memory 64MiB
    pintpot train HuggingFaceTB/SmolLM2-135M-Instruct --data chats.jsonl -o lora
    pintpot merge lora -o merged

`pintpot COMMAND --help` lists a command's options.
)";

class HelpLayout final : public CLI::Formatter {
 public:
  HelpLayout() {
    right_column_width(49);
    enable_footer_formatting(false);
    label("SUBCOMMAND", "COMMAND");
  }

  /// Omits the options that it needs or excludes. An error names those when they matter.
  std::string make_option_opts(const CLI::Option* option) const override {
    const bool shows_type = option->get_type_size() != 0 && !option->get_positional();
    return (shows_type ? " " + option->get_type_name() : "") + (option->get_required() ? " (required)" : "");
  }

  std::string make_footer(const CLI::App* app) const override { return app->get_parent() == nullptr ? kExamples : ""; }
};

/// Empty unless one of `known` is so near that `typed` may be a typo for it.
std::string suggestion_for(std::string_view typed, const std::vector<std::string>& known) {
  const auto nearest =
      std::ranges::min_element(known, {}, [&](const std::string& name) { return edit_distance(typed, name); });
  const bool is_near = nearest != known.end() && edit_distance(typed, *nearest) <= (typed.size() + 1) / 3;
  return is_near ? std::format("; did you mean {}?", *nearest) : ".";
}

std::string explain_extra(const CLI::App& app, const std::string& extra) {
  std::vector<std::string> known;
  if (extra.starts_with('-')) {
    for (const CLI::Option* option : app.get_options()) {
      for (const std::string& name : option->get_lnames()) known.push_back("--" + name);
    }
    const std::string name = extra.substr(0, extra.find('='));
    return std::format("{} has no option {}{}", app.get_name(), name, suggestion_for(name, known));
  }
  if (app.get_parent() != nullptr) {
    return std::format("'{}' is an extra argument; text with spaces needs quotes.", extra);
  }
  for (const CLI::App* command : app.get_subcommands({})) known.push_back(command->get_name());
  return std::format("there is no command '{}'{}", extra, suggestion_for(extra, known));
}

}  // namespace

void lay_out_help(CLI::App& program) {
  program.formatter(std::make_shared<HelpLayout>());
  program.group("COMMANDS");
}

std::string explain_misuse(const CLI::App& program, const CLI::ParseError& error) {
  const std::vector<CLI::App*> chosen = program.get_subcommands();
  const CLI::App& app = chosen.empty() || !program.remaining().empty() ? program : *chosen.front();
  // An unknown option is the likeliest cause of any other complaint, since its value is taken for an argument.
  std::vector<std::string> extras = app.remaining();
  std::erase(extras, "--");
  if (app.get_parent() != nullptr) {
    std::ranges::stable_partition(extras, [](const std::string& extra) { return extra.starts_with('-'); });
  }
  return std::format("{} See `pintpot {}--help`",
                     extras.empty() ? std::format("{}.", error.what()) : explain_extra(app, excerpt(extras.front())),
                     app.get_parent() == nullptr ? "" : app.get_name() + " ");
}

}  // namespace pintpot::cli
