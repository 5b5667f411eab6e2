#pragma once

#include <map>
#include <set>

#include "pintpot/session.h"
#include "util/json.h"

namespace pintpot {

/// Reads the calls that models write, in each family's notation.
class Toolbox {
 public:
  /// `tools` is a list of functions' schemas, each perhaps wrapped as {"function": ...}.
  explicit Toolbox(const Json& tools);

  bool has(std::string_view name) const { return text_parameters_.contains(name); }

  /// Whether `text` begins like a call that has no mark before it. Nothing if it is too short to tell.
  std::optional<bool> opens_bare_call(std::string_view text) const;

  /// Parses the text between a call's marks. Returns no call unless all of it is well formed.
  std::vector<ToolCall> read(std::string_view text) const;
  /// Parses a call whose name is known. `arguments` should be a JSON object.
  static std::vector<ToolCall> read_arguments(std::string_view name, std::string_view arguments);

 private:
  struct Tags {
    std::string_view before_key, after_key, before_value, after_value;
  };

  std::vector<ToolCall> read_tagged(std::string_view name, std::string_view text, const Tags& tags) const;

  /// Each function's schema. Tags hold values unquoted, so only the schema tells "7" from 7.
  std::map<std::string, std::set<std::string, std::less<>>, std::less<>> text_parameters_;
};

}  // namespace pintpot
