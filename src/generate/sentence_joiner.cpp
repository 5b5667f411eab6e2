#include "generate/sentence_joiner.h"

namespace pintpot {
namespace {

/// Chinese and Japanese punctuation, U+3000 to U+303F and U+FF00 to U+FF3F, brings its own space.
bool ends_in_wide_punctuation(std::string_view text) {
  const std::string_view last = text.substr(text.size() - std::min<size_t>(text.size(), 3));
  return last.starts_with("\xE3\x80") || last.starts_with("\xEF\xBC");
}

}  // namespace

void SentenceJoiner::add_text(std::string_view text) {
  std::optional<std::string>& whole = joined_[index_].text;
  if (!whole) whole.emplace();
  *whole += text;
  // A later answer's text has to wait until the earlier ones are whole.
  if ((index_ > 0 && !pieces_.front().after) || published_ == whole->size()) return;
  listener_.on_text(std::string_view(*whole).substr(published_));
  published_ = whole->size();
}

void SentenceJoiner::open_piece() {
  if (std::exchange(is_open_, true)) return;
  const std::string& gap = pieces_.front().before;
  const std::string_view so_far = joined_[index_].text ? *joined_[index_].text : std::string_view();
  add_text(gap.empty() && !so_far.empty() && !ends_in_wide_punctuation(so_far) ? " " : gap);
}

void SentenceJoiner::on_text(std::string_view text) {
  open_piece();
  add_text(text);
}

void SentenceJoiner::on_answer(const Generation& answer) {
  const std::optional<std::string>& after = pieces_.front().after;
  if (answer.text) on_text(after.value_or(""));
  is_open_ = false;
  Generation& whole = joined_[index_];
  whole.token_ids.insert(whole.token_ids.end(), answer.token_ids.begin(), answer.token_ids.end());
  if (whole.finish_reason != "length") whole.finish_reason = answer.finish_reason;
  if (after) {
    listener_.on_answer(std::exchange(whole, {}));
    published_ = 0;
  }
  if (++index_ < joined_.size()) return;
  index_ = 0;
  pieces_.pop_front();
}

}  // namespace pintpot
