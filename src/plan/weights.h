#pragma once

#include <algorithm>
#include <vector>

#include "graph/graph.h"
#include "plan/ledger.h"
#include "tensor/panel.h"

namespace pintpot {

/// Where one weight lives. It is cut into panels of whole rows, or of whole columns if it is stored input-major. The
/// first panels stay resident in RAM, the last may stay on a GPU, and the rest stream through the ring.
struct WeightHome {
  /// 0 for an embedding table, whose rows are read on demand.
  size_t panels = 0;
  size_t panel_rows = 0;
  size_t panel_columns = 0;
  size_t resident_panels = 0;
  size_t gpu_panels = 0;
  /// The room for one panel as it is stored, with the slack that aligned reads need; and for one that is resident.
  uint64_t panel_bytes = 0;
  uint64_t resident_panel_bytes = 0;
  /// The offset of its first panel in the resident pool.
  uint64_t offset = 0;
  /// Whether only the encoder reads it.
  bool encodes = false;

  /// If set, panels are converted to this encoding as they arrive. A streamed panel is converted `arranged_rows` at a
  /// time.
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
  /// The fraction of the weight that `count` panels hold.
  double fraction_in(size_t count, const Weight& weight) const {
    return count == panels ? 1
                           : std::min(1.0, 1.0 * count * panel_rows * panel_columns / (weight.rows * weight.columns));
  }
  double resident_fraction(const Weight& weight) const { return fraction_in(resident_panels + gpu_panels, weight); }
};

/// The cache of experts. An expert is read only once a router has chosen it, one panel to a frame, and stays until its
/// frames are needed for another.
struct ExpertPlan {
  /// Bounds on the store's record of a frame, and on its record of a panel that a pass needs.
  static constexpr uint64_t kEntryBytes = 320;
  static constexpr uint64_t kRequestBytes = 192;
  static constexpr size_t kReaders = 4;

  /// The distinct ways in which expert matrices are cut, and for each expert weight the index of its cut.
  std::vector<WeightHome> cuts;
  std::vector<std::optional<uint32_t>> cut_of;
  /// The panels of all experts, and of the largest layer's.
  size_t panels = 0;
  size_t most_panels_in_a_set = 0;
  size_t frames = 0;
  uint64_t frame_bytes = 0;
  /// Whether panels are converted as they arrive, which takes one more frame.
  bool arranges = false;
  /// Biases stay resident once they are read.
  uint64_t bias_bytes = 0;
  uint64_t overhead_bytes = 0;

  bool has(WeightId id) const { return id < cut_of.size() && cut_of[id]; }
  uint64_t pool_bytes() const { return (frames + (arranges ? 1 : 0)) * frame_bytes + bias_bytes; }
  uint64_t bytes() const { return pool_bytes() + frames * kEntryBytes + overhead_bytes; }
  double resident_fraction() const { return panels == 0 ? 1 : 1.0 * frames / panels; }
};

/// The weights that no rank keeps resident, sharded over the ranks' RAM as the files store them. The extents, laid end
/// to end, are cut into blocks. The held blocks are spread evenly among all blocks, and go to the ranks in turn.
struct ShardPlan {
  /// The threads that read a rank's shard from the files.
  static constexpr size_t kReaders = 4;

  /// Whole pages of a file.
  struct Extent {
    uint32_t file;
    uint64_t offset;
    uint64_t bytes;
    /// The bytes of the extents before it.
    uint64_t start;
  };

  /// Sorted by file and offset, and disjoint.
  std::vector<Extent> extents;
  uint64_t block_bytes = 0;
  uint64_t blocks = 0;
  uint64_t held_blocks = 0;
  /// The size of one rank's shard, without and with the threads and buffers that serve it.
  uint64_t pool_bytes = 0;
  uint64_t bytes = 0;

