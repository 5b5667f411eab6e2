#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace pintpot {

/// What a job will need, known before any weight is read.
struct JobPlan {
  /// One reservation. A home's peak is the sum of its "always" items and of the items of its largest other phase.
  struct Item {
    std::string name;
    uint64_t bytes;
    /// "gpu", "memory", "ranks" (the other processes' memory), "checkpoint" (read again from the model's files) or
    /// "disk" (written by the job).
    std::string home;
    /// "always", or one of "setup", "calibration" and "run", which follow one another.
    std::string phase;
  };

  std::vector<Item> items;
  /// The memory figures are for each process.
  uint64_t processes = 1;
  uint64_t budget_bytes = 0;
  /// The smallest budget that runs the job.
  uint64_t minimum_memory_bytes = 0;
  uint64_t planned_memory_bytes = 0;
  /// The same three for --gpu-memory, or zeros if no GPU is used.
  uint64_t gpu_budget_bytes = 0;
  uint64_t minimum_gpu_memory_bytes = 0;
  uint64_t planned_gpu_memory_bytes = 0;
  uint64_t download_bytes = 0;
  /// The most that the job writes, not counting downloads.
  uint64_t disk_bytes = 0;
  /// Estimated from a brief benchmark of this machine, not counting downloads.
  double estimated_seconds = 0;
  /// What the estimate assumes.
  std::string estimate_basis;
};

/// How far a model's predictions are from another's, as means over the predicted tokens.
struct Divergence {
  /// KL(other || model), in nats.
  double kl;
  /// The fraction of positions at which both models rank the same token first.
  double top1_agreement;
};

/// How much of an adapter's update survived rounding, over all the matrices that it changes.
struct UpdateSurvival {
  /// The written weights' change from the base, projected onto the update. 1 means that all of it survived.
  double share;
  /// The written weights' distance from the exact merge, divided by the update's norm.
  double relative_error;
};

/// What a job did. With several processes, counts are summed, and times and memory are the maximum over ranks.
struct JobSummary {
  uint64_t processes = 1;
  uint64_t rows = 0;
  bool rows_are_images = false;
  uint64_t prompt_tokens = 0;
  /// Prompt tokens found in the prefix cache.
  uint64_t reused_tokens = 0;
  uint64_t new_tokens = 0;
  uint64_t passes = 0;
  /// Speculative decoding's proposed tokens, and those that the model accepted.
  uint64_t draft_tokens = 0;
  uint64_t accepted_draft_tokens = 0;
  /// A pass counts as prefill if it held any prompt token, and otherwise as decode.
  double prefill_seconds = 0;
  double decode_seconds = 0;
  uint64_t decode_tokens = 0;
  double first_token_seconds = 0;
  double total_seconds = 0;
  uint64_t read_bytes = 0;
  uint64_t decode_read_bytes = 0;
  /// In training: the part of `read_bytes` that is weights, and the weights that came from other processes.
  uint64_t weight_read_bytes = 0;
  uint64_t gathered_bytes = 0;
  /// How often a pass needed an expert, and how often that expert had to be read from disk.
  uint64_t expert_uses = 0;
  uint64_t expert_misses = 0;
  uint64_t written_bytes = 0;
  uint64_t peak_memory_bytes = 0;
  uint64_t budget_bytes = 0;
  std::optional<double> perplexity;
  /// For a merge that writes nf4 or int8.
  std::optional<UpdateSurvival> update;
  std::optional<Divergence> divergence;
  /// The files of the new model or adapter, without checkpoints, by their names in its folder.
  std::vector<std::string> written_files;
  /// Where the output was pushed to.
  std::optional<std::string> hub_url;
};

/// Work that has been checked and planned within its budget. The objects that it was made from must outlive it.
class Job {
 public:
  virtual ~Job() = default;

  virtual JobPlan plan() const = 0;
  /// Call it at most once.
  virtual JobSummary run() = 0;
  /// False on every rank but the first.
  virtual bool writes_the_files() const { return true; }
};

}  // namespace pintpot
