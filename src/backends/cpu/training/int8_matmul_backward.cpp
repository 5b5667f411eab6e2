#include "backends/cpu/training/int8_matmul_backward.h"

#include <algorithm>

#include "backends/cpu/decode.h"
#include "backends/cpu/targets.h"
#include "backends/cpu/training/shares.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/training/int8_matmul_backward.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/tile-inl.h"
#include "backends/cpu/training/blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pintpot::cpu::HWY_NAMESPACE {
namespace {

constexpr size_t kBlockCells = kInt8BlockRows / kCell;
constexpr size_t kBlockStripBytes = kBlockCells * kStrip * kCell;

/// One row of one block of dy.
struct alignas(64) Staged {
  int8_t codes[kInt8BlockRows];
  float scale;
  /// Minus the excess of an Int8Matmul.
  int32_t start;
};
static_assert(sizeof(Staged) == int8_staging_width(1) * sizeof(float));

template <class T>
void round_block(const std::byte* dy, const float* row_scales, size_t count, Staged& out) {
  const auto value = [&](size_t i, size_t n)
                         PINTPOT_INLINE_LAMBDA { return hn::Mul(load<T>(dy, i, n), load<float>(row_scales, i, n)); };
  Floats largest = hn::Zero(kFloats);
  // A maximum may lose a NaN, and a sum cannot.
  Floats poison = largest;
  for_each_vector(count, [&](size_t i, size_t n) PINTPOT_INLINE_LAMBDA {
    largest = hn::Max(largest, hn::Abs(value(i, n)));
    poison = hn::MulAdd(value(i, n), hn::Zero(kFloats), poison);
  });
  const float scale = std::max(hn::ReduceMax(kFloats, largest), 1e-30F) / 127;
  const hn::Rebind<int8_t, FloatTag> bytes;
  auto sums = hn::Zero(Int8Matmul::kSums);
  if (count < kInt8BlockRows) std::memset(out.codes, 0, sizeof out.codes);
  for_each_vector(count, [&, inverse = hn::Set(kFloats, 1 / scale)](size_t i, size_t n) PINTPOT_INLINE_LAMBDA {
    const auto codes = hn::NearestInt(hn::Mul(value(i, n), inverse));
    sums = hn::Add(sums, codes);
    hn::StoreU(hn::DemoteTo(bytes, codes), bytes, out.codes + i);
  });
  out.scale = scale + hn::ReduceSum(kFloats, poison);
  out.start = -128 * hn::ReduceSum(Int8Matmul::kSums, sums);
}

/// Four rows of codes from `row` on, as a line of cells. Those from `end` on are multiplied by zeros, so any will do.
void pack_line(std::span<const Panel> panels, size_t row, size_t end, size_t column, size_t columns, std::byte* to,
               size_t strip_bytes) {
  const Panel& panel = panel_of(panels, row);
  const std::byte* rows[kCell];
  for (size_t i = 0; i < kCell; ++i)
    rows[i] = codes_at(panel, std::min(row + i, end - 1)) + panel.first_column + column;
  for_each_vector(columns, [&](size_t i, size_t n) PINTPOT_INLINE_LAMBDA {
    const auto codes = [&](size_t r) HWY_ATTR {
      std::byte padded[kLanes] = {};
      const std::byte* from = rows[r] + i;
      if (n < kLanes) from = static_cast<std::byte*>(std::memcpy(padded, from, n));
      return hn::PromoteTo(WordTag(), load_raw(hn::Rebind<uint8_t, FloatTag>(), from));
    };
    const Words cells = hn::Or(hn::Or(codes(0), hn::ShiftLeft<8>(codes(1))),
                               hn::Or(hn::ShiftLeft<16>(codes(2)), hn::ShiftLeft<24>(codes(3))));
    store_raw(hn::Xor(cells, hn::Set(WordTag(), 0x80808080)), WordTag(),
              to + i / kStrip * strip_bytes + i % kStrip * kCell);
  });
}

/// out = start + one block of a whole register tile. `start` may be empty.
HWY_NOINLINE void multiply_int8_cells(const Staged* const (&rows)[kTileRows], size_t block, const std::byte* right,
                                      const Matrix& start, const Matrix& out, Upcoming& upcoming) {
  using P = Int8Matmul;
  const Staged* left[kTileRows];
  P::Sums sums[kTileRows][kTileColumns];
  PINTPOT_UNROLL
  for (size_t r = 0; r < kTileRows; ++r) {
    left[r] = rows[r] + block;
    PINTPOT_UNROLL
    for (size_t c = 0; c < kTileColumns; ++c) sums[r][c] = P::Sums{} + left[r]->start;
  }
  Fetcher fetcher(&upcoming);
  for (size_t at = 0; at < kInt8BlockRows; at += kCell, right += kStrip * kCell) {
    fetcher.step();
    P::Operand vectors[kTileColumns];
    PINTPOT_UNROLL
    for (size_t c = 0; c < kTileColumns; ++c) vectors[c] = load_raw(P::Tag(), right + c * kVectorBytes);
    PINTPOT_UNROLL
    for (size_t r = 0; r < kTileRows; ++r) {
      int32_t cell = 0;
      std::memcpy(&cell, left[r]->codes + at, kCell);
      const auto codes = hn::BitCast(P::Tag(), hn::Set(P::kSums, cell));
      PINTPOT_UNROLL
      for (size_t c = 0; c < kTileColumns; ++c) sums[r][c] = P::accumulate(codes, vectors[c], sums[r][c]);
    }
  }
  const Matrix from = start;
  const Matrix to = out;
  PINTPOT_UNROLL
  for (size_t r = 0; r < kTileRows; ++r) {
    const Floats scale = hn::Set(kFloats, left[r]->scale);
    PINTPOT_UNROLL
    for (size_t c = 0; c < kTileColumns; ++c) {
      const Floats before = from.data != nullptr ? load<float>(from.row(r), c * kLanes) : hn::Zero(kFloats);
      store<float>(hn::MulAdd(to_floats(P::finish(sums[r][c])), scale, before), to.row(r), c * kLanes);
    }
  }
}

/// A tile at an edge goes through a padded copy.
void multiply_int8_tile(const Matrix& staged, size_t first_block, size_t blocks, const std::byte* strip, Matrix start,
                        const Matrix& dx, Upcoming& upcoming) {
  const Staged* rows[kTileRows];
  for (size_t r = 0; r < kTileRows; ++r) rows[r] = staged.row<Staged>(std::min(r, dx.rows - 1)) + first_block;
  HWY_ALIGN std::byte padded[kTileRows][kStrip * kCell];
  Matrix out = dx;
  if (dx.rows < kTileRows || dx.columns < kStrip) {
    std::memset(padded, 0, sizeof padded);
    for (size_t r = 0; r < dx.rows && start.data != nullptr; ++r)
      std::memcpy(padded[r], start.row(r), dx.columns * kCell);
    start = out = {padded[0], DType::kF32, kTileRows, kStrip, sizeof padded[0]};
  }
  for (size_t block = 0; block < blocks; ++block) {
    multiply_int8_cells(rows, block, strip + block * kBlockStripBytes, block == 0 ? start : out, out, upcoming);
  }
  for (size_t r = 0; r < dx.rows && out.data != dx.data; ++r) std::memcpy(dx.row(r), padded[r], dx.columns * kCell);
}

}  // namespace

