#include "backends/cpu/rounding.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/targets.h"
#include "util/size.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/rounding.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/random-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pintpot::cpu::HWY_NAMESPACE {
namespace {

constexpr hn::RebindToSigned<FloatTag> kIntegers;
using Integers = hn::Vec<decltype(kIntegers)>;

/// Keeps the reciprocal of an empty block's scale finite.
constexpr float kSmallestScale = 1e-38F;

HWY_INLINE float largest_magnitude(const float* values, size_t count) {
  Floats largest = hn::Zero(kFloats);
  for_each_vector(count,
                  [&](size_t i, size_t n) HWY_ATTR { largest = hn::Max(largest, hn::Abs(load<float>(values, i, n))); });
  return hn::ReduceMax(kFloats, largest);
}

/// How many of the 15 bounds are below x. After three halvings, one bound is left to compare with.
HWY_INLINE Integers rank_among(Floats x, const Floats* bounds) {
  const auto half = hn::Gt(x, bounds[7]);
  const auto either = [&](size_t i) HWY_ATTR { return hn::IfThenElse(half, bounds[i + 8], bounds[i]); };
  const auto quarter = hn::Gt(x, either(3));
  const auto within = [&](size_t i) HWY_ATTR { return hn::IfThenElse(quarter, either(i + 4), either(i)); };
  const auto eighth = hn::Gt(x, within(1));
  const auto last = hn::Gt(x, hn::IfThenElse(eighth, within(2), within(0)));
  const auto bit = [&](auto mask, int value) HWY_ATTR {
    return hn::IfThenElseZero(hn::RebindMask(kIntegers, mask), hn::Set(kIntegers, value));
  };
  return hn::Or3(hn::Or(bit(half, 8), bit(quarter, 4)), bit(eighth, 2), bit(last, 1));
}

/// `code_of` takes a vector of scaled weights, and its place in the block.
template <class CodeOf>
HWY_INLINE void round_block(const float* weights, float scale, const CodeOf& code_of, std::byte* codes) {
  const hn::Rebind<uint8_t, FloatTag> bytes;
  const Floats inverse = hn::Set(kFloats, 1 / std::max(scale, kSmallestScale));
  for (size_t i = 0; i < kCodebookBlock; i += 2 * kLanes) {
    const Integers low = code_of(hn::Mul(load<float>(weights, i), inverse), i);
    const Integers high = code_of(hn::Mul(load<float>(weights, i + kLanes), inverse), i + kLanes);
    const Integers pairs =
        hn::Or(hn::ShiftLeft<4>(hn::ConcatEven(kIntegers, high, low)), hn::ConcatOdd(kIntegers, high, low));
    store_raw(hn::DemoteTo(bytes, pairs), bytes, codes + i / 2);
  }
}

/// The nearest whole number of steps that the codes reach, which is from -middle to middle - 1.
HWY_INLINE Floats nearest_step(Floats steps, float middle) {
  return hn::Round(hn::Clamp(steps, hn::Set(kFloats, -middle), hn::Set(kFloats, middle - 1)));
}

}  // namespace

void round_to_codebook(std::span<const float> weights, std::span<const float, 16> codebook, std::byte* codes,
                       float* scales, std::optional<RoundingNoise> noise) {
  constexpr size_t kBlockBytes = kCodebookBlock / 2;
  Floats bounds[15];
  for (size_t i = 0; i < 15; ++i) bounds[i] = hn::Set(kFloats, (codebook[i] + codebook[i + 1]) / 2);
  const auto round = [&](const float* block, size_t index, std::byte* out) HWY_ATTR {
    const auto nearest = [&](Floats x, size_t /*place*/) HWY_ATTR { return rank_among(x, bounds); };
    const auto at_random = [&](Floats x, size_t place) HWY_ATTR {
      const Floats share = random_shares(noise->key, noise->first + index * kCodebookBlock + place);
      Floats drawn[15];
      for (size_t i = 0; i < 15; ++i) {
        drawn[i] = hn::MulAdd(share, hn::Set(kFloats, codebook[i + 1] - codebook[i]), hn::Set(kFloats, codebook[i]));
      }
      return rank_among(x, drawn);
    };
    noise ? round_block(block, scales[index], at_random, out) : round_block(block, scales[index], nearest, out);
  };
  // All scales first, so that no block waits for its own reduction and division.
  const size_t blocks = weights.size() / kCodebookBlock;
  for (size_t b = 0; b < blocks; ++b) scales[b] = largest_magnitude(&weights[b * kCodebookBlock], kCodebookBlock);
  for (size_t b = 0; b < blocks; ++b) {
    round(&weights[b * kCodebookBlock], b, codes + b * kBlockBytes);
  }

  const std::span rest = weights.subspan(blocks * kCodebookBlock);
  if (rest.empty()) return;
  float padded[kCodebookBlock] = {};
  std::byte padded_codes[kBlockBytes];
  std::ranges::copy(rest, padded);
  scales[blocks] = largest_magnitude(padded, kCodebookBlock);
  round(padded, blocks, padded_codes);
  std::copy_n(padded_codes, ceil_div(rest.size(), 2), codes + blocks * kBlockBytes);
}

