#pragma once

#include "backends/workspace.h"
#include "tensor/panel.h"

// Low-bit copies of weights that only propose draft tokens. Nothing that they compute reaches an answer, so their
// layout follows the CPU, and their arithmetic is whatever is fastest.
namespace pintpot::cpu {

struct DraftMatrix {
  std::byte* data;
  size_t rows;
  size_t columns;
  size_t bits;
  /// A column's weights are multiplied by this before they are rounded, and its inputs divided.
  const float* emphasis;
};

uint64_t draft_bytes(size_t rows, size_t columns, size_t bits);

/// Fills in the part of `draft` that the panel covers.
void round_to_draft(const Panel& panel, const DraftMatrix& draft, const Workers& workers);

/// y becomes about x * transpose(W), or that much more if it `adds`. x is any plain float.
void multiply_by_draft(const Matrix& x, const DraftMatrix& w, const Matrix& y, bool adds, std::byte* staging,
                       const Workers& workers);

/// Adds the size of each value in x, any plain float, to its column's total.
void add_magnitudes(const Matrix& x, float* totals);

}  // namespace pintpot::cpu
