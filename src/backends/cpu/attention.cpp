#include "backends/cpu/backend.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "backends/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/attention.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/dropout-inl.h"

// Both matmuls broadcast a cell of the left side against vectors of the right, so no lanes are ever added up.
// For that a head's part of a page holds cells of keys as [dimension][position], then of values as
// [position][dimension].
HWY_BEFORE_NAMESPACE();
namespace pintpot::cpu::HWY_NAMESPACE {
namespace {

constexpr size_t kCellBytes = sizeof(float);
constexpr size_t kTileLanes = kTileColumns * kLanes;

template <size_t kRows>
using Sums = Floats[kRows][kTileColumns];

/// One head's part of a page, and how far it is from there to the part that is likely to be read a block later.
struct HeadPage {
  const std::byte* data;
  ptrdiff_t to_upcoming;
};

/// One vector of cached cells as an operand. A cell of two bf16 makes two operands of f32, one for each `half`.
template <class T, class Cached>
HWY_INLINE auto read_cached(const std::byte* from, size_t half) {
  if constexpr (std::is_same_v<T, Cached>) {
    return DotProduct<T>::template read<T>(from);
  } else {
    const Words both = load_raw(kWords, from);
    return hn::BitCast(kFloats, half == 0 ? hn::ShiftLeft<16>(both) : hn::And(both, hn::Set(kWords, 0xffff0000U)));
  }
}

/// sums[r][c] += left[r][k] * right[c][k], over `cells` cells of the right side.
template <class T, class Cached, size_t kRows>
HWY_INLINE void accumulate(Sums<kRows>& sums, const std::byte* left, size_t left_stride,
                           const std::array<HeadPage, kTileColumns>& right, size_t right_step, size_t cells) {
  using P = DotProduct<T>;
  constexpr size_t kHalves = DotProduct<Cached>::kPerCell / P::kPerCell;
  size_t k = 0;
  do {
    PINTPOT_UNROLL
    for (size_t half = 0; half < kHalves; ++half) {
      typename P::Operand cell[kRows];
      PINTPOT_UNROLL
      for (size_t r = 0; r < kRows; ++r)
        cell[r] = P::broadcast_cell(left + r * left_stride + (k * kHalves + half) * kCellBytes);
      PINTPOT_UNROLL
      for (size_t c = 0; c < kTileColumns; ++c) {
        const std::byte* from = right[c].data + k * right_step;
        // Low tiles are those of decoding, which reads each page once. A page is too short for the CPU to see that
        // coming.
        if (kRows < 6 && half == 0) __builtin_prefetch(from + right[c].to_upcoming);
        const auto vector = read_cached<T, Cached>(from, half);
        PINTPOT_UNROLL
        for (size_t r = 0; r < kRows; ++r) sums[r][c] = P::accumulate(cell[r], vector, sums[r][c]);
      }
      // Reading the cells again costs less than the registers that GCC would keep them in.
      if constexpr (kHalves > 1) HWY_FENCE;
    }
  } while (++k < cells);
}

/// One query of one head, as it works through the blocks.
struct Query {
  size_t position;
  size_t last_key;
  float* state;
  std::span<const float> bias;
  float dropout;
  uint64_t dropout_key;
};

/// The attention of a few queries that share a head of keys and values, over one block.
template <class T, class Cached, size_t kRows>
class BlockStep {
 public:
  static HWY_NOINLINE void run(const AttentionShape& shape, const Query* queries, const std::byte* operands,
                               std::span<const HeadPage> pages, size_t first_position) {
    HWY_ALIGN float scores[kRows][kBlockTokens];
    HWY_ALIGN T weights[kRows][kBlockTokens];
    float decay[kRows];
    score(shape, operands, pages, scores);
    for (size_t r = 0; r < kRows; ++r) decay[r] = weigh(shape, queries[r], first_position, scores[r], weights[r]);
    add_values(shape, queries, pages, weights, decay);
  }

