#include "backends/cpu/training/rowwise_gradients.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/backend.h"
#include "backends/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/training/rowwise_gradients.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/activation-inl.h"
#include "backends/cpu/dropout-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pintpot::cpu::HWY_NAMESPACE {
namespace {

/// One row of f32 or bf16, or none. Memory sets the pace of these kernels, so the type is a branch and not a template.
class EitherRow {
 public:
  EitherRow(const Matrix& matrix, size_t row)
      : data_(matrix.columns == 0 ? nullptr : matrix.row(row)), is_narrow_(matrix.dtype == DType::kBF16) {}

  explicit operator bool() const { return data_ != nullptr; }
  HWY_INLINE Floats get(size_t i, size_t n) const {
    return is_narrow_ ? load<Bf16>(data_, i, n) : load<float>(data_, i, n);
  }
  HWY_INLINE Floats added_to(Floats values, size_t i, size_t n) const {
    return data_ != nullptr ? hn::Add(get(i, n), values) : values;
  }
  HWY_INLINE void set(Floats values, size_t i, size_t n) const {
    if (is_narrow_) return store<Bf16>(values, data_, i, n);
    store<float>(values, data_, i, n);
  }

 private:
  std::byte* data_;
  bool is_narrow_;
};

HWY_INLINE Floats exp_above(Floats x, float reference) {
  return exp2(hn::Mul(hn::Sub(x, hn::Set(kFloats, reference)), hn::Set(kFloats, kLog2E)));
}

template <class Gain>
HWY_INLINE void normalize_run_back(const Norm norm, const float* prior, const float* dy, const float* x,
                                   const std::byte* gains, float* dx) {
  const auto mean_of = [&](Floats sums) HWY_ATTR { return hn::ReduceSum(kFloats, sums) / norm.width; };
  const auto gained = [&](size_t i, size_t n) PINTPOT_INLINE_LAMBDA {
    const Floats offset = hn::Set(kFloats, norm.offset);
    return hn::Mul(load<float>(dy, i, n), gains != nullptr ? hn::Add(load<Gain>(gains, i, n), offset) : offset);
  };
  Floats sums = hn::Zero(kFloats);
  Floats gradients = sums;
  Floats squares = sums;
  Floats products = sums;
  if (norm.centers) {
    for_each_vector(norm.width, [&](size_t i, size_t n) PINTPOT_INLINE_LAMBDA {
      sums = hn::Add(sums, load<float>(x, i, n));
      gradients = hn::Add(gradients, gained(i, n));
    });
  }
  const Floats mean = hn::Set(kFloats, mean_of(sums));
  for_each_vector(norm.width, [&](size_t i, size_t n) PINTPOT_INLINE_LAMBDA {
    const Floats value = hn::IfThenElseZero(hn::FirstN(kFloats, n), hn::Sub(load<float>(x, i, n), mean));
    squares = hn::MulAdd(value, value, squares);
    products = hn::MulAdd(value, gained(i, n), products);
  });
  const float variance = mean_of(squares) + norm.epsilon;
  const Floats scale = hn::Set(kFloats, 1 / std::sqrt(variance));
  const Floats along_x = hn::Set(kFloats, mean_of(products) / variance);
  const Floats mean_gradient = hn::Set(kFloats, mean_of(gradients));
  for_each_vector(norm.width, [&](size_t i, size_t n) PINTPOT_INLINE_LAMBDA {
    const Floats across =
        hn::NegMulAdd(hn::Sub(load<float>(x, i, n), mean), along_x, hn::Sub(gained(i, n), mean_gradient));
    store<float>(hn::MulAdd(across, scale, prior != nullptr ? load<float>(prior, i, n) : hn::Zero(kFloats)), dx, i, n);
  });
}

}  // namespace

void combine(const Matrix& prior, const Matrix& x, const Matrix& times, float factor, const Dropout& dropout,
             const Matrix& y) {
  const bool by_row = times.columns == 1 && y.columns > 1;
  for (size_t r = 0; r < y.rows; ++r) {
    const EitherRow before(prior, r), in(x, r), factors(by_row ? Matrix() : times, r), out(y, r);
    const Floats scale = hn::Set(kFloats, by_row ? factor * *times.row<float>(r) : factor);
    const auto combine_row = [=, columns = y.columns](const auto& drop) PINTPOT_INLINE_LAMBDA {
      for_each_vector(columns, [=](size_t i, size_t n) PINTPOT_INLINE_LAMBDA {
        Floats value = hn::Mul(in.get(i, n), scale);
        if (factors) value = hn::Mul(value, factors.get(i, n));
        out.set(before.added_to(drop(value, i), i, n), i, n);
      });
    };
    if (dropout.rate == 0) {
      combine_row([](Floats value, size_t) PINTPOT_INLINE_LAMBDA { return value; });
    } else {
      combine_row([rate = dropout.rate, key = dropout.key(r)](Floats value, size_t i)
                      PINTPOT_INLINE_LAMBDA { return hn::Mul(value, dropout_factors(rate, key, i)); });
    }
  }
}

