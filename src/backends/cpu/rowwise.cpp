#include "backends/cpu/rowwise.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/backend.h"
#include "backends/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/rowwise.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/activation-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pintpot::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE float largest_of(std::span<const float> values) {
  const Floats lowest = hn::Set(kFloats, -INFINITY);
  Floats largest = lowest;
  for_each_vector(values.size(), [&](size_t i, size_t n) HWY_ATTR {
    largest = hn::Max(largest, hn::LoadNOr(lowest, kFloats, values.data() + i, n));
  });
  return hn::ReduceMax(kFloats, largest);
}

/// The sum of exp(value - largest).
HWY_INLINE float sum_of_exponentials(std::span<const float> values, float largest) {
  Floats sums = hn::Zero(kFloats);
  for_each_vector(values.size(), [&](size_t i, size_t n) HWY_ATTR {
    const Floats value = hn::LoadNOr(hn::Set(kFloats, -INFINITY), kFloats, values.data() + i, n);
    sums = hn::Add(sums, exp2(hn::Mul(hn::Sub(value, hn::Set(kFloats, largest)), hn::Set(kFloats, kLog2E))));
  });
  return hn::ReduceSum(kFloats, sums);
}

template <class Gain, class Out>
HWY_INLINE void normalize_run(const Norm norm, const float* in, const std::byte* gains, Out* out) {
  Floats sums = hn::Zero(kFloats);
  if (norm.centers) {
    for_each_vector(norm.width, [&](size_t i, size_t n) HWY_ATTR { sums = hn::Add(sums, load<float>(in, i, n)); });
  }
  const Floats mean = hn::Set(kFloats, hn::ReduceSum(kFloats, sums) / norm.width);
  Floats squares = hn::Zero(kFloats);
  for_each_vector(norm.width, [&](size_t i, size_t n) HWY_ATTR {
    const Floats value = hn::IfThenElseZero(hn::FirstN(kFloats, n), hn::Sub(load<float>(in, i, n), mean));
    squares = hn::MulAdd(value, value, squares);
  });
  const Floats scale = hn::Set(kFloats, 1 / std::sqrt(hn::ReduceSum(kFloats, squares) / norm.width + norm.epsilon));
  const Floats offset = hn::Set(kFloats, norm.offset);
  for_each_vector(norm.width, [&](size_t i, size_t n) HWY_ATTR {
    const Floats gain = gains != nullptr ? hn::Add(load<Gain>(gains, i, n), offset) : offset;
    store<Out>(hn::Mul(hn::Mul(hn::Sub(load<float>(in, i, n), mean), scale), gain), out, i, n);
  });
}

HWY_INLINE void rotate_head(const RopeLayout rotation, size_t pairs, const float* in, const float* angles, float* out) {
  const Floats direction = hn::Set(kFloats, rotation.backwards ? -1.0F : 1.0F);
  for_each_vector(pairs, [&](size_t i, size_t n) HWY_ATTR {
    // Adjacent pairs fill two vectors, whose even and odd lanes are then gathered.
    const size_t low = rotation.adjacent ? 2 * i : i;
    const size_t low_count = rotation.adjacent ? std::min(2 * n, kLanes) : n;
    const size_t high = rotation.adjacent ? low + low_count : pairs + i;
    const Floats a = load<float>(in, low, low_count);
    const Floats b = load<float>(in, high, 2 * n - low_count);
    const Floats first = rotation.adjacent ? hn::ConcatEven(kFloats, b, a) : a;
    const Floats second = rotation.adjacent ? hn::ConcatOdd(kFloats, b, a) : b;
    const Floats cos = load<float>(angles, i, n);
    const Floats sin = hn::Mul(load<float>(angles, pairs + i, n), direction);
    const Floats x = hn::NegMulAdd(second, sin, hn::Mul(first, cos));
    const Floats y = hn::MulAdd(first, sin, hn::Mul(second, cos));
    store<float>(rotation.adjacent ? hn::InterleaveWholeLower(kFloats, x, y) : x, out, low, low_count);
    store<float>(rotation.adjacent ? hn::InterleaveWholeUpper(kFloats, x, y) : y, out, high, 2 * n - low_count);
  });
  if (in != out) std::copy(in + 2 * pairs, in + rotation.head_dim, out + 2 * pairs);
}

}  // namespace

void convert(const Matrix& x, const Matrix& y) {
  with_type(x.dtype, [&]<class From>(std::type_identity<From>) HWY_ATTR {
    with_type(y.dtype, [&]<class To>(std::type_identity<To>) HWY_ATTR {
      for (size_t r = 0; r < y.rows; ++r) convert_row<From, To>(x.row(r), y.row(r), y.columns);
    });
  });
}

