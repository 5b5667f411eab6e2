#pragma once

#include "pintpot/session.h"
#include "util/stopwatch.h"

namespace pintpot {

/// The first rows of a source, held so that their number and size are known. It gives them again, and then the rest.
class PeekedRows final : public RowSource {
 public:
  /// Stops once there are over `most_rows` or `most_bytes`.
  PeekedRows(RowSource& rows, size_t most_rows, uint64_t most_bytes);

  /// Whether those are all, and within both limits.
  bool is_whole() const { return is_whole_; }
  const std::vector<Row>& held() const { return held_; }
  uint64_t bytes() const { return bytes_; }
  /// An estimate, made without a tokenizer, of the mean tokens in a row.
  uint64_t likely_tokens() const;

  std::optional<Row> next() override;
  void limit_records(uint64_t bytes) override { rest_.limit_records(bytes); }
  void close() override { rest_.close(); }
  ReaderMemory memory() const override { return rest_.memory(); }

 private:
  RowSource& rest_;
  std::vector<Row> held_;
  size_t given_ = 0;
  uint64_t bytes_ = 0;
  bool is_whole_ = false;
};

/// A session for one caller, with room for requests like the one that it was made for.
class KeptSession {
 public:
  /// More answers than this at once are better off with a plan of their own.
  static constexpr size_t kMostAnswers = 16;
  static constexpr uint64_t kMostBytes = 256 * 1024;

  /// Those of a request's options that are the whole session's.
  static GenerationOptions fixed_part(const GenerationOptions& options);

  /// Null if none can be planned.
  static std::unique_ptr<KeptSession> start(Model& model, const PeekedRows& rows, size_t answers,
                                            const GenerationOptions& generation, const InferenceOptions& inference,
                                            const ResourceOptions& resources);

  bool has_room_for(size_t answers, uint64_t bytes) const { return answers <= answers_ && bytes <= bytes_; }

  bool has_failed() const { return !session_->status().is_running; }

  /// Null if the session will not take them.
  std::unique_ptr<Reply> submit(const std::vector<Row>& rows, const GenerationOptions& generation);
  /// Passes the answers on in their order. `stopwatch` has timed the call.
  JobSummary relay(Reply& reply, GenerationListener& listener, Progress& progress, const Stopwatch& stopwatch);

 private:
  JobSummary summary_of(const RequestUsage& usage) const;

  size_t answers_ = 0;
  uint64_t bytes_ = 0;
  std::unique_ptr<Session> session_;
  /// Of the latest request: its rows, the new tokens that each answer is likely to have, and the totals before it.
  size_t rows_ = 0;
  uint64_t likely_tokens_ = 0;
  JobSummary earlier_;
};

}  // namespace pintpot
