#pragma once

#include "backends/cuda/kernels/portable.h"

// Attention in tiles on tensor cores, with the blocks, the state and the biases of kernel::Attend. A head's part of a
// page holds its keys [position][dimension], then its values, so tensor cores read both where they lie.
namespace pintpot::cuda {

constexpr uint32_t kPageTokens = pintpot::kPageTokens;
constexpr uint32_t kBlockTokens = pintpot::kBlockTokens;
static_assert(kPageTokens == kTile);

struct Heads {
  Heads(const AttentionShape& shape)
      : count(shape.heads),
        kv_count(shape.kv_heads),
        dim(shape.head_dim),
        padded_dim(shape.padded_dim()),
        state_floats(shape.state_floats()),
        window(std::min<size_t>(shape.window, INT32_MAX)),
        scale(shape.scale),
        cap(shape.soft_cap / shape.scale),
        dtype(shape.dtype),
        has_sinks(shape.has_sinks) {}

  constexpr uint32_t group() const { return count / kv_count; }
  constexpr uint32_t first_visible(uint32_t position) const { return position < window ? 0 : position + 1 - window; }
  constexpr uint32_t row_bytes() const { return padded_dim * float_bytes(dtype); }
  /// Of a head's keys or values, in a page.
  constexpr uint32_t offset_of(uint32_t kv_head, bool of_values) const {
    return (2 * kv_head + (of_values ? 1 : 0)) * kPageTokens * row_bytes();
  }

  /// Before the scale.
  PINTPOT_DEVICE float score(float product, const View& bias, uint32_t head, uint32_t query, uint32_t key) const {
    if (const int biases = has_sinks ? 0 : bias.columns / count; biases > 0) {
      const int index = biases / 2 + static_cast<int>(key) - static_cast<int>(query);
      product += bias.get(0, head * biases + std::min(std::max(index, 0), biases - 1));
    }
    return soft_capped(product, cap);
  }

  uint32_t count, kv_count, dim, padded_dim, state_floats, window;
  float scale, cap;
  DType dtype;
  bool has_sinks;
};

/// A AttentionSpan.
struct Span {
  constexpr uint32_t last_key(uint32_t position) const { return source_length > 0 ? source_length - 1 : position; }
  PINTPOT_DEVICE std::byte* page_of(uint32_t position) const {
    return element<std::byte*>(static_cast<const void*>(pages), (position - begin) / kPageTokens);
  }

  std::byte* const* pages;
  uint32_t first_item, first_row, rows, first_position, begin, end, source_length;
};

/// An item is a row.
struct StoreKeysAndValues {
  Extent extent() const { return {spans.items, heads.kv_count * heads.padded_dim}; }

  PINTPOT_DEVICE void at(uint32_t item, uint32_t column) const {
    const Span span = spans.find(item);
    const uint32_t index = item - span.first_item;
    const uint32_t position = span.first_position + index;
    if (position < span.begin || position >= span.end) return;
    const uint32_t head = column / heads.padded_dim;
    const uint32_t d = column % heads.padded_dim;
    const auto store = [&](const View& from, bool of_values) {
      const View page(span.page_of(position) + heads.offset_of(head, of_values), heads.dtype, kPageTokens,
                      heads.padded_dim, heads.row_bytes());
      uint32_t slot = position % kPageTokens;
      page.set(slot, d, d < heads.dim ? from.get(span.first_row + index, head * heads.dim + d) : 0);
      // Hidden positions are multiplied by zero, so they must be finite.
      while (index + 1 == span.rows && ++slot < kPageTokens) page.set(slot, d, 0);
    };
    store(keys, false);
    store(values, true);
  }

  Heads heads;
  Runs<Span> spans;
  View keys, values;
};

/// An item is a tile of the queries that share a head of keys, counted row by row and then by head.
struct Attend {
  static constexpr uint32_t kGroupThreads = 256;
  enum Stat : uint32_t { kPeak, kTotal, kDecay, kStats };

  struct Shared {
    View queries, scores, weights, sums, stats;
  };
  constexpr Shared lay_out(SharedRoom& room) const {
    return {room.take(tile, heads.padded_dim, heads.dtype), room.take(tile, kBlockTokens),
            room.take(tile, kBlockTokens, heads.dtype), room.take(tile, heads.padded_dim), room.take(tile, kStats)};
  }
  Extent extent() const { return {spans.items, heads.kv_count}; }

  /// One block's keys or values. Pages beyond the last that any query sees stand in as that one.
  struct Block {
    PINTPOT_DEVICE const std::byte* corner(uint32_t row, uint32_t column) const {
      return span.page_of(std::min(first + row, last)) + offset + column * float_bytes(dtype);
    }

    const Span& span;
    uint32_t first, last, offset, stride;
    DType dtype;
  };

  struct Query {
    uint32_t row, head, position;
  };