 private:
  static constexpr size_t kPerCell = DotProduct<Cached>::kPerCell;

  static HWY_INLINE void score(const AttentionShape& shape, const std::byte* operands, std::span<const HeadPage> pages,
                               float (&scores)[kRows][kBlockTokens]) {
    for (size_t first = 0; first < pages.size() * kPageTokens; first += kTileLanes) {
      std::array<HeadPage, kTileColumns> keys;
      Sums<kRows> sums;
      PINTPOT_UNROLL
      for (size_t c = 0; c < kTileColumns; ++c) {
        const size_t position = first + c * kLanes;
        keys[c] = pages[std::min(position / kPageTokens, pages.size() - 1)];
        keys[c].data += position % kPageTokens * kCellBytes;
        PINTPOT_UNROLL
        for (size_t r = 0; r < kRows; ++r) sums[r][c] = hn::Zero(kFloats);
      }
      accumulate<T, Cached>(sums, operands, shape.padded_dim() * sizeof(T), keys, kPageTokens * kCellBytes,
                            shape.head_dim / kPerCell);
      PINTPOT_UNROLL
      for (size_t c = 0; c < kTileColumns; ++c) {
        PINTPOT_UNROLL
        for (size_t r = 0; r < kRows; ++r) store<float>(sums[r][c], scores[r], first + c * kLanes);
      }
    }
  }

  /// Turns a row of scores into weights, and returns the factor by which the earlier sums shrink.
  static HWY_INLINE float weigh(const AttentionShape& shape, const Query& query, size_t first_position, float* scores,
                                T* weights) {
    const auto offset = [&](size_t position) {
      return std::clamp(position, first_position, first_position + kBlockTokens) - first_position;
    };
    const size_t begin = offset(shape.first_visible(query.position));
    const size_t end = offset(query.last_key + 1);
    if (!query.bias.empty()) {
      const size_t middle = query.bias.size() / 2 + first_position;
      const float* bias =
          &query.bias[std::min(middle - std::min(middle, query.position), query.bias.size() - kBlockTokens)];
      for (size_t i = 0; i < kBlockTokens; i += kLanes) {
        store<float>(hn::Add(load<float>(scores, i), load<float>(bias, i)), scores, i);
      }
    }
    if (shape.soft_cap != 0) {
      const float cap = shape.soft_cap / shape.scale;
      for (size_t i = 0; i < kBlockTokens; i += kLanes)
        store<float>(soft_capped(load<float>(scores, i), cap), scores, i);
    }
    if (end - begin < kBlockTokens) {
      for (size_t i = 0; i < kBlockTokens; i += kLanes) {
        const Floats index = hn::Iota(kFloats, i);
        const auto visible = hn::And(hn::Ge(index, hn::Set(kFloats, begin)), hn::Lt(index, hn::Set(kFloats, end)));
        store<float>(hn::IfThenElse(visible, load<float>(scores, i), hn::Set(kFloats, -INFINITY)), scores, i);
      }
    }
    float& largest = query.state[shape.padded_dim()];
    float& total = query.state[shape.padded_dim() + 1];
    const Floats before = hn::Set(kFloats, largest);
    Floats now = before;
    PINTPOT_UNROLL
    for (size_t i = 0; i < kBlockTokens; i += kLanes) now = hn::Max(now, load<float>(scores, i));
    now = hn::MaxOfLanes(kFloats, now);

    const Floats scale = hn::Set(kFloats, shape.scale * kLog2E);
    Floats sum = hn::Zero(kFloats);
    PINTPOT_UNROLL
    for (size_t i = 0; i < kBlockTokens; i += kLanes) {
      const Floats weight = exp2(hn::Mul(hn::Sub(load<float>(scores, i), now), scale));
      sum = hn::Add(sum, weight);
      store<T>(HWY_UNLIKELY(query.dropout > 0)
                   ? hn::Mul(weight, dropout_factors(query.dropout, query.dropout_key, first_position + i))
                   : weight,
               weights, i);
    }
    const float decay = hn::GetLane(now) == largest ? 1 : hn::GetLane(exp2(hn::Mul(hn::Sub(before, now), scale)));
    largest = hn::GetLane(now);
    total = total * decay + hn::ReduceSum(kFloats, sum);
    return decay;
  }