void round_gradients(const Matrix& dy, const float* row_scales, size_t block, const Matrix& staging) {
  with_operand_type(dy.dtype, [&]<class T>(std::type_identity<T>) HWY_ATTR {
    for (size_t r = 0; r < dy.rows; ++r) {
      fetch(dy.row(r + 4), dy.columns * sizeof(T));
      round_block<T>(dy.row(r), row_scales, dy.columns, staging.row<Staged>(r)[block]);
    }
  });
}

void multiply_back_int8_share(const BackShare& share, std::byte* scratch, size_t scratch_bytes) {
  const auto& [staged, panels, column, prior, dx] = share;
  const size_t strips = ceil_div(dx.columns, kStrip);
  const size_t begin = panels.front().first_row;
  const size_t end = panels.back().first_row + panels.back().rows;
  const size_t depth = std::min<size_t>(scratch_bytes / (strips * kBlockStripBytes), 8) * kInt8BlockRows;
  for (size_t first = begin; first < end; first += depth) {
    const size_t last = std::min(end, first + depth);
    const size_t first_block = (first - begin) / kInt8BlockRows;
    const size_t blocks = ceil_div(last - first, kInt8BlockRows);
    for (size_t row = first; row < last; row += kCell) {
      fetch_rows(share, row + 16, kCell, last);
      pack_line(panels, row, last, column, dx.columns, scratch + (row - first) * kStrip, blocks * kBlockStripBytes);
    }
    const Matrix& start = first == 0 ? prior : dx;
    const Matrix left{staged.data + first_block * sizeof(Staged), DType::kU8, dx.rows, blocks * sizeof(Staged),
                      staged.stride};
    sweep_slab<kTileRows>(
        share, left, start, last, std::min(end, last + depth),
        [&](size_t m, size_t strip, Upcoming* upcoming) HWY_ATTR {
          const auto tile_of = [&](const Matrix& all) {
            return Matrix{all.data == nullptr ? nullptr : all.row(m) + strip * kStrip * kCell, DType::kF32,
                          std::min(kTileRows, dx.rows - m), std::min(kStrip, dx.columns - strip * kStrip), all.stride};
          };
          multiply_int8_tile(staged.slice_rows(m, dx.rows - m), first_block, blocks,
                             scratch + strip * blocks * kBlockStripBytes, tile_of(start), tile_of(dx), *upcoming);
        });
  }
}

}  // namespace pintpot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pintpot::cpu {

HWY_EXPORT(round_gradients);
HWY_EXPORT(multiply_back_int8_share);

void matmul_backward_int8(const Matrix& dy, std::span<const Panel> panels, const Matrix& prior, const Matrix& dx,
                          const Matrix& staging, const Workers& workers) {
  const size_t blocks = ceil_div(dy.columns, kInt8BlockRows);
  const size_t rows = ceil_div(dy.rows, workers.pool.size());
  workers.pool.run(blocks * ceil_div(dy.rows, rows), [&](size_t index, size_t) {
    const size_t first = index % blocks * kInt8BlockRows;
    const size_t count = std::min(kInt8BlockRows, dy.columns - first);
    const size_t row = panels[0].first_row + first;
    const Panel& panel = panel_of(panels, row);
    float scales[kInt8BlockRows];
    row_scales(panel.slice_rows(row - panel.first_row, count), scales);
    const size_t m = index / blocks * rows;
    const size_t height = std::min(rows, dy.rows - m);
    HWY_DYNAMIC_DISPATCH(round_gradients)(dy.slice_rows(m, height).slice_columns(first, count), scales, index % blocks,
                                          staging.slice_rows(m, height));
  });
  const size_t columns = even_share(panels[0].columns, dy.columns > 1024 ? 256 : 512, 64, workers.pool.size());
  share_out({staging, panels, 0, prior, dx}, columns, 1, workers, HWY_DYNAMIC_DISPATCH(multiply_back_int8_share));
}

}  // namespace pintpot::cpu
#endif
