#include "backends/cpu/backend.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

#include "backends/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/training/attention_gradient.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/activation-inl.h"
#include "backends/cpu/dropout-inl.h"
#include "backends/cpu/training/blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pintpot::cpu::HWY_NAMESPACE {
namespace {

constexpr size_t kTileQueries = 48;
constexpr size_t kTileKeys = kBlockTokens;
/// Of a row of a tile in f32, and of a line of its cells.
constexpr size_t kTileStride = kTileKeys * kCell;

/// Hands out consecutive parts of a worker's scratch.
struct Carver {
  size_t used = 0;
  size_t take(size_t bytes) { return std::exchange(used, used + bytes); }
};

/// Where the parts of one block of keys lie. dk and dv are summed transposed, [dimension][key], so that every operand
/// is made by pairing rows and no tile of probabilities is ever transposed.
struct KeyBlock : Carver {
  explicit KeyBlock(const AttentionShape& shape)
      : sums(shape.padded_dim() * kTileStride), operand(sums / kCell * dtype_bytes(shape.dtype)) {}

  size_t sums, operand;
  size_t dk = take(sums), dv = take(sums);
  size_t key_columns = take(operand), value_columns = take(operand), key_rows = take(operand);
};

struct QueryBlock : Carver {
  explicit QueryBlock(const AttentionShape& shape)
      : operand(kTileQueries * shape.padded_dim() * dtype_bytes(shape.dtype)) {}

  size_t operand;
  size_t query_rows = take(operand), dy_rows = take(operand);
  /// The scores become the lines of the probabilities, and their gradients the lines of the scores' gradients.
  size_t scores = take(kTileQueries * kTileStride), dp = take(kTileQueries * kTileStride);
  size_t ds = take(kTileQueries * kTileStride);
};

/// One head of one sequence. As many blocks of keys as the scratch holds stay there while the queries pass by.
template <class T>
class Head {
 public:
  Head(const kernel::AttentionBackward& task, const AttentionPair& pair, size_t head, std::byte* scratch)
      : task_(task), shape_(task.shape), pair_(pair), head_(head), scratch_(scratch) {}

  void compute(size_t scratch_bytes) {
    for (size_t r = 0; r < pair_.queries; ++r) std::memset(dq_.row(r), 0, shape_.head_dim * sizeof(float));
    const size_t at_once = (scratch_bytes - query_parts_.used) / key_parts_.used * kTileKeys;
    for (size_t begin = 0; begin < pair_.keys; begin += at_once) {
      const size_t end = std::min(pair_.keys, begin + at_once);
      const auto block_at = [&](size_t key) {
        return scratch_ + query_parts_.used + (key - begin) / kTileKeys * key_parts_.used;
      };
      for (size_t key = begin; key < end; key += kTileKeys) open_keys(key, block_at(key));
      for (size_t query = 0; query < pair_.queries; query += kTileQueries) {
        const size_t count = std::min(kTileQueries, pair_.queries - query);
        const size_t first = std::max(begin, round_down(shape_.first_visible(query), kTileKeys));
        const size_t last = std::min(end, end_of_keys(query + count - 1));
        if (first < last) open_queries(query, count);
        for (size_t key = first; key < last; key += kTileKeys) add_tile(query, count, key, block_at(key));
      }
      for (size_t key = begin; key < end; key += kTileKeys) close_keys(key, block_at(key));
    }
  }

 private:
  static constexpr size_t kPerCell = DotProduct<T>::kPerCell;

  Matrix of_queries(const Matrix& all) const {
    return all.slice_rows(pair_.first_query, pair_.queries).slice_columns(head_ * shape_.head_dim, shape_.head_dim);
  }
  Matrix of_keys(const Matrix& all, size_t head, size_t first) const {
    return all.slice_rows(pair_.first_key + first, std::min(kTileKeys, pair_.keys - first))
        .slice_columns(head * shape_.head_dim, shape_.head_dim);
  }
  size_t end_of_keys(size_t query) const { return task_.causal ? query + 1 : pair_.keys; }

