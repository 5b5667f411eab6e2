#pragma once

#include "backends/cpu/draft.h"
#include "os/memory.h"
#include "runtime/draft.h"
#include "runtime/memory/weight_source.h"

namespace pintpot {

/// The draft on the CPU. Exact passes get their weights through it.
class SelfDraft final : public Draft, public WeightSource {
 public:
  SelfDraft(const std::vector<Weight>& weights, const DraftPlan& plan, WeightSource& exact);

  /// Hears the inputs of an exact matmul, since the columns that get large ones deserve finer steps.
  void observe(WeightId id, const Matrix& x);
  void multiply(WeightId id, const Matrix& x, const Matrix& y, const Workers& workers) const;

  void visit(WeightId id, const Workers& workers, Use use) override;
  void copy_row(WeightId id, size_t row, const Matrix& out, std::span<std::byte> buffer) const override {
    exact_.copy_row(id, row, out, buffer);
  }
  ExpertStore* experts() override { return exact_.experts(); }

 private:
  std::span<float> emphasis_of(WeightId id) const;
  cpu::DraftMatrix matrix_of(WeightId id) const;

  WeightSource& exact_;
  const Mapping memory_;
};

}  // namespace pintpot
