#include "generate/session/request.h"

#include <cmath>

#include "backends/cpu/rowwise.h"

namespace pintpot {

uint64_t EncodedRequest::answer_bytes(size_t tokens) const {
  return kKiB + tokens * (kTextBytesPerToken + (top_logprobs ? 2 * (1 + *top_logprobs) * sizeof(TokenLogprob) : 0));
}

uint64_t EncodedRequest::most_answer_bytes(const Passage& passage) const {
  // A translation is seldom much longer than its source, and a long text has too many sentences to count at their most.
  size_t longest = 0;
  size_t likely = 0;
  for (const auto& [prompt, _] : passage.pieces) {
    longest = std::max(longest, prompt.most_new_tokens());
    likely += prompt.source.size();
  }
  return settings.answers_per_task() * answer_bytes(longest + likely);
}

Choice::Choice(std::shared_ptr<EncodedRequest> request, Generator& generator)
    : request_(std::move(request)),
      passage_(request_->passages.front()),
      sample_(request_->choices_begun % request_->settings.tasks_per_prompt()),
      sampler_(request_->settings, generator.sampler_space),
      context_{request_->settings, sampler_, request_->tokenizer, generator.summary, generator.model.stopwatch},
      joiner_(*this, request_->settings.answers_per_task()),
      parser_(passage_->parser),
      update_{.index = request_->choices_begun * request_->settings.answers_per_task()},
      answers_left_(request_->settings.answers_per_task()) {
  if (++request_->choices_begun % request_->settings.tasks_per_prompt() == 0) request_->passages.pop_front();
  request_->mailbox->claim(request_->most_answer_bytes(*passage_));
  if (parser_) context_.tools = parser_->tools();
  if (request_->top_logprobs) context_.on_logprobs = std::bind_front(&Choice::note_logprobs, this);
  if (sample_ == 0) ++generator.summary.rows;
}

std::unique_ptr<Task> Choice::next_task() {
  if (pieces_begun_ == passage_->pieces.size() || has_left()) return nullptr;
  const auto& [prompt, piece] = passage_->pieces[pieces_begun_++];
  if (sample_ == 0) context_.summary.prompt_tokens += prompt.size();
  joiner_.expect(piece);
  std::unique_ptr<Task> task = context_.settings.num_beams > 1 ? make_beam_task(context_, prompt, joiner_)
                                                               : make_sampling_task(context_, prompt, sample_, joiner_);
  task->likely_tokens = prompt.likely_tokens;
  for (Sequence& sequence : task->sequences) sequence.adapter_id = request_->adapter_id;
  task->client = shared_from_this();
  return task;
}

void Choice::count_reused(size_t tokens) {
  if (sample_ == 0) request_->mailbox->count_reused(tokens);
}

void Choice::note_logprobs(TokenId token, std::span<const float> logprobs) {
  update_.logprobs.push_back({token, logprobs[token]});
  std::vector<TokenLogprob> likeliest(*request_->top_logprobs, {token, -HUGE_VALF});
  for (size_t i = 0;
       !likeliest.empty() && (i = cpu::find_above(logprobs, likeliest.back().logprob, i)) < logprobs.size(); ++i) {
    likeliest.pop_back();
    likeliest.insert(std::ranges::upper_bound(likeliest, logprobs[i], std::greater(), &TokenLogprob::logprob),
                     {static_cast<TokenId>(i), logprobs[i]});
  }
  update_.logprobs.insert(update_.logprobs.end(), likeliest.begin(), likeliest.end());
}

void Choice::send() {
  const size_t next = update_.index + (update_.answer ? 1 : 0);
  const uint64_t bytes = update_.answer ? request_->answer_bytes(update_.answer->token_ids.size()) : 0;
  request_->mailbox->post(std::exchange(update_, {.index = next}), bytes);
}

void Choice::on_text(std::string_view piece) {
  if (parser_) {
    parser_->push(piece, update_);
  } else {
    update_.text = piece;
  }
  if (request_->keeps_written_text) update_.written = piece;
  if (!update_.text.empty() || !update_.reasoning.empty() || !update_.tool_calls.empty() || !update_.written.empty()) {
    send();
  }
}

void Choice::on_answer(const Generation& answer) {
  if (parser_) parser_->finish(update_);
  parser_ = passage_->parser;
  update_.answer = answer;
  send();
  if (--answers_left_ == 0) request_->mailbox->claim(-static_cast<int64_t>(request_->most_answer_bytes(*passage_)));
}

}  // namespace pintpot