  void open_keys(size_t first, std::byte* block) const {
    const size_t kv_head = head_ / (shape_.heads / shape_.kv_heads);
    const Matrix keys = of_keys(task_.keys, kv_head, first);
    std::memset(block, 0, keys.rows < kTileKeys ? key_parts_.used : 2 * key_parts_.sums);
    pack_columns<T, T>(keys, block + key_parts_.key_columns, kTileStride);
    pack_columns<T, T>(of_keys(task_.values, kv_head, first), block + key_parts_.value_columns, kTileStride);
    pack_rows<T, T>(keys, block + key_parts_.key_rows, line_bytes_);
  }

  void close_keys(size_t first, std::byte* block) const {
    for (const auto& [all, offset] : {std::pair(&task_.dk, key_parts_.dk), std::pair(&task_.dv, key_parts_.dv)}) {
      const Matrix out = of_keys(*all, head_, first);
      std::byte* turned = block + key_parts_.key_columns;
      pack_columns<float, float>({block + offset, DType::kF32, shape_.head_dim, out.rows, kTileStride}, turned,
                                 line_bytes_);
      for (size_t r = 0; r < out.rows; ++r)
        convert_row<float, float>(turned + r * line_bytes_, out.row(r), out.columns);
    }
  }

  void open_queries(size_t first, size_t count) {
    pack_rows<T, T>(queries_.slice_rows(first, count), scratch_ + query_parts_.query_rows, line_bytes_);
    pack_rows<T, T>(dy_.slice_rows(first, count), scratch_ + query_parts_.dy_rows, line_bytes_);
    const Matrix y = of_queries(task_.y);
    with_operand_type(y.dtype, [&]<class Y>(std::type_identity<Y>) HWY_ATTR {
      for (size_t r = 0; r < count; ++r) {
        Floats sum = hn::Zero(kFloats);
        for_each_vector(y.columns, [&](size_t i, size_t n) HWY_ATTR {
          sum = hn::MulAdd(load<Y>(y.row(first + r), i, n), load<T>(dy_.row(first + r), i, n), sum);
        });
        const size_t row = pair_.first_query + first + r;
        rows_[r] = {task_.logsumexp.row<float>(row)[head_], hn::ReduceSum(kFloats, sum), task_.dropout.key(row, head_)};
      }
    });
  }

  void add_tile(size_t query, size_t count, size_t key, std::byte* block) const {
    std::byte* const p = scratch_ + query_parts_.scores;
    std::byte* const dp = scratch_ + query_parts_.dp;
    const auto against_keys = [&](const Matrix& left, size_t right, std::byte* out) HWY_ATTR {
      multiply_block<T>({left.row(query), left.stride, kCell, block + right, kTileStride, shape_.head_dim, nullptr, 0,
                         out, kTileStride, count, kTileKeys});
    };
    against_keys(queries_, key_parts_.key_columns, p);
    against_keys(dy_, key_parts_.value_columns, dp);

    if (task_.dropout.rate > 0 || shape_.soft_cap != 0) {
      differentiate_softmax<true>(query, count, key);
    } else {
      differentiate_softmax<false>(query, count, key);
    }

    const auto over_queries = [&](size_t left, const std::byte* right, size_t sums) HWY_ATTR {
      multiply_block<T>({scratch_ + left, kCell, line_bytes_, right, kPerCell * kTileStride, round_up(count, kPerCell),
                         block + sums, kTileStride, block + sums, kTileStride, shape_.head_dim, kTileKeys});
    };
    over_queries(query_parts_.dy_rows, p, key_parts_.dv);
    over_queries(query_parts_.query_rows, dp, key_parts_.dk);
    const size_t seen = round_up(std::min(kTileKeys, end_of_keys(query + count - 1) - key), kPerCell);
    multiply_block<T>({scratch_ + query_parts_.ds, kTileStride, kCell, block + key_parts_.key_rows, line_bytes_, seen,
                       dq_.row(query), dq_.stride, dq_.row(query), dq_.stride, count, shape_.head_dim});
  }

