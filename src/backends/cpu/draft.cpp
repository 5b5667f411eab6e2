#include "backends/cpu/draft.h"

#include "backends/cpu/decode.h"
#include "backends/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/draft.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pintpot::cpu::HWY_NAMESPACE {
namespace {

// A block is eight vectors of codes, and the 32 weights that fall in one lane share a scale, as do their inputs. So
// whole blocks are summed as integers. The codes are stored as planes of 4, 2 and 1 bits, and then come the scales.
// A short last block keeps its codes as bytes.
constexpr size_t kVectors = 8;
constexpr size_t kStep = Int8Matmul::kPerVector;
constexpr size_t kBlock = kVectors * kStep;
constexpr size_t kScaleBytes = kLanes * sizeof(Bf16);

using ByteTag = hn::Repartition<uint8_t, FloatTag>;
using Bytes = hn::Vec<ByteTag>;

struct Shape {
  Shape(size_t columns, size_t bits)
      : blocks(columns / kBlock),
        rest(ceil_div(columns % kBlock, kStep)),
        block_bytes(bits * kVectorBytes + kScaleBytes) {
    if (rest < bits) return;
    ++blocks;
    rest = 0;
  }
  size_t row_bytes() const { return blocks * block_bytes + (rest > 0 ? rest * kVectorBytes + kScaleBytes : 0); }

  size_t blocks;
  size_t rest;
  size_t block_bytes;
};

struct StagedBlock {
  std::byte codes[kVectors][kVectorBytes];
  float scales[kLanes];
  /// What the codes' offset adds to a lane, scaled.
  float excess[kLanes];
};

/// Calls `body(stored vector, shift within its bytes, width, lowest bit of the code)` for each part of a vector's
/// codes.
template <size_t kBits, class Body>
HWY_INLINE void for_each_plane(size_t vector, const Body& body) {
  size_t done = 0;
  PINTPOT_UNROLL
  for (const size_t width : {4, 2, 1}) {
    if ((kBits & width) == 0) continue;
    body(done + vector * width / 8, static_cast<int>(vector * width % 8), width, static_cast<int>(done));
    done += width;
  }
}

HWY_INLINE Bytes shifted(Bytes bytes, int left) {
  const auto words = hn::BitCast(kWords, bytes);
  return hn::BitCast(ByteTag(), left >= 0 ? hn::ShiftLeftSame(words, left) : hn::ShiftRightSame(words, -left));
}

template <class Body>
HWY_INLINE void with_bits(size_t bits, const Body& body) {
  if (bits == 3) return body(std::integral_constant<size_t, 3>());
  if (bits == 4) return body(std::integral_constant<size_t, 4>());
  if (bits == 5) return body(std::integral_constant<size_t, 5>());
  return body(std::integral_constant<size_t, 6>());
}

/// A block's values. Any four can share a lane's word as long as weights and inputs agree, and these need no shuffle.
struct Block {
  template <class Values>
  HWY_INLINE explicit Block(const Values& at) {
    for (size_t i = 0; i < 4 * kVectors; ++i) values[i / 4][i % 4] = at(i * kLanes);
  }

  /// In each lane, the value that is furthest from zero.
  HWY_INLINE Floats extreme() const {
    Floats low = hn::Zero(kFloats);
    Floats high = low;
    for (const auto& four : values) {
      low = hn::Min(low, hn::Min(hn::Min(four[0], four[1]), hn::Min(four[2], four[3])));
      high = hn::Max(high, hn::Max(hn::Max(four[0], four[1]), hn::Max(four[2], four[3])));
    }
    return hn::IfThenElse(hn::Gt(high, hn::Neg(low)), high, low);
  }

  /// `code(value)` gives an integer, whose low byte is taken.
  template <class Code>
  HWY_INLINE Bytes bytes(size_t v, const Code& code) const {
    Words word = hn::Zero(kWords);
    PINTPOT_UNROLL
    for (int j = 0; j < 4; ++j) {
      const Words low = hn::And(hn::BitCast(kWords, code(values[v][j])), hn::Set(kWords, 255));
      word = hn::Or(word, hn::ShiftLeftSame(low, 8 * j));
    }
    return hn::BitCast(ByteTag(), word);
  }

