#include "runtime/cpu_experts.h"

#include "backends/cpu/matmul.h"
#include "backends/cpu/routing.h"
#include "backends/cpu/training/matmul_backward.h"
#include "backends/cpu/training/rowwise_gradients.h"
#include "runtime/expert_walk.h"
#include "runtime/memory/expert_store.h"

namespace pintpot {
namespace {

Matrix row(const Matrix& all, size_t index) { return all.slice_rows(index, 1); }

class ExpertsOnCpu : ExpertWalk {
 public:
  ExpertsOnCpu(const ExpertStep& step, ExpertStore::Direction direction) : ExpertWalk(step, step.shares) {
    step.store.begin(set_, loads(), direction);
  }

  void forward(const Matrix& x, const Matrix& y) {
    if (x.rows == 1) step_.store.prefetch_next_layer(x, step_.workers);
    clear(y);
    while (next()) {
      const Matrix ends = take(set_.model_width());
      const Matrix inputs = holding(ends, step_.op.dtype);
      const Matrix both = take(2 * set_.width);
      const Matrix hidden = holding(take(set_.width), step_.op.dtype);
      const Matrix halves = set_.clamped ? take(2 * set_.width) : both;
      const Matrix staging = take(step_.op.staging_width);

      over_rows([&](size_t i) { cpu::convert(row(x, rows_[i]), row(inputs, i)); });
      for (size_t p = 0; p + 1 < set_.products.size(); ++p) {
        multiply(set_.products[p], inputs, part_of(both, p), staging);
      }
      over_rows([&](size_t i) {
        if (step_.saved.columns > 0) cpu::convert(row(both, i), saved(i));
        split(row(both, i), row(halves, i));
        cpu::activate(set_.activation, gates(row(halves, i)), ups(row(halves, i)), row(hidden, i));
      });
      multiply(set_.products.back(), hidden, ends, staging);
      over_rows([&](size_t i) { cpu::add(row(y, rows_[i]), row(ends, i), share(i), row(y, rows_[i])); });
    }
  }

  void backward(const Matrix& dy, const Matrix& dx, const Matrix& by_shares) {
    clear(by_shares);
    while (next()) {
      const Matrix ends = take(set_.model_width());
      const Matrix by_result = holding(ends, step_.op.dtype);
      const Matrix by_hidden = take(set_.width);
      const Matrix hidden = take(set_.width);
      const Matrix halves = take(2 * set_.width);
      const Matrix slopes = take(2 * set_.width);
      const Matrix by_both = holding(take(2 * set_.width), step_.op.dtype);

      // The share is left out until the hidden layer, where the gradient by it is one sum.
      const Matrix bias = step_.store.bias(set_.products.back(), expert_);
      over_rows([&](size_t i) {
        if (bias.columns > 0) {
          cpu::convert(bias, row(ends, i));
          by_shares.row<float>(rows_[i])[expert_] = cpu::dot(row(dy, rows_[i]), row(ends, i));
        }
        cpu::convert(row(dy, rows_[i]), row(by_result, i));
      });
      clear(by_hidden);
      add_matmul_backward(by_result, by_hidden);
      over_rows([&](size_t i) {
        const Matrix slope = row(slopes, i);
        const Matrix half = set_.clamped ? row(halves, i) : saved(i);
        split(saved(i), half);
        cpu::activate_with_slopes(set_.activation, gates(half), ups(half), row(hidden, i), gates(slope), ups(slope));
        by_shares.row<float>(rows_[i])[expert_] += cpu::dot(row(by_hidden, i), row(hidden, i));
        for (const Matrix& part : {gates(slope), ups(slope)}) {
          cpu::combine({}, row(by_hidden, i), part, share(i), {}, part);
        }
        if (set_.clamped) cpu::split_clamped_backward(set_.clamped->alpha, set_.clamped->limit, saved(i), slope, half);
        cpu::convert(set_.clamped ? half : slope, row(by_both, i));
      });
      clear(ends);
      for (size_t p = set_.products.size() - 1; p-- > 0;) add_matmul_backward(part_of(by_both, p), ends);
      over_rows([&](size_t i) { cpu::add(row(dx, rows_[i]), row(ends, i), 1, row(dx, rows_[i])); });
    }
  }

 private:
  float share(size_t i) const { return step_.shares.row<float>(rows_[i])[expert_]; }
  Matrix saved(size_t i) const {
    return row(step_.saved, rows_[i]).slice_columns(turn(i) * 2 * set_.width, 2 * set_.width);
  }
  void split(const Matrix& both, const Matrix& halves) const {
    if (set_.clamped) cpu::split_clamped(set_.clamped->alpha, set_.clamped->limit, both, halves);
  }

  void over_rows(FunctionRef<void(size_t i)> task) const {
    constexpr size_t kSmallestShare = 8192;
    step_.workers.pool.run_ranges(rows_.size(), kSmallestShare / set_.width, [&](size_t begin, size_t end) {
      for (size_t i = begin; i < end; ++i) task(i);
    });
  }

  void multiply(const ExpertMatmul& product, const Matrix& x, const Matrix& y, const Matrix& staging) const {
    const bool int8 = step_.store.works_in_int8(product, expert_);
    Matrix staged;
    step_.store.visit(step_.workers, [&](std::span<const Panel> panels, size_t first, size_t count) {
      if (staged.data == nullptr) staged = cpu::stage_inputs(x, panels.front(), int8, staging, step_.workers);
      cpu::multiply(staged, panels, y.slice_columns(first, count), step_.workers);
    });
    const Matrix bias = step_.store.bias(product, expert_);
    if (bias.columns > 0) over_rows([&](size_t i) { cpu::add(row(y, i), bias, 1, row(y, i)); });
  }

  void add_matmul_backward(const Matrix& dy, const Matrix& dx) const {
    step_.store.visit(step_.workers, [&](std::span<const Panel> panels, size_t first, size_t count) {
      cpu::matmul_backward(dy.slice_columns(first, count), panels, dx, dx, step_.workers);
    });
  }
};

}  // namespace

void mix_experts(const ExpertStep& step, const Matrix& x, const Matrix& y) {
  ExpertsOnCpu(step, ExpertStore::Direction::kForward).forward(x, y);
}

void mix_experts_backward(const ExpertStep& step, const Matrix& dy, const Matrix& dx, const Matrix& by_shares) {
  ExpertsOnCpu(step, ExpertStore::Direction::kBackward).backward(dy, dx, by_shares);
}

}  // namespace pintpot
