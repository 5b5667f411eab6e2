#include "generate/session/mailbox.h"

#include <algorithm>
#include <utility>

namespace pintpot {

void AnswerUpdate::append(AnswerUpdate later) {
  text += later.text;
  reasoning += later.reasoning;
  written += later.written;
  std::ranges::move(later.tool_calls, std::back_inserter(tool_calls));
  logprobs.insert(logprobs.end(), later.logprobs.begin(), later.logprobs.end());
  answer = std::move(later.answer);
}

void AnswerUpdate::tell(GenerationListener& listener) const {
  if (!text.empty()) listener.on_text(text);
  if (answer) listener.on_answer(*answer);
}

class Mailbox::Reader final : public Reply {
 public:
  explicit Reader(std::shared_ptr<Mailbox> box) : box_(std::move(box)) {}

  ~Reader() override {
    const std::scoped_lock lock(box_->mutex_);
    box_->was_cancelled_ = !box_->is_over_;
    box_->is_over_ = true;
    box_->on_news_ = nullptr;
  }

  size_t answer_count() const override { return box_->answers_; }
  bool is_done() const override { return ended_ == box_->answers_; }

  std::optional<AnswerUpdate> next(std::chrono::milliseconds timeout) override {
    std::unique_lock lock(box_->mutex_);
    box_->claim(-std::exchange(taken_bytes_, 0));
    if (timeout.count() > 0) {
      box_->has_news_.wait_for(lock, timeout, [&] { return !box_->unread_.empty() || box_->is_over_; });
    }
    if (box_->unread_.empty()) {
      if (box_->failure_) std::rethrow_exception(box_->failure_);
      return std::nullopt;
    }
    AnswerUpdate update = std::move(box_->unread_.front().update);
    taken_bytes_ = box_->unread_.front().claimed_bytes;
    box_->unread_.pop_front();
    if (update.answer) ++ended_;
    return update;
  }

  RequestUsage usage() const override {
    const std::scoped_lock lock(box_->mutex_);
    return box_->usage_;
  }

 private:
  const std::shared_ptr<Mailbox> box_;
  size_t ended_ = 0;
  int64_t taken_bytes_ = 0;
};

std::unique_ptr<Reply> Mailbox::reply_from(std::shared_ptr<Mailbox> mailbox) {
  return std::make_unique<Reader>(std::move(mailbox));
}

void Mailbox::announce() {
  has_news_.notify_one();
  if (on_news_) on_news_();
}

void Mailbox::post(AnswerUpdate update, uint64_t answer_bytes) {
  const std::scoped_lock lock(mutex_);
  claim(answer_bytes);
  if (update.answer) {
    usage_.new_tokens += update.answer->token_ids.size();
    if (++ended_ == answers_) is_over_ = true;
  }
  if (unread_.empty()) announce();
  const auto earlier = std::ranges::find(unread_, update.index, [](const Letter& own) { return own.update.index; });
  if (earlier == unread_.end()) return unread_.push_back({std::move(update), answer_bytes});
  earlier->update.append(std::move(update));
  earlier->claimed_bytes += answer_bytes;
}

void Mailbox::count_reused(size_t tokens) {
  const std::scoped_lock lock(mutex_);
  usage_.reused_tokens += tokens;
}

void Mailbox::fail(std::exception_ptr failure) {
  const std::scoped_lock lock(mutex_);
  if (!is_over_.exchange(true)) failure_ = std::move(failure);
  announce();
}

void Mailbox::claim(int64_t bytes) {
  claimed_ += bytes;
  *tally_ += bytes;
}

}  // namespace pintpot
