#include "ops/experts.h"

#include <utility>

namespace pintpot::op {
namespace {

/// Takes each chosen expert once, with all of its rows, so a row's experts are added in the order of their numbers.
class ExpertLoop {
 public:
  /// `saved` is empty, or has each row's gates and ups for its experts in order.
  ExpertLoop(const Experts& op, const Step& step, const Matrix& routing, const Matrix& workspace, const Matrix& saved)
      : op_(op), s_(step), routing_(routing), workspace_(workspace), saved_(saved) {}

  void forward(const Matrix& x, const Matrix& y) {
    begin(ExpertSource::Direction::kForward);
    if (x.rows == 1) source_.prefetch_next_layer(x, s_.workers);
    s_.launch(kernel::Copy{{}, y});
    while (next()) {
      const Matrix results = take(set_.model_width());
      const Matrix inputs = as_operand(results);
      const Matrix gate_up = take(2 * set_.width);
      const Matrix hidden = as_operand(take(set_.width));
      const Matrix halves = set_.clamped ? take(2 * set_.width) : gate_up;
      const Matrix staging = take(op_.staging_width);

      s_.launch(kernel::GatherRows{x, rows_, inputs});
      for (size_t i = 0; i < down_; ++i) matmul(i, inputs, part_of(gate_up, i), staging);
      if (saved_.columns > 0) s_.launch(kernel::MoveSaved{gate_up, saved_, rows_, slots_, true});
      split(gate_up, {}, halves);
      s_.launch(kernel::Activate{set_.activation, gates(halves), ups(halves), hidden});
      matmul(down_, hidden, results, staging);
      s_.launch(kernel::AddToRows{results, rows_, routing_.slice_columns(expert_, 1), y});
    }
  }

  void backward(const Matrix& dy, const Matrix& dx, const Matrix& by_routing) {
    begin(ExpertSource::Direction::kBackward);
    s_.launch(kernel::Copy{{}, by_routing});
    while (next()) {
      const Matrix ends = take(set_.model_width());
      const Matrix by_hidden = take(set_.width);
      const Matrix hidden = take(set_.width);
      const Matrix slopes = take(2 * set_.width);
      const Matrix gate_up = take(2 * set_.width);
      const Matrix halves = set_.clamped ? take(2 * set_.width) : gate_up;
      const auto add_dots = [&](const Matrix& a, const Matrix& b, const Matrix& unused) {
        s_.launch(kernel::Dots{a, b, unused.slice_columns(0, 1)});
        s_.launch(kernel::AddToRows{unused.slice_columns(0, 1), rows_, {}, by_routing.slice_columns(expert_, 1)});
      };

      // The routing weight is left out until the hidden layer, where the gradient by it is one dot product.
      if (const Matrix bias = source_.bias(set_.matmuls[down_], expert_); bias.columns > 0) {
        s_.launch(kernel::GatherRows{dy, rows_, ends});
        add_dots(ends, repeated(bias), hidden);
      }
      s_.launch(kernel::GatherRows{dy, rows_, as_operand(ends)});
      s_.launch(kernel::Copy{{}, by_hidden});
      add_matmul_backward(down_, as_operand(ends), by_hidden);
      s_.launch(kernel::MoveSaved{gate_up, saved_, rows_, slots_, false});
      split(gate_up, {}, halves);
      s_.launch(kernel::Activate{set_.activation, gates(halves), ups(halves), hidden, gates(slopes), ups(slopes)});
      add_dots(by_hidden, hidden, ends);

      const Matrix weights = hidden.slice_columns(0, 1);
      s_.launch(kernel::GatherRows{routing_.slice_columns(expert_, 1), rows_, weights});
      const bool weighs_first = s_.backend.memory().is_host();
      if (weighs_first) s_.launch(kernel::Combine{.x = by_hidden, .times = weights, .y = by_hidden});
      for (const Matrix& part : {gates(slopes), ups(slopes)}) {
        s_.launch(kernel::Combine{.x = by_hidden, .times = part, .y = part});
      }
      split(gate_up, slopes, halves);
      s_.launch(kernel::Combine{
          .x = set_.clamped ? halves : slopes, .times = weighs_first ? Matrix() : weights, .y = as_operand(gate_up)});
      s_.launch(kernel::Copy{{}, ends});
      for (size_t i = down_; i-- > 0;) add_matmul_backward(i, part_of(as_operand(gate_up), i), ends);
      s_.launch(kernel::AddToRows{ends, rows_, {}, dx});
    }
  }

 private:
  static constexpr size_t kBeforeFirst = SIZE_MAX;

  /// Tells the source each expert's fraction of the rows, so that it can read ahead.
  void begin(ExpertSource::Direction direction) {
    std::vector<float> loads(set_.count);
    while (next()) loads[expert_] = static_cast<float>(rows_.size()) / routing_.rows;
    std::ranges::fill(experts_so_far_, 0);
    expert_ = kBeforeFirst;
    source_.begin(set_, loads, direction);
  }

