#include "text/tokenizer/pre_tokenizer.h"

#include <algorithm>
#include <utility>

#include "pintpot/error.h"
#include "text/tokenizer/byte_spelling.h"
#include "text/tokenizer/unicode.h"

namespace pintpot::tokenizing {

void PreTokenizer::add_split(Pattern pattern, Matches matches, bool invert) {
  steps_.emplace_back(Split{std::move(pattern), matches, invert});
}

void PreTokenizer::add_whitespace_split() { add_split(Pattern::regex(R"(\s+)"), Matches::kRemoved); }

void PreTokenizer::note_respelling() {
  // Each would multiply the length of the text.
  if (std::exchange(respells_, true)) {
    throw InputError("a second ByteLevel or Metaspace pre-tokenizer is not implemented");
  }
}

void PreTokenizer::add_byte_level(bool add_prefix_space, bool use_regex) {
  constexpr std::string_view kGpt2Words =
      R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
  note_respelling();
  if (add_prefix_space) steps_.emplace_back(MarkSpaces{" ", Prepend::kAlways});
  if (use_regex) add_split(Pattern::regex(kGpt2Words), Matches::kIsolated);
  steps_.emplace_back(SpellBytes{});
}

void PreTokenizer::add_metaspace(std::string_view mark, Prepend prepend, bool split) {
  note_respelling();
  steps_.emplace_back(MarkSpaces{std::string(mark), prepend});
  if (split) add_split(Pattern::literal(mark), Matches::kMergedWithNext);
}

void PreTokenizer::Split::operator()(Piece piece, Emit emit) const {
  // The text alternates between matches and gaps. Each stretch either extends the open word or starts the next.
  size_t word = 0;
  size_t done = 0;
  bool after_match = false;
  const auto advance = [&](size_t end, bool is_match) {
    const bool extends = (matches == Matches::kMergedWithPrevious && is_match && !after_match) ||
                         (matches == Matches::kMergedWithNext && !is_match && after_match) ||
                         (matches == Matches::kContiguous && is_match == after_match);
    if (!extends) {
      emit(piece.slice(word, done));
      word = matches == Matches::kRemoved && is_match ? end : done;
    }
    done = end;
    after_match = is_match;
  };
  pattern.for_each_match(piece.text, [&](size_t begin, size_t end) {
    if (begin > done) advance(begin, invert);
    advance(end, !invert);
  });
  if (done < piece.text.size()) advance(piece.text.size(), invert);
  emit(piece.slice(word, done));
}

void PreTokenizer::BertSplit::operator()(Piece piece, Emit emit) const {
  size_t word = 0;
  for (size_t offset = 0; offset < piece.text.size();) {
    const auto [code, size] = character_at(piece.text, offset);
    const bool is_punctuation = is_bert_punctuation(code);
    if (is_punctuation || is_space(code)) {
      emit(piece.slice(word, offset));
      word = offset + size;
      if (is_punctuation) emit(piece.slice(offset, word));
    }
    offset += size;
  }
  emit(piece.slice(word, piece.text.size()));
}

void PreTokenizer::MarkSpaces::operator()(Piece piece, Emit emit) const {
  const bool wants_prefix = prepend == Prepend::kAlways || (prepend == Prepend::kFirst && piece.is_first);
  std::string marked;
  marked.reserve(piece.text.size() + std::ranges::count(piece.text, ' ') * (mark.size() - 1) + mark.size());
  const bool has_prefix = piece.text.starts_with(' ') || piece.text.starts_with(mark);
  if ((wants_prefix && !has_prefix) || (prepend == Prepend::kStart && piece.is_first)) marked = mark;
  for (const char byte : piece.text) {
    if (byte == ' ') {
      marked += mark;
    } else {
      marked += byte;
    }
  }
  emit({marked, piece.is_first});
}

void PreTokenizer::SpellBytes::operator()(Piece piece, Emit emit) const {
  std::string spelled;
  append_byte_level(piece.text, spelled);
  emit({spelled, piece.is_first});
}

void PreTokenizer::run(size_t step, Piece piece, FunctionRef<void(std::string_view)> found) const {
  if (piece.text.empty()) return;
  if (step == steps_.size()) return found(piece.text);
  std::visit([&](const auto& apply) { apply(piece, [&](Piece part) { run(step + 1, part, found); }); }, steps_[step]);
}

uint64_t PreTokenizer::memory_bytes() const {
  uint64_t bytes = heap_bytes(steps_);
  for (const auto& step : steps_) {
    if (const auto* split = std::get_if<Split>(&step)) bytes += split->pattern.memory_bytes();
  }
  return bytes;
}

}  // namespace pintpot::tokenizing
