#include "pintpot/option.h"

#include "pintpot/json.h"
#include "pintpot/system.h"
#include "util/strings.h"

namespace pintpot {
namespace {

const ErrorFields kInvalidValue{.kind = ErrorKind::kInvalidValue};

std::vector<std::string_view> words_in(std::string_view text) {
  std::vector<std::string_view> words;
  while (!text.empty()) {
    words.push_back(text.substr(0, text.find(' ')));
    text.remove_prefix(std::min(text.size(), words.back().size() + 1));
  }
  return words;
}

template <class T>
T value_from(const AnyOption& option, std::string_view text) {
  if constexpr (std::is_same_v<T, std::string>) {
    return option.rules.path == PathRole::kNone ? std::string(text) : expand_home(std::string(text));
  } else if constexpr (std::is_same_v<T, uint64_t>) {
    return naming(Message::of_option(option.name), [&] { return parse_size(text); });
  } else {
    if (const auto number = parse_number<T>(text)) return *number;
    throw InputError(kInvalidValue, "{} takes a {}number, not '{}'", Message::of_option(option.name),
                     std::is_integral_v<T> ? "whole " : "", text);
  }
}

}  // namespace

void check_range(const Message& subject, std::optional<double> value, double low, double high) {
  if (!value || (*value >= low && *value <= high)) return;
  if (high == Range().high)
    throw InputError(kInvalidValue, "{} must be at least {}, not {:.15g}", subject, low, *value);
  throw InputError(kInvalidValue, "{} must be from {:.15g} to {:.15g}, not {:.15g}", subject, low, high, *value);
}

void check_choice(const Message& subject, std::string_view value, std::string_view choices) {
  const std::vector<std::string_view> words = words_in(choices);
  if (std::ranges::count(words, value) > 0) return;
  throw InputError(kInvalidValue, "{} {} is not supported; the choices are {}", subject, value, comma_list(words));
}

std::vector<AnyOption*> OptionGroup::options() {
  std::vector<AnyOption*> all;
  all.reserve(offsets_.size());
  for (const ptrdiff_t offset : offsets_) {
    all.push_back(reinterpret_cast<AnyOption*>(reinterpret_cast<char*>(this) + offset));
  }
  return all;
}

std::vector<const AnyOption*> OptionGroup::options() const {
  const std::vector<AnyOption*> all = const_cast<OptionGroup*>(this)->options();
  return {all.begin(), all.end()};
}

void OptionGroup::fill_from(const OptionGroup& defaults) {
  const std::vector<AnyOption*> own = options();
  const std::vector<const AnyOption*> others = defaults.options();
  for (size_t i = 0; i < own.size(); ++i) {
    if (own[i]->is_set()) continue;
    for (const std::string& text : others[i]->texts()) own[i]->parse(text);
  }
}

AnyOption::AnyOption(OptionGroup* group, std::string_view all_names, std::string_view help_text, OptionType own_type,
                     const OptionRules& own_rules)
    : name(all_names.substr(0, all_names.find(' '))),
      help(help_text),
      type(own_rules.type.value_or(own_type)),
      rules(own_rules),
      names_(all_names) {
  group->offsets_.push_back(reinterpret_cast<char*>(this) - reinterpret_cast<char*>(group));
}

std::vector<std::string_view> AnyOption::names() const { return words_in(names_); }
std::vector<std::string_view> AnyOption::choices() const { return words_in(rules.choices); }

std::string AnyOption::allowed_values() const {
  // A higher limit only guards against overflow.
  constexpr double kHighestShown = 1000;
  if (!rules.choices.empty()) return comma_list(choices()) + (rules.takes_other_values ? ", ..." : "");
  return rules.range.high <= kHighestShown ? std::format("{:g} to {:g}", rules.range.low, rules.range.high) : "";
}

std::string AnyOption::description() const {
  std::string facts = allowed_values();
  if (!shown_default().empty()) facts += std::format("{}default: {}", facts.empty() ? "" : "; ", shown_default());
  return facts.empty() ? std::string(help) : std::format("{} ({})", help, facts);
}

template <class T>
Option<T>::Option(OptionGroup* group, std::string_view all_names, std::string_view help_text,
                  const OptionRules& own_rules)
    : AnyOption(group, all_names, help_text,
                std::is_same_v<T, int64_t>    ? OptionType::kInteger
                : std::is_same_v<T, double>   ? OptionType::kNumber
                : std::is_same_v<T, uint64_t> ? OptionType::kSize
                                              : OptionType::kText,
                own_rules) {}

template <class T>
Option<T>& Option<T>::operator=(std::optional<T> value) {
  const std::string text = value ? std::format("{}", *value) : "";
  if (!rules.unset_by.empty() && text == rules.unset_by) value.reset();
  if (value) {
    const Message subject = Message::of_option(name);
    if constexpr (std::is_arithmetic_v<T>) check_range(subject, value, rules.range.low, rules.range.high);
    if (!rules.choices.empty() && !rules.takes_other_values) check_choice(subject, text, rules.choices);
    if (type == OptionType::kJsonObject &&
        !naming(subject, [&] { return parse_json(text, "its value"); }).is_object()) {
      throw InputError(kInvalidValue, "{} must be a JSON object", subject);
    }
  }
  std::optional<T>::operator=(std::move(value));
  return *this;
}

template <class T>
T Option<T>::get() const {
  return given() ? *given() : value_from<T>(*this, rules.default_value);
}

template <class T>
void Option<T>::parse(std::string_view text) {
  *this = value_from<T>(*this, text);
}

template <class T>
std::vector<std::string> Option<T>::texts() const {
  return given() ? std::vector{std::format("{}", *given())} : std::vector<std::string>();
}

template class Option<int64_t>;
template class Option<uint64_t>;
template class Option<double>;
template class Option<std::string>;

void Flag::parse(std::string_view text) {
  check_choice(Message::of_option(name), text, "true false");
  value_ = text == "true";
}

std::vector<std::string> Flag::texts() const {
  return value_ ? std::vector{std::format("{}", *value_)} : std::vector<std::string>();
}

void ListOption::parse(std::string_view text) { push_back(value_from<std::string>(*this, text)); }

}  // namespace pintpot
