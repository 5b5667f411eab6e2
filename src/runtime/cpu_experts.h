#pragma once

#include "backends/workspace.h"
#include "graph/ops.h"
#include "tensor/matrix.h"

namespace pintpot {

class ExpertStore;

/// What the experts of one node work with in one pass.
struct ExpertStep {
  const op::Experts& op;
  ExpertStore& store;
  const Workers& workers;
  Matrix shares;
  Matrix workspace;
  /// In training, each row's gates and ups for its experts in turn. Else empty.
  Matrix saved;
};

/// Takes each expert once, with all of its rows. A row's experts are added in the order of their numbers.
void mix_experts(const ExpertStep& step, const Matrix& x, const Matrix& y);

/// Adds the gradient by x to dx, and writes that by the shares.
void mix_experts_backward(const ExpertStep& step, const Matrix& dy, const Matrix& dx, const Matrix& by_shares);

}  // namespace pintpot
