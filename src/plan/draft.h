#pragma once

#include <cstdint>
#include <vector>

#include "graph/graph.h"
#include "pintpot/options.h"

namespace pintpot {

/// How a job speculates.
struct Speculation {
  /// The most draft tokens for one sequence in one pass. 0 turns speculation off.
  size_t most = 0;
  /// Whether to speculate even where the cost model expects no gain.
  bool always = false;
  bool by_self_draft = true;
};

/// The self-draft: a low-bit copy of the decoder's matrices, which proposes tokens for the exact model to verify.
struct DraftPlan {
  struct Copy {
    /// 0 for a weight that has no copy.
    size_t bits = 0;
    /// The offsets of its codes, and of the importance of its columns.
    uint64_t offset = 0;
    uint64_t emphasis_offset = 0;
    uint64_t bytes = 0;
  };

  /// One for each weight, or empty if there is no self-draft.
  std::vector<Copy> copies;
  uint64_t staging_offset = 0;
  uint64_t bytes = 0;
  double mean_bits = 0;
  /// The expected acceptance rate of its tokens, and the expected speedup of the job.
  double agreement = 0;
  double speedup = 1;
};

/// A rough cost of one decoder pass on an ordinary machine. The unit is the time to read one byte from memory.
struct PassCost {
  PassCost() = default;
  /// `room` is the bytes of weights that can be resident.
  PassCost(const Graph& graph, uint64_t room);

  double of(double rows) const;

  double reading = 0;
  double computing_each_row = 0;
};

struct Decoding {
  size_t sequences;
  /// The most rows in a pass, draft tokens included.
  size_t rows;
  size_t new_tokens;
  /// Whether to take the widest self-draft that fits, even if it gains nothing.
  bool insists;
  bool is_on_gpu = false;
};

/// The self-draft that finishes the work soonest, when `room` must hold both it and the resident weights.
DraftPlan choose_draft(const Graph& graph, uint64_t room, const Decoding& work);

}  // namespace pintpot
