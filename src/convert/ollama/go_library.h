// What Jinja's filters do, written in Go's template language, which has no arithmetic and few string functions.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "util/json.h"

namespace pintpot::ollama {

/// Which white space is trimmed from one end of a text.
enum class Trim : uint8_t { kNothing, kNewlines, kSpace };

/// One of the ways in which chat templates print a list or an object.
struct JsonStyle {
  std::string_view name;
  /// The spacing after a comma or a colon.
  std::string_view space = " ";
  size_t indent = 0;
  bool is_python = false;

  /// The strings in `value` must hold only letters and digits.
  std::string print(const Json& value) const;
};

/// The first style is that of `tojson` with no arguments.
constexpr auto kJsonStyles = std::to_array<JsonStyle>({{.name = "json"},
                                                       {.name = "compact json", .space = ""},
                                                       {.name = "json by 2", .indent = 2},
                                                       {.name = "json by 4", .indent = 4},
                                                       {.name = "python", .is_python = true}});

/// The named templates that a template calls. The methods return the calls.
class GoLibrary {
 public:
  /// `name` gets a number if it is taken by another body.
  std::string call(std::string_view name, const std::string& body, std::string_view argument);

  std::string trimmed(std::string_view text, Trim left, Trim right);
  /// `json` is an expression that gives compact JSON, as Ollama's function of that name does.
  std::string styled(std::string_view json, const JsonStyle& style);
  /// Returns an empty string for a strftime format that holds more than the date.
  std::string today(std::string_view format);

  /// The definitions of all that `code` calls.
  std::string definitions_for(std::string_view code) const;

 private:
  struct Definition {
    std::string name;
    std::string body;
  };
  std::vector<Definition> definitions_;
};

// These return inline code, since a named template takes one argument and returns nothing.

/// From $tool, sets $tool_json, $function_json and $parameters_json.
std::string describe_tool();
/// Runs `body` with $key and $value for each argument of $call.
std::string for_each_argument(std::string_view body);

}  // namespace pintpot::ollama