  /// p = exp(scale * score) / total and ds = scale * p * (dp - y . dy). Each line of cells replaces its first row.
  template <bool kDropsOrCaps>
  HWY_NOINLINE void differentiate_softmax(size_t query, size_t count, size_t key) const {
    std::byte* const scores = scratch_ + query_parts_.scores;
    std::byte* const gradients = scratch_ + query_parts_.dp;
    std::byte* const ds_rows = scratch_ + query_parts_.ds;
    const Floats scale = hn::Set(kFloats, shape_.scale);
    const Floats scale_in_bits = hn::Set(kFloats, shape_.scale * kLog2E);
    const float rate = task_.dropout.rate;
    const float cap = shape_.soft_cap / shape_.scale;
    for (size_t r = 0; r < count; ++r) {
      finish_scores(query + r, key, reinterpret_cast<float*>(scores + r * kTileStride));
    }
    for (size_t first = 0; first < count; first += kPerCell) {
      PINTPOT_UNROLL
      for (size_t i = 0; i < kTileKeys; i += kLanes) {
        Words p_cells = hn::Zero(WordTag());
        Words ds_cells = p_cells;
        PINTPOT_UNROLL
        for (size_t half = 0; half < kPerCell; ++half) {
          const size_t r = first + half;
          if (r == count) break;
          const Floats score = load<float>(scores + r * kTileStride, i);
          const Floats p = exp2(hn::MulSub(score, scale_in_bits, hn::Set(kFloats, rows_[r].logsumexp)));
          Floats kept = p;
          Floats dp = load<float>(gradients + r * kTileStride, i);
          if (kDropsOrCaps && rate > 0) {
            const Floats factors = dropout_factors(rate, rows_[r].dropout_key, key + i);
            kept = hn::Mul(p, factors);
            dp = hn::Mul(dp, factors);
          }
          Floats ds = hn::Mul(hn::Mul(p, scale), hn::Sub(dp, hn::Set(kFloats, rows_[r].mean_dp)));
          // The bound keeps a hidden score's slope finite.
          if (kDropsOrCaps && cap != 0) ds = hn::Mul(ds, soft_cap_slope(hn::Max(score, hn::Set(kFloats, -cap)), cap));
          store<T>(ds, ds_rows + r * kTileStride, i);
          p_cells = half == 0 ? low_halves<T>(kept) : hn::Or(p_cells, hn::ShiftLeft<16>(low_halves<T>(kept)));
          ds_cells = half == 0 ? low_halves<T>(ds) : hn::Or(ds_cells, hn::ShiftLeft<16>(low_halves<T>(ds)));
        }
        store_raw(p_cells, WordTag(), scores + first * kTileStride + i * kCell);
        store_raw(ds_cells, WordTag(), gradients + first * kTileStride + i * kCell);
      }
    }
  }

  HWY_INLINE void finish_scores(size_t query, size_t key, float* scores) const {
    if (const size_t biases = task_.bias.columns / shape_.heads; biases > 0 && !shape_.has_sinks) {
      const size_t middle = biases / 2 + key;
      const float* bias =
          task_.bias.row<float>(0) + head_ * biases + std::min(middle - std::min(middle, query), biases - kBlockTokens);
      for (size_t i = 0; i < kTileKeys; i += kLanes) {
        store<float>(hn::Add(load<float>(scores, i), load<float>(bias, i)), scores, i);
      }
    }
    for (size_t i = 0; i < kTileKeys && shape_.soft_cap != 0; i += kLanes) {
      store<float>(soft_capped(load<float>(scores, i), shape_.soft_cap / shape_.scale), scores, i);
    }
    const size_t begin = std::max(key, shape_.first_visible(query)) - key;
    const size_t end = std::max(key, end_of_keys(query)) - key;
    if (begin == 0 && end >= kTileKeys) return;
    for (size_t i = 0; i < kTileKeys; i += kLanes) {
      const Floats index = hn::Iota(kFloats, i);
      const auto visible = hn::And(hn::Ge(index, hn::Set(kFloats, begin)), hn::Lt(index, hn::Set(kFloats, end)));
      store<float>(hn::IfThenElse(visible, load<float>(scores, i), hn::Set(kFloats, -INFINITY)), scores, i);
    }
  }

