#include "text/tokenizer/bpe.h"

#include <algorithm>
#include <memory_resource>
#include <utility>

#include "pintpot/error.h"
#include "text/tokenizer/unicode.h"
#include "util/size.h"

namespace pintpot::tokenizing {
namespace {

constexpr uint32_t kNoMerge = HashIndex::kAbsent;

/// An array with a fast argmin. Each level holds the minima of blocks of the level below. A short word is one plain
/// scan, and a huge one costs O(log n) per merge, in far less memory than a heap.
class MinimumTree {
 public:
  MinimumTree(size_t size, std::pmr::memory_resource* memory) : values_(memory) {
    size_t total = 0;
    while (true) {
      starts_[levels_++] = total;
      total += round_up(size, kBlock);
      if (size <= kBlock) break;
      size = ceil_div(size, kBlock);
    }
    values_.assign(total, kNoMerge);
  }

  void set(size_t position, uint32_t value) {
    for (size_t level = 0; std::exchange(values_[starts_[level] + position], value) != value && level + 1 < levels_;) {
      position /= kBlock;
      value = least_of(block(level++, position));
    }
  }

  uint32_t least() const { return least_of(block(levels_ - 1, 0)); }

  size_t first_position_of_least(uint32_t least) const {
    size_t position = 0;
    for (size_t level = levels_; level-- > 0;) {
      const Block values = block(level, position);
      position = position * kBlock + (std::ranges::find(values, least) - values.begin());
    }
    return position;
  }

 private:
  static constexpr size_t kBlock = 16;
  using Block = std::span<const uint32_t, kBlock>;

  static uint32_t least_of(Block values) {
    uint32_t least = kNoMerge;
    for (const uint32_t value : values) least = std::min(least, value);
    return least;
  }

  Block block(size_t level, size_t index) const { return Block(&values_[starts_[level] + index * kBlock], kBlock); }

  std::pmr::vector<uint32_t> values_;
  std::array<size_t, 9> starts_;
  size_t levels_ = 0;
};

}  // namespace

Bpe::Bpe(const ModelTables& tables, const ModelOptions& options)
    : ranks_(tables.merges.size()),
      fallback_(tables.vocabulary, options),
      fuse_unknown_(options.fuse_unknown),
      ignore_merges_(options.ignore_merges) {
  const Vocabulary& vocabulary = tables.vocabulary;
  std::string text;
  merges_.reserve(tables.merges.size());
  for (const auto [left, right] : tables.merges) {
    text.assign(vocabulary.mentioned(left)).append(vocabulary.mentioned(right));
    const Merge merge{vocabulary.id_of_mentioned(left), vocabulary.id_of_mentioned(right), vocabulary.find(text)};
    if (merge.left == kNoToken || merge.right == kNoToken || merge.result == kNoToken) {
      throw InputError("the merge of '{}' and '{}' involves a token that is not in the vocabulary",
                       vocabulary.mentioned(left), vocabulary.mentioned(right));
    }
    ranks_[locate(merge.left, merge.right)] = merges_.size();
    merges_.push_back(merge);
  }
  for (char32_t code = 0; code < low_characters_.size(); ++code) {
    text.clear();
    append_character(code, text);
    low_characters_[code] = vocabulary.find(text);
  }
}

size_t Bpe::locate(TokenId left, TokenId right) const {
  return ranks_.locate(left * kMaxTokens + right,
                       [&](uint32_t rank) { return merges_[rank].left == left && merges_[rank].right == right; });
}

void Bpe::encode(std::string_view word, const Vocabulary& vocabulary, std::vector<TokenId>& ids) const {
  if (const TokenId whole = ignore_merges_ ? vocabulary.find(word) : kNoToken; whole != kNoToken) {
    ids.push_back(whole);
    return;
  }
  const size_t start = ids.size();
  append_characters(word, vocabulary, ids);
  if (ids.size() > start + 1) ids.resize(start + merge(std::span(ids).subspan(start)));
}

void Bpe::append_characters(std::string_view word, const Vocabulary& vocabulary, std::vector<TokenId>& ids) const {
  bool owes_unknown = false;
  for (size_t offset = 0; offset < word.size();) {
    const auto [code, size] = character_at(word, offset);
    const std::string_view character = word.substr(offset, size);
    offset += size;
    const TokenId id = code < low_characters_.size() ? low_characters_[code] : vocabulary.find(character);
    if (id != kNoToken) {
      if (std::exchange(owes_unknown, false)) ids.push_back(fallback_.unknown());
      ids.push_back(id);
    } else if (!fallback_.append_bytes(character, ids) && fallback_.has_unknown()) {
      if (std::exchange(owes_unknown, true) && !fuse_unknown_) ids.push_back(fallback_.unknown());
    }
  }
  if (owes_unknown) ids.push_back(fallback_.unknown());
}

size_t Bpe::merge(std::span<TokenId> tokens) const {
  std::array<std::byte, 2 * kKiB> stack;
  std::pmr::monotonic_buffer_resource memory(stack.data(), stack.size());
  const size_t size = tokens.size();
  // A token stays at the position of its first character. Its width is noted there and at its last.
  std::pmr::vector<uint32_t> widths(size, 1, &memory);
  MinimumTree ranks(size, &memory);  // of each token with the next
  for (size_t at = 0; at + 1 < size; ++at) ranks.set(at, rank(tokens[at], tokens[at + 1]));

  for (uint32_t best = ranks.least(); best != kNoMerge; best = ranks.least()) {
    const size_t left = ranks.first_position_of_least(best);
    const size_t right = left + widths[left];
    const size_t next = right + widths[right];
    tokens[left] = merges_[best].result;
    widths[left] = widths[next - 1] = next - left;
    ranks.set(right, kNoMerge);
    ranks.set(left, next < size ? rank(tokens[left], tokens[next]) : kNoMerge);
    if (left > 0) {
      const size_t previous = left - widths[left - 1];
      ranks.set(previous, rank(tokens[previous], tokens[left]));
    }
  }

  size_t count = 0;
  for (size_t at = 0; at < size; at += widths[at]) tokens[count++] = tokens[at];
  return count;
}

uint64_t Bpe::memory_bytes() const { return sizeof *this + heap_bytes(merges_) + ranks_.memory_bytes(); }

}  // namespace pintpot::tokenizing