  Floats values[kVectors][4];
};

HWY_INLINE Floats divide_or_zero(Floats a, Floats b) {
  return hn::IfThenElseZero(hn::Gt(hn::Abs(b), hn::Set(kFloats, 0x1p-100F)), hn::Div(a, b));
}

/// `rest` is the number of vectors in a short block, or 0.
template <size_t kBits>
HWY_INLINE void round_block(const Block& block, size_t rest, std::byte* to) {
  constexpr float kMiddle = 1 << (kBits - 1);
  // The extreme gets the one code that has no opposite. The scale is then fitted to the codes by least squares.
  const Floats factor = divide_or_zero(hn::Set(kFloats, -kMiddle), block.extreme());
  Floats products = hn::Zero(kFloats);
  Floats squares = hn::Zero(kFloats);
  const auto code = [&](Floats value) PINTPOT_INLINE_LAMBDA {
    // Adding 1.5 * 2^23 rounds to an integer and leaves it in the low bits.
    const Floats magic = hn::Set(kFloats, 0x1.8p23F + kMiddle);
    const Floats biased = hn::Min(hn::MulAdd(value, factor, magic), hn::Set(kFloats, 0x1.8p23F + 2 * kMiddle - 1));
    const Floats rounded = hn::Sub(biased, magic);
    products = hn::MulAdd(rounded, value, products);
    squares = hn::MulAdd(rounded, rounded, squares);
    return biased;
  };
  Bytes planes[kBits];
  for (Bytes& plane : planes) plane = hn::Zero(ByteTag());
  PINTPOT_UNROLL
  for (size_t v = 0; v < kVectors; ++v) {
    const Bytes codes = block.bytes(v, code);
    if (v < rest) store_raw(codes, ByteTag(), to + v * kVectorBytes);
    for_each_plane<kBits>(v, [&](size_t plane, int shift, size_t width, int lowest) PINTPOT_INLINE_LAMBDA {
      planes[plane] =
          hn::OrAnd(planes[plane], shifted(codes, shift - lowest), hn::Set(ByteTag(), ((1 << width) - 1) << shift));
    });
  }
  for (size_t i = 0; i < kBits && rest == 0; ++i) store_raw(planes[i], ByteTag(), to + i * kVectorBytes);
  store<Bf16>(divide_or_zero(products, squares), to + (rest > 0 ? rest : kBits) * kVectorBytes, 0);
}

template <size_t kBits, size_t kRows>
HWY_NOINLINE void multiply_rows(const StagedBlock* x, const DraftMatrix& w, size_t first, size_t end, const Matrix& y,
                                bool adds) {
  using P = Int8Matmul;
  const Shape shape(w.columns, kBits);
  const size_t x_stride = ceil_div(w.columns, kBlock);
  const std::byte* from = w.data + first * shape.row_bytes();
  for (size_t n = first; n < end; ++n) {
    Floats totals[kRows];
    for (Floats& total : totals) total = hn::Zero(kFloats);
    const auto add_block = [&](size_t b, size_t vectors, size_t stored, const auto& codes_at) PINTPOT_INLINE_LAMBDA {
      P::Sums sums[kRows] = {};
      PINTPOT_UNROLL
      for (size_t v = 0; v < kVectors; ++v) {
        if (v == vectors) break;
        if (v <= stored) __builtin_prefetch(from + 8 * kKiB + v * kVectorBytes);
        const auto codes = hn::BitCast(P::Tag(), codes_at(v));
        PINTPOT_UNROLL
        for (size_t r = 0; r < kRows; ++r) {
          sums[r] = P::accumulate(load_raw(P::Tag(), x[r * x_stride + b].codes[v]), codes, sums[r]);
        }
      }
      const Floats scales = load<Bf16>(from + stored * kVectorBytes, 0);
      PINTPOT_UNROLL
      for (size_t r = 0; r < kRows; ++r) {
        const StagedBlock& input = x[r * x_stride + b];
        const Floats sum =
            hn::MulSub(to_floats(P::finish(sums[r])), load<float>(input.scales, 0), load<float>(input.excess, 0));
        totals[r] = hn::MulAdd(sum, scales, totals[r]);
      }
      from += stored * kVectorBytes + kScaleBytes;
    };
    for (size_t b = 0; b < shape.blocks; ++b) {
      add_block(b, kVectors, kBits, [&](size_t v) PINTPOT_INLINE_LAMBDA {
        Bytes codes = hn::Zero(ByteTag());
        for_each_plane<kBits>(v, [&](size_t plane, int shift, size_t width, int lowest) PINTPOT_INLINE_LAMBDA {
          const Bytes part = shifted(load_raw(ByteTag(), from + plane * kVectorBytes), lowest - shift);
          const Bytes mask = hn::Set(ByteTag(), ((1 << width) - 1) << lowest);
          codes = lowest == 0 ? hn::And(part, mask) : hn::OrAnd(codes, part, mask);
        });
        return codes;
      });
    }
    if (shape.rest > 0) {
      add_block(shape.blocks, shape.rest, shape.rest,
                [&](size_t v) PINTPOT_INLINE_LAMBDA { return load_raw(ByteTag(), from + v * kVectorBytes); });
    }
    for (size_t r = 0; r < kRows; ++r)
      y.row<float>(r)[n] = hn::ReduceSum(kFloats, totals[r]) + (adds ? y.row<float>(r)[n] : 0);
  }
}

}  // namespace

