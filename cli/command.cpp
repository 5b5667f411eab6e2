#include "command.h"

#include "pintpot/processes.h"
#include "pintpot/report.h"

namespace pintpot::cli {
namespace {

/// How the help shows an option's value.
const char* placeholder_of(const AnyOption& option) {
  switch (option.type) {
    case OptionType::kFlag:
      return "";
    case OptionType::kInteger:
      return "N";
    case OptionType::kNumber:
      return "NUMBER";
    case OptionType::kSize:
      return "SIZE";
    case OptionType::kJsonObject:
      return "JSON";
    case OptionType::kFlagOrText:
      return "[TEXT]";
    case OptionType::kList:
      return "TEXT...";
    case OptionType::kText:
      break;
  }
  return "TEXT";
}

CLI::Option* add_flag(CLI::App& app, AnyOption& option) {
  const bool is_positional = std::isupper(option.name.front()) != 0;
  std::string names;
  for (const std::string_view name : option.names()) {
    names += is_positional ? std::string(name) : name.size() == 1 ? std::format("-{}", name) : Message::as_flag(name);
    names += ',';
  }
  names.pop_back();
  if (option.type == OptionType::kFlag) {
    const auto set = [&option](int64_t count) { option.parse(count > 0 ? "true" : "false"); };
    return app.add_flag_function(names, set, option.description());
  }
  if (is_positional && option.type == OptionType::kList) {
    const auto add_all = [&option](const std::vector<std::string>& texts) {
      for (const std::string& text : texts) option.parse(text);
    };
    return app.add_option_function<std::vector<std::string>>(names, add_all, option.description());
  }
  // The value is taken exactly as typed. CLI11's own conversions read `[a,b]` as a list, 010 as octal and "" as unset.
  const auto set = [&option](const std::string& text) { option.parse(text); };
  CLI::Option* flag = app.add_option_function<std::string>(names, set, option.description())->trigger_on_parse();
  if (option.type == OptionType::kFlagOrText) flag->expected(0, 1);
  return flag->type_name(placeholder_of(option));
}

}  // namespace

Command::Command(CLI::App& program, Console& console, const std::string& name, const std::string& description)
    : app_(*program.add_subcommand(name, description)), console_(console) {
  app_.get_help_ptr()->group("GENERAL");
  bind_own();
  flag_of(model_name_)->required();
  bind(model_, "MODEL");
  bind(resources_, "RESOURCES");
}

void Command::bind(OptionGroup& group, const std::string& section) {
  for (AnyOption* option : group.options()) {
    if (flag_of(*option) == nullptr) bindings_.push_back({option, add_flag(app_, *option)->group(section)});
  }
}

CLI::Option* Command::flag_of(const AnyOption& option) const {
  const auto found = std::ranges::find(bindings_, &option, &Binding::option);
  return found == bindings_.end() ? nullptr : found->flag;
}

std::optional<int> Command::execute() {
  std::exception_ptr failure;
  try {
    prepare();
  } catch (const Error&) {
    // Under a launcher the other ranks would wait for this one, so it must join them before it fails.
    if (!runs_on_ranks() || processes_to_start(resources_) > 0) throw;
    failure = std::current_exception();
  }
  model_.model = model_name_.get();
  console_.quiet = quiet_;
  if (!runs_on_ranks()) {
    run();
  } else if (const size_t count = processes_to_start(resources_)) {
    return run_as_ranks(count);
  } else {
    on_every_rank(resources_, [&](size_t rank) {
      console_.is_mute = rank > 0;
      if (rank > 0) stats_.reset();
      if (failure) std::rethrow_exception(failure);
      run();
    });
  }
  return std::nullopt;
}

std::unique_ptr<RowSource> Command::rows_named(const std::string& name, const RowFormat& format) const {
  // Often enough to show progress, but too seldom to disturb a few typed rows.
  constexpr uint64_t kRowsBetweenCounts = 64;
  const std::shared_ptr<RowSource> rows = runs_on_ranks() ? open_rows_on_every_rank(name, format, resources_, &console_)
                                                          : open_rows(name, format, &console_);
  return std::make_unique<WatchedRows>(*rows, [this, owned = rows, count = uint64_t{0}](const Row& /*row*/) mutable {
    if (++count % kRowsBetweenCounts == 0) console_.count("reading rows", count);
  });
}

void Command::carry_out(Job& job) {
  if (plan_) return console_.print(json_ ? plan_as_json(job.plan()) : plan_as_text(job.plan()));
  std::vector<const AnyOption*> all(bindings_.size());
  std::ranges::transform(bindings_, all.begin(), &Binding::option);
  const JobSummary summary = stats_.get().empty() ? job.run() : run_with_stats(job, *stats_, all);
  if (summary.update) console_.print(json_ ? survival_as_json(*summary.update) : survival_as_text(*summary.update));
  console_.tell(closing_line(summary));
}

}  // namespace pintpot::cli