  static HWY_INLINE void add_values(const AttentionShape& shape, const Query* queries, std::span<const HeadPage> pages,
                                    const T (&weights)[kRows][kBlockTokens], const float* decay) {
    const size_t dims = shape.padded_dim();
    for (size_t first = 0; first < dims; first += kTileLanes) {
      // Columns beyond the head repeat its last, and store the same sums again.
      std::array<size_t, kTileColumns> dim;
      Sums<kRows> sums;
      PINTPOT_UNROLL
      for (size_t c = 0; c < kTileColumns; ++c) {
        dim[c] = std::min(first + c * kLanes, dims - kLanes);
        PINTPOT_UNROLL
        for (size_t r = 0; r < kRows; ++r) {
          sums[r][c] = hn::Mul(load<float>(queries[r].state, dim[c]), hn::Set(kFloats, decay[r]));
        }
      }
      for (size_t page = 0; page < pages.size(); ++page) {
        std::array<HeadPage, kTileColumns> values;
        PINTPOT_UNROLL
        for (size_t c = 0; c < kTileColumns; ++c) {
          values[c] = {pages[page].data + kPageTokens * dims * sizeof(Cached) + dim[c] * kCellBytes,
                       pages[page].to_upcoming};
        }
        accumulate<T, Cached>(sums, reinterpret_cast<const std::byte*>(&weights[0][page * kPageTokens]),
                              sizeof weights[0], values, dims * kCellBytes, kPageTokens / kPerCell);
      }
      PINTPOT_UNROLL
      for (size_t c = 0; c < kTileColumns; ++c) {
        PINTPOT_UNROLL
        for (size_t r = 0; r < kRows; ++r) store<float>(sums[r][c], queries[r].state, dim[c]);
      }
    }
  }
};

/// Takes queries through the blocks of a span, with each block's keys and values staying in the nearest cache.
template <class T, class Cached>
void attend_blocks(const AttentionShape& shape, const AttentionSpan& span, size_t kv_head,
                   std::span<const Query> queries, const std::byte* operands) {
  const size_t head_bytes = shape.head_bytes();
  const size_t begin = std::max(span.begin(), round_down(shape.first_visible(queries.front().position), kBlockTokens));
  const size_t end = std::min(span.end(), queries.back().last_key + 1);
  const auto page_at = [&](size_t position) {
    return span.pages[position / kPageTokens - span.first_page] + kv_head * head_bytes;
  };
  for (size_t block = begin; block < end; block += kBlockTokens) {
    std::array<HeadPage, kBlockPages> pages{};
    for (size_t i = 0; i < kBlockPages && block + i * kPageTokens < end; ++i) {
      const size_t position = block + i * kPageTokens;
      // After this head's last block comes the next head's first.
      const std::byte* upcoming = position + kBlockTokens < end ? page_at(position + kBlockTokens)
                                                                : page_at(begin + i * kPageTokens) + head_bytes;
      pages[i] = {page_at(position), upcoming - page_at(position)};
    }
    for (size_t first = 0; first < queries.size(); first += kTileRows) {
      const size_t count = std::min(kTileRows, queries.size() - first);
      const size_t seen = queries[first + count - 1].last_key + 1;
      if (seen <= block) continue;
      const auto used = std::span(pages).first(std::min(kBlockPages, ceil_div(seen - block, kPageTokens)));
      with_tile_rows(count, [&](auto rows) HWY_ATTR {
        BlockStep<T, Cached, rows()>::run(shape, &queries[first], operands + first * shape.padded_dim() * sizeof(T),
                                          used, block);
      });
    }
  }
}

}  // namespace

/// Queries [first, end) of one head of keys, counted row by row and then by head within its group.
void attend_share(const AttentionShape& shape, const Matrix& q, const Matrix& bias, const AttentionSpan& span,
                  size_t kv_head, size_t first, size_t end, const Matrix& state, const Matrix& y,
                  const Dropout& dropout, std::byte* scratch) {
  const size_t group = shape.heads / shape.kv_heads;
  const size_t dims = shape.padded_dim();
  const auto row_of = [&](size_t index) { return span.first_row + index / group; };
  const auto head_of = [&](size_t index) { return kv_head * group + index % group; };
  const std::span queries(reinterpret_cast<Query*>(scratch), end - first);
  std::byte* operands = scratch + round_up<size_t>(queries.size_bytes(), 64);
  const bool opens = span.begin() <= shape.first_visible(span.first_position);

  with_operand_type(shape.dtype, [&]<class T>(std::type_identity<T>) HWY_ATTR {
    for (size_t i = first; i < end; ++i) {
      float* sums = state.row<float>(row_of(i)) + head_of(i) * shape.state_floats();
      const size_t position = span.first_position + i / group;
      const size_t biases = shape.has_sinks ? 0 : bias.columns / shape.heads;
      queries[i - first] = {position,     span.source_length > 0 ? span.source_length - 1 : position,
                            sums,         {bias.row<float>(0) + head_of(i) * biases, biases},
                            dropout.rate, dropout.key(row_of(i), head_of(i))};
      convert_row<float, T>(q.row<float>(row_of(i)) + head_of(i) * shape.head_dim,
                            operands + (i - first) * dims * sizeof(T), shape.head_dim);
      if (opens) {
        std::fill_n(sums, shape.state_floats(), 0.0F);
        // Finite, so that a block with nothing visible gives zeros and no NaN.
        sums[dims] = shape.has_sinks ? bias.row<float>(0)[head_of(i)] / shape.scale : -1e30F;
        sums[dims + 1] = shape.has_sinks ? 1 : 0;
      }
    }
    (shape.narrows_cache ? attend_blocks<T, Bf16> : attend_blocks<T, T>)(shape, span, kv_head, queries, operands);
  });

  with_type(y.dtype, [&]<class Out>(std::type_identity<Out>) HWY_ATTR {
    for (size_t i = first; i < end; ++i) {
      const Query& query = queries[i - first];
      if (query.last_key < span.begin() || query.last_key >= span.end()) continue;
      const Floats scale = hn::Set(kFloats, 1 / query.state[dims + 1]);
      Out* out = y.row<Out>(row_of(i)) + head_of(i) * shape.head_dim;
      for_each_vector(shape.head_dim, [&](size_t d, size_t n) HWY_ATTR {
        store<Out>(hn::Mul(load<float>(query.state, d), scale), out, d, n);
      });
    }
  });
}

void store_head(const AttentionShape& shape, const Matrix& keys, const Matrix& values, const AttentionSpan& span,
                size_t page_index, size_t kv_head) {
  with_operand_type(shape.cache_dtype(), [&]<class T>(std::type_identity<T>) HWY_ATTR {
    constexpr size_t kPerCell = DotProduct<T>::kPerCell;
    const size_t dims = shape.head_dim;
    const size_t head_bytes = shape.head_bytes();
    const size_t end = std::min((page_index + 1) * kPageTokens, span.first_position + span.rows);
    std::byte* page = span.pages[page_index - span.first_page] + kv_head * head_bytes;
    for (size_t position = std::max(page_index * kPageTokens, span.first_position); position < end; ++position) {
      const size_t row = span.first_row + position - span.first_position;
      const size_t slot = position % kPageTokens;

      // Hidden positions are multiplied by zero, so they must be finite.
      if (slot == 0) std::memset(page, 0, head_bytes);
      T rounded[kMaxHeadDim];
      convert_row<float, T>(keys.row<float>(row) + kv_head * dims, rounded, dims);
      for (size_t cell = 0; cell < dims / kPerCell; ++cell) {
        std::memcpy(page + (cell * kPageTokens + slot) * kCellBytes, rounded + cell * kPerCell, kCellBytes);
      }
      convert_row<float, T>(values.row<float>(row) + kv_head * dims, rounded, dims);
      T* cells = reinterpret_cast<T*>(page + head_bytes / 2 + slot / kPerCell * shape.padded_dim() * kCellBytes);
      for (size_t d = 0; d < dims; ++d) cells[d * kPerCell + slot % kPerCell] = rounded[d];
    }
  });
}

}  // namespace pintpot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pintpot::cpu {