void normalize(const Norm& norm, const Matrix& x, const Matrix& gain, const Matrix& y) {
  with_type(gain.dtype, [&]<class Gain>(std::type_identity<Gain>) HWY_ATTR {
    with_type(y.dtype, [&]<class Out>(std::type_identity<Out>) HWY_ATTR {
      for (size_t r = 0; r < y.rows; ++r) {
        for (size_t first = 0; first < y.columns; first += norm.width) {
          normalize_run<Gain>(norm, x.row<float>(r) + first, gain.data, y.row<Out>(r) + first);
        }
      }
    });
  });
}

void add(const Matrix& a, const Matrix& b, float scale, const Matrix& y) {
  with_type(b.dtype, [&]<class B>(std::type_identity<B>) HWY_ATTR {
    for (size_t r = 0; r < y.rows; ++r) {
      for_each_vector(y.columns, [scale, a = a.row(r), b = b.row(r), y = y.row(r)](size_t i, size_t n) HWY_ATTR {
        store<float>(hn::MulAdd(load<B>(b, i, n), hn::Set(kFloats, scale), load<float>(a, i, n)), y, i, n);
      });
    }
  });
}

void scale(const Matrix& x, float factor, const Matrix& y) {
  for (size_t r = 0; r < y.rows; ++r) {
    for_each_vector(y.columns, [factor, in = x.row(r), out = y.row(r)](size_t i, size_t n) HWY_ATTR {
      store<float>(hn::Mul(load<float>(in, i, n), hn::Set(kFloats, factor)), out, i, n);
    });
  }
}

void activate(Activation activation, const Matrix& x, const Matrix& up, const Matrix& y) {
  with_type(y.dtype, [&]<class Out>(std::type_identity<Out>) HWY_ATTR {
    for (size_t r = 0; r < y.rows; ++r) {
      const std::byte* factors = up.columns > 0 ? up.row(r) : nullptr;
      for_each_vector(y.columns, [=, in = x.row(r), out = y.row(r)](size_t i, size_t n) HWY_ATTR {
        const Floats value = activated(activation, load<float>(in, i, n)).value;
        store<Out>(factors != nullptr ? hn::Mul(value, load<float>(factors, i, n)) : value, out, i, n);
      });
    }
  });
}

void soft_cap(float cap, const Matrix& x, const Matrix& y) {
  for (size_t r = 0; r < y.rows; ++r) {
    for_each_vector(y.columns, [cap, in = x.row(r), out = y.row(r)](size_t i, size_t n)
                                   HWY_ATTR { store<float>(soft_capped(load<float>(in, i, n), cap), out, i, n); });
  }
}

void rotate(const RopeLayout& rotation, const Matrix& x, const Matrix& angles, const Matrix& y) {
  for (size_t r = 0; r < y.rows; ++r) {
    for (size_t head = 0; head < y.columns; head += rotation.head_dim) {
      rotate_head(rotation, angles.columns / 2, x.row<float>(r) + head, angles.row<float>(r), y.row<float>(r) + head);
    }
  }
}

void scale_columns(const Matrix& x, const Matrix& gains, const Matrix& y) {
  with_type(gains.dtype, [&]<class Gain>(std::type_identity<Gain>) HWY_ATTR {
    for (size_t r = 0; r < y.rows; ++r) {
      for_each_vector(y.columns, [gains = gains.data, x = x.row(r), y = y.row(r)](size_t i, size_t n) HWY_ATTR {
        store<float>(hn::Mul(load<float>(x, i, n), load<Gain>(gains, i, n)), y, i, n);
      });
    }
  });
}

float sum_of_squares(std::span<const float> values) {
  Floats squares = hn::Zero(kFloats);
  for_each_vector(values.size(), [&](size_t i, size_t n) HWY_ATTR {
    const Floats value = load<float>(values.data(), i, n);
    squares = hn::MulAdd(value, value, squares);
  });
  return hn::ReduceSum(kFloats, squares);
}

bool all_finite(const Matrix& x) {
  auto finite = hn::FirstN(kFloats, kLanes);
  with_type(x.dtype, [&]<class T>(std::type_identity<T>) HWY_ATTR {
    for (size_t r = 0; r < x.rows; ++r) {
      for_each_vector(x.columns, [&finite, row = x.row(r)](size_t i, size_t n)
                                     HWY_ATTR { finite = hn::And(finite, hn::IsFinite(load<T>(row, i, n))); });
    }
  });
  return hn::AllTrue(kFloats, finite);
}

