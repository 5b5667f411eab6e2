#include "text/tokenizer/unigram.h"

#include <algorithm>
#include <utility>

#include "pintpot/error.h"
#include "text/tokenizer/unicode.h"

namespace pintpot::tokenizing {
namespace {

constexpr double kUnknownPenalty = 10;

/// A Viterbi entry: the best segmentation of the word up to some offset, identified by its last token.
struct Spelling {
  double score = 0;
  TokenId id = kNoToken;
  uint32_t size = 0;
};

}  // namespace

Unigram::Unigram(const ModelTables& tables, const ModelOptions& options)
    : scores_(tables.scores), fallback_(tables.vocabulary, options) {
  const Vocabulary& vocabulary = tables.vocabulary;
  if (scores_.empty() || scores_.size() != vocabulary.count() || std::cmp_not_equal(scores_.size(), vocabulary.end())) {
    throw InputError("a Unigram vocabulary must be a list of tokens, each with its score");
  }
  unknown_score_ = std::ranges::min(scores_) - kUnknownPenalty;
  tokens_ = PrefixTree(scores_.size(), [&](uint32_t id) { return *vocabulary.token(id); });
}

void Unigram::encode(std::string_view word, const Vocabulary& vocabulary, std::vector<TokenId>& ids) const {
  std::vector<Spelling> best(word.size() + 1);
  for (size_t start = 0; start < word.size();) {
    const auto offer = [&](TokenId id, uint32_t size, double score) {
      score += best[start].score;
      Spelling& rival = best[start + size];
      if (rival.size == 0 || score > rival.score) rival = {score, id, size};
    };
    const size_t character_size = character_at(word, start).size;
    bool is_known = false;
    tokens_.for_each_prefix(word.substr(start), [&](TokenId id, size_t size) {
      offer(id, size, scores_[id]);
      is_known |= size == character_size;
    });
    if (!is_known) offer(kNoToken, character_size, unknown_score_);
    start += character_size;
  }

  // The best path is traced from the end, and then reversed.
  const auto is_unknown_at = [&](size_t end) { return best[end].id == kNoToken || fallback_.is_unknown(best[end].id); };
  const size_t first = ids.size();
  for (size_t end = word.size(), start = end; end > 0; end = start) {
    if (!is_unknown_at(end)) {
      ids.push_back(best[end].id);
      start -= best[end].size;
      continue;
    }
    while (start > 0 && is_unknown_at(start)) start -= best[start].size;
    const std::string_view unknown = word.substr(start, end - start);
    const size_t bytes = ids.size();
    if (const TokenId id = vocabulary.find(unknown); id != kNoToken) {
      ids.push_back(id);
    } else if (fallback_.append_bytes(unknown, ids)) {
      std::reverse(ids.begin() + bytes, ids.end());
    } else {
      ids.push_back(fallback_.unknown());
    }
  }
  std::reverse(ids.begin() + first, ids.end());
}

uint64_t Unigram::memory_bytes() const { return sizeof *this + heap_bytes(scores_) + tokens_.memory_bytes(); }

}  // namespace pintpot::tokenizing
