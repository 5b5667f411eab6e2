#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "graph/ops.h"
#include "tensor/stored_matrix.h"

namespace pintpot {

/// A node's index, which also names its result.
using ValueId = uint32_t;
using WeightId = uint32_t;

struct Weight : StoredMatrix {
  std::string name;
  /// The family asked for it, rather than a pass.
  bool is_base = false;
  /// It is rounded to int8, as are the inputs of its matmuls.
  bool int8_matmuls = false;
};

/// Which of a pass's rows a value has. A node is skipped in a pass that has none of them.
enum class Rows {
  /// The decoder's tokens, and those of them whose result is wanted.
  kAll,
  kOutputs,
  /// The encoder's tokens.
  kSource,
  kOne,
  /// The image's pixels. The values after it are those of feature maps: see pixel_rows().
  kPixels,
};

/// The pixels of the image, after its height and width have been halved so often.
constexpr Rows pixel_rows(size_t halvings) { return static_cast<Rows>(static_cast<size_t>(Rows::kPixels) + halvings); }
constexpr size_t halvings_of(Rows rows) { return static_cast<size_t>(rows) - static_cast<size_t>(Rows::kPixels); }

/// By the number of halvings.
using PixelCounts = std::array<size_t, 7>;

inline PixelCounts count_pixels(cpu::Grid grid) {
  PixelCounts counts{};
  for (size_t i = 0; i < counts.size() && grid.pixels() > 0; ++i, grid = grid.strided(2)) counts[i] = grid.pixels();
  return counts;
}

struct RowCounts {
  size_t all;
  size_t outputs;
  size_t source;
  PixelCounts pixels = {};

  size_t of(Rows rows) const {
    if (rows >= Rows::kPixels) return pixels[halvings_of(rows)];
    return std::array{all, outputs, source, size_t{1}}[static_cast<size_t>(rows)];
  }
};

struct Node {
  Op op;
  std::vector<ValueId> inputs;
  size_t width;
  std::optional<WeightId> weight;
  /// The checkpoint's name for the module, such as "lm_head", which differs from the weight's where that is tied.
  std::string module;
  DType dtype = DType::kF32;
  Rows rows = Rows::kAll;
  /// The share of the result, or of an attention's probabilities, that training drops.
  float dropout = 0;
  /// The result can exceed the range of f16, so matmuls take it in f32 instead.
  bool is_large = false;

  Rows workspace_rows() const { return traits_of(op).shares_workspace ? Rows::kOne : rows; }
  bool is_matmul() const { return traits_of(op).weight == WeightUse::kPanels; }
};

/// A computation over byte ranges in files. Nodes run in order, and the last one is the result.
struct Graph {
  std::vector<Weight> weights;
  std::vector<Node> nodes;

  ValueId add(Node node) {
    nodes.push_back(std::move(node));
    return nodes.size() - 1;
  }
};

}  // namespace pintpot