  struct Row {
    float logsumexp;
    float mean_dp;
    uint64_t dropout_key;
  };

  const kernel::AttentionBackward& task_;
  const AttentionShape& shape_;
  const AttentionPair pair_;
  const size_t head_;
  std::byte* const scratch_;
  const KeyBlock key_parts_{shape_};
  const QueryBlock query_parts_{shape_};
  /// Of a line of cells that is a head wide.
  const size_t line_bytes_ = shape_.padded_dim() * kCell;
  const Matrix queries_ = of_queries(task_.queries);
  const Matrix dy_ = of_queries(task_.dy);
  const Matrix dq_ = of_queries(task_.dq);
  Row rows_[kTileQueries] = {};
};

}  // namespace

void attend_back_head(const kernel::AttentionBackward& task, const AttentionPair& pair, size_t head, std::byte* scratch,
                      size_t scratch_bytes) {
  with_operand_type(task.shape.dtype, [&]<class T>(std::type_identity<T>)
                                          HWY_ATTR { Head<T>(task, pair, head, scratch).compute(scratch_bytes); });
}

size_t attention_gradient_scratch(const AttentionShape& shape) { return QueryBlock(shape).used + KeyBlock(shape).used; }

void sum_groups(const AttentionShape& shape, const Matrix& x, const Matrix& y) {
  const size_t group = shape.heads / shape.kv_heads;
  const size_t dims = shape.head_dim;
  for (size_t r = 0; r < y.rows; ++r) {
    for (size_t head = 0; head < shape.kv_heads; ++head) {
      for_each_vector(dims, [=, in = x.row(r), out = y.row(r)](size_t i, size_t n) HWY_ATTR {
        Floats sum = hn::Zero(kFloats);
        for (size_t g = 0; g < group; ++g) sum = hn::Add(sum, load<float>(in, (head * group + g) * dims + i, n));
        store<float>(sum, out, head * dims + i, n);
      });
    }
  }
}

}  // namespace pintpot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pintpot::cpu {

HWY_EXPORT(attend_back_head);
HWY_EXPORT(attention_gradient_scratch);
HWY_EXPORT(sum_groups);

template <>
void run(const kernel::AttentionLogsumexp& k, const Workers& workers) {
  over_each_row(workers, k.y, [&](size_t r) {
    for (size_t head = 0; head < k.shape.heads; ++head) {
      const float* largest_and_total = k.state.row<float>(r) + head * k.shape.state_floats() + k.shape.padded_dim();
      k.y.row<float>(r)[head] =
          std::log2(largest_and_total[1]) + largest_and_total[0] * (k.shape.scale * std::numbers::log2e_v<float>);
    }
  });
}

template <>
void run(const kernel::AttentionBackward& task, const Workers& workers) {
  workers.pool.run(task.pairs.size() * task.shape.heads, [&](size_t index, size_t worker) {
    HWY_DYNAMIC_DISPATCH(attend_back_head)(task, task.pairs[index / task.shape.heads], index % task.shape.heads,
                                           workers.scratch_of(worker), workers.scratch_bytes_each);
  });
}

template <>
void run(const kernel::SumGroups& k, const Workers& workers) {
  over_rows(workers, std::bind_front(HWY_DYNAMIC_DISPATCH(sum_groups), k.shape), k.x, k.y);
}

}  // namespace pintpot::cpu

namespace pintpot {

using namespace cpu;

size_t attention_gradient_scratch(const AttentionShape& shape) {
  return HWY_DYNAMIC_DISPATCH(attention_gradient_scratch)(shape);
}

}  // namespace pintpot
#endif
