#include "jobs/example_runner.h"

#include <bit>

namespace pintpot {
namespace {

/// The sizes that a plan goes by, each with the value beyond which it makes no other plan.
constexpr std::pair<size_t Workload::*, size_t> kPlannedSizes[] = {{&Workload::longest_sequence, SIZE_MAX},
                                                                   {&Workload::longest_source, SIZE_MAX},
                                                                   {&Workload::tasks, 128},
                                                                   {&Workload::prompt_tokens, 2048},
                                                                   {&Workload::source_tokens, 2048}};

bool has_room_for(const Workload& room, const Workload& work) {
  return std::ranges::all_of(
      kPlannedSizes, [&](const auto& size) { return room.*size.first >= std::min(work.*size.first, size.second); });
}

}  // namespace

void ExampleRunner::take(RowSource& rows, FunctionRef<void(const Row&, ExampleSpool&)> encode) {
  if (spool_) model_.stopwatch = {};
  summary_ = {};
  spool_.emplace(model_.resources());
  WatchedRows watched(rows, [&](const Row& row) { make_room_to_encode(row); });
  const RowSizes largest =
      model_.encoder().read_all(watched, model_.resources(), [&](const Row& row) { encode(row, *spool_); });
  rows_ = model_.with_unread(spool_->finish(summary_), largest);
  if (!largest.has_unread() && model_.is_started() && has_room_for(room_, rows_)) return;

  model_.stop();
  keeps_engine_ = runs_ == Runs::kAgain && !largest.has_unread() && fit_with_room_to_spare();
  if (!keeps_engine_) fit(rows_, largest, Phase::kSetup);
}

void ExampleRunner::fit(const Workload& work, const RowSizes& largest, Phase encoding) {
  Ledger reserved = reserved_;
  model_.encoder().reserve(reserved, largest, encoding);
  reserved.reserve("token spool", TokenSpool::kBytes);
  model_.fit(work, reserved);
}

/// Ends the engine if its plan did not count on all that the row will take.
void ExampleRunner::make_room_to_encode(const Row& row) {
  const auto raise = [&]<class T>(T& limit, std::type_identity_t<T> needed) {
    if (needed > std::exchange(limit, std::max(limit, needed))) model_.stop();
  };
  raise(row_bytes_, std::bit_ceil(row.source_bytes));
  raise(counts_tokenizer_, !row.input_ids);
  raise(counts_template_, row.messages || row.prompt);
}

bool ExampleRunner::fit_with_room_to_spare() {
  constexpr size_t kLeastTokens = 256;
  for (const auto& [size, _] : kPlannedSizes) {
    if (rows_.*size == 0) continue;
    room_.*size = std::max({room_.*size, std::bit_ceil(rows_.*size), size == &Workload::tasks ? 1 : kLeastTokens});
  }
  room_.longest_sequence = std::min(room_.longest_sequence, model_.context());
  room_.longest_source = std::min(room_.longest_source, model_.context());
  room_.longest_prompt = rows_.longest_prompt;
  try {
    fit(room_, {row_bytes_, row_bytes_}, Phase::kAlways);
    return true;
  } catch (const BudgetError&) {
    room_ = {};
    row_bytes_ = kShortRowBytes;
    return false;
  }
}

JobSummary ExampleRunner::run(FunctionRef<void(Runtime&, ExampleSpool&, JobSummary&)> body) {
  model_.run(
      summary_, [&](Runtime& engine) { body(engine, *spool_, summary_); }, PlannedModel::Afterwards{keeps_engine_});
  return summary_;
}

}  // namespace pintpot
