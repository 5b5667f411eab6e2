#pragma once

#include <optional>

#include "runtime/memory/sequence.h"

namespace pintpot {

struct Verdict {
  /// Nothing to end the sequence before this position.
  std::optional<int32_t> token;
  bool is_last = false;
};

/// Goes through the logits of a sequence's last computed rows with `choose(scores, tokens so far)`. A token that is
/// already there, as a guess, stays only if it is the one chosen; else it is taken back with all after it.
template <class Choose>
void choose_along(Sequence& sequence, const Matrix& logits, const Choose& choose) {
  size_t length = sequence.computed - logits.rows + 1;
  for (size_t r = 0; r < logits.rows; ++r, ++length) {
    const Verdict verdict = choose(std::span(logits.row<float>(r), logits.columns),
                                   std::span<const int32_t>(sequence.tokens).first(length));
    if (!verdict.is_last && length < sequence.tokens.size() && sequence.tokens[length] == verdict.token) continue;
    sequence.tokens.resize(length);
    sequence.forget_from(length);
    if (verdict.token) sequence.tokens.push_back(*verdict.token);
    return;
  }
}

}  // namespace pintpot