HWY_EXPORT(attend_share);
HWY_EXPORT(store_head);

template <>
void run(const kernel::StoreKeysAndValues& k, const Workers& workers) {
  const auto& [shape, keys, values, spans] = k;
  // Page by page, so that two threads seldom wait for the same fresh memory.
  const auto first_of = [](const AttentionSpan& span) {
    return std::max(span.first_page, span.first_position / kPageTokens);
  };
  const auto heads_of = [&](const AttentionSpan& span) {
    return (std::max(first_of(span), span.first_page + span.pages.size()) - first_of(span)) * shape.kv_heads;
  };
  size_t heads = 0;
  for (const AttentionSpan& span : spans) heads += heads_of(span);
  constexpr size_t kSmallestShare = 1024;
  workers.pool.run_ranges(heads, kSmallestShare / shape.head_dim, [&](size_t begin, size_t end) {
    const AttentionSpan* span = spans.data();
    for (size_t index = begin, passed = 0; index < end; ++index) {
      while (index - passed >= heads_of(*span)) passed += heads_of(*span++);
      HWY_DYNAMIC_DISPATCH(store_head)(shape, keys, values, *span, first_of(*span) + (index - passed) / shape.kv_heads,
                                       (index - passed) % shape.kv_heads);
    }
  });
}

