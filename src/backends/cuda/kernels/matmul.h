#pragma once

#include <array>

#include "backends/cuda/kernels/encodings.h"

// Our own matmuls. An element of a result depends only on its own row and column of the operands.
namespace pintpot::cuda {

/// Panels that lie one below the other, and share their columns.
struct Stack {
  static constexpr uint32_t kMost = 8;

  std::array<GpuPanel, kMost> panels;
  uint32_t rows = 0;
};

/// y = x * transpose(stack), or y plus that. It is for decoding: a warp takes one row of weights straight from their
/// encoding, and `kRows` of x at a time. x's columns are in the stored order.
template <uint32_t kRows>
struct MultiplyRows {
  static constexpr uint32_t kGroupThreads = 32;
  static constexpr uint32_t kGroupsInBlock = 4;

  Extent extent() const { return {1, stack.rows}; }

  template <class ThreadGroup>
  PINTPOT_DEVICE void run(ThreadGroup& threads, uint32_t /*row*/, uint32_t output) const {
    const uint32_t row = stack.panels[0].first_row + output;
    uint32_t index = 0;
    while (row - stack.panels[index].first_row >= stack.panels[index].rows) ++index;
    const GpuPanel& panel = stack.panels[index];
    for (uint32_t first = 0; first < x.rows; first += kRows) {
      float totals[kRows];
      if (panel.has_runs) {
        threads.sums(x.columns / kRun, totals,
                     [&](uint32_t i, auto& sums) { add<kRun>(panel, row, first, i * kRun, sums); });
      } else {
        threads.sums(x.columns, totals, [&](uint32_t i, auto& sums) { add<1>(panel, row, first, i, sums); });
      }
      threads.each(1, [&](uint32_t) {
        PINTPOT_UNROLLED
        for (uint32_t r = 0; r < kRows; ++r) {
          if (first + r < x.rows) y.set(first + r, output, adds ? y.get(first + r, output) + totals[r] : totals[r]);
        }
      });
    }
  }

  template <uint32_t kCount>
  PINTPOT_DEVICE void add(const GpuPanel& panel, uint32_t row, uint32_t first, uint32_t column,
                          float (&sums)[kRows]) const {
    float weights[kCount];
    panel.decode(row, panel.first_column + column, weights);
    const bool is_exact = panel.layout == Layout::kPlain && panel.dtype == x.dtype;
    if (!is_exact && x.dtype == DType::kBF16) {
      PINTPOT_UNROLLED
      for (float& weight : weights) weight = from_bf16(to_bf16(weight));
    } else if (!is_exact && x.dtype == DType::kF16) {
      PINTPOT_UNROLLED
      for (float& weight : weights) weight = from_f16(to_f16(weight));
    }
    PINTPOT_UNROLLED
    for (uint32_t r = 0; r < kRows; ++r) {
      if (first + r >= x.rows) break;
      float inputs[kCount];
      read_floats(x.corner(first + r, column), x.dtype, inputs);
      PINTPOT_UNROLLED
      for (uint32_t i = 0; i < kCount; ++i) sums[r] = fmaf(inputs[i], weights[i], sums[r]);
    }
  }

  Stack stack;
  View x;
  View y;
  bool adds;
};

/// A matmul of any shape and alignment on tensor cores, summed strictly in order, a tile at a time. `Terms` has the
/// result `y`, the operands' `dtype`, `depth()`, `left(m, k)`, `right(k, n)`, how they lie in memory, and what a sum
/// starts from and becomes.
template <class Terms>
struct Tiled {
  static constexpr uint32_t kGroupThreads = 256;
  static constexpr uint32_t kSide = 64;

  struct Shared {
    View sums, left, right;
  };
  constexpr Shared lay_out(SharedRoom& room) const {
    return {room.take(height(), width()), room.take(height(), kSide, terms.dtype),
            room.take(width(), kSide, terms.dtype)};
  }
  constexpr uint32_t height() const { return terms.y.rows <= kTile ? kTile : kSide; }
  constexpr uint32_t width() const { return terms.y.columns <= kTile ? kTile : kSide; }
  Extent extent() const { return {ceil_div(terms.y.rows, height()), ceil_div(terms.y.columns, width())}; }

