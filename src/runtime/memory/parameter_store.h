#pragma once

#include "backends/weight_source.h"
#include "backends/workspace.h"
#include "graph/training.h"
#include "runtime/distributed/parameter_exchange.h"
#include "runtime/memory/regions.h"

namespace pintpot {

struct AdamW {
  /// From 1.
  size_t step;
  double rate;
  double weight_decay = 0;
  /// Multiplies the gradients first.
  double gradient_scale = 1;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
};

/// The parameters in their regions. As a source of weights it is asked by the index of a whole parameter.
class ParameterStore final : public WeightSource, public WeightGradients {
 public:
  /// It uses the arena and the workers only between passes.
  ParameterStore(const std::vector<Parameter>& parameters, const TrainingPlan& layout, Regions& regions,
                 ParameterExchange& exchange, Ranks& ranks, std::span<std::byte> arena, const Workers& workers);

  void visit(WeightId index, const Workers& workers, Use use) override;
  void copy_row(WeightId index, size_t row, const Matrix& out, std::span<std::byte> buffer) const override;

  void change_gradient(size_t index, size_t first_row, size_t rows, RowsUser change) override;
  void change_gradient(size_t index, RowsUser change) override { change_gradient(index, 0, rows_of(index), change); }

  /// See Trainer.
  void initialize(uint64_t seed, const WeightSource& base);
  void access(size_t index, Part part, bool changes, FunctionRef<void(size_t first, std::span<float> run)> use);
  void add_base_rows(size_t index, float factor, const WeightSource& base, std::span<float> rows) const;
  double gradient_norm();
  void clear_gradients();
  void update(const AdamW& settings);

 private:
  size_t rows_of(size_t index) const { return parameters_[index].elements() / parameters_[index].shape.back(); }
  RegionPlace place_of(size_t index, Part part, size_t element) const {
    return {static_cast<size_t>(part), layout_.parameter_offsets[index] + element * sizeof(float)};
  }
  void over_blocks(size_t index, Part part, size_t first_row, size_t rows, bool changes, RowsUser use);
  /// Shows the rows that a kTokenRows parameter's tokens have in one of the base's weights.
  void over_base_rows(const Parameter& parameter, WeightId weight, const WeightSource& base,
                      FunctionRef<void(size_t index, std::span<const float> row)> use) const;
  void require_tie(const Parameter& parameter, const WeightSource& base) const;
  /// Shares runs of this rank's whole chunks among the threads, each with room for `parts` such runs.
  void over_chunks(size_t parts, FunctionRef<void(uint64_t offset, uint64_t bytes, std::byte* room)> use);

  const std::vector<Parameter>& parameters_;
  const TrainingPlan& layout_;
  Regions& regions_;
  ParameterExchange& exchange_;
  Ranks& ranks_;
  const std::span<std::byte> arena_;
  const Workers workers_;
  /// One for values, and one for the other parts.
  const Mapping blocks_;
};

}  // namespace pintpot
