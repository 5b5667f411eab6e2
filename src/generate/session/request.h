#pragma once

#include "generate/generator.h"
#include "generate/parsing/answer_parser.h"
#include "generate/session/mailbox.h"

namespace pintpot {

/// A request, checked and tokenized.
struct Order {
  /// A row.
  struct Passage {
    std::vector<std::pair<Prompt, Piece>> pieces;
    std::optional<AnswerParser> parser;
  };

  /// What the caller and the mailbox may together hold of an answer for each token, in buffers that may have doubled.
  static constexpr uint64_t kTextBytesPerToken = 64;

  /// The most that one strand's answers to a passage can take.
  uint64_t most_answer_bytes(const Passage& passage) const;
  uint64_t answer_bytes(size_t tokens) const;
  size_t choice_count() const { return passages.size() * settings.tasks_per_prompt(); }
  const Passage& passage_of(size_t strand) const { return passages[strand / settings.tasks_per_prompt()]; }

  GenerationSettings settings;
  const Tokenizer* tokenizer;
  uint32_t adapter_id;
  std::optional<size_t> top_logprobs;
  bool keeps_written_text = false;
  std::vector<Passage> passages;
  /// A bound on what all of this holds.
  uint64_t bytes = 0;

  std::shared_ptr<Mailbox> mailbox;
  size_t choices_begun = 0;
};

/// The tasks whose results make one answer, or all of one search's: one for each piece of a passage.
class Choice final : public Client, public GenerationListener, public std::enable_shared_from_this<Choice> {
 public:
  /// The order's next one.
  Choice(std::shared_ptr<Order> order, Sampler::Space& space, JobSummary& summary, const Stopwatch& stopwatch);

  /// Null after the last.
  std::unique_ptr<Task> next_task();

  bool has_left() const override { return order_->mailbox->is_over(); }
  void fail(std::exception_ptr failure) override { order_->mailbox->fail(std::move(failure)); }
  void count_reused(size_t tokens) override;

  void on_text(std::string_view piece) override;
  void on_answer(const Generation& answer) override;

 private:
  void note_logprobs(TokenId token, std::span<const float> logprobs);
  void send();

  const std::shared_ptr<Order> order_;
  const Order::Passage& passage_;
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
