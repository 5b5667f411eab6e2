#pragma once

#include "generate/generator.h"
#include "generate/parsing/answer_parser.h"
#include "generate/session/mailbox.h"

namespace pintpot {

/// One row of a request: a prompt, or one for each sentence to translate.
struct Passage {
  std::vector<std::pair<Prompt, Piece>> pieces;
  std::optional<AnswerParser> parser;
};

/// A Request, checked and tokenized.
struct EncodedRequest {
  /// A bound on a request's settings, mailbox and lists.
  static constexpr uint64_t kFixedBytes = 8 * kKiB;
  /// What the caller and the mailbox may together hold of an answer for each token, in buffers that may have doubled.
  static constexpr uint64_t kTextBytesPerToken = 64;

  /// The most that the answers of one Choice can take.
  uint64_t most_answer_bytes(const Passage& passage) const;
  uint64_t answer_bytes(size_t tokens) const;

  GenerationSettings settings;
  const Tokenizer* tokenizer;
  uint32_t adapter_id = 0;
  std::optional<size_t> top_logprobs;
  bool keeps_written_text = false;
  bool in_order = false;
  /// Those that still have a choice to begin.
  std::deque<std::shared_ptr<Passage>> passages;
  /// A bound on what all of this holds.
  uint64_t bytes = 0;

  std::shared_ptr<Mailbox> mailbox;
  size_t choices_begun = 0;
};

/// One sample or beam search over a passage. It makes a task for each piece, and posts the joined answers.
class Choice final : public Client, public GenerationListener, public std::enable_shared_from_this<Choice> {
 public:
  /// Begins the request's next choice.
  Choice(std::shared_ptr<EncodedRequest> request, Generator& generator);

  /// Null after the last.
  std::unique_ptr<Task> next_task();

  const void* ordering_key() const override {
    return request_->in_order ? static_cast<void*>(request_.get()) : static_cast<const void*>(this);
  }
  bool has_left() const override { return request_->mailbox->is_over(); }
  void fail(std::exception_ptr failure) override { request_->mailbox->fail(std::move(failure)); }
  void count_reused(size_t tokens) override;

  void on_text(std::string_view piece) override;
  void on_answer(const Generation& answer) override;

 private:
  void note_logprobs(TokenId token, std::span<const float> logprobs);
  void send();

  const std::shared_ptr<EncodedRequest> request_;
  const std::shared_ptr<const Passage> passage_;
  const size_t sample_;
  Sampler sampler_;
  GenerationContext context_;
  SentenceJoiner joiner_;
  std::optional<AnswerParser> parser_;
  AnswerUpdate update_;
  size_t answers_left_;
  size_t pieces_begun_ = 0;
};

}  // namespace pintpot
