// One row against quantized weights, which are decoded in registers. The sums are those of matmul.cpp, bit for bit.
#include "backends/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/matmul_encoded.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pintpot::cpu::HWY_NAMESPACE {
namespace {

template <class T, class Reader>
HWY_INLINE void accumulate_step(Reader& reader, size_t k, const std::byte* inputs, Floats (&sums)[kTileColumns]) {
  using P = DotProduct<T>;
  const auto add = [&](size_t c, const auto& weights, size_t i) PINTPOT_INLINE_LAMBDA {
    sums[c] = P::accumulate(P::template read<T>(inputs + i * sizeof(T)), weights(i), sums[c]);
  };
  if constexpr (kTileRows <= 3 && Reader::kStep == 32) {
    // Sixteen registers hold only one row's scales and codes, and steps this short overlap anyway.
    PINTPOT_UNROLL
    for (size_t c = 0; c < kTileColumns; ++c) {
      const auto weights = reader.template step<T>(c, k);
      PINTPOT_UNROLL
      for (size_t i = 0; i < Reader::kStep; i += P::kPerVector) add(c, weights, i);
    }
  } else {
    // The four chains of instructions are long, so they must take turns for the CPU to overlap them.
    const auto a = reader.template step<T>(0, k);
    const auto b = reader.template step<T>(1, k);
    const auto c = reader.template step<T>(2, k);
    const auto d = reader.template step<T>(3, k);
    PINTPOT_UNROLL
    for (size_t i = 0; i < Reader::kStep; i += P::kPerVector) {
      add(0, a, i);
      add(1, b, i);
      add(2, c, i);
      add(3, d, i);
    }
  }
}

template <class T, class Reader>
HWY_NOINLINE void multiply_row(const std::byte* x, const Panel& w, float* y) {
  Reader reader(w);
  const size_t end = w.first_column + w.columns;
  for (size_t n = 0; n < w.rows; n += kTileColumns) {
    const std::byte* upcoming = ahead_of(w, w.first_row + n) + w.first_column / Reader::kStep * Reader::kStepBytes;
    for (size_t first = w.first_column; first < end; first += kBlockColumns<T>) {
      const size_t count = std::min(kBlockColumns<T>, end - first);
      const std::byte* inputs = x + first * sizeof(T);

      Floats sums[kTileColumns];
      for (size_t c = 0; c < kTileColumns; ++c) {
        reader.start(c, w.first_row + std::min(n + c, w.rows - 1), first, count);
      }
      PINTPOT_UNROLL
      for (Floats& sum : sums) sum = hn::Zero(kFloats);
      for (size_t k = 0; k < count; k += Reader::kStep, upcoming += kTileColumns * Reader::kStepBytes) {
        PINTPOT_UNROLL
        for (size_t byte = 0; byte < kTileColumns * Reader::kStepBytes; byte += kLineBytes) {
          __builtin_prefetch(upcoming + byte);
        }
        accumulate_step<T>(reader, k, inputs + k * sizeof(T), sums);
      }
      store_totals(add_lanes(sums[0], sums[1], sums[2], sums[3]), first > 0, y + n, w.rows - n);
    }
  }
}

}  // namespace

bool multiply_encoded_row([[maybe_unused]] const Matrix& x, [[maybe_unused]] const Panel& panel,
                          [[maybe_unused]] float* y) {
  bool done = false;
  // Narrow vectors and emulated matmuls wait on the arithmetic, not the stores, so this would only add code.
  if constexpr (kLanes >= 8) {
    with_operand_type(x.dtype, [&]<class T>(std::type_identity<T>) HWY_ATTR {
      if constexpr (std::is_same_v<T, float> || HWY_NATIVE_DOT_BF16) {
        with_reader(panel, [&]<class Reader>(std::type_identity<Reader>) HWY_ATTR {
          done = panel.columns % Reader::kStep == 0;
          if (done) multiply_row<T, Reader>(x.data, panel, y);
        });
      }
    });
  }
  return done;
}

}  // namespace pintpot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
