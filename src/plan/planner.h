#pragma once

#include <map>
#include <span>

#include "graph/training.h"
#include "plan/plan.h"

namespace pintpot {

constexpr size_t kMostSequences = 128;

/// The bounds of an inference job's work, which it declares before it starts.
struct InferenceLimits {
  /// All the tokens that could share a pass, in the decoder and in the encoder.
  size_t rows = 1;
  size_t source_rows = 0;
  size_t sequences = 1;
  /// The sequences that must run together, such as the beams of one search.
  size_t fewest_sequences = 1;
  /// The sequences that keep their caches even while they do not run.
  size_t cached_sequences = 0;
  /// For requests that are not known yet: how many sequences usually run at once, and the most finished ones to keep
  /// for prefix reuse.
  std::optional<size_t> usual_sequences;
  size_t remembered_sequences = 1;
  /// The most tokens that a sequence can reach, and how many it probably will.
  size_t longest_sequence = 1;
  size_t typical_sequence = 1;
  /// The same for the sources that an encoder reads, each whole in one pass.
  size_t longest_source = 0;
  size_t typical_source = 0;
  /// Whether any token may need an output, rather than the last of each sequence.
  bool outputs_every_row = false;
  /// The most positions of a sequence that may still be rolled back. See Segment::committed.
  size_t most_uncommitted = 0;
  Speculation speculation;
  /// The likely number of generated tokens, over all sequences.
  size_t new_tokens = 0;
  /// The tokens that must share a pass, such as a detector's queries; and the most rows of the other row spaces.
  size_t fewest_rows = 1;
  std::map<Rows, size_t> other_rows = {};
  /// What the job holds for each running sequence, such as its tokens and text.
  uint64_t bytes_per_sequence = 0;
};

/// The bounds of a training job's work, over its training and its held-out examples.
struct TrainingLimits {
  /// The most tokens, targets and source tokens in one example, or in both sides of a pair. A pass holds it whole.
  size_t longest_tokens = 1;
  size_t most_targets = 1;
  size_t longest_source = 0;
  /// The most that one call of Trainer::accumulate() gets. These only keep passes from being needlessly large.
  size_t step_examples = 1;
  size_t step_tokens = 1;
  size_t step_source_tokens = 0;
  /// The ranks that all follow this plan, and whether they may shard the frozen weights among themselves.
  size_t ranks = 1;
  bool may_shard_weights = true;
};

/// One model's weights, and the programs that are to run over them. It borrows the graphs.
struct PlanRequest {
  struct Inference {
    const Graph& graph;
    InferenceLimits limits;
  };
  struct Training {
    const TrainingGraph& graph;
    TrainingLimits limits;
  };

  /// Either or both. With both, the inference graph reads only weights of the training graph, by the same ids.
  std::optional<Inference> inference;
  std::optional<Training> training;
  /// The size of the weight files, all of which counts if they are mapped; or kUnmappable.
  uint64_t file_bytes = kUnmappable;
  /// What the job holds for this model outside the planner's pools.
  Ledger reserved;
  /// Prefixes the reservations of an auxiliary model.
  std::string label;
  /// A draft model helps only while it is resident, so its weights get memory before any other model's.
  bool is_draft = false;
};

struct Machine {
  /// The RAM budget.
  uint64_t budget;
  size_t threads;
  /// The scratch for each thread beyond which kernels gain nothing.
  size_t ample_scratch_bytes;
  /// If there is a GPU, the ops run there.
  std::optional<GpuBudget> gpu;

  uint64_t budget_of(Tier tier) const { return tier == Tier::kGpu ? gpu->bytes : budget; }
  /// The tiers that have a budget, starting with the one in which ops run.
  std::vector<Tier> tiers() const { return gpu ? std::vector{Tier::kGpu, Tier::kRam} : std::vector{Tier::kRam}; }
};

/// Fits all the models into one budget, and returns a plan for each. The main model comes first. It reads no file.
/// Throws BudgetError, naming the smallest budget.
std::vector<Plan> make_plans(std::span<const PlanRequest> models, const Machine& machine);
inline Plan make_plan(const PlanRequest& model, const Machine& machine) {
  return std::move(make_plans({&model, 1}, machine).front());
}

/// The reservations of the smallest plan, whatever the machine's budgets are.
Ledger smallest_ledger(const PlanRequest& model, const Machine& machine);

}  // namespace pintpot
