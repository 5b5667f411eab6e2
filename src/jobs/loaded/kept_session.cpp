#include "jobs/loaded/kept_session.h"

#include <bit>
#include <thread>

#include "pintpot/interruption.h"
#include "setup/estimate.h"

namespace pintpot {

PeekedRows::PeekedRows(RowSource& rows, size_t most_rows, uint64_t most_bytes) : rest_(rows) {
  while (!is_whole_ && held_.size() <= most_rows && bytes_ <= most_bytes) {
    std::optional<Row> row = rows.next();
    is_whole_ = !row;
    if (row) bytes_ += held_.emplace_back(std::move(*row)).source_bytes;
  }
}

uint64_t PeekedRows::likely_tokens() const {
  constexpr uint64_t kBytesPerToken = 4;
  constexpr uint64_t kTemplateTokens = 32;
  uint64_t tokens = 0;
  for (const Row& row : held_) {
    tokens += row.input_ids ? row.input_ids->size() : kTemplateTokens + row.source_bytes / kBytesPerToken;
  }
  return tokens / held_.size();
}

std::optional<Row> PeekedRows::next() {
  if (given_ < held_.size()) return std::move(held_[given_++]);
  return is_whole_ ? std::nullopt : rest_.next();
}

GenerationOptions KeptSession::fixed_part(const GenerationOptions& options) {
  GenerationOptions fixed;
  fixed.num_beams = options.num_beams;
  fixed.speculate = options.speculate;
  fixed.draft_model = options.draft_model;
  fixed.num_assistant_tokens = options.num_assistant_tokens;
  fixed.max_concurrency = options.max_concurrency;
  return fixed;
}

std::unique_ptr<KeptSession> KeptSession::start(Model& model, const PeekedRows& rows, size_t answers,
                                                const GenerationOptions& generation, const InferenceOptions& inference,
                                                const ResourceOptions& resources) {
  // Later requests are presumed to be like this one, but not to be as short as it may be.
  constexpr uint64_t kLeastTokens = 64;
  auto kept = std::make_unique<KeptSession>();
  kept->answers_ = std::bit_ceil(answers);
  kept->bytes_ = std::clamp(4 * rows.bytes(), 4 * kKiB, kMostBytes);  // A conversation grows.
  GenerationOptions fixed = fixed_part(generation);
  if (!fixed.max_concurrency) fixed.max_concurrency = kept->answers_;
  SessionOptions options{
      .usual_prompt_tokens = std::max(rows.likely_tokens(), kLeastTokens / kept->answers_),
      .usual_new_tokens = std::clamp<int64_t>(generation.max_new_tokens.value_or(INT32_MAX), kLeastTokens, INT32_MAX),
      .callers_bytes = 2 * kept->bytes_};
  options.max_queue = 1;  // A cancelled request may still be in the queue.
  options.max_request_size = kept->bytes_;
  try {
    kept->session_ = model.session(options, fixed, inference, resources);
  } catch (const Error&) {
    return nullptr;
  }
  kept->session_->start();
  return kept;
}

std::unique_ptr<Reply> KeptSession::submit(const std::vector<Row>& rows, const GenerationOptions& generation) {
  rows_ = rows.size();
  earlier_ = session_->status().totals;
  try {
    std::unique_ptr<Reply> reply = session_->submit({.rows = rows, .generation = generation, .in_order = true});
    likely_tokens_ = Workload().add(0, 0, generation.max_new_tokens.value_or(session_->limits().context));
    return reply;
  } catch (const Error&) {
    return nullptr;
  }
}

JobSummary KeptSession::relay(Reply& reply, GenerationListener& listener, Progress& progress,
                              const Stopwatch& stopwatch) {
  constexpr std::chrono::milliseconds kPatience(50);
  constexpr double kProgressSeconds = 0.25;
  const uint64_t total = likely_tokens_ * reply.answer_count();
  double first_token_seconds = 0;
  double next_progress_seconds = 0;
  for (size_t updates = 0; !reply.is_done();) {
    Interruptible::poll();
    // Asking for the status holds the engine up a little.
    if (stopwatch.seconds() >= next_progress_seconds) {
      next_progress_seconds = stopwatch.seconds() + kProgressSeconds;
      const uint64_t done = session_->status().totals.new_tokens - earlier_.new_tokens;
      progress.advance("tokens", std::min(done, total - 1), total, Progress::Unit::kTokens);
    }
    std::optional<AnswerUpdate> update = reply.next(kPatience);
    if (!update) continue;
    if (updates++ == 0) first_token_seconds = stopwatch.seconds();
    update->tell(listener);
  }
  progress.advance("tokens", total, total, Progress::Unit::kTokens);
  JobSummary summary = summary_of(reply.usage());
  summary.first_token_seconds = first_token_seconds;
  summary.total_seconds = stopwatch.seconds();
  return summary;
}

JobSummary KeptSession::summary_of(const RequestUsage& usage) const {
  // An answer's end comes a moment before the totals of its last pass.
  constexpr double kMomentSeconds = 0.002;
  JobSummary summary = session_->status().totals;
  for (const Stopwatch waited;
       summary.new_tokens < earlier_.new_tokens + usage.new_tokens && waited.seconds() < kMomentSeconds;) {
    std::this_thread::yield();
    summary = session_->status().totals;
  }
  using S = JobSummary;
  for (const auto count : {&S::passes, &S::draft_tokens, &S::accepted_draft_tokens, &S::decode_tokens, &S::read_bytes,
                           &S::decode_read_bytes, &S::expert_uses, &S::expert_misses}) {
    summary.*count -= earlier_.*count;
  }
  for (const auto seconds : {&S::prefill_seconds, &S::decode_seconds}) summary.*seconds -= earlier_.*seconds;
  summary.rows = rows_;
  summary.prompt_tokens = usage.prompt_tokens;
  summary.reused_tokens = usage.reused_tokens;
  summary.new_tokens = usage.new_tokens;
  return summary;
}

}  // namespace pintpot
