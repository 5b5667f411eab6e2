#include "backends/cuda/matmul.h"

#include "backends/workspace.h"

namespace pintpot::cuda {
namespace {

bool suits_library(const Matrix& m) {
  return reinterpret_cast<uintptr_t>(m.data) % 16 == 0 && m.stride % 16 == 0 && m.columns % 8 == 0;
}

}  // namespace

void Matmuls::multiply_plain(const CublasMatmul& p) const {
  if (p.w.dtype == p.x.dtype && suits_library(p.x) && suits_library(p.w) && suits_library(p.y) && gpu_.multiply(p))
    return;
  gpu_.launch(Tiled<MatrixTerms>{
      {p.x, Lies::kAlongSum, p.w, p.transposes ? Lies::kAlongSum : Lies::kAcrossSum, p.y, p.x.dtype, p.adds}});
}

template <class Use>
void Matmuls::decoded(const GpuPanel& panel, DType dtype, bool as_stored, const Use& use) const {
  const size_t stride = round_up<size_t>(panel.columns * dtype_bytes(dtype), 16);
  // A LoRA factor of the head can be too wide for the staging buffer. Our own kernel rounds it as it goes.
  const bool is_ready = panel.is_plain() && (panel.dtype == dtype || staging_.size() < kGpuStagedRows * stride);
  const size_t most = is_ready ? panel.rows : round_down<size_t>(staging_.size() / stride, kGpuStagedRows);
  for (size_t first = 0, count = 0; first < panel.rows; first += count) {
    count = std::min(most, panel.rows - first);
    // A few odd rows at the end should not keep all the others from the library.
    if (count > 8) count = round_down<size_t>(count, 8);
    const GpuPanel part = panel.slice_rows(first, count);
    const Matrix values = is_ready ? part.plain() : Matrix{staging_.data(), dtype, count, panel.columns, stride};
    if (!is_ready) gpu_.launch(Decode{part, as_stored, values});
    use(first, values);
  }
}

void Matmuls::multiply_rows(const Matrix& x, std::span<const GpuPanel> panels, const Matrix& y, bool adds) const {
  for (size_t first = 0; first < panels.size(); first += Stack::kMost) {
    Stack stack;
    for (size_t i = first; i < std::min(panels.size(), first + Stack::kMost); ++i) {
      stack.panels[i - first] = panels[i];
      stack.rows += panels[i].rows;
    }
    const Matrix part = y.slice_columns(panels[first].first_row - panels.front().first_row, stack.rows);
    if (x.rows == 1) {
      gpu_.launch(MultiplyRows<1>{stack, x, part, adds});
    } else {
      gpu_.launch(MultiplyRows<8>{stack, x, part, adds});
    }
  }
}

void Matmuls::multiply(const Matrix& x, size_t decoding_rows, std::span<const GpuPanel> panels, const Matrix& y,
                       bool adds) const {
  const GpuPanel& top = panels.front();
  const Matrix inputs = x.slice_columns(top.first_column, top.columns);
  adds |= top.first_column > 0;
  if (decoding_rows > 0) multiply_rows(inputs.slice_rows(0, decoding_rows), panels, y, adds);
  if (decoding_rows == x.rows) return;
  const auto others = [&](const Matrix& all) { return all.slice_rows(decoding_rows, x.rows - decoding_rows); };
  for (const GpuPanel& panel : panels) {
    decoded(panel, x.dtype, true, [&](size_t first, const Matrix& w) {
      multiply_plain(
          {others(inputs), w, others(y).slice_columns(panel.first_row - top.first_row + first, w.rows), true, adds});
    });
  }
}

void Matmuls::backward(const Matrix& dy, const GpuPanel& panel, const Matrix& dx, bool adds) const {
  decoded(panel, dy.dtype, false, [&](size_t first, const Matrix& w) {
    multiply_plain({dy.slice_columns(first, w.rows), w, dx.slice_columns(panel.first_column, panel.columns), false,
                    adds || first > 0});
  });
}

}  // namespace pintpot::cuda
