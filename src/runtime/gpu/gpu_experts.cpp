#include "runtime/gpu/gpu_experts.h"

#include "runtime/expert_walk.h"

namespace pintpot {
namespace {

class ExpertsOnGpu : ExpertWalk {
 public:
  ExpertsOnGpu(const ExpertStep& step, GpuWork& work, ExpertStore::Direction direction)
      : ExpertWalk(step, work.fetch(step.shares)), work_(work) {
    work.experts.begin(set_, loads(), direction);
  }

  void forward(size_t decoding_rows, const Matrix& x, const Matrix& y) {
    copy({}, y);
    while (next()) {
      const Matrix ends = take(set_.model_width());
      const Matrix inputs = holding(ends, step_.op.dtype);
      const Matrix both = take(2 * set_.width);
      const Matrix hidden = holding(take(set_.width), step_.op.dtype);
      const Matrix halves = set_.clamped ? take(2 * set_.width) : both;
      const Matrix staging = take(step_.op.staging_width);
      const size_t decoding = std::ranges::lower_bound(rows_, decoding_rows) - rows_.begin();
      const uint32_t* rows = gpu_.table(rows_);

      gpu_.launch(cuda::GatherRows{x, rows, inputs});
      for (size_t p = 0; p + 1 < set_.products.size(); ++p) multiply(p, decoding, inputs, part_of(both, p), staging);
      if (step_.saved.columns > 0) move_saved(both, rows, true);
      split(both, {}, halves);
      gpu_.launch(cuda::Activate{set_.activation, gates(halves), ups(halves), hidden});
      multiply(set_.products.size() - 1, decoding, hidden, ends, staging);
      gpu_.launch(cuda::AddToRows{ends, rows, step_.shares.slice_columns(expert_, 1), y});
    }
  }

  void backward(const Matrix& dy, const Matrix& dx, const Matrix& by_shares) {
    copy({}, by_shares);
    while (next()) {
      const Matrix ends = take(set_.model_width());
      const Matrix by_result = holding(ends, step_.op.dtype);
      const Matrix by_hidden = take(set_.width);
      const Matrix hidden = take(set_.width);
      const Matrix slopes = take(2 * set_.width);
      const Matrix both = take(2 * set_.width);
      const Matrix halves = set_.clamped ? take(2 * set_.width) : both;
      const Matrix by_both = holding(both, step_.op.dtype);
      const Matrix by_share = work_.row_floats(rows_.size(), 2).slice_columns(0, 1);
      const Matrix shares = by_share.slice_columns(1, 1);
      const uint32_t* rows = gpu_.table(rows_);

      // The share is left out until the hidden layer, where the gradient by it is one sum.
      const Matrix bias = bias_of(set_.products.back());
      if (bias.columns > 0) {
        gpu_.launch(cuda::GatherRows{dy, rows, ends});
        gpu_.launch(cuda::Dots{{}, ends, bias, by_share});
      }
      gpu_.launch(cuda::GatherRows{dy, rows, by_result});
      copy({}, by_hidden);
      add_matmul_backward(set_.products.size() - 1, by_result, by_hidden);
      move_saved(both, rows, false);
      split(both, {}, halves);
      gpu_.launch(cuda::Activate{set_.activation, gates(halves), ups(halves), hidden, gates(slopes), ups(slopes)});
      gpu_.launch(cuda::Dots{bias.columns > 0 ? by_share : Matrix(), by_hidden, hidden, by_share});
      gpu_.launch(cuda::AddToRows{by_share, rows, {}, by_shares.slice_columns(expert_, 1)});
      for (const Matrix& part : {gates(slopes), ups(slopes)}) {
        gpu_.launch(cuda::Combine{.x = by_hidden, .times = part, .y = part});
      }
      split(both, slopes, halves);
      gpu_.launch(cuda::GatherRows{step_.shares.slice_columns(expert_, 1), rows, shares});
      gpu_.launch(cuda::Combine{.x = set_.clamped ? halves : slopes, .times = shares, .y = by_both});
      copy({}, ends);
      for (size_t p = set_.products.size() - 1; p-- > 0;) add_matmul_backward(p, part_of(by_both, p), ends);
      gpu_.launch(cuda::AddToRows{ends, rows, {}, dx});
    }
  }

 private:
  void copy(const Matrix& from, const Matrix& to) const { gpu_.launch(cuda::Combine{.x = from, .y = to}); }

  void split(const Matrix& both, const Matrix& by_halves, const Matrix& result) const {
    if (set_.clamped)
      gpu_.launch(cuda::SplitClamped{set_.clamped->alpha, set_.clamped->limit, both, by_halves, result});
  }

  void move_saved(const Matrix& both, const uint32_t* rows, bool saves) const {
    std::vector<uint32_t> turns(rows_.size());
    for (size_t i = 0; i < turns.size(); ++i) turns[i] = turn(i);
    gpu_.launch(cuda::MoveSaved{both, step_.saved, rows, gpu_.table(turns), saves});
  }

  Matrix bias_of(const ExpertMatmul& product) const {
    Matrix bias = step_.store.bias(product, expert_);
    if (bias.columns > 0) bias.data = const_cast<std::byte*>(gpu_.table(std::span(bias.data, span_bytes(bias))));
    return repeated(bias);
  }

  void multiply(size_t product, size_t decoding, const Matrix& x, const Matrix& y, const Matrix& staging) const {
    Matrix staged;
    work_.experts.visit(expert_, product, step_.workers,
                        [&](std::span<const cuda::GpuPanel> panels, size_t first, size_t count) {
                          if (staged.data == nullptr)
                            staged = work_.products.in_stored_order(x, panels.front(), staging);
                          work_.products.multiply(staged, decoding, panels, y.slice_columns(first, count));
                        });
    const Matrix bias = bias_of(set_.products[product]);
    if (bias.columns > 0) gpu_.launch(cuda::Combine{.prior = y, .x = bias, .y = y});
  }

  void add_matmul_backward(size_t product, const Matrix& dy, const Matrix& dx) const {
    work_.experts.visit(expert_, product, step_.workers,
                        [&](std::span<const cuda::GpuPanel> panels, size_t first, size_t) {
                          for (const cuda::GpuPanel& panel : panels) {
                            work_.products.matmul_backward(dy.slice_columns(first, panel.rows), panel, dx, true);
                            first += panel.rows;
                          }
                        });
  }

  GpuWork& work_;
  cuda::Gpu& gpu_ = work_.gpu;
};

}  // namespace

void mix_experts(const ExpertStep& step, GpuWork& work, size_t decoding_rows, const Matrix& x, const Matrix& y) {
  ExpertsOnGpu(step, work, ExpertStore::Direction::kForward).forward(decoding_rows, x, y);
}

void mix_experts_backward(const ExpertStep& step, GpuWork& work, const Matrix& dy, const Matrix& dx,
                          const Matrix& by_shares) {
  ExpertsOnGpu(step, work, ExpertStore::Direction::kBackward).backward(dy, dx, by_shares);
}

}  // namespace pintpot
