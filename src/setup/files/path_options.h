#pragma once

#include <algorithm>
#include <array>
#include <string_view>

// The options and arguments that may name a file or a folder, each by its first name, in lower case.
namespace pintpot {

inline bool names_an_input(std::string_view option) {
  constexpr auto kInputs =
      std::to_array<std::string_view>({"model", "adapter", "base", "draft_model", "against", "init_adapter", "input",
                                       "data", "eval_data", "calibration", "config", "chat_template", "image"});
  return std::ranges::count(kInputs, option) > 0;
}

inline bool names_an_output(std::string_view option) {
  constexpr auto kOutputs = std::to_array<std::string_view>({"output_dir", "draw", "scratch", "stats"});
  return std::ranges::count(kOutputs, option) > 0;
}

inline bool names_a_path(std::string_view option) { return names_an_input(option) || names_an_output(option); }

}  // namespace pintpot
