#pragma once

#include <semaphore>
#include <string_view>

#include "backends/cpu/low_rank.h"
#include "checkpoint/recipe.h"
#include "setup/weights/operand_cache.h"
#include "setup/weights/tail_store.h"
#include "setup/weights/tensor_reader.h"

namespace pintpot {

/// The memory and the work that computing a set of recipes takes.
struct EditingNeeds {
  /// The longest row, in f32, of a tensor that is edited, decoded or encoded, or of a left factor.
  uint64_t row_bytes = 0;
  /// The size of one slot of the OperandCache.
  uint64_t operand_bytes = 0;
  /// The sizes of one slot of the TailStore, of a TensorReader's encoded rows, and of a BlockFeeder's buffer.
  uint64_t tail_bytes = 0;
  uint64_t packed_bytes = 0;
  uint64_t feeder_bytes = 0;
  bool has_edits = false;
  /// Whether some rows are held in f32 between edits.
  bool has_steps = false;
  double operations = 0;

  void add(const Recipe& recipe);
};

/// What the editors of a pipeline have in common.
struct SharedEditing {
  OperandCache operands;
  TailStore tails;
  /// A worker acquires a core before it computes matmuls or encodes.
  std::counting_semaphore<> cores;
};

/// Computes any range of a recipe's bytes, on one thread. The bytes do not depend on how the ranges are cut.
class Editor {
 public:
  /// `block_bytes` is the most that it reads at once, and at least needs.row_bytes.
  Editor(std::span<const File> files, const EditingNeeds& needs, uint64_t block_bytes, SharedEditing& shared);

  static uint64_t memory_bytes(const EditingNeeds& needs, uint64_t block_bytes);

  /// Writes bytes [begin, end) of the tensor, at most a block of them. Whole rows are computed, so up to
  /// needs.row_bytes before `out` and after its end may be written too. Throws InputError for values that are not
  /// finite.
  void make(std::string_view name, const Recipe& recipe, uint64_t begin, uint64_t end, std::byte* out);

  uint64_t bytes_read() const { return source_.bytes_read() + side_.bytes_read(); }

 private:
  /// Some rows on their way through the edits.
  struct Batch {
    uint64_t first_row;
    Matrix rows;
    /// Where a step may put its result: the output if it is the last.
    Matrix target;
    float* operands;
    /// Whether the rows hold an update that is yet to be rounded.
    bool is_tuned;
  };

  static uint64_t side_bytes(const EditingNeeds& needs, uint64_t block_bytes);

  void encode(uint64_t begin, uint64_t end, std::byte* out);
  /// Cuts rows [first, end) into batches that can go through all the edits together.
  void for_each_batch(uint64_t first, uint64_t end, FunctionRef<void(uint64_t, size_t, float* operands)> use);
  /// How many rows from `first` on can go through the first `steps` edits together.
  size_t batch_rows(size_t steps, uint64_t first, uint64_t end) const;
  /// Applies the first `steps` edits to `count` rows. `out` is filled if it is given.
  Batch edit_rows(size_t steps, uint64_t first, size_t count, float* operands, const Matrix* out);
  /// Copies a batch's rows to `out`, rounding stochastically if they hold an update, so that a small one is not lost.
  void round_rows(const Batch& batch, const Matrix& out) const;
  RoundingNoise noise_from(uint64_t row) const;
  void check_overflow(uint64_t first, const Matrix& out);

  void prepare(uint64_t matrix, float* operands);
  /// The sum down each column of the first `rows` rows after `steps` edits, or that of their squares.
  std::vector<double> sum_columns(size_t steps, uint64_t rows, bool squares, float* operands);

  void apply(const edit::LowRank& edit, Batch& batch);
  void apply(const edit::NormalizeRows& edit, Batch& batch);
  void apply(const edit::NormalizeColumns& edit, Batch& batch);
  void apply(const edit::Add& edit, Batch& batch);
  void apply(const edit::SetRows& edit, Batch& batch);
  void apply(const edit::Grow& /*edit*/, Batch& /*batch*/) {}

  Matrix work_rows(size_t count) const;
  void move_to_work(Batch& batch) const;
  /// Rows of an adapter's tensor, in f32 and known to be finite.
  Matrix side_floats(const StoredTensor& tensor, size_t columns, uint64_t first, size_t count);
  void require_finite(const Matrix& values) const;

  TensorReader source_;
  TensorReader side_;
  Mapping side_floats_;
  Mapping work_;
  Mapping feeder_buffer_;
  SharedEditing& shared_;
  std::string_view name_;
  const Recipe* recipe_ = nullptr;
};

}  // namespace pintpot
