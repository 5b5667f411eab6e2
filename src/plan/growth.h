#pragma once

#include <functional>

#include "backends/workspace.h"
#include "plan/planner.h"

// The sizes that trade memory for speed, and the two policies by which the planner grows them.
namespace pintpot {

/// Matmuls reach full speed long before these numbers of rows. Longer passes only hide a slow disk.
constexpr size_t kAmpleRows = 512;
constexpr size_t kAmpleTrainingRows = 1024;
constexpr size_t kMostReaders = 4;

/// The defaults are the smallest sizes that work for inference. See smallest_sizes().
struct Sizes {
  uint64_t panel_bytes = 512 * kKiB;
  size_t ring_slots = 2;
  size_t gpu_slots = 2;
  /// For each thread.
  size_t scratch_bytes = kMinScratchBytes;

  size_t rows = 16;
  size_t sequences = 1;
  size_t remembered_sequences = 1;
  /// One more than the draft tokens of a pass, so that it can double.
  size_t draft_rows = 1;
  size_t page_frames = kBlockPages;

  size_t training_rows = 16;
  /// How far copies to and from the scratch file run ahead of the program. See lay_out_program().
  uint64_t copy_window = 256 * kKiB;
};

Sizes smallest_sizes(const PlanRequest& model);
/// The sizes for training when everything is resident, so that there is no disk to hide.
Sizes resident_training_sizes(const PlanRequest& model, const Machine& machine);

/// Doubles one size at a time, up to a limit that may depend on the other sizes.
struct GrowthRule {
  size_t Sizes::* size;
  std::function<size_t(const Sizes&)> limit;
  /// A doubling may cost this many times as much as another rule's in the same round.
  double worth = 1;
  /// A doubling that gains little must leave half of the allowance free, and never ends the search.
  bool gains_little = false;
};

struct GrowthPolicy {
  /// The allowance for larger sizes, in each tier: all spare memory up to `first_bytes`, or one part in `parts` of it
  /// if that is more. What is left keeps weights and caches resident.
  uint64_t first_bytes;
  uint64_t first_gpu_bytes;
  uint64_t parts;
  /// The most RAM that a doubling may cost in the first round. Each round allows twice as much, so cheap ones come
  /// first.
  double first_cost;
  /// Whether the first doubling that does not fit ends the search. The order of doublings is then the same at every
  /// budget, so that more memory never makes a size smaller.
  bool stops_when_full;
  /// A stage starts when no rule of the one before can grow.
  std::vector<std::vector<GrowthRule>> stages;

  uint64_t allowance(uint64_t spare, Tier tier) const {
    return std::max(std::min(spare, tier == Tier::kGpu ? first_gpu_bytes : first_bytes), spare / parts);
  }
};

/// `room` is what the model may use for its weights and pools, in the tier where ops run.
GrowthPolicy inference_policy(const PlanRequest& model, const Machine& machine, uint64_t room);
/// `reads_disk` is false if the weights that do not fit will come from RAM or from other ranks, which answer evenly.
GrowthPolicy training_policy(const PlanRequest& model, const Machine& machine, bool reads_disk);

}  // namespace pintpot