size_t draft_row_bytes(size_t columns, size_t bits) { return Shape(columns, bits).row_bytes(); }

size_t staged_row_bytes(size_t columns) { return ceil_div(columns, kBlock) * sizeof(StagedBlock); }

void round_rows_to_draft(const Panel& panel, const DraftMatrix& draft, std::byte* scratch) {
  const Shape shape(draft.columns, draft.bits);
  with_bits(draft.bits, [&](auto bits) HWY_ATTR {
    for (size_t r = 0; r < panel.rows; ++r) {
      std::byte* row = draft.data + (panel.first_row + r) * shape.row_bytes();
      for (size_t run = 0; run < panel.columns; run += kColumnRun) {
        const size_t count = std::min(kColumnRun, panel.columns - run);
        const size_t column = panel.first_column + run;
        cpu::decode(panel.slice_rows(r, 1).slice_columns(run, count), {scratch, DType::kF32, 1, count});
        for (size_t k = 0; k < count; k += kBlock) {
          const Block block([&](size_t i) PINTPOT_INLINE_LAMBDA {
            if (k + i >= count) return hn::Zero(kFloats);
            return hn::Mul(load<float>(scratch, k + i, count - k - i),
                           load<float>(draft.emphasis + column, k + i, count - k - i));
          });
          const size_t index = (column + k) / kBlock;
          round_block<bits()>(block, index < shape.blocks ? 0 : shape.rest, row + index * shape.block_bytes);
        }
      }
    }
  });
}

void stage_for_draft(const Matrix& x, const DraftMatrix& w, std::byte* staging) {
  using P = Int8Matmul;
  auto* to = reinterpret_cast<StagedBlock*>(staging);
  with_type(x.dtype, [&]<class T>(std::type_identity<T>) HWY_ATTR {
    for (size_t r = 0; r < x.rows; ++r) {
      for (size_t k = 0; k < x.columns; k += kBlock, ++to) {
        const Block block([&](size_t i) PINTPOT_INLINE_LAMBDA {
          if (k + i >= x.columns) return hn::Zero(kFloats);
          return divide_or_zero(load<T>(x.row(r), k + i, x.columns - k - i),
                                load<float>(w.emphasis, k + i, x.columns - k - i));
        });
        const Floats scales = hn::Mul(block.extreme(), hn::Set(kFloats, 1.0F / 127));
        const Floats factor = divide_or_zero(hn::Set(kFloats, 1), scales);
        P::Sums excess = {};
        for (size_t v = 0; v < kVectors; ++v) {
          const Bytes codes = block.bytes(
              v, [&](Floats value) PINTPOT_INLINE_LAMBDA { return hn::NearestInt(hn::Mul(value, factor)); });
          store_raw(codes, ByteTag(), to->codes[v]);
          excess = P::accumulate(hn::BitCast(P::Tag(), codes), hn::Set(P::Tag(), 1 << (w.bits - 1)), excess);
        }
        store<float>(scales, to->scales, 0);
        store<float>(hn::Mul(to_floats(P::finish(excess)), scales), to->excess, 0);
      }
    }
  });
}