  double held_fraction() const { return blocks == 0 ? 0 : 1.0 * held_blocks / blocks; }
  /// A block's index among the held blocks, or nothing if it stays on disk.
  std::optional<uint64_t> held_index(uint64_t block) const {
    const uint64_t index = block * held_blocks / blocks;
    return (block + 1) * held_blocks / blocks > index ? std::optional(index) : std::nullopt;
  }
};

struct WeightPlan {
  /// The store's record of a resident panel.
  static constexpr uint64_t kEntryBytes = sizeof(Panel) + 16;

  std::vector<WeightHome> homes;
  /// Whether the files are mapped, so that everything is resident in their own pages.
  bool mapped = false;
  ExpertPlan experts;
  ShardPlan shards;
  /// The resident panels and the experts' cache, but not the shard.
  uint64_t resident_bytes = 0;
  /// The bytes that every pass of the decoder reads again, and those that every pass of the encoder does.
  uint64_t streamed_bytes = 0;
  uint64_t streamed_encoder_bytes = 0;
  size_t ring_slots = 0;
  uint64_t slot_bytes = 0;
  size_t readers = 0;
  /// Room after the ring's slots, for converting streamed panels.
  uint64_t arranging_bytes = 0;

  uint64_t ring_bytes() const { return ring_slots * slot_bytes + arranging_bytes; }
  uint64_t uncached_expert_bytes() const {
    return (experts.panels - std::min(experts.panels, experts.frames)) * experts.frame_bytes;
  }
  /// What a pass fetches if it runs the encoder and uses every expert.
  uint64_t nonresident_bytes() const { return streamed_bytes + streamed_encoder_bytes + uncached_expert_bytes(); }
  /// Whether the decoder reads more than embedding rows in every pass.
  bool reads_every_pass() const { return streamed_bytes > 0 || experts.resident_fraction() < 1; }
};

/// A size of the weight files that no budget covers, for weights that must be copied rather than mapped.
constexpr uint64_t kUnmappable = INT64_MAX;

/// Cuts one weight into panels of about `panel_bytes`. It is resident only if it cannot stream.
WeightHome cut_weight(const Weight& weight, const OpTraits& traits, uint64_t panel_bytes);
/// Cuts all the weights. Those of int8 matmuls are cut only at multiples of `int8_grain` rows.
WeightPlan cut_into_panels(const Graph& graph, uint64_t panel_bytes, size_t int8_grain = 1);
void reserve_weights(const WeightPlan& plan, Ledger& ledger);

/// Spends up to `spare` more bytes of RAM: on mapping the files if they fit, else on as many panels as fit, spread
/// evenly along the pass so that the disk always has work. Experts get what the other weights leave.
void place_weights(const Graph& graph, uint64_t spare, uint64_t file_bytes, WeightPlan& plan);
/// Keeps up to `room` more bytes of panels on a GPU, spread in the same way.
void keep_on_gpu(const Graph& graph, uint64_t room, WeightPlan& plan);
uint64_t room_on_gpu(const WeightHome& home);

// experts.cpp

/// Cuts the experts' matrices into panels of about twice `panel_bytes`, with the fewest frames that work.
ExpertPlan cut_experts(const Graph& graph, uint64_t panel_bytes);
/// Spends up to `room` bytes on frames, until there are `most` or every panel has one. Returns what it spent.
uint64_t add_frames(uint64_t room, size_t most, ExpertPlan& plan);

// shards.cpp

/// Shards the weights that `weights` leaves on disk, as far as they fit in `room` bytes on each rank.
ShardPlan shard_weights(const Graph& graph, const WeightPlan& weights, size_t ranks, uint64_t room = UINT64_MAX);
/// Divides `spare` bytes between a rank's shard and the weights that it keeps for itself. `holds_all` says that shards
/// of all the weights would fit.
void place_sharded_weights(const Graph& graph, uint64_t spare, uint64_t file_bytes, size_t ranks, bool holds_all,
                           WeightPlan& plan);

}  // namespace pintpot
