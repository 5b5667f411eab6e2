#include "runtime/self_draft.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "util/stopwatch.h"

namespace pintpot {
namespace {

/// From the columns' total input sizes. The square root shares the error between weights and inputs, and the mean
/// keeps a column that happened to be quiet from being rounded away.
void turn_into_emphasis(std::span<float> columns) {
  const float mean = std::reduce(columns.begin(), columns.end()) / columns.size();
  for (float& column : columns) column = std::isnormal(mean) ? std::sqrt(0.25F + column / mean) : 1;
}

/// Fresh memory can cost more than the rounding. Threads that fill neighbouring rows would wait for the same huge page.
void touch_in_parallel(std::span<std::byte> memory, ThreadPool& pool) {
  constexpr size_t kHugePage = 2 * kMiB;
  pool.run(ceil_div(memory.size(), kHugePage),
           [&](size_t index, size_t) { memory[std::min((index + 1) * kHugePage, memory.size()) - 1] = std::byte{0}; });
}

}  // namespace

SelfDraft::SelfDraft(const std::vector<Weight>& weights, const DraftPlan& plan, WeightSource& exact)
    : Draft(weights, plan, exact), memory_(plan.bytes) {}

std::span<float> SelfDraft::emphasis_of(WeightId id) const {
  return {reinterpret_cast<float*>(memory_.data() + plan_.copies[id].emphasis_offset), weights_[id].columns};
}

cpu::DraftMatrix SelfDraft::matrix_of(WeightId id) const {
  const DraftPlan::Copy& copy = plan_.copies[id];
  return {memory_.data() + copy.offset, weights_[id].rows, weights_[id].columns, copy.bits, emphasis_of(id).data()};
}

void SelfDraft::observe(WeightId id, const Matrix& x) {
  constexpr size_t kEnoughRows = 48;
  if (!is_missing(id)) return;
  // A sequence's first token has huge activations that no later one has.
  const size_t rows = x.rows == 1 ? 1 : std::min(x.rows - 1, kEnoughRows);
  cpu::add_magnitudes(x.slice_rows(x.rows - rows, rows), emphasis_of(id).data());
}

void SelfDraft::multiply(const Step& step, bool adds) const {
  cpu::multiply_by_draft(step.in[0], matrix_of(step.weight), step.out[0], adds, memory_.data() + plan_.staging_offset,
                         step.workers);
}

void SelfDraft::visit(WeightId id, const Workers& workers, Use use) {
  if (!is_due(id)) return exact_.visit(id, workers, use);
  turn_into_emphasis(emphasis_of(id));
  const Stopwatch touching;
  touch_in_parallel({matrix_of(id).data, plan_.copies[id].bytes}, workers.pool);
  spend(touching.seconds());
  exact_.visit(id, workers, [&](std::span<const Panel> panels) {
    use(panels);
    const Stopwatch stopwatch;
    for (const Panel& panel : panels) cpu::round_to_draft(panel, matrix_of(id), workers);
    spend(stopwatch.seconds());
  });
  count_made(id);
}

}  // namespace pintpot
