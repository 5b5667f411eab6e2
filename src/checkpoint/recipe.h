#pragma once

#include <variant>

#include "checkpoint/tensor.h"

namespace pintpot {

// Changes to a tensor that is read as a matrix. Operands are plain floats, and the arithmetic is f32.
namespace edit {

/// Adds scale * left * right. A stack of matrices shares one tall `left` and has a `right` for each.
struct LowRank {
  /// [rows, rank]
  StoredTensor left;
  /// [matrices * rank, columns]
  StoredTensor right;
  uint64_t rank;
  float scale;
  /// Of one matrix in the stack.
  uint64_t rows_each;

  bool operator==(const LowRank&) const = default;
};

/// Scales each row to a given L2 norm, as DoRA does.
struct NormalizeRows {
  StoredTensor lengths;
  /// The result is each row's multiplier, in place of the row.
  bool only_gains = false;

  bool operator==(const NormalizeRows&) const = default;
};

/// Scales each column of the first `rows` rows to a given L2 norm.
struct NormalizeColumns {
  StoredTensor lengths;
  uint64_t rows;

  bool operator==(const NormalizeColumns&) const = default;
};

/// Adds scale * values, of the same shape.
struct Add {
  StoredTensor values;
  float scale;

  bool operator==(const Add&) const = default;
};

/// Row rows[i] becomes row i of `values`.
struct SetRows {
  std::vector<int64_t> rows;
  StoredTensor values;

  bool operator==(const SetRows&) const = default;
};

/// Every row from `from_row` on becomes the mean of those before it.
struct Grow {
  uint64_t from_row;

  bool operator==(const Grow&) const = default;
};

}  // namespace edit

using Edit =
    std::variant<edit::LowRank, edit::NormalizeRows, edit::NormalizeColumns, edit::Add, edit::SetRows, edit::Grow>;

class Encoder;

/// How to make a tensor from bytes in files: a source in any encoding, edits in turn, and one rounding, to `dtype` or
/// by an encoder.
struct Recipe {
  static constexpr uint32_t kNoFile = UINT32_MAX;

  /// Keeps the tensor as it is stored, or dequantizes it if it is encoded.
  explicit Recipe(const StoredTensor& stored);
  static Recipe zeros(DType type, const Shape& extents);

  StoredTensor source;
  /// Whether each matrix of an encoded source is read transposed. The edits and `shape` come after that.
  bool transposes = false;
  /// Whether the source is a trained copy of a base tensor, whose values are close to ones that the base's dtype holds.
  bool is_trained = false;
  DType dtype;
  Shape shape;
  std::vector<Edit> edits;
  /// The width of the matrix that the edits see.
  uint64_t columns = 1;
  /// Null for plain values. Set it with end_with(), after the edits.
  std::shared_ptr<const Encoder> encoder;

  void end_with(std::shared_ptr<const Encoder> last);
  uint64_t bytes() const;
  bool operator==(const Recipe&) const = default;
};

using RecipeMap = std::map<std::string, Recipe, std::less<>>;

}  // namespace pintpot