  template <class ThreadGroup>
  PINTPOT_DEVICE void run(ThreadGroup& threads, uint32_t item, uint32_t kv_head) const {
    SharedRoom room(threads.shared());
    const Shared s = lay_out(room);
    const Span span = spans.find(item);
    // Late queries see the most, so they go first.
    const uint32_t all = span.rows * heads.group();
    const uint32_t first = (ceil_div(all, tile) - 1 - (item - span.first_item)) * tile;
    const uint32_t count = std::min(all - first, tile);
    // The tile is filled out with its last query.
    const auto query_at = [&](uint32_t i) {
      const uint32_t index = first + std::min(i, count - 1);
      const uint32_t row = index / heads.group();
      return Query{span.first_row + row, kv_head * heads.group() + index % heads.group(), span.first_position + row};
    };
    open(threads, s, span.begin <= heads.first_visible(span.first_position), query_at);

    const uint32_t end = std::min(span.end, span.last_key(query_at(tile).position) + 1);
    const uint32_t begin = std::max(span.begin, round_down(heads.first_visible(query_at(0).position), kBlockTokens));
    for (uint32_t block = begin; block < end; block += kBlockTokens) {
      const auto pages = [&](bool of_values) {
        return Block{span, block, end - 1, heads.offset_of(kv_head, of_values), heads.row_bytes(), heads.dtype};
      };
      threads.template multiply<Lies::kAlongSum, Lies::kAlongSum>(s.scores, s.queries, pages(false), heads.padded_dim,
                                                                  false);
      weigh(threads, s, span, block, query_at);
      threads.template multiply<Lies::kAlongSum, Lies::kAcrossSum>(s.sums, s.weights, pages(true), kBlockTokens, true);
    }

    threads.each(count * heads.padded_dim, [&](uint32_t index) {
      const uint32_t i = index / heads.padded_dim;
      const uint32_t d = index % heads.padded_dim;
      const Query query = query_at(i);
      const uint32_t own = query.head * heads.state_floats;
      if (d <= kTotal) state.set(query.row, own + heads.padded_dim + d, s.stats.get(i, d));
      const uint32_t last_key = span.last_key(query.position);
      if (last_key >= span.end) {
        state.set(query.row, own + d, s.sums.get(i, d));
      } else if (last_key >= span.begin && d < heads.dim) {
        y.set(query.row, query.head * heads.dim + d, s.sums.get(i, d) / s.stats.get(i, kTotal));
      }
    });
  }

  template <class ThreadGroup, class QueryAt>
  PINTPOT_DEVICE void open(ThreadGroup& threads, const Shared& s, bool is_new, const QueryAt& query_at) const {
    threads.each(tile * heads.padded_dim, [&](uint32_t index) {
      const uint32_t i = index / heads.padded_dim;
      const uint32_t d = index % heads.padded_dim;
      const Query query = query_at(i);
      const uint32_t own = query.head * heads.state_floats;
      s.queries.set(i, d, d < heads.dim ? queries.get(query.row, query.head * heads.dim + d) : 0);
      s.sums.set(i, d, is_new ? 0 : state.get(query.row, own + d));
      if (d > kTotal) return;
      const float sink = !heads.has_sinks ? kLowest : bias.get(0, query.head) / heads.scale;
      const float fresh = d == kPeak ? sink : (heads.has_sinks ? 1 : 0);
      s.stats.set(i, d, is_new ? fresh : state.get(query.row, own + heads.padded_dim + d));
    });
  }

  /// Turns a block's scores into weights, and shrinks the earlier sums to match.
  template <class ThreadGroup, class QueryAt>
  PINTPOT_DEVICE void weigh(ThreadGroup& threads, const Shared& s, const Span& span, uint32_t block,
                            const QueryAt& query_at) const {
    const float scale = heads.scale * kLog2E;
    const auto over_scores = [&](auto body) {
      threads.each(tile * kBlockTokens, [&](uint32_t index) { body(index / kBlockTokens, index % kBlockTokens); });
    };
    over_scores([&](uint32_t i, uint32_t j) {
      const Query query = query_at(i);
      const uint32_t key = block + j;
      const bool is_visible = key >= heads.first_visible(query.position) && key <= span.last_key(query.position);
      s.scores.set(i, j,
                   is_visible ? heads.score(s.scores.get(i, j), bias, query.head, query.position, key) : -INFINITY);
    });
    threads.each(tile, [&](uint32_t i) {
      const float before = s.stats.get(i, kPeak);
      float peak = before;
      for (uint32_t j = 0; j < kBlockTokens; ++j) peak = fmaxf(peak, s.scores.get(i, j));
      s.stats.set(i, kPeak, peak);
      s.stats.set(i, kDecay, exp2f((before - peak) * scale));
    });
    over_scores([&](uint32_t i, uint32_t j) {
      const Query query = query_at(i);
      const float weight = exp2f((s.scores.get(i, j) - s.stats.get(i, kPeak)) * scale);
      s.scores.set(i, j, weight);
      s.weights.set(i, j, weight * dropout.factor(query.row, query.head, block + j));
    });
    threads.each(tile * heads.padded_dim, [&](uint32_t index) {
      const uint32_t i = index / heads.padded_dim;
      const uint32_t d = index % heads.padded_dim;
      s.sums.set(i, d, s.sums.get(i, d) * s.stats.get(i, kDecay));
      if (d > 0) return;
      float sum = 0;
      for (uint32_t j = 0; j < kBlockTokens; ++j) sum += s.scores.get(i, j);
      s.stats.set(i, kTotal, fmaf(s.stats.get(i, kTotal), s.stats.get(i, kDecay), sum));
    });
  }

  Heads heads;
  /// A multiple of kTile, which changes no result.
  uint32_t tile;
  Runs<Span> spans;
  View queries, bias, state, y;
  DropoutMask dropout;
};

/// y's row of each head's biases, from a table [buckets, heads].
struct RelativeBias {
  Extent extent() const { return {table.columns, y.columns / table.columns}; }
  PINTPOT_DEVICE void at(uint32_t head, uint32_t i) const {
    y.set(0, head * (y.columns / table.columns) + i, table.get(element<size_t>(buckets, i), head));
  }

  View table;
  const size_t* buckets;
  View y;
};

void enqueue(auto& gpu, const kernel::RelativeBias& k) { gpu.launch(RelativeBias{k.table, gpu.table(k.buckets), k.y}); }

using AttentionKernels = KernelList<StoreKeysAndValues, Attend, RelativeBias>;

}  // namespace pintpot::cuda
