#include "generate/answer.h"

#include <algorithm>

namespace pintpot {

Answer::Answer(const GenerationSettings& settings, const Tokenizer* tokenizer, std::span<const TokenId> context,
               std::optional<AnswerParser> parser)
    : settings_(&settings), parser_(std::move(parser)) {
  if (tokenizer == nullptr) return;
  stream_.emplace(*tokenizer, context);
  result_.text.emplace();
}

/// The text before `searched` is known to hold no whole stop string.
size_t Answer::find_stop(std::string_view stop, TextRange range, size_t searched) const {
  const size_t from = std::max(range.begin, searched - std::min(searched, stop.size()));
  return std::string_view(text_).substr(0, range.end).find(stop, from);
}

/// Cuts the text before the first stop string, and says whether there was one.
bool Answer::append(const std::string& piece, bool is_last) {
  const size_t before = text_.size();
  const size_t sorted_before = parser_ ? parser_->sorted_bytes() : before;
  text_ += piece;
  if (parser_) {
    AnswerUpdate ignored;
    parser_->push(piece, ignored);
    if (is_last) parser_->finish(ignored);
  }
  size_t end = std::string::npos;
  for (const auto& [stop, applies_everywhere] : settings_->stops) {
    if (applies_everywhere || !parser_) {
      end = std::min(end, find_stop(stop, {0, text_.size()}, before));
    } else {
      for (const TextRange range : parser_->content()) end = std::min(end, find_stop(stop, range, sorted_before));
    }
  }
  if (end == std::string::npos) return false;
  text_.resize(end);
  stream_.reset();
  return true;
}

void Answer::add(TokenId token, bool is_last) {
  result_.token_ids.push_back(token);
  bool has_stopped = false;
  if (stream_) {
    const auto shown = settings_->shown_tokens.find(token);
    const auto unseen = settings_->unseen_tokens.find(token);
    std::string piece =
        shown == settings_->shown_tokens.end() ? stream_->push(token) : stream_->finish() + shown->second;
    if (shown == settings_->shown_tokens.end() && unseen != settings_->unseen_tokens.end()) {
      const size_t begin = text_.size() + piece.size();
      unseen_.push_back({begin, begin + unseen->second.size()});
      piece += unseen->second;
    }
    has_stopped = append(piece, false);
  }
  if (has_stopped || settings_->is_eos(token)) {
    finish("stop");
  } else if (is_last) {
    finish("length");
  }
}

void Answer::finish(std::string_view reason) {
  result_.finish_reason = stream_ && append(stream_->finish(), true) ? "stop" : reason;
  if (result_.text) result_.text = seen_text({0, text_.size()});
}

std::string Answer::seen_text(TextRange range) const {
  std::string text;
  for (auto unseen = std::ranges::upper_bound(unseen_, range.begin, {}, &TextRange::end);
       unseen != unseen_.end() && unseen->begin < range.end; ++unseen) {
    if (unseen->begin > range.begin) text.append(text_, range.begin, unseen->begin - range.begin);
    range.begin = std::min(unseen->end, range.end);
  }
  return text.append(text_, range.begin, range.end - range.begin);
}

void Answer::publish(GenerationListener& listener) {
  // Text that the parser has not classified yet may still turn out to be content with a stop string in it.
  const std::string_view sorted =
      std::string_view(text_).substr(0, parser_ && !is_finished() ? parser_->sorted_bytes() : text_.size());
  const auto may_start_stop = [&](std::string_view rest) {
    return std::ranges::any_of(settings_->stops, [&](const auto& stop) { return stop.text.starts_with(rest); });
  };
  size_t safe = published_;
  while (safe < sorted.size() && (is_finished() || !may_start_stop(sorted.substr(safe)))) ++safe;
  if (safe > published_) {
    const std::string fresh = seen_text({std::exchange(published_, safe), safe});
    if (!fresh.empty()) listener.on_text(fresh);
  }
  if (is_finished()) listener.on_answer(result_);
}

}  // namespace pintpot
