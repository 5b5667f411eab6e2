#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "util/function_ref.h"

namespace pintpot::tokenizing {

/// A fixed string or a regular expression to look for in UTF-8 text. For one thread at a time.
class Pattern {
 public:
  static Pattern literal(std::string_view text);
  /// `expression` is in Oniguruma's syntax. Throws InputError if it is wrong or has no exact counterpart in PCRE2.
  static Pattern regex(std::string_view expression);

  /// Calls found(begin, end) for each match in turn.
  void for_each_match(std::string_view text, FunctionRef<void(size_t, size_t)> found) const;

  uint64_t memory_bytes() const;

 private:
  struct Compiled;

  std::string literal_;
  std::shared_ptr<const Compiled> compiled_;
};

}  // namespace pintpot::tokenizing
