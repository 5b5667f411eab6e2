#include "pintpot/error.h"

#include <algorithm>
#include <array>

#include "util/strings.h"

namespace pintpot {
namespace {

using namespace std::string_view_literals;

// In an encoded message these enclose an option's name, or its name, a space and its value. No path holds a NUL.
constexpr std::string_view kOptionStart = "\0<"sv;
constexpr std::string_view kOptionEnd = "\0>"sv;

std::string with_replaced(std::string_view text, char from, char to) {
  std::string result(text);
  std::ranges::replace(result, from, to);
  return result;
}

}  // namespace

Message Message::of_option(std::string_view name) { return std::format("{}{}{}", kOptionStart, name, kOptionEnd); }

std::string Message::as_flag(std::string_view option, std::string_view value) {
  return std::format("--{}{}{}", with_replaced(option, '_', '-'), value.empty() ? "" : " ", value);
}

std::string Message::mark_options(std::string_view markup) {
  std::string marked;
  for (size_t start = 0; (start = markup.find("--")) != kNowhere;) {
    size_t end = std::min(markup.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-", start), markup.size());
    std::string option = with_replaced(markup.substr(start + 2, end - start - 2), '-', '_');
    if (markup.substr(end).starts_with(" {}")) {
      const size_t value_end = std::min(markup.find_first_of(" ,.:;)", end + 1), markup.size());
      option += markup.substr(end, value_end - end);
      end = value_end;
    }
    // Other programs' flags are written with a sign, as in `srun --mpi=pmi2`.
    const bool is_option = !option.empty() && !markup.substr(end).starts_with('=');
    marked += markup.substr(0, is_option ? start : end);
    if (is_option) marked += of_option(option).encoded_;
    markup.remove_prefix(end);
  }
  return marked += markup;
}

std::string Message::text(const Speller& spell) const {
  std::string result;
  std::string_view rest = encoded_;
  for (size_t start = 0, end = 0; (end = rest.find(kOptionEnd, start = rest.find(kOptionStart))) != kNowhere;) {
    const std::string_view option = rest.substr(0, end).substr(start + kOptionStart.size());
    const size_t space = option.find(' ');
    result += rest.substr(0, start);
    result += spell(option.substr(0, space), space == kNowhere ? "" : option.substr(space + 1));
    rest.remove_prefix(end + kOptionEnd.size());
  }
  return result += rest;
}

std::string Message::first_option() const {
  std::string first;
  text([&](std::string_view option, std::string_view /*value*/) { return first.empty() ? first = option : first; });
  return first;
}

std::string_view name_of(ErrorKind kind) {
  constexpr std::array kNames = {
      "", "invalid_value", "not_found", "context_length_exceeded", "unknown_columns", "budget_too_small"};
  return kNames.at(static_cast<size_t>(kind));
}

Error::Error(Message text, ErrorFields about)
    : std::runtime_error(text.text()), message(std::move(text)), fields(std::move(about)) {
  if (fields.option.empty()) fields.option = message.first_option();
}

InputError InputError::within(const Message& origin) const {
  ErrorFields about = fields;
  if (std::string option = origin.first_option(); !option.empty()) about.option = std::move(option);
  return {about, "{}{}{}", origin, origin.encoded().empty() ? "" : ": ", message};
}

}  // namespace pintpot
