#pragma once

#include <string_view>
#include <vector>

namespace pintpot {

/// A text cut into sentences. It is gaps[0], sentences[0], gaps[1], ..., gaps.back(), all views into it.
struct Sentences {
  /// None is empty, has white space at an end, or holds a line break.
  std::vector<std::string_view> sentences;
  /// White space and line breaks. A gap is empty after a full stop that needs no space, such as "。".
  std::vector<std::string_view> gaps;
};

/// Cuts at every line break and after each sentence's terminator and closing quotes. In doubt it does not cut: not
/// after an initial or a common abbreviation, in a number, or before a lowercase word.
/// Throws InputError if `text` is not UTF-8.
Sentences split_sentences(std::string_view text);

}  // namespace pintpot
