#pragma once

#include "backends/cuda/kernels/attention.h"

// See kernel::AttentionBackward.
namespace pintpot::cuda {

struct AttentionLogsumexp {
  Extent extent() const { return out.extent(); }
  PINTPOT_DEVICE void at(uint32_t r, uint32_t head) const {
    const uint32_t stats = head * heads.state_floats + heads.padded_dim;
    out.set(r, head,
            state.get(r, stats + Attend::kPeak) * (heads.scale * kLog2E) + log2f(state.get(r, stats + Attend::kTotal)));
  }

  Heads heads;
  View state, out;
};

void enqueue(auto& gpu, const kernel::AttentionLogsumexp& k) { gpu.launch(AttentionLogsumexp{k.shape, k.state, k.y}); }

/// A AttentionPair.
struct Pair {
  uint32_t first_item, first_query, queries, first_key, keys;
};

/// One of the three gradients. An item is a tile of its rows, which goes past the other side's tiles in order and makes
/// their probabilities again. So no two thread groups add to the same sum.
struct AttentionBackward {
  static constexpr uint32_t kGroupThreads = 256;
  enum class By { kQueries, kKeys, kValues };

  /// Each side has a matrix for the scores and one for their gradient. The other side's two take turns in `passing`.
  struct Shared {
    View own_scoring, own_mixing, passing, scores, dp, weights, sums;
  };
  constexpr Shared lay_out(SharedRoom& room) const {
    const auto operand = [&] { return room.take(tile, heads.padded_dim, heads.dtype); };
    return {operand(),
            operand(),
            operand(),
            room.take(tile, tile),
            room.take(tile, tile),
            room.take(tile, tile, heads.dtype),
            room.take(tile, heads.padded_dim)};
  }
  Extent extent() const { return {pairs.items, heads.count}; }

  template <class ThreadGroup>
  PINTPOT_DEVICE void run(ThreadGroup& threads, uint32_t item, uint32_t head) const {
    using enum Lies;
    SharedRoom room(threads.shared());
    const Shared s = lay_out(room);
    const Pair pair = pairs.find(item);
    const auto over_tile = [&](auto body) {
      threads.each(tile * heads.padded_dim, [&](uint32_t i) { body(i / heads.padded_dim, i % heads.padded_dim); });
    };
    const auto load = [&](const View& to, bool of_keys, bool for_scores, uint32_t first) {
      const View& from = of_keys ? (for_scores ? keys : values) : (for_scores ? queries : dy);
      const uint32_t top = (of_keys ? pair.first_key : pair.first_query) + first;
      const uint32_t count = (of_keys ? pair.keys : pair.queries) - first;
      const uint32_t edge = (of_keys ? head / heads.group() : head) * heads.dim;
      over_tile(
          [&](uint32_t i, uint32_t d) { to.set(i, d, i < count && d < heads.dim ? from.get(top + i, edge + d) : 0); });
    };
    const bool owns_keys = by != By::kQueries;
    const uint32_t own = (item - pair.first_item) * tile;
    load(s.own_scoring, owns_keys, true, own);
    load(s.own_mixing, owns_keys, false, own);
    over_tile([&](uint32_t i, uint32_t d) { s.sums.set(i, d, 0); });

    uint32_t begin = 0;
    uint32_t end = owns_keys ? pair.queries : pair.keys;
    if (causal) {
      begin = owns_keys ? own : round_down(heads.first_visible(own), tile);
      end = std::min(end, own + tile + (owns_keys ? heads.window - 1 : 0));
    }
    for (uint32_t other = begin; other < end; other += tile) {
      if (by != By::kValues) {
        load(s.passing, !owns_keys, false, other);
        threads.template multiply<kAlongSum, kAlongSum>(s.dp, s.own_mixing, s.passing, heads.padded_dim, false);
      }
      load(s.passing, !owns_keys, true, other);
      threads.template multiply<kAlongSum, kAlongSum>(s.scores, s.own_scoring, s.passing, heads.padded_dim, false);
      threads.each(tile * tile, [&](uint32_t index) {
        const uint32_t i = index / tile;
        const uint32_t j = index % tile;
        s.weights.set(i, j,
                      weight(s, pair, head, i, j, owns_keys ? other + j : own + i, owns_keys ? own + i : other + j));
      });
      if (by == By::kValues) load(s.passing, false, false, other);
      threads.template multiply<kAlongSum, kAcrossSum>(s.sums, s.weights, s.passing, tile, true);
    }
    over_tile([&](uint32_t i, uint32_t d) {
      if (own + i >= (owns_keys ? pair.keys : pair.queries) || d >= heads.dim) return;
      result.set((owns_keys ? pair.first_key : pair.first_query) + own + i, head * heads.dim + d, s.sums.get(i, d));
    });
  }

  /// For the values the probability, and else the gradient by the matmul of a query and a key.
  PINTPOT_DEVICE float weight(const Shared& s, const Pair& pair, uint32_t head, uint32_t i, uint32_t j, uint32_t query,
                              uint32_t key) const {
    if (query >= pair.queries || key >= pair.keys) return 0;
    if (causal && (key > query || key < heads.first_visible(query))) return 0;
    const uint32_t row = pair.first_query + query;
    const float score = heads.score(s.scores.get(i, j), bias, head, query, key);
    const float probability = exp2f(fmaf(score, heads.scale * kLog2E, -attention_logsumexp.get(row, head)));
    const float kept = dropout.factor(row, head, key);
    if (by == By::kValues) return probability * kept;
    return probability * (s.dp.get(i, j) * kept - means.get(row, head)) * heads.scale *
           soft_cap_slope(score, heads.cap);
  }

  Heads heads;
  uint32_t tile;
  By by;
  bool causal;
  Runs<Pair> pairs;
  /// `means` are each head's dy . y
  View queries, keys, values, dy, bias, attention_logsumexp, means, result;
  DropoutMask dropout;
};

struct SumGroups {
  Extent extent() const { return y.extent(); }
  PINTPOT_DEVICE void at(uint32_t r, uint32_t c) const {
    float sum = 0;
    for (uint32_t i = 0; i < heads.group(); ++i) {
      sum += x.get(r, (c / heads.dim * heads.group() + i) * heads.dim + c % heads.dim);
    }
    y.set(r, c, sum);
  }

  Heads heads;
  View x, y;
};

void enqueue(auto& gpu, const kernel::SumGroups& k) { gpu.launch(SumGroups{k.shape, k.x, k.y}); }

using AttentionGradientKernels = KernelList<AttentionLogsumexp, AttentionBackward, SumGroups>;

}  // namespace pintpot::cuda
