#pragma once

#include <cstdint>
#include <vector>

#include "graph/graph.h"

namespace pintpot {

/// For one sequence in one pass.
constexpr size_t kMostDraftTokens = 48;

/// How a job speculates.
struct Speculation {
  /// For one sequence in one pass; 0 turns it off.
  size_t most = 0;
  /// Whether or not it pays.
  bool always = false;
  bool by_self_draft = true;
};

/// A low-bit copy of the decoder's matrices, which guesses tokens for the exact ones to check.
struct DraftPlan {
  struct Copy {
    /// 0 for a weight that has none.
    size_t bits = 0;
    /// Of its codes, and of its columns' emphasis.
    uint64_t offset = 0;
    uint64_t emphasis_offset = 0;
    uint64_t bytes = 0;
  };

  /// For each weight, or empty if no draft pays.
  std::vector<Copy> copies;
  uint64_t staging_offset = 0;
  uint64_t bytes = 0;
  double mean_bits = 0;
  /// How often it will probably choose the model's own token, and how much sooner that makes a long answer.
  double agreement = 0;
  double speedup = 1;
};

/// A pass over the decoder's weights, by the rules of thumb of ordinary machines, as bytes read from memory.
struct PassCost {
  PassCost() = default;
  /// `room` is what may stay in memory.
  PassCost(const Graph& graph, uint64_t room);

  double of(double rows) const;

  double reading = 0;
  double computing_each_row = 0;
};

struct Decoding {
  size_t sequences;
  /// The most in a pass, guesses included.
  size_t rows;
  size_t new_tokens;
  /// The widest draft that fits is wanted, even if it does not pay.
  bool insists;
  bool is_on_gpu = false;
};

/// The draft that gets the work done soonest, if `room` is to hold both it and the resident weights.
DraftPlan choose_draft(const Graph& graph, uint64_t room, const Decoding& work);

}  // namespace pintpot