void normalize_backward(const Norm& norm, const Matrix& prior, const Matrix& dy, const Matrix& x, const Matrix& gain,
                        const Matrix& dx) {
  with_type(gain.dtype, [&]<class Gain>(std::type_identity<Gain>) HWY_ATTR {
    for (size_t r = 0; r < dx.rows; ++r) {
      for (size_t first = 0; first < dx.columns; first += norm.width) {
        normalize_run_back<Gain>(norm, prior.columns > 0 ? prior.row<float>(r) + first : nullptr,
                                 dy.row<float>(r) + first, x.row<float>(r) + first, gain.data,
                                 dx.row<float>(r) + first);
      }
    }
  });
}

void activate_with_slopes(Activation activation, const Matrix& x, const Matrix& up, const Matrix& y, const Matrix& by_x,
                          const Matrix& by_up) {
  for (size_t r = 0; r < y.rows; ++r) {
    const EitherRow factors(up, r), out(y, r), x_slopes(by_x, r), up_slopes(by_up, r);
    for_each_vector(y.columns, [=, in = x.row(r)](size_t i, size_t n) PINTPOT_INLINE_LAMBDA {
      const Tangent active = activated(activation, load<float>(in, i, n));
      const Floats factor = factors ? factors.get(i, n) : hn::Set(kFloats, 1.0F);
      out.set(hn::Mul(active.value, factor), i, n);
      x_slopes.set(hn::Mul(active.slope, factor), i, n);
      if (up_slopes) up_slopes.set(active.value, i, n);
    });
  }
}

void soft_cap_backward(float cap, const Matrix& prior, const Matrix& dy, const Matrix& y, const Matrix& dx) {
  for (size_t r = 0; r < dx.rows; ++r) {
    for_each_vector(dx.columns, [&, before = EitherRow(prior, r)](size_t i, size_t n) PINTPOT_INLINE_LAMBDA {
      const Floats gradient = hn::Mul(load<float>(dy.row(r), i, n), soft_cap_slope(load<float>(y.row(r), i, n), cap));
      store<float>(before.added_to(gradient, i, n), dx.row(r), i, n);
    });
  }
}

void add_column_sums(const Matrix& x, const Matrix& times, std::span<float> sums) {
  for (size_t r = 0; r < x.rows; ++r) {
    const EitherRow in(x, r), factors(times, r);
    for (size_t first = 0; first < x.columns; first += sums.size()) {
      for_each_vector(sums.size(), [=](size_t i, size_t n) PINTPOT_INLINE_LAMBDA {
        const Floats factor = factors ? factors.get(first + i, n) : hn::Set(kFloats, 1.0F);
        store<float>(hn::MulAdd(in.get(first + i, n), factor, load<float>(sums.data(), i, n)), sums.data(), i, n);
      });
    }
  }
}

void absorb_softmax(RunningSoftmax& state, const Matrix& logits, size_t first_column, size_t target, float cap,
                    const Matrix& weights) {
  // exp(40) leaves room in f32 for any sum of weights.
  const Floats ceiling = hn::Set(kFloats, state.reference + 40);
  const Floats nothing = hn::Set(kFloats, -INFINITY);
  const float reference = state.reference;
  const EitherRow out(weights, 0);
  for (size_t first = state.done - first_column; first < logits.columns; first += RunningSoftmax::kBlock) {
    const float* block = logits.row<float>(0) + first;
    const size_t count = std::min(RunningSoftmax::kBlock, logits.columns - first);
    const size_t target_index = target - first_column - first;
    Floats largest = nothing;
    Floats sum = hn::Zero(kFloats);
    for_each_vector(count, [&](size_t i, size_t n) PINTPOT_INLINE_LAMBDA {
      const Floats logit = n == kLanes ? load<float>(block, i) : hn::LoadNOr(nothing, kFloats, block + i, n);
      largest = hn::Max(largest, logit);
      Floats weight = exp_above(logit, reference);
      if (HWY_UNLIKELY(target_index - i < n)) {
        weight = hn::IfThenZeroElse(hn::Eq(hn::Iota(kFloats, i), hn::Set(kFloats, target_index)), weight);
      }
      sum = hn::Add(sum, weight);
      if (out) out.set(cap != 0 ? hn::Mul(weight, soft_cap_slope(logit, cap)) : weight, first + i, n);
    });
    if (!hn::AllFalse(kFloats, hn::Gt(largest, ceiling))) return;
    if (target_index < count) state.target_logit = block[target_index];
    state.others += hn::ReduceSum(kFloats, sum);
    state.done += count;
  }
}

void softmax_backward(const Matrix& logits, size_t target, float logsumexp, float dy, float cap, const Matrix& dx) {
  for_each_vector(dx.columns, [=, in = logits.data, out = EitherRow(dx, 0)](size_t i, size_t n) PINTPOT_INLINE_LAMBDA {
    const Floats logit = load<float>(in, i, n);
    Floats error = exp_above(logit, logsumexp);
    if (HWY_UNLIKELY(target - i < n)) {
      const auto is_target = hn::Eq(hn::Iota(kFloats, 0), hn::Set(kFloats, target - i));
      error = hn::MaskedSubOr(error, is_target, error, hn::Set(kFloats, 1.0F));
    }
    if (cap != 0) error = hn::Mul(error, soft_cap_slope(logit, cap));
    out.set(hn::Mul(error, hn::Set(kFloats, -dy)), i, n);
  });
}

