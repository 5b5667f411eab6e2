#pragma once

#include <cstdint>
#include <format>
#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

namespace pintpot {

class Message;

/// The format string of a Message, whose arguments may be Messages too.
template <class... Args>
using MessageFormat =
    std::format_string<std::conditional_t<std::is_same_v<Args, Message>, std::string, const Args&>...>;

/// Text for the user. In a literal or a format string, `--name` and `--name {}` are markup for an option and its value,
/// which each front end spells in its own way. Run-time strings, such as paths and rows, are never taken as markup.
class Message {
 public:
  /// Takes an option's declared name, such as "top_p", and its value or an empty string.
  using Speller = std::function<std::string(std::string_view option, std::string_view value)>;

  template <size_t Size>
  Message(const char (&literal)[Size]) : encoded_(mark_options(literal)) {}
  template <std::convertible_to<std::string_view> Text>
  Message(const Text& text) : encoded_(text) {}
  template <class... Args>
  static Message format(MessageFormat<Args...> text, const Args&... args) {
    return std::vformat(mark_options(text.get()), std::make_format_args(argument(args)...));
  }

  /// With options spelled as command-line flags.
  std::string text() const { return text(as_flag); }
  std::string text(const Speller& spell) const;
  /// The first option that it names, or an empty string.
  std::string first_option() const;
  /// Constructing a Message from this, as in another process, gives the same message.
  const std::string& encoded() const { return encoded_; }

  /// Spells "top_p" and "0.9" as "--top-p 0.9".
  static std::string as_flag(std::string_view option, std::string_view value = "");
  /// A message that only names this option.
  static Message of_option(std::string_view name);

 private:
  static std::string mark_options(std::string_view markup);
  template <class T>
  static const auto& argument(const T& value) {
    if constexpr (std::is_same_v<T, Message>) {
      return value.encoded_;
    } else {
      return value;
    }
  }

  std::string encoded_;
};

/// The failures that a caller may want to tell apart, beyond an error's class.
enum class ErrorKind : uint8_t {
  kOther,
  /// A value of the wrong type, out of range, or not among the choices.
  kInvalidValue,
  kNotFound,
  /// A row or a conversation does not fit in the context.
  kContextLength,
  /// A record's columns match no known kind of row.
  kUnknownColumns,
  kBudgetTooSmall,
};

/// Such as "invalid_value". Empty for kOther.
std::string_view name_of(ErrorKind kind);

/// What an error is about. A field that does not apply is empty.
struct ErrorFields {
  ErrorKind kind = ErrorKind::kOther;
  /// The declared name of the option to change. It defaults to the first one that the message's markup names.
  std::string option;
  /// The file or folder at fault.
  std::string path;

  bool operator==(const ErrorFields&) const = default;
};

/// A job failed for a reason outside its input, such as a full disk. The command exits with 1.
class Error : public std::runtime_error {
 public:
  template <class... Args>
  explicit Error(MessageFormat<Args...> text, const Args&... args) : Error(Message::format(text, args...), {}) {}
  template <class... Args>
  Error(const ErrorFields& about, MessageFormat<Args...> text, const Args&... args)
      : Error(Message::format(text, args...), about) {}

  Message message;
  ErrorFields fields;

 private:
  Error(Message text, ErrorFields about);
};

/// A bad argument or file. The command exits with 2.
class InputError : public Error {
 public:
  using Error::Error;

  /// The same error with `origin` in front of its message, unless that is empty.
  InputError within(const Message& origin) const;
};

/// Calls `body`, and puts `origin`, such as an option or a file's line, in front of any InputError from it.
template <class Origin, class Body>
auto naming(const Origin& origin, const Body& body) {
  try {
    return body();
  } catch (const InputError& error) {
    throw error.within(origin);
  }
}

/// The job cannot fit in the budget that `fields.option` names. The command exits with 3.
class BudgetError : public Error {
 public:
  template <class... Args>
  BudgetError(uint64_t minimum, MessageFormat<Args...> text, const Args&... args)
      : Error({.kind = ErrorKind::kBudgetTooSmall}, text, args...), minimum_memory_bytes(minimum) {}

  /// The smallest budget that runs the job.
  uint64_t minimum_memory_bytes;
};

}  // namespace pintpot
