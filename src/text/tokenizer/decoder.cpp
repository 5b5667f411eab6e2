#include "text/tokenizer/decoder.h"

#include <algorithm>
#include <utility>

#include "pintpot/error.h"
#include "text/tokenizer/byte_spelling.h"
#include "text/tokenizer/unicode.h"

namespace pintpot::tokenizing {

void Decoder::require_tokens(std::string_view step) const {
  if (fused_) throw InputError("the decoder {} is not implemented after one that joins the tokens", step);
}

void Decoder::add_byte_level() {
  require_tokens("ByteLevel");
  steps_.emplace_back(ByteLevel{});
  add_fuse();
}

void Decoder::add_byte_fallback() {
  require_tokens("ByteFallback");
  steps_.emplace_back(ByteFallback{});
}

void Decoder::add_metaspace(std::string_view mark, bool drops_first) {
  require_tokens("Metaspace");
  steps_.emplace_back(Replace{.pattern = std::string(mark), .content = " ", .erases_next = drops_first});
}

void Decoder::add_replace(std::string_view pattern, std::string_view content) {
  if (pattern.empty()) throw InputError("the decoder Replace has an empty pattern");
  if (content.size() > pattern.size()) throw InputError("a decoder Replace that lengthens the text is not implemented");
  steps_.emplace_back(Replace{std::string(pattern), std::string(content), fused_});
}

void Decoder::add_strip(std::string_view character, size_t count) {
  steps_.emplace_back(Strip{{}, std::string(character), count, fused_});
}

void Decoder::add_join_with_spaces() { steps_.emplace_back(Join{}); }

void Decoder::add_word_piece(std::string_view subword_prefix, bool cleans_up) {
  require_tokens("WordPiece");
  steps_.emplace_back(Join{.subword_prefix = std::string(subword_prefix)});
  if (!cleans_up) return;
  add_clean_up();
  add_replace(" do not", " don't");
}

void Decoder::add_clean_up() {
  for (const std::string_view spaced : {" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"}) {
    add_replace(spaced, trim_trailing_spaces(spaced.substr(1)));
  }
}

void Decoder::ByteLevel::push(std::string_view token, Emit emit) {
  append_bytes_of_byte_level(token, unfinished);
  std::string text;
  drain_utf8(unfinished, text);
  emit(text);
}

void Decoder::ByteLevel::finish(Emit emit) {
  if (!unfinished.empty()) emit(kReplacementCharacter);
  unfinished.clear();
}

void Decoder::ByteFallback::push(std::string_view token, Emit emit) {
  if (const auto byte = parse_byte_token(token)) return run.push_back(*byte);
  finish(emit);
  emit(token);
}

void Decoder::ByteFallback::finish(Emit emit) {
  if (run.empty()) return;
  if (is_utf8(run)) {
    emit(run);
  } else {
    for (size_t i = 0; i < run.size(); ++i) emit(kReplacementCharacter);
  }
  run.clear();
}

void Decoder::ByteFallback::forget(Emit emit) {
  std::string text;
  drain_utf8(run, text);
  if (!text.empty()) emit(text);
}

void Decoder::Replace::push(std::string_view token, Emit emit) {
  held += token;
  const std::string_view replacement = std::exchange(erases_next, false) ? std::string_view() : content;
  std::string_view rest = held;
  std::string text;
  for (size_t at = 0; (at = rest.find(pattern)) != std::string_view::npos; rest.remove_prefix(at + pattern.size())) {
    text.append(rest, 0, at).append(replacement);
  }
  size_t undecided = across_tokens ? std::min(rest.size(), pattern.size() - 1) : 0;
  while (!rest.ends_with(std::string_view(pattern).substr(0, undecided))) --undecided;
  text.append(rest, 0, rest.size() - undecided);
  held.erase(0, held.size() - undecided);
  emit(text);
}

void Decoder::Replace::finish(Emit emit) {
  if (!held.empty()) emit(std::exchange(held, {}));
}

void Decoder::Strip::push(std::string_view token, Emit emit) {
  size_t left = count;
  for (; left > 0 && token.starts_with(character); --left) token.remove_prefix(character.size());
  if (across_tokens) count = token.empty() ? left : 0;
  emit(token);
}

void Decoder::Join::push(std::string_view token, Emit emit) {
  if (!std::exchange(started, true)) return emit(token);
  if (subword_prefix && token.starts_with(*subword_prefix)) return emit(token.substr(subword_prefix->size()));
  emit(std::string(" ").append(token));
}

void Decoder::run(size_t step, std::string_view token, std::string& text) {
  if (step == steps_.size()) {
    text += token;
    return;
  }
  const auto pass_on = [&](std::string_view output) { run(step + 1, output, text); };
  std::visit([&](auto& current) { current.push(token, pass_on); }, steps_[step]);
}

void Decoder::push(std::string_view token, std::string& text) { run(0, token, text); }

void Decoder::finish(std::string& text) {
  for (size_t step = 0; step < steps_.size(); ++step) {
    const auto pass_on = [&](std::string_view output) { run(step + 1, output, text); };
    std::visit([&](auto& current) { current.finish(pass_on); }, steps_[step]);
  }
}

void Decoder::forget() {
  std::string dropped;
  for (size_t step = 0; step < steps_.size(); ++step) {
    const auto pass_on = [&](std::string_view output) { run(step + 1, output, dropped); };
    std::visit([&](auto& current) { current.forget(pass_on); }, steps_[step]);
  }
}

}  // namespace pintpot::tokenizing
