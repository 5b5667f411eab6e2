#pragma once

#include <algorithm>
#include <vector>

#include "graph/graph.h"
#include "plan/arena.h"
#include "plan/cache.h"
#include "plan/draft.h"
#include "plan/gpu.h"
#include "tensor/panel.h"

namespace pintpot {

constexpr size_t kMostSequences = 128;
constexpr size_t kMostRows = 2048;
constexpr size_t kMostReaders = 4;

/// What a job declares before it starts. Nothing is sized from anything else.
struct Limits {
  /// All the tokens that could go into one pass together.
  size_t rows = 1;
  size_t source_rows = 0;
  size_t sequences = 1;
  /// Those that must run together, such as the beams of one search.
  size_t fewest_sequences = 1;
  /// Those whose caches stay even while they do not run.
  size_t cached_sequences = 0;
  /// How many run at once as a rule, where that may be fewer than can; and the most finished ones to keep.
  size_t usual_sequences = SIZE_MAX;
  size_t remembered_sequences = 1;
  /// The most tokens that a sequence can reach, and how many it probably will.
  size_t longest_sequence = 1;
  size_t typical_sequence = 1;
  /// The same for the sources that an encoder reads, each whole in one pass.
  size_t longest_source = 0;
  size_t typical_source = 0;
  /// Whether any row may want a result, rather than one row of each sequence.
  bool outputs_every_row = false;
  /// The most positions of a sequence that may yet be taken back. See Segment::settled.
  size_t most_uncommitted = 0;
  Speculation speculation;
  /// As many as are likely, in all.
  size_t new_tokens = 0;
  /// The tokens that must share a pass, such as a detector's queries; and the most rows of the other row spaces.
  size_t fewest_rows = 1;
  std::map<Rows, size_t> other_rows = {};

  /// Memory that the job holds outside the pools: code, tokenizer and the like, and more for each running sequence.
  uint64_t held_bytes = 0;
  uint64_t bytes_per_sequence = 0;
  /// The job's peak before the pools exist.
  uint64_t setup_bytes = 0;
};

struct Machine {
  uint64_t budget;
  size_t threads;
  /// The scratch for each thread beyond which kernels gain nothing.
  size_t ample_scratch_bytes;
  /// The size of the weights files, which all counts if they are mapped.
  uint64_t file_bytes;
  /// If there is one, the ops run there.
  std::optional<GpuBudget> gpu;
};

/// A weight is cut into panels of whole rows, or if it is input-major of whole columns. The first few stay resident,
/// the last few may stay on a GPU, and the rest stream through the ring.
struct WeightHome {
  /// 0 if rows are only fetched on demand.
  size_t panels = 0;
  size_t panel_rows = 0;
  size_t panel_columns = 0;
  size_t resident_panels = 0;
  size_t gpu_panels = 0;
  /// The room that one panel takes as it is stored, with the slack that aligned reads need; and once it is resident.
  uint64_t panel_bytes = 0;
  uint64_t resident_panel_bytes = 0;
  /// Of its first panel in the resident pool.
  uint64_t offset = 0;
  /// Whether only passes that encode need it.
  bool encodes = false;

  /// If set, panels are arranged into this form as they arrive; those that do not stay, some rows at a time.
  std::shared_ptr<const Encoding> form;
  size_t arranged_rows = 0;
  uint64_t arranged_bytes = 0;

  Rectangle part(const Weight& weight, size_t panel) const {
    const bool by_rows = panel_rows < weight.rows;
    const size_t row = by_rows ? panel * panel_rows : 0;
    const size_t column = by_rows ? 0 : panel * panel_columns;
    return {row, std::min(panel_rows, weight.rows - row), column, std::min(panel_columns, weight.columns - column)};
  }
  size_t streamed_panels() const { return panels - resident_panels - gpu_panels; }
  /// What some of its panels are of the whole.
  double share_of(size_t count, const Weight& weight) const {
    return count == panels ? 1
                           : std::min(1.0, 1.0 * count * panel_rows * panel_columns / (weight.rows * weight.columns));
  }
  double resident_share(const Weight& weight) const { return share_of(resident_panels + gpu_panels, weight); }
};

/// Experts are read only once they are chosen, a panel to a frame. What is in a frame stays until that is needed.
struct ExpertPlan {
  /// Bounds on the store's records of a frame, and of a panel that a pass needs.
  static constexpr uint64_t kEntryBytes = 320;
  static constexpr uint64_t kRequestBytes = 192;
  static constexpr size_t kReaders = 4;