void adamw(const AdamStep& settings, size_t count, float* values, float* gradients, float* first, float* second) {
  const AdamStep step = settings;
  const auto all = [](float value) HWY_ATTR { return hn::Set(kFloats, value); };
  for (size_t i = 0; i < count; i += kLanes) {
    const Floats gradient = hn::Mul(load<float>(gradients, i), all(step.gradient_scale));
    Floats mean = load<float>(first, i);
    Floats square = load<float>(second, i);
    mean = hn::MulAdd(hn::Sub(gradient, mean), all(step.first_gain), mean);
    square = hn::MulAdd(hn::MulSub(gradient, gradient, square), all(step.second_gain), square);
    const Floats move = hn::Div(mean, hn::MulAdd(hn::Sqrt(square), all(step.root_scale), all(step.epsilon)));
    store<float>(hn::NegMulAdd(move, all(step.step_size), hn::Mul(load<float>(values, i), all(step.decay))), values, i);
    store<float>(mean, first, i);
    store<float>(square, second, i);
    store<float>(hn::Zero(kFloats), gradients, i);
  }
}

}  // namespace pintpot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pintpot::cpu {

HWY_EXPORT(combine);
HWY_EXPORT(normalize_backward);
HWY_EXPORT(activate_with_slopes);
HWY_EXPORT(soft_cap_backward);
HWY_EXPORT(add_column_sums);
HWY_EXPORT(absorb_softmax);
HWY_EXPORT(softmax_backward);
HWY_EXPORT(adamw);

template <>
void run(const kernel::Combine& k, const Workers& workers) {
  over_ranges(workers, k.y, [&](size_t begin, size_t end) {
    const auto rows = [&](const Matrix& all) { return all.slice_rows(begin, end - begin); };
    HWY_DYNAMIC_DISPATCH(combine)(rows(k.prior), rows(k.x), rows(k.times), k.factor, k.dropout.from_row(begin),
                                  rows(k.y));
  });
}

template <>
void run(const kernel::NormalizeBackward& k, const Workers& workers) {
  const auto task = [&](const Matrix& prior, const Matrix& dy, const Matrix& x, const Matrix& dx) {
    HWY_DYNAMIC_DISPATCH(normalize_backward)(k.norm, prior, dy, x, k.gain, dx);
  };
  over_rows(workers, task, k.prior, k.dy, k.x, k.dx);
}

template <>
void run(const kernel::Activate& k, const Workers& workers) {
  if (k.by_x.columns == 0) return over_rows(workers, std::bind_front(activate, k.activation), k.x, k.up, k.y);
  const auto task = [&](const Matrix& by_x, const Matrix& by_up, const Matrix& x, const Matrix& up, const Matrix& y) {
    HWY_DYNAMIC_DISPATCH(activate_with_slopes)(k.activation, x, up, y, by_x, by_up);
  };
  over_rows(workers, task, k.by_x, k.by_up, k.x, k.up, k.y);
}

template <>
void run(const kernel::SoftCapBackward& k, const Workers& workers) {
  over_rows(workers, std::bind_front(HWY_DYNAMIC_DISPATCH(soft_cap_backward), k.cap), k.prior, k.dy, k.y, k.dx);
}

template <>
void run(const kernel::AddColumnSums& k, const Workers& /*workers*/) {
  HWY_DYNAMIC_DISPATCH(add_column_sums)(k.x, k.times, {k.sums.row<float>(0), k.sums.columns});
}

void RunningSoftmax::absorb(const Matrix& logits, size_t first_column, size_t target, float cap,
                            const Matrix& weights) {
  HWY_DYNAMIC_DISPATCH(absorb_softmax)(*this, logits, first_column, target, cap, weights);
}

float RunningSoftmax::raise_reference(const Matrix& logits, size_t first_column) {
  const size_t first = done - first_column;
  const float before = reference;
  for (const float logit : std::span(logits.row<float>(0) + first, std::min(kBlock, logits.columns - first))) {
    reference = std::max(reference, logit);
  }
  const double shrinkage = std::exp(static_cast<double>(before) - reference);
  others *= shrinkage;
  return static_cast<float>(shrinkage);
}

double RunningSoftmax::total() const { return others + std::exp(static_cast<double>(target_logit) - reference); }

double RunningSoftmax::logsumexp() const { return reference + std::log(total()); }

void softmax_backward(const Matrix& logits, size_t target, float logsumexp, float dy, float cap, const Matrix& dx) {
  HWY_DYNAMIC_DISPATCH(softmax_backward)(logits, target, logsumexp, dy, cap, dx);
}

void adamw(const AdamStep& step, size_t count, float* values, float* gradients, float* first, float* second) {
  HWY_DYNAMIC_DISPATCH(adamw)(step, count, values, gradients, first, second);
}

}  // namespace pintpot::cpu
#endif
