#pragma once

#include "backends/cpu/draft.h"
#include "os/memory.h"
#include "runtime/draft.h"

namespace pintpot {

/// The draft on the CPU.
class SelfDraft final : public Draft {
 public:
  SelfDraft(const std::vector<Weight>& weights, const DraftPlan& plan, WeightSource& exact);

  /// Columns that get large inputs are given finer steps.
  void observe(WeightId id, const Matrix& x) override;
  void multiply(const Step& step, bool adds) const override;
  void visit(WeightId id, const Workers& workers, Use use) override;

 private:
  std::span<float> emphasis_of(WeightId id) const;
  cpu::DraftMatrix matrix_of(WeightId id) const;

  const Mapping memory_;
};

}  // namespace pintpot