void multiply_share_by_draft(const std::byte* staging, const DraftMatrix& w, size_t first, size_t end, const Matrix& y,
                             bool adds) {
  constexpr size_t kMostRows = 4;
  // Further rows of x find these weights in the first-level cache.
  const size_t step = y.rows <= kMostRows ? end - first : 8;
  with_bits(w.bits, [&](auto bits) HWY_ATTR {
    for (size_t n = first; n < end; n += step) {
      for (size_t m = 0; m < y.rows; m += kMostRows) {
        const auto* x = reinterpret_cast<const StagedBlock*>(staging + m * staged_row_bytes(w.columns));
        with_tile_rows<kMostRows>(y.rows - m, [&](auto rows) HWY_ATTR {
          multiply_rows<bits(), rows()>(x, w, n, std::min(end, n + step), y.slice_rows(m, rows()), adds);
        });
      }
    }
  });
}

void add_magnitudes(const Matrix& x, float* totals) {
  with_type(x.dtype, [&]<class T>(std::type_identity<T>) HWY_ATTR {
    for (size_t r = 0; r < x.rows; ++r) {
      for_each_vector(x.columns, [&](size_t i, size_t n) HWY_ATTR {
        store<float>(hn::Add(load<float>(totals, i, n), hn::Abs(load<T>(x.row(r), i, n))), totals, i, n);
      });
    }
  });
}

}  // namespace pintpot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pintpot::cpu {

HWY_EXPORT(draft_row_bytes);
HWY_EXPORT(staged_row_bytes);
HWY_EXPORT(round_rows_to_draft);
HWY_EXPORT(stage_for_draft);
HWY_EXPORT(multiply_share_by_draft);
HWY_EXPORT(add_magnitudes);

uint64_t draft_bytes(size_t rows, size_t columns, size_t bits) {
  return round_up<uint64_t>(rows * HWY_DYNAMIC_DISPATCH(draft_row_bytes)(columns, bits), 64);
}

void round_to_draft(const Panel& panel, const DraftMatrix& draft, const Workers& workers) {
  const size_t rows = ceil_div(panel.rows, workers.pool.size());
  workers.pool.run(ceil_div(panel.rows, rows), [&](size_t share, size_t worker) {
    const Panel part = panel.slice_rows(share * rows, std::min(rows, panel.rows - share * rows));
    HWY_DYNAMIC_DISPATCH(round_rows_to_draft)(part, draft, workers.scratch_of(worker));
  });
}

void multiply_by_draft(const Matrix& x, const DraftMatrix& w, const Matrix& y, bool adds, std::byte* staging,
                       const Workers& workers) {
  constexpr size_t kGrain = 16;
  constexpr size_t kSmallestShare = 64 * kKiB;
  HWY_DYNAMIC_DISPATCH(stage_for_draft)(x, w, staging);
  workers.pool.run_ranges(ceil_div(w.rows, kGrain), ceil_div(kSmallestShare, kGrain * w.columns),
                          [=](size_t first, size_t end) {
                            HWY_DYNAMIC_DISPATCH(multiply_share_by_draft)(staging, w, first * kGrain,
                                                                          std::min(w.rows, end * kGrain), y, adds);
                          });
}

void add_magnitudes(const Matrix& x, float* totals) { HWY_DYNAMIC_DISPATCH(add_magnitudes)(x, totals); }

}  // namespace pintpot::cpu

namespace pintpot {

using namespace cpu;

size_t draft_staging_bytes(size_t columns) { return HWY_DYNAMIC_DISPATCH(staged_row_bytes)(columns); }

}  // namespace pintpot
#endif
