#pragma once

#include "jobs/example_spool.h"
#include "setup/planned_model.h"

namespace pintpot {

/// One that is to run again plans for more than its rows need, if the budget allows, and then keeps its engine.
enum class Runs : bool { kOnce, kAgain };

/// What the jobs share that put whole examples through a model: it spools their rows, and plans for them.
class ExampleRunner {
 public:
  /// There is always room to encode a row of this size beside a kept engine.
  static constexpr uint64_t kShortRowBytes = 4 * kKiB;

  /// `reserved` is what the job itself holds.
  ExampleRunner(PlannedModel& model, Runs runs, Ledger reserved = {})
      : model_(model), runs_(runs), reserved_(std::move(reserved)) {}

  /// Reads the rows of the next run, and plans for them unless the engine will do. `encode` spools a row's examples.
  void take(RowSource& rows, FunctionRef<void(const Row&, ExampleSpool&)> encode);
  size_t likely_tokens() const { return rows_.likely_tokens(); }
  JobSummary run(FunctionRef<void(Runtime&, ExampleSpool&, JobSummary&)> body);

 private:
  void make_room_to_encode(const Row& row);
  /// `encoding` is the phase in which rows as large as `largest` are encoded.
  void fit(const Workload& work, const RowSizes& largest, Phase encoding);
  bool fit_with_room_to_spare();

  PlannedModel& model_;
  JobSummary summary_;
  bool keeps_engine_ = false;
  const Runs runs_;
  const Ledger reserved_;
  std::optional<ExampleSpool> spool_;
  Workload rows_;

  /// What a kept engine's plan has room for.
  Workload room_;
  uint64_t row_bytes_ = kShortRowBytes;
  bool counts_tokenizer_ = false;
  bool counts_template_ = false;
};

}  // namespace pintpot
