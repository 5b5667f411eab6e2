#include "generate/speculation/lookup.h"

#include <algorithm>

namespace pintpot {

Echo find_echo(std::span<const int32_t> tokens, std::span<const int32_t> source) {
  const auto ending = tokens.last(std::min(tokens.size(), Echo::kLongestMatch));
  Echo best;
  for (const std::span<const int32_t> text : {tokens, source}) {
    for (size_t end = text.size(); end-- > 1 && best.match < ending.size();) {
      if (text[end - 1] != ending.back()) continue;
      const auto before = text.first(end);
      const size_t match =
          std::mismatch(ending.rbegin(), ending.rend(), before.rbegin(), before.rend()).first - ending.rbegin();
      if (match > best.match) best = {match, text.subspan(end)};
    }
  }
  return best;
}

}  // namespace pintpot
