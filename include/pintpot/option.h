#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "pintpot/error.h"

// The types that options.h declares its options with. An option is a member of a group:
//
//   struct DetectionOptions : OptionGroup {
//     Option<double> threshold{this, "threshold", "Keep objects above this score", {.default_value = "0.5", .range =
//     {0, 1}}};
//   };
//
// Front ends list a group's options to make flags, help, config keys, keywords and request fields. Setting an option
// checks the value, so the engine only ever sees valid ones.
namespace pintpot {

enum class OptionType : uint8_t { kFlag, kInteger, kNumber, kSize, kText, kJsonObject, kFlagOrText, kList };

/// Whether a value may be a path. A leading `~` is then expanded, and a job keeps its outputs off its inputs.
enum class PathRole : uint8_t { kNone, kInput, kOutput, kOther };

/// Both ends are allowed.
struct Range {
  double low = -0x1p63;
  double high = 0x1p63;
};

struct OptionRules {
  /// As a user would type it. get() returns it while the option is unset.
  std::string_view default_value;
  /// What the help shows in its place, for a default that depends on the model, the machine or another option.
  std::string_view default_help;
  Range range;
  /// A value outside the range that leaves the option unset, as -1 does in transformers.
  std::string_view unset_by;
  /// Separated by spaces.
  std::string_view choices;
  /// The choices are only the common values, and the code that uses the option checks it.
  bool takes_other_values = false;
  PathRole path = PathRole::kNone;
  /// Narrows a text option to kJsonObject or kFlagOrText.
  std::optional<OptionType> type;
  /// The field by which a request to the server sets it, if one may.
  std::string_view request_field;
};

class AnyOption;

/// The base of a struct whose members are options. They register themselves, in the order of their declarations.
class OptionGroup {
 public:
  std::vector<AnyOption*> options();
  std::vector<const AnyOption*> options() const;
  /// Gives each unset option its value in `defaults`, which must be a group of the same type.
  void fill_from(const OptionGroup& defaults);

 private:
  friend class AnyOption;

  /// Offsets, unlike pointers, stay right in a copy of the group.
  std::vector<ptrdiff_t> offsets_;
};

/// An option as a front end sees it, whatever its type.
class AnyOption {
 public:
  virtual ~AnyOption() = default;

  /// Sets it from the text that a user typed, or adds that to a list. Throws InputError.
  virtual void parse(std::string_view text) = 0;
  /// Its value as parse() would read it: no text if it is unset, and several for a list.
  virtual std::vector<std::string> texts() const = 0;
  bool is_set() const { return !texts().empty(); }

  /// Its name, then any aliases.
  std::vector<std::string_view> names() const;
  std::vector<std::string_view> choices() const;
  /// Such as "auto or off" or "0 to 1". Empty if there is no limit worth showing.
  std::string allowed_values() const;
  std::string_view shown_default() const {
    return rules.default_help.empty() ? rules.default_value : rules.default_help;
  }
  /// The help, followed by the allowed values and the default.
  std::string description() const;

  const std::string_view name;
  const std::string_view help;
  const OptionType type;
  const OptionRules rules;

 protected:
  /// `all_names` are separated by spaces. All text must be literals.
  AnyOption(OptionGroup* group, std::string_view all_names, std::string_view help_text, OptionType own_type,
            const OptionRules& own_rules);
  AnyOption(const AnyOption&) = default;

 private:
  std::string_view names_;
};

/// An optional value: int64_t, double, std::string, or uint64_t for a size in bytes, typed like 512MiB.
template <class T>
class Option final : public AnyOption, public std::optional<T> {
 public:
  Option(OptionGroup* group, std::string_view all_names, std::string_view help_text, const OptionRules& own_rules = {});
  Option(const Option&) = default;

  /// Throws InputError for a value that breaks the rules.
  Option& operator=(std::optional<T> value);
  Option& operator=(const Option& other) {
    *this = other.given();
    return *this;
  }

  /// The value that was set, or else the declared default.
  T get() const;
  const std::optional<T>& given() const { return *this; }
  const T& operator*() const { return *given(); }
  const T* operator->() const { return &*given(); }

  void parse(std::string_view text) override;
  std::vector<std::string> texts() const override;

  // std::optional's own comparisons would take an Option for a plain value, which is never equal to an empty optional.
  friend bool operator==(const Option& one, const Option& other) { return one.given() == other.given(); }
  friend bool operator==(const Option& one, const std::optional<T>& other) { return one.given() == other; }
  template <class Value>
  friend bool operator==(const Option& one, const Value& value) {
    return one.given() == value;
  }
};

/// False unless it is set, or its default is "true".
class Flag final : public AnyOption {
 public:
  Flag(OptionGroup* group, std::string_view all_names, std::string_view help_text, const OptionRules& own_rules = {})
      : AnyOption(group, all_names, help_text, OptionType::kFlag, own_rules) {}
  Flag(const Flag&) = default;

  Flag& operator=(bool value) {
    value_ = value;
    return *this;
  }
  Flag& operator=(const Flag& other) {
    value_ = other.value_;
    return *this;
  }
  operator bool() const { return value_.value_or(rules.default_value == "true"); }

  void parse(std::string_view text) override;
  std::vector<std::string> texts() const override;

 private:
  std::optional<bool> value_;
};

/// Text that may be given several times.
class ListOption final : public AnyOption, public std::vector<std::string> {
 public:
  ListOption(OptionGroup* group, std::string_view all_names, std::string_view help_text,
             const OptionRules& own_rules = {})
      : AnyOption(group, all_names, help_text, OptionType::kList, own_rules) {}
  ListOption(const ListOption&) = default;

  using vector::operator=;
  ListOption& operator=(const ListOption& other) {
    vector::operator=(other);
    return *this;
  }

  void parse(std::string_view text) override;
  std::vector<std::string> texts() const override { return {begin(), end()}; }
};

/// For limits that depend on the model or on another option. Both throw InputError, which starts with `subject`.
void check_range(const Message& subject, std::optional<double> value, double low, double high);
void check_choice(const Message& subject, std::string_view value, std::string_view choices);

}  // namespace pintpot