float round_to_int8(std::span<const float> row, std::byte* codes, std::optional<RoundingNoise> noise) {
  constexpr float kLargestHalf = 65504;
  const float exact = largest_magnitude(row.data(), row.size());
  const auto halved = [&](Floats x)
                          HWY_ATTR { return exact <= kLargestHalf ? hn::PromoteTo(kFloats, narrow<F16>(x)) : x; };
  const float largest = hn::GetLane(halved(hn::Set(kFloats, exact)));
  const Floats factor = hn::Set(kFloats, largest > 0 ? 1 / largest * 127 : 0);
  const hn::Rebind<int8_t, FloatTag> bytes;
  for_each_vector(row.size(), [&](size_t i, size_t n) HWY_ATTR {
    const Floats weights = load<float>(row.data(), i, n);
    const Floats limit = hn::Set(kFloats, 127.0F);
    const Integers rounded = hn::NearestInt(
        noise ? hn::Clamp(hn::Floor(hn::MulAdd(weights, factor, random_shares(noise->key, noise->first + i))),
                          hn::Neg(limit), limit)
              : hn::Mul(halved(weights), factor));
    hn::StoreN(hn::DemoteTo(bytes, rounded), bytes, reinterpret_cast<int8_t*>(codes) + i, n);
  });
  return largest;
}

float choose_scale(std::span<const float> weights, std::span<const float> importance, size_t bits) {
  constexpr size_t kCandidates = 12;
  constexpr float kSmallestHalf = 0x1p-24F;
  constexpr float kLargestHalf = 65504;
  const auto middle = static_cast<float>(1 << (bits - 1));
  const float spanning = largest_magnitude(weights.data(), weights.size()) / (middle - 0.5F);
  if (spanning > kLargestHalf) return INFINITY;

  float best = 0;
  float least = 0;
  for (size_t candidate = 0; candidate < kCandidates; ++candidate) {
    // The fewer the steps, the more it pays to clip.
    const float wanted = std::max(kSmallestHalf, spanning * (1 - 0.1F * candidate / bits));
    const Floats scale = hn::PromoteTo(kFloats, narrow<F16>(hn::Set(kFloats, wanted)));
    const Floats inverse = hn::Set(kFloats, 1 / hn::GetLane(scale));
    Floats sum = hn::Zero(kFloats);
    for_each_vector(weights.size(), [&](size_t i, size_t n) HWY_ATTR {
      const Floats x = load<float>(weights.data(), i, n);
      const Floats error = hn::NegMulAdd(nearest_step(hn::Mul(x, inverse), middle), scale, x);
      sum = hn::MulAdd(hn::Mul(error, error), load<float>(importance.data(), i, n), sum);
    });
    if (const float loss = hn::ReduceSum(kFloats, sum); candidate == 0 || loss < least) {
      least = loss;
      best = hn::GetLane(scale);
    }
  }
  return best;
}

void round_with_feedback(std::span<FeedbackColumn> columns, const Matrix& feedback, const Matrix& carried,
                         size_t bits) {
  constexpr size_t kVectors = FeedbackColumn::kRows / kLanes;
  const auto middle = static_cast<float>(1 << (bits - 1));
  for (size_t k = columns.size(); k-- > 0;) {
    Floats sums[kVectors];
    PINTPOT_UNROLL
    for (size_t v = 0; v < kVectors; ++v) sums[v] = load<float>(carried.row(k), v * kLanes);
    for (size_t j = columns.size() - 1; j > k; --j) {
      const Floats share = hn::Set(kFloats, feedback.row<float>(k)[j]);
      PINTPOT_UNROLL
      for (size_t v = 0; v < kVectors; ++v) {
        sums[v] = hn::MulAdd(share, load<float>(columns[j].values, v * kLanes), sums[v]);
      }
    }
    PINTPOT_UNROLL
    for (size_t v = 0; v < kVectors; ++v) {
      const Floats weight = load<float>(columns[k].values, v * kLanes);
      const Floats scale = load<float>(columns[k].codes, v * kLanes);
      const Floats step = nearest_step(hn::Div(hn::Add(weight, sums[v]), scale), middle);
      store<float>(hn::NegMulAdd(step, scale, weight), columns[k].values, v * kLanes);
      store<float>(hn::Add(step, hn::Set(kFloats, middle)), columns[k].codes, v * kLanes);
    }
  }
}

}  // namespace pintpot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pintpot::cpu {

HWY_EXPORT(round_to_codebook);
HWY_EXPORT(round_to_int8);
HWY_EXPORT(choose_scale);
HWY_EXPORT(round_with_feedback);

void round_to_codebook(std::span<const float> weights, std::span<const float, 16> codebook, std::byte* codes,
                       float* scales, std::optional<RoundingNoise> noise) {
  HWY_DYNAMIC_DISPATCH(round_to_codebook)(weights, codebook, codes, scales, noise);
}

float round_to_int8(std::span<const float> row, std::byte* codes, std::optional<RoundingNoise> noise) {
  return HWY_DYNAMIC_DISPATCH(round_to_int8)(row, codes, noise);
}

float choose_scale(std::span<const float> weights, std::span<const float> importance, size_t bits) {
  return HWY_DYNAMIC_DISPATCH(choose_scale)(weights, importance, bits);
}

void round_with_feedback(std::span<FeedbackColumn> columns, const Matrix& feedback, const Matrix& carried,
                         size_t bits) {
  HWY_DYNAMIC_DISPATCH(round_with_feedback)(columns, feedback, carried, bits);
}

}  // namespace pintpot::cpu
#endif
