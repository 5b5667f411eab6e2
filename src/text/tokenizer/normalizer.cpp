#include "text/tokenizer/normalizer.h"

#include <utility>

#include "pintpot/error.h"
#include "text/tokenizer/unicode.h"

namespace pintpot::tokenizing {
namespace {

/// Applies one step to `input`. Each may stop once `result` exceeds `limit`.
struct Rewriter {
  Piece& input;
  size_t limit;
  std::string& result;

  void operator()(NormalForm form) const { append_normal_form(form, input.text, limit, result); }

  void operator()(const CharacterMap& map) const { map.append_mapped(input.text, limit, result); }

  void operator()(CharacterRule rule) const { append_rewritten(rule, input.text, result); }

  void operator()(const Normalizer::Prepend& step) const { result.append(step.prefix).append(input.text); }

  void operator()(const Normalizer::Replace& step) const {
    size_t done = 0;
    step.pattern.for_each_match(input.text, [&](size_t begin, size_t end) {
      if (result.size() > limit) return;
      if (begin == 0 && end > 0 && step.content.empty()) input.is_first = false;
      result.append(input.text, done, begin - done).append(step.content);
      done = end;
    });
    result.append(input.text, done);
  }

  void operator()(const Normalizer::Strip& step) const {
    if (step.left) input = input.slice(skip_spaces(input.text, 0), input.text.size());
    result = step.right ? trim_trailing_spaces(input.text) : input.text;
  }
};

}  // namespace

void Normalizer::add_bert(bool clean_text, bool handle_chinese_chars, bool strip_accents, bool lowercase) {
  if (clean_text) steps.emplace_back(CharacterRule::kCleanText);
  if (handle_chinese_chars) steps.emplace_back(CharacterRule::kSpaceChinese);
  if (strip_accents) {
    steps.emplace_back(NormalForm::kNfd);
    steps.emplace_back(CharacterRule::kStripMarks);
  }
  if (lowercase) steps.emplace_back(CharacterRule::kLowercase);
}

Piece Normalizer::apply(Piece piece, size_t limit, std::string& storage) const {
  for (const Step& step : steps) {
    if (piece.text.empty()) break;
    std::string result;
    result.reserve(piece.text.size());
    std::visit(Rewriter{piece, limit, result}, step);
    if (result.size() > limit) {
      throw InputError("normalizing this text makes it more than {} times as long, which is the limit", kMaxGrowth);
    }
    storage = std::move(result);
    piece.text = storage;
  }
  return piece;
}

uint64_t Normalizer::memory_bytes() const {
  uint64_t bytes = heap_bytes(steps);
  for (const Step& step : steps) {
    if (const auto* map = std::get_if<CharacterMap>(&step)) bytes += map->memory_bytes();
    if (const auto* prepend = std::get_if<Prepend>(&step)) bytes += heap_bytes(prepend->prefix);
    if (const auto* replace = std::get_if<Replace>(&step)) {
      bytes += replace->pattern.memory_bytes() + heap_bytes(replace->content);
    }
  }
  return bytes;
}

}  // namespace pintpot::tokenizing