template <>
void run(const kernel::Attend& k, const Workers& workers) {
  const auto& [shape, queries, bias, spans, state, y, dropout] = k;
  const size_t group = shape.heads / shape.kv_heads;
  size_t all_queries = 0;
  for (const AttentionSpan& span : spans) all_queries += span.rows * shape.heads;
  // Whole register tiles, as many as the smallest scratch holds, but never so many that a thread is left idle.
  const size_t fitting = round_down<size_t>(kMinScratchBytes / (shape.state_floats() * sizeof(float)), 6);
  const size_t share = std::min({fitting, size_t{96}, ceil_div(all_queries, workers.pool.size())});
  const auto shares_of = [&](const AttentionSpan& span) { return ceil_div(span.rows * group, share); };
  size_t shares = 0;
  for (const AttentionSpan& span : spans) shares += shares_of(span) * shape.kv_heads;

  // Short shares go in runs, so that a thread can fetch its next head early.
  const size_t run = all_queries > shares * 6 ? 1 : ceil_div(shares, 4 * workers.pool.size());
  workers.pool.run(ceil_div(shares, run), [&](size_t task, size_t worker) {
    const AttentionSpan* span = spans.data();
    for (size_t next = task * run, passed = 0; next < std::min(shares, (task + 1) * run); ++next) {
      while (next - passed >= shares_of(*span) * shape.kv_heads) passed += shares_of(*span++) * shape.kv_heads;
      const size_t index = next - passed;
      // Late queries see the most, so they go first and the short ones fill the end.
      const size_t first = (shares_of(*span) - 1 - index % shares_of(*span)) * share;
      HWY_DYNAMIC_DISPATCH(attend_share)(shape, queries, bias, *span, index / shares_of(*span), first,
                                         std::min(first + share, span->rows * group), state, y, dropout,
                                         workers.scratch_of(worker));
    }
  });
}

}  // namespace pintpot::cpu
#endif
