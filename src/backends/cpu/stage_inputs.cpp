#include "backends/cpu/integer/matmul.h"
#include "backends/cpu/matmul.h"
#include "backends/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/stage_inputs.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pintpot::cpu::HWY_NAMESPACE {
namespace {

template <class T>
void round_block(const std::byte* x, size_t columns, std::byte* codes, LaneTerms& terms) {
  constexpr size_t kStep = 4 * kLanes;
  const auto values = [&](size_t i) PINTPOT_INLINE_LAMBDA {
    return i < columns ? load<T>(x, i, columns - i) : hn::Zero(kFloats);
  };
  // A lane of the matmul takes four neighbours from every vector of codes.
  float largest[kStep];
  for (size_t part = 0; part < kStep; part += kLanes) {
    Floats most = hn::Zero(kFloats);
    Floats poison = hn::Zero(kFloats);
    for (size_t i = part; i < columns; i += kStep) {
      most = hn::Max(most, hn::Abs(values(i)));
      poison = hn::MulAdd(values(i), hn::Zero(kFloats), poison);  // Max() may drop a NaN.
    }
    store<float>(hn::Add(most, poison), largest, part);
  }
  float factors[kStep];
  for (size_t lane = 0; lane < kLanes; ++lane) {
    const float* four = largest + 4 * lane;
    const float most = std::max({four[0], four[1], four[2], four[3]}) + 0 * (four[1] + four[2] + four[3]);
    terms.scales[lane] = most / 127;
    std::fill_n(factors + 4 * lane, 4, most > 0x1p-100F ? 127 / most : 0);
  }

  const hn::Rebind<int8_t, FloatTag> bytes;
  for (size_t i = 0; i < round_up(columns, kStep); i += kLanes) {
    store_raw(hn::DemoteTo(bytes, hn::NearestInt(hn::Mul(values(i), load<float>(factors, i % kStep)))), bytes,
              codes + i);
  }
  using P = Int8Matmul;
  P::Sums excess = {};
  for (size_t i = 0; i < columns; i += kStep) {
    excess = P::accumulate(load_raw(P::Tag(), codes + i), hn::Set(P::Tag(), -128), excess);
  }
  hn::StoreU(P::finish(excess), P::kSums, terms.excess);
}

}  // namespace

void round_inputs(const Matrix& x, const Matrix& staged) {
  const size_t whole = round_down(x.columns, Int8Matmul::kPerVector);
  with_type(x.dtype, [&]<class T>(std::type_identity<T>) HWY_ATTR {
    for (size_t r = 0; r < x.rows; ++r) {
      for (size_t first = 0, end = 0; first < x.columns; first = end) {
        end = first < whole ? std::min(whole, first + kColumnRun) : x.columns;
        round_block<T>(x.row(r) + first * sizeof(T), end - first, staged.row(r) + first, *lane_terms(staged, r, first));
      }
    }
  });
}

}  // namespace pintpot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pintpot::cpu {

HWY_EXPORT(round_inputs);

namespace {

template <class Element>
void reorder_inputs(const Matrix& x, const uint32_t* positions, const Matrix& staged) {
  for (size_t r = 0; r < x.rows; ++r) {
    const Element* from = x.row<Element>(r);
    auto* to = staged.row<Element>(r);
    for (size_t column = 0; column < x.columns; ++column) to[positions[column]] = from[column];
  }
}

DType staged_type(const Matrix& x, const Panel& panel, InputRounding rounding) {
  if (rounding == InputRounding::kInt8Rows) return DType::kI8;
  if (rounding == InputRounding::kNone || !multiplies_as_integers(panel, x.columns)) return x.dtype;
  const size_t bits = code_bits(*panel.encoding);
  return bits > 6 || (bits == 6 && rounding == InputRounding::kInt16Groups) ? DType::kI16 : DType::kI8;
}

}  // namespace

Matrix stage_inputs(const Matrix& x, const Panel& panel, InputRounding rounding, const Matrix& staging,
                    const Workers& workers) {
  const DType type = staged_type(x, panel, rounding);
  if (type == x.dtype && panel.positions == nullptr) return x;
  const Matrix staged{staging.data, type, x.rows, x.columns, staging.stride};
  workers.pool.run_ranges(x.rows, 4, [&](size_t begin, size_t end) {
    const Matrix from = x.slice_rows(begin, end - begin);
    const Matrix to = staged.slice_rows(begin, end - begin);
    if (rounding == InputRounding::kInt8Rows) return HWY_DYNAMIC_DISPATCH(round_inputs)(from, to);
    if (type != x.dtype) return round_groups(from, panel, to);
    (x.dtype == DType::kF32 ? reorder_inputs<float> : reorder_inputs<uint16_t>)(from, panel.positions, to);
  });
  return staged;
}

}  // namespace pintpot::cpu
#endif
