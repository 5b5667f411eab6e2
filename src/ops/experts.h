#pragma once

#include "ops/tape.h"

namespace pintpot {

struct Weight;

/// The same linear layer of each of a set's experts.
struct ExpertMatmul {
  size_t outputs;
  size_t inputs;
  /// One for each expert, or one that stacks them all.
  std::vector<WeightId> weights;
  /// The stack is stored as [experts, inputs, outputs].
  bool transposed = false;
  /// If such a stack is quantized, each expert's own encoding, which says where its scales start.
  std::vector<std::shared_ptr<const Encoding>> turned_encodings;
  /// None, one for each expert, or one that stacks them all.
  std::vector<WeightId> biases;

  WeightId weight_of(size_t expert) const { return weights[weights.size() == 1 ? 0 : expert]; }
  /// An expert's matrix is `outputs` rows of matrix_of(), from first_row_of() on.
  StoredMatrix matrix_of(const std::vector<Weight>& all, size_t expert) const;
  size_t first_row_of(size_t expert) const { return weights.size() == 1 && !transposed ? expert * outputs : 0; }
};

/// Gated MLPs, of which each row goes through `chosen`.
struct ExpertSet {
  size_t count;
  size_t chosen;
  /// Of each one's hidden layer.
  size_t width;
  Activation activation;
  std::optional<ClampedGate> clamped;
  /// The last is the down projection. The results of the others, side by side, are the gates and the ups.
  std::vector<ExpertMatmul> matmuls;
  /// The router's matrix, if it takes the experts' own input. It serves to predict their choice a layer early.
  std::optional<WeightId> router;

  size_t model_width() const { return matmuls.back().outputs; }
  /// Of one expert.
  uint64_t elements() const { return 3 * width * model_width(); }
};

/// Where experts' weights come from, once a router has chosen.
class ExpertSource {
 public:
  /// The panels are rows [first, first + count) of an expert's matrix.
  using Use = FunctionRef<void(std::span<const Panel> panels, size_t first, size_t count)>;
  enum class Direction { kForward, kBackward };

  /// Starts to read the experts whose fraction of the pass's tokens is above 0. They must then be visited in order, and
  /// each one's matmuls in order, or backward from the last. No kernel may be running.
  virtual void begin(const ExpertSet& set, std::span<const float> loads, Direction direction) = 0;
  /// A hint: x, one row, is this layer's input, from which the next layer's experts can be predicted.
  virtual void prefetch_next_layer(const Matrix& /*x*/, const Workers& /*workers*/) {}
  /// Shows one matrix, as WeightSource::visit() does.
  virtual void visit(size_t expert, size_t matmul, const Workers& workers, Use use) = 0;
  /// One row, or empty if the matmul has none.
  virtual Matrix bias(const ExpertMatmul& matmul, size_t expert) = 0;
  virtual InputRounding rounding(const ExpertMatmul& /*matmul*/, size_t /*expert*/) const {
    return InputRounding::kNone;
  }

 protected:
  ~ExpertSource() = default;
};

namespace op {

/// A mixture of experts: the sum of the experts' results for x, each times its routing weight in the second input. Only
/// the chosen experts are read. If there is a third output, it gets their gates and ups.
struct Experts {
  std::shared_ptr<const ExpertSet> set;
  /// Set by assign_types: the type of its matmuls' inputs, and the workspace for staging them, as for Linear.
  DType dtype = DType::kF32;
  size_t staging_width = 0;

  OpTraits traits() const;
  bool fits(const Widths& w) const { return w.are_equal(1) && w.out == set->model_width() && w.in[1] == set->count; }
  void run(const Step& s) const;
  /// The experts are frozen. Their gates and ups are saved, so that the backward pass reads each matrix once.
  void differentiate(Tape& t) const;
};

/// prior, dy, the routing weights, the gates and ups -> dx, the gradient by the routing weights, a workspace
struct ExpertsBackward {
  Experts op;

  OpTraits traits() const;
  void run(const Step& s) const;
};

}  // namespace op
}  // namespace pintpot
