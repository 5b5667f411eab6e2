#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>

#include "pintpot/session.h"

namespace pintpot {

/// Where a request's answers pass from the engine's thread to the caller's. The engine never waits for the caller.
class Mailbox {
 public:
  /// The bytes that all of a session's answers have claimed.
  using Tally = std::shared_ptr<std::atomic<uint64_t>>;

  explicit Mailbox(size_t answers, uint64_t prompt_tokens = 0, Tally tally = std::make_shared<Tally::element_type>(0),
                   std::function<void()> on_news = {})
      : answers_(answers),
        tally_(std::move(tally)),
        on_news_(std::move(on_news)),
        usage_{.prompt_tokens = prompt_tokens} {}
  ~Mailbox() { *tally_ -= claimed_; }

  /// It cancels the request when it is destroyed.
  static std::unique_ptr<Reply> reply_from(std::shared_ptr<Mailbox> mailbox);

  /// The last update of an answer claims `answer_bytes`, until the caller has taken it and comes back for more.
  void post(AnswerUpdate update, uint64_t answer_bytes);
  void count_reused(size_t tokens);
  /// Does nothing if the request is over.
  void fail(std::exception_ptr failure);
  /// What is not given back lasts as long as the mailbox.
  void claim(int64_t bytes);

  /// Whether there is no more work to do for it.
  bool is_over() const { return is_over_; }
  bool was_cancelled() const { return was_cancelled_; }

 private:
  class Reader;

  struct Letter {
    AnswerUpdate update;
    uint64_t claimed_bytes;
  };

  void announce();

  const size_t answers_;
  const Tally tally_;
  std::atomic<uint64_t> claimed_ = 0;
  std::atomic<bool> is_over_ = false;
  std::atomic<bool> was_cancelled_ = false;

  std::mutex mutex_;
  std::condition_variable has_news_;
  std::function<void()> on_news_;
  /// At most one for each answer.
  std::deque<Letter> unread_;
  size_t ended_ = 0;
  RequestUsage usage_;
  std::exception_ptr failure_;
};

}  // namespace pintpot
