#pragma once

#include <optional>
#include <vector>

#include "graph/training.h"
#include "tensor/matrix.h"

// What a graph is lowered to for training: a list of instructions over buffers. Unlike a node, an instruction may have
// several results. Each buffer is written once, but for the parameters' gradients, which are added to.
namespace pintpot {

using BufferId = uint32_t;
/// An operand that is left out. Kernels get an empty matrix.
constexpr BufferId kNoBuffer = UINT32_MAX;

/// A matrix with a row for each token of a pass, or one of LoRA's factors.
struct Buffer {
  Rows rows;
  size_t width;
  DType dtype = DType::kF32;

  /// Factors are kept as [rank, width] whatever their shape in a file, so that A and B need the same kernels.
  struct Factor {
    size_t parameter;
    Part part;
    size_t rank;
  };
  std::optional<Factor> factor;

  size_t height(const RowCounts& counts) const { return factor ? factor->rank : counts.of(rows); }
  size_t stride() const { return factor ? width * sizeof(float) : padded_stride(width, dtype); }
};

/// A place in the model where dropout is applied.
struct DropoutSite {
  float rate = 0;
  uint32_t number = 0;
};

struct Instruction {
  Op op;
  std::vector<BufferId> inputs;
  std::vector<BufferId> outputs;
  DropoutSite dropout;

  // From the node that it comes from.
  Rows rows = Rows::kAll;
  WeightId weight = 0;
  /// The parameter that stands in for the weight.
  std::optional<size_t> parameter;
};

struct Program {
  std::vector<Buffer> buffers;
  std::vector<Instruction> instructions;
  /// The index of the Judge, after which the backward pass begins.
  size_t turn = 0;
};

}  // namespace pintpot