  template <class ThreadGroup>
  PINTPOT_DEVICE void run(ThreadGroup& threads, uint32_t down, uint32_t across) const {
    SharedRoom room(threads.shared());
    const Shared s = lay_out(room);
    const uint32_t top = down * height();
    const uint32_t edge = across * width();
    const auto over_result = [&](auto body) {
      threads.each(height() * width(), [&](uint32_t i) {
        const uint32_t m = i / width();
        const uint32_t n = i % width();
        body(m, n, top + m < terms.y.rows && edge + n < terms.y.columns);
      });
    };
    over_result([&](uint32_t m, uint32_t n, bool is_inside) {
      s.sums.set(m, n, is_inside ? terms.start(top + m, edge + n) : 0);
    });
    for (uint32_t first = 0; first < terms.depth(); first += kSide) {
      // Neighbouring threads read neighbouring elements.
      const auto fill = [&](const View& tile, Lies lies, uint32_t count, auto value) {
        threads.each(tile.rows * kSide, [&](uint32_t i) {
          const uint32_t own = lies == Lies::kAlongSum ? i / kSide : i % tile.rows;
          const uint32_t k = lies == Lies::kAlongSum ? i % kSide : i / tile.rows;
          tile.set(own, k, own < count && first + k < terms.depth() ? value(own, first + k) : 0);
        });
      };
      fill(s.left, terms.left_lies, terms.y.rows - top, [&](uint32_t m, uint32_t k) { return terms.left(top + m, k); });
      fill(s.right, terms.right_lies, terms.y.columns - edge,
           [&](uint32_t n, uint32_t k) { return terms.right(k, edge + n); });
      const uint32_t depth = round_up(std::min(terms.depth() - first, uint32_t{kSide}), kTile);
      threads.template multiply<Lies::kAlongSum, Lies::kAlongSum>(s.sums, s.left, s.right, depth, true);
    }
    over_result([&](uint32_t m, uint32_t n, bool is_inside) {
      if (is_inside) terms.y.set(top + m, edge + n, terms.finish(top + m, edge + n, s.sums.get(m, n)));
    });
  }

  Terms terms;
};

/// Stands for a row of zeros in MatrixTerms::steps.
constexpr uint32_t kNoStep = UINT32_MAX;

/// y = a times b, onto y if it `adds`.
struct MatrixTerms {
  constexpr uint32_t depth() const {
    return steps != nullptr ? step_count : (left_lies == Lies::kAlongSum ? a.columns : a.rows);
  }
  PINTPOT_DEVICE float left(uint32_t m, uint32_t k) const { return term(a, left_lies, m, k); }
  PINTPOT_DEVICE float right(uint32_t k, uint32_t n) const { return term(b, right_lies, n, k); }
  PINTPOT_DEVICE float start(uint32_t m, uint32_t n) const { return adds ? y.get(m, n) : 0; }
  PINTPOT_DEVICE float finish(uint32_t /*m*/, uint32_t /*n*/, float sum) const { return sum; }

  PINTPOT_DEVICE float term(const View& operand, Lies lies, uint32_t own, uint32_t k) const {
    if (steps != nullptr) k = element<uint32_t>(steps, k);
    if (k == kNoStep) return 0;
    return lies == Lies::kAlongSum ? operand.get(own, k) : operand.get(k, own);
  }

  View a;
  Lies left_lies;
  View b;
  Lies right_lies;
  View y;
  DType dtype;
  bool adds = false;
  /// If not null, the sum takes these steps.
  const uint32_t* steps = nullptr;
  uint32_t step_count = 0;
};

/// Each example starts a tile of the sum, so that it does not matter which of them share a pass.
void enqueue(auto& gpu, const kernel::AddOuterProducts& k) {
  std::vector<uint32_t> steps;
  for (size_t example = 0; example + 1 < k.example_starts.size(); ++example) {
    for (size_t row = k.example_starts[example]; row < k.example_starts[example + 1]; ++row) steps.push_back(row);
    steps.resize(round_up<size_t>(steps.size(), kTile), kNoStep);
  }
  gpu.launch(Tiled<MatrixTerms>{{k.left, Lies::kAcrossSum, k.right, Lies::kAcrossSum, k.sums, k.left.dtype, true,
                                 gpu.table(steps), static_cast<uint32_t>(steps.size())}});
}

using MatmulKernels = KernelList<MultiplyRows<1>, MultiplyRows<8>, Tiled<MatrixTerms>>;

}  // namespace pintpot::cuda
