#pragma once

#include "backends/backend.h"
#include "backends/weight_source.h"
#include "ops/batch.h"
#include "ops/rows.h"

namespace pintpot {

/// What sequences keep from pass to pass. See PageCache and StateCache.
class SequenceCache {
 public:
  using SpansUser = FunctionRef<void(std::span<const AttentionSpan>)>;
  using Advance = FunctionRef<void(size_t first_row, size_t rows, const Carry&)>;

  virtual void visit(size_t layer, const AttentionShape& shape, std::span<const Segment> segments, SpansUser use) = 0;
  virtual void visit_states(size_t layer, std::span<const Segment> segments, Advance advance) = 0;

 protected:
  ~SequenceCache() = default;
};

/// The gradients of the weights that are trained whole, in the host's memory.
class WeightGradients {
 public:
  using RowsUser = FunctionRef<void(size_t first_row, const Matrix& rows)>;

  /// Lets `change` add to some rows, or all, a block at a time. It may run inside WeightSource::visit().
  virtual void change_gradient(size_t parameter, size_t first_row, size_t rows, RowsUser change) = 0;
  virtual void change_gradient(size_t parameter, RowsUser change) = 0;

 protected:
  ~WeightGradients() = default;
};

/// Everything that an op's runner works with in one pass.
struct Step {
  Backend& backend;
  const Workers& workers;
  const Batch& batch;
  Rows rows;
  /// The checkpoint and the weight's index there, or the parameters and that of the one that stands in for it.
  WeightSource& weights;
  WeightId weight;
  SequenceCache& cache;
  /// Those that the node lacks are empty. A forward op's workspace is its second output.
  std::array<Matrix, 7> in = {};
  std::array<Matrix, 6> out = {};

  // Only in training.
  WeightGradients* gradients = nullptr;
  Dropout dropout = {};
  /// Each example's first row, and then the number of rows.
  std::span<const size_t> example_starts = {};

  /// Op::run() checks these against the kernels that the op declares.
  mutable KernelSet launched = {};

  void launch(const kernel::Any& kernel) const {
    launched.set(kernel.index());
    backend.run(kernel, workers);
  }
  void visit_weight(PanelsUser use) const { weights.visit(weight, workers, use); }
  /// For a weight that is read all at once.
  void with_weight(FunctionRef<void(const Matrix&)> use) const {
    visit_weight([&](std::span<const Panel> panels) { use(panels.front().plain()); });
  }
  /// Makes the result a copy of an input, for kernels that then add to it.
  void start_from(size_t input) const {
    if (in[input].data != out[0].data) launch(kernel::Copy{in[input], out[0]});
  }

  const PackedTokens& tokens() const { return rows == Rows::kSource ? batch.sources : batch.sequences; }
  const Segment& segment_of(size_t row) const {
    return *std::prev(std::ranges::upper_bound(tokens().segments, row, {}, &Segment::first_row));
  }
  size_t position_of(size_t row) const {
    const Segment& segment = segment_of(row);
    return segment.first_position + row - segment.first_row;
  }
  /// How many of the first rows are tokens that are being decoded.
  size_t decoding_rows() const {
    if (rows == Rows::kSource) return 0;
    if (out[0].rows == batch.sequences.tokens.size()) return batch.decoding_rows;
    return std::ranges::lower_bound(batch.output_rows, batch.decoding_rows) - batch.output_rows.begin();
  }
};

}  // namespace pintpot