size_t find_largest(std::span<const float> values) {
  const float largest = largest_of(values);
  size_t found = values.size();
  auto broken = hn::MaskFalse(kFloats);
  for_each_vector(values.size(), [&](size_t i, size_t n) HWY_ATTR {
    const Floats value = load<float>(values.data(), i, n);
    broken = hn::Or(broken, hn::IsNaN(value));
    const intptr_t lane = hn::FindFirstTrue(kFloats, hn::Eq(value, hn::Set(kFloats, largest)));
    if (lane >= 0) found = std::min(found, i + lane);
  });
  return hn::AllFalse(kFloats, broken) && std::isfinite(largest) ? found : values.size();
}

size_t find_above(std::span<const float> values, float floor, size_t first) {
  const Floats floors = hn::Set(kFloats, floor);
  for (; first < values.size(); first += kLanes) {
    const auto above = hn::Gt(hn::LoadNOr(floors, kFloats, &values[first], values.size() - first), floors);
    if (!hn::AllFalse(kFloats, above)) return first + hn::FindKnownFirstTrue(kFloats, above);
  }
  return values.size();
}

void log_softmax(std::span<float> values) {
  const float largest = largest_of(values);
  const Floats log_sum = hn::Set(kFloats, std::log(sum_of_exponentials(values, largest)));
  for_each_vector(values.size(), [&](size_t i, size_t n) HWY_ATTR {
    store<float>(hn::Sub(hn::Sub(load<float>(values.data(), i, n), hn::Set(kFloats, largest)), log_sum), values.data(),
                 i, n);
  });
}

}  // namespace pintpot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pintpot::cpu {

HWY_EXPORT(convert);
HWY_EXPORT(normalize);
HWY_EXPORT(add);
HWY_EXPORT(scale);
HWY_EXPORT(activate);
HWY_EXPORT(soft_cap);
HWY_EXPORT(rotate);
HWY_EXPORT(scale_columns);
HWY_EXPORT(sum_of_squares);
HWY_EXPORT(all_finite);
HWY_EXPORT(find_largest);
HWY_EXPORT(find_above);
HWY_EXPORT(log_softmax);

void convert(const Matrix& x, const Matrix& y) { HWY_DYNAMIC_DISPATCH(convert)(x, y); }

template <>
void run(const kernel::Normalize& k, const Workers& workers) {
  over_rows(
      workers, [&](const Matrix& x, const Matrix& y) { HWY_DYNAMIC_DISPATCH(normalize)(k.norm, x, k.gain, y); }, k.x,
      k.y);
}

void add(const Matrix& a, const Matrix& b, float scale, const Matrix& y) { HWY_DYNAMIC_DISPATCH(add)(a, b, scale, y); }

void scale(const Matrix& x, float factor, const Matrix& y) { HWY_DYNAMIC_DISPATCH(scale)(x, factor, y); }

void activate(Activation activation, const Matrix& x, const Matrix& up, const Matrix& y) {
  HWY_DYNAMIC_DISPATCH(activate)(activation, x, up, y);
}

void soft_cap(float cap, const Matrix& x, const Matrix& y) { HWY_DYNAMIC_DISPATCH(soft_cap)(cap, x, y); }

template <>
void run(const kernel::Rope& k, const Workers& workers) {
  over_rows(workers, std::bind_front(HWY_DYNAMIC_DISPATCH(rotate), k.layout), k.x, k.angles, k.y);
}

template <>
void run(const kernel::SoftCap& k, const Workers& workers) {
  over_rows(workers, std::bind_front(soft_cap, k.cap), k.x, k.y);
}

void scale_columns(const Matrix& x, const Matrix& gains, const Matrix& y) {
  HWY_DYNAMIC_DISPATCH(scale_columns)(x, gains, y);
}

float sum_of_squares(std::span<const float> values) { return HWY_DYNAMIC_DISPATCH(sum_of_squares)(values); }

bool all_finite(const Matrix& x) { return HWY_DYNAMIC_DISPATCH(all_finite)(x); }

size_t find_largest(std::span<const float> values) { return HWY_DYNAMIC_DISPATCH(find_largest)(values); }

size_t find_above(std::span<const float> values, float floor, size_t first) {
  return HWY_DYNAMIC_DISPATCH(find_above)(values, floor, first);
}

void log_softmax(std::span<float> values) { HWY_DYNAMIC_DISPATCH(log_softmax)(values); }

}  // namespace pintpot::cpu
#endif