  /// Moves on to the next expert that has rows.
  bool next() {
    rows_.clear();
    slots_.clear();
    taken_ = 0;
    while (rows_.empty() && ++expert_ < set_.count) {
      for (uint32_t r = 0; r < routing_.rows; ++r) {
        // Logits that are not finite can leave a row more weights than were chosen.
        if (host_routing_.row<float>(r)[expert_] == 0 || experts_so_far_[r] == set_.chosen) continue;
        rows_.push_back(r);
        slots_.push_back(experts_so_far_[r]++);
      }
    }
    return !rows_.empty();
  }

  /// The workspace's next columns, for the current expert's rows.
  Matrix take(size_t width) {
    return workspace_.slice_rows(0, rows_.size()).slice_columns(std::exchange(taken_, taken_ + width), width);
  }
  /// The same memory, holding the matmuls' type.
  Matrix as_operand(Matrix memory) const {
    memory.dtype = op_.dtype;
    return memory;
  }
  Matrix gates(const Matrix& halves) const { return halves.slice_columns(0, set_.width); }
  Matrix ups(const Matrix& halves) const { return halves.slice_columns(set_.width, set_.width); }
  Matrix part_of(const Matrix& gate_up, size_t index) const {
    return gate_up.slice_columns(index * set_.width, set_.matmuls[index].outputs);
  }

  void split(const Matrix& gate_up, const Matrix& by_halves, const Matrix& y) const {
    if (set_.clamped) s_.launch(kernel::SplitClamped{*set_.clamped, gate_up, by_halves, y});
  }

  void matmul(size_t index, const Matrix& x, const Matrix& y, const Matrix& staging) const {
    const size_t decoding = std::ranges::lower_bound(rows_, decoding_rows_) - rows_.begin();
    const InputRounding rounding = source_.rounding(set_.matmuls[index], expert_);
    Matrix staged;
    source_.visit(expert_, index, s_.workers, [&](std::span<const Panel> panels, size_t first, size_t count) {
      if (staged.data == nullptr) staged = s_.backend.stage_inputs(x, panels.front(), rounding, staging, s_.workers);
      s_.launch(kernel::Matmul{staged, panels, y.slice_columns(first, count), decoding});
    });
    const Matrix bias = source_.bias(set_.matmuls[index], expert_);
    if (bias.columns > 0) s_.launch(kernel::Add{y, repeated(bias), 1, y});
  }

  void add_matmul_backward(size_t index, const Matrix& dy, const Matrix& dx) const {
    source_.visit(expert_, index, s_.workers, [&](std::span<const Panel> panels, size_t first, size_t count) {
      s_.launch(kernel::MatmulBackward{dy.slice_columns(first, count), panels, dx, dx});
    });
  }

  const Experts& op_;
  const Step& s_;
  const Matrix routing_, workspace_, saved_;
  const Matrix host_routing_ = s_.backend.fetch(routing_);
  const ExpertSet& set_ = *op_.set;
  const size_t down_ = set_.matmuls.size() - 1;
  const size_t decoding_rows_ = s_.decoding_rows();
  ExpertSource& source_ = *s_.weights.experts();
  std::vector<uint32_t> experts_so_far_ = std::vector<uint32_t>(routing_.rows);

  size_t expert_ = kBeforeFirst;
  /// The current expert's rows, and how many experts each has had before it.
  std::vector<uint32_t> rows_, slots_;
  size_t taken_ = 0;
};

}  // namespace

OpTraits Experts::traits() const {
  using namespace kernel;
  // An expert's inputs and then its results; its gates and ups; its hidden layer; and the clamped gates and ups.
  const size_t width = set->model_width() + (set->clamped ? 5 : 3) * set->width;
  return {.name = "Experts",
          .kernels =
              kernel_set<Copy, GatherRows, Matmul, kernel::Add, MoveSaved, SplitClamped, kernel::Activate, AddToRows>(),
          .row_wise = true,
          .workspace_width = width + staging_width,
          .experts = set.get()};
}

void Experts::run(const Step& s) const { ExpertLoop(*this, s, s.in[1], s.out[1], s.out[2]).forward(s.in[0], s.out[0]); }

void Experts::differentiate(Tape& t) const {
  const ValueId routing = t.input(1);
  const ValueId saved = t.make(set->chosen * 2 * set->width);
  t.replace(*this, {saved});
  t.on_backward([=, this, &t](ValueId dy) {
    const ValueId by_routing = t.make(set->count);
    const ValueId workspace = t.make(set->model_width() + 8 * set->width);
    const ExpertsBackward backward{*this};
    if (t.needs_gradient(t.input(0))) {
      t.add_to_gradient(t.input(0), {backward, {dy, routing, saved}, {by_routing, workspace}});
    } else {
      t.emit({backward, {kNoValue, dy, routing, saved}, {t.make(t.shape_of(dy)), by_routing, workspace}});
    }
    t.add_to_gradient(routing, by_routing);
  });
}

OpTraits ExpertsBackward::traits() const {
  return {.name = "ExpertsBackward",
          .kernels = op.traits().kernels | kernel_set<kernel::Dots, kernel::Combine, kernel::MatmulBackward>(),
          .in_place = true,
          .experts = op.set.get()};
}

void ExpertsBackward::run(const Step& s) const {
  s.start_from(0);
  ExpertLoop(op, s, s.in[2], s.out[2], s.in[3]).backward(s.in[1], s.out[0], s.out[1]);
}

}  // namespace pintpot::op