  /// The ways in which an expert's matrix is cut, and for each weight of an expert which of them applies.
  std::vector<WeightHome> cuts;
  std::vector<std::optional<uint32_t>> cut_of;
  /// Of all experts.
  size_t panels = 0;
  size_t most_panels_in_a_set = 0;
  size_t frames = 0;
  uint64_t frame_bytes = 0;
  /// Arranging a panel takes the room of one more frame.
  bool arranges = false;
  /// Biases stay once they are read.
  uint64_t bias_bytes = 0;
  uint64_t overhead_bytes = 0;

  bool has(WeightId id) const { return id < cut_of.size() && cut_of[id]; }
  uint64_t pool_bytes() const { return (frames + (arranges ? 1 : 0)) * frame_bytes + bias_bytes; }
  uint64_t bytes() const { return pool_bytes() + frames * kEntryBytes + overhead_bytes; }
  double resident_share() const { return panels == 0 ? 1 : 1.0 * frames / panels; }
};

/// Weights that no rank keeps for itself, but that the ranks hold between them as the files store them. The extents,
/// end to end, are cut into blocks. The held blocks are spread evenly among those, and dealt to the ranks in turn.
struct ShardPlan {
  /// Whole pages of a file.
  struct Extent {
    uint32_t file;
    uint64_t offset;
    uint64_t bytes;
    /// The bytes of the extents before it.
    uint64_t start;
  };

  /// By file and offset, and apart.
  std::vector<Extent> extents;
  uint64_t block_bytes = 0;
  uint64_t blocks = 0;
  uint64_t held_blocks = 0;
  /// What each rank holds of them, and with all that it takes to pass them around.
  uint64_t pool_bytes = 0;
  uint64_t bytes = 0;

  double held_share() const { return blocks == 0 ? 0 : 1.0 * held_blocks / blocks; }
  /// A block's place among the held ones. Nothing if it stays on the disk.
  std::optional<uint64_t> held_index(uint64_t block) const {
    const uint64_t index = block * held_blocks / blocks;
    return (block + 1) * held_blocks / blocks > index ? std::optional(index) : std::nullopt;
  }
};

struct WeightPlan {
  static constexpr uint64_t kEntryBytes = sizeof(Panel) + 16;

  std::vector<WeightHome> homes;
  /// Everything is resident, in the files' own pages.
  bool mapped = false;
  ExpertPlan experts;
  /// Of what is streamed, and apart from `resident_bytes`.
  ShardPlan shares;
  /// With all that the experts take.
  uint64_t resident_bytes = 0;
  /// Read again in every pass.
  uint64_t streamed_bytes = 0;
  /// And in every pass that encodes.
  uint64_t streamed_encoder_bytes = 0;
  size_t ring_slots = 0;
  uint64_t slot_bytes = 0;
  size_t readers = 0;
  /// After the slots, for arranging streamed panels.
  uint64_t arranging_bytes = 0;

  uint64_t ring_bytes() const { return ring_slots * slot_bytes + arranging_bytes; }
};

struct Plan {
  size_t threads;
  size_t scratch_bytes_each;
  RowCounts rows;
  size_t sequences;
  size_t fewest_sequences;
  /// Finished sequences that may keep their pages. One of them only does so in place of a running one.
  size_t remembered_sequences;
  /// Beyond this many pages in use, running more sequences at once gains less than reading their pages back costs.
  size_t working_pages;
  ArenaLayout arena;
  WeightPlan weights;
  CachePlan cache;
  /// The rows of a pass that are for guesses.
  size_t draft_tokens;
  DraftPlan draft;
  PassCost pass_cost;
  /// Everything outside the four pools.
  uint64_t overhead_bytes;
  uint64_t planned_bytes;
  uint64_t minimum_bytes;
  /// With one, the arena, the draft and the cache's resident part lie there.
  std::optional<GpuPlan> gpu;

  /// Whether a pass of the decoder waits for weights that are not where its ops run.
  bool streams() const { return (gpu ? gpu->streamed_bytes : weights.streamed_bytes) > 0; }
  /// What leaves memory altogether when `pages` and all recurrent states are in use.
  uint64_t scratch_file_bytes(size_t pages) const {
    const uint64_t spilled = cache.spilled_bytes(pages);
    return spilled - std::min(spilled, gpu ? gpu->overflow_bytes : 0);
  }
  bool needs_scratch_file() const { return cache.spills() && (!gpu || gpu->overflow_bytes < cache.overflow_extent()); }
};

/// Sizes the pools and gives every weight a home, within the budget. Throws BudgetError, naming the smallest budget.
Plan make_plan(const Graph& graph, const Limits& limits, const Machine& machine);

}  // namespace pintpot
