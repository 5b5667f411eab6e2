// Every layout stores groups of weights as scale * code + offset. Each lane of a vector searches for one group's scale
// and offset, so no sum crosses lanes.
#include "backends/cpu/encode_blocks.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/encode_blocks.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/random-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pintpot::cpu::HWY_NAMESPACE {
namespace {

/// Two of the large blocks, so that groups of 32 fill the widest vector.
constexpr size_t kRunWeights = 512;
constexpr size_t kMostGroups = 32;
constexpr hn::RebindToSigned<FloatTag> kIntegers;

struct Grid {
  size_t group;
  float lowest_code;
  float highest_code;
  /// Scales tried on either side of the one that just spans the group.
  int tries;
  /// If not 0, scales and offsets are whole multiples, up to this, of two steps that a block shares.
  float most_steps;

  bool has_offset() const { return lowest_code == 0; }
};

Grid grid_of(Layout layout) {
  switch (layout) {
    case Layout::kQ8Zero:  // llama.cpp's matmuls negate codes, so -128 is not used.
      return {32, -127, 127, 0};
    case Layout::kQ4Zero:
      return {32, -8, 7, 4};
    case Layout::kQ4One:
      return {32, 0, 15, 4};
    case Layout::kQ5Zero:
      return {32, -16, 15, 4};
    case Layout::kQ5One:
      return {32, 0, 31, 4};
    case Layout::kQ4K:
      return {32, 0, 15, 6, 63};
    case Layout::kQ5K:
      return {32, 0, 31, 6, 63};
    default:
      return {16, -32, 31, 9, 127};
  }
}

float round_to_half(float value) { return hwy::F32FromF16(hwy::F16FromF32(std::clamp(value, -65504.0F, 65504.0F))); }

HWY_INLINE Floats all(float value) { return hn::Set(kFloats, value); }

/// 0 where the divisor is too small to matter.
HWY_INLINE Floats ratio(Floats value, Floats divisor) {
  return hn::IfThenElseZero(hn::Gt(hn::Abs(divisor), all(1e-30F)), hn::Div(value, divisor));
}

struct Line {
  Floats scale, offset;
};

/// One group in each lane. Errors count for more on a group's larger weights, which models depend on more.
class Groups {
 public:
  void load(const Grid& grid, const float* weights) {
    grid_ = grid;
    least_ = most_ = sum_w_ = sum_wx_ = all(0);
    const auto starts = hn::Mul(hn::Iota(kIntegers, 0), hn::Set(kIntegers, static_cast<int32_t>(grid.group)));
    Floats squares = all(0);
    for (size_t i = 0; i < grid.group; ++i) {
      x_[i] = hn::GatherIndex(kFloats, weights + i, starts);
      squares = hn::MulAdd(x_[i], x_[i], squares);
      least_ = hn::Min(least_, x_[i]);
      most_ = hn::Max(most_, x_[i]);
    }
    const Floats inverse_rms = ratio(all(1), hn::Sqrt(hn::Div(squares, all(static_cast<float>(grid.group)))));
    for (size_t i = 0; i < grid.group; ++i) {
      w_[i] = hn::MulAdd(hn::Abs(x_[i]), inverse_rms, all(1));
      sum_w_ = hn::Add(sum_w_, w_[i]);
      sum_wx_ = hn::MulAdd(w_[i], x_[i], sum_wx_);
    }
  }

  /// Rounds to lines near the one that spans the group, and fits the best line to each set of codes.
  Line search() const {
    constexpr float kStride = 0.2F;
    const Floats span =
        grid_.has_offset() ? hn::Sub(most_, least_) : hn::IfThenElse(hn::Gt(most_, hn::Neg(least_)), most_, least_);
    const auto spanning = [&](int shift) HWY_ATTR {
      const float codes = grid_.has_offset() ? grid_.highest_code : grid_.lowest_code;
      return Line{hn::Div(span, all(codes + kStride * static_cast<float>(shift))),
                  grid_.has_offset() ? least_ : all(0)};
    };
    Line best = spanning(0);
    if (grid_.tries == 0) return best;
    Floats least_error = all(INFINITY);
    const auto try_codes_of = [&](const Line& line) HWY_ATTR {
      const Sums sums = sums_for(line);
      const Line fitted = fit(sums);
      keep_better(fitted, error_of(fitted, sums), best, least_error);
    };
    for (int shift = -grid_.tries; shift <= grid_.tries; ++shift) {
      Line line = spanning(shift);
      // Every other line is held at the top of the group rather than at its bottom.
      if (grid_.has_offset() && shift % 2 != 0) line.offset = hn::NegMulAdd(line.scale, all(grid_.highest_code), most_);
      try_codes_of(line);
    }
    try_codes_of(best);
    return best;
  }

  /// The best whole multiples of `step` near `line`.
  Line snap(const Line& line, const Line& step) const {
    const auto near = [&](Floats value, Floats unit, float shift) HWY_ATTR {
      const float lowest = grid_.has_offset() ? 0 : -grid_.most_steps;
      return hn::Clamp(hn::Add(hn::Round(ratio(value, unit)), all(shift)), all(lowest), all(grid_.most_steps));
    };
    Line best{all(0), all(0)};
    Floats least_error = all(INFINITY);
    const int reach = grid_.has_offset() ? 1 : 0;
    for (const float scale_shift : {0.0F, -1.0F, 1.0F}) {
      for (int offset_shift = -reach; offset_shift <= reach; ++offset_shift) {
        const Line steps{near(line.scale, step.scale, scale_shift),
                         near(line.offset, step.offset, static_cast<float>(offset_shift))};
        const Line tried{hn::Mul(steps.scale, step.scale), hn::Mul(steps.offset, step.offset)};
        keep_better(steps, error_of(tried, sums_for(tried)), best, least_error);
      }
    }
    return best;
  }

  /// Code i of each lane goes to codes[i * kMostGroups + lane].
  void store_codes(const Line& line, int8_t* codes, std::optional<RoundingNoise> noise) const {
    const hn::Rebind<int8_t, FloatTag> bytes;
    const Line inverse = invert(line);
    for (size_t i = 0; i < grid_.group; ++i) {
      Line dithered = inverse;
      if (noise) {
        const Floats share = random_shares(noise->key, noise->first + i, grid_.group);
        dithered.offset = hn::Add(inverse.offset, hn::Sub(share, all(0.5F)));
      }
      hn::StoreU(hn::DemoteTo(bytes, hn::ConvertTo(kIntegers, code(i, dithered))), bytes, codes + i * kMostGroups);
    }
  }

 private:
  /// Weighted, over the codes q.
  struct Sums {
    Floats q, qq, qx;
  };

  static HWY_INLINE Line invert(const Line& line) {
    const Floats slope = ratio(all(1), line.scale);
    return {slope, hn::Neg(hn::Mul(line.offset, slope))};
  }

  HWY_INLINE Floats code(size_t i, const Line& inverse) const {
    return hn::Clamp(hn::Round(hn::MulAdd(x_[i], inverse.scale, inverse.offset)), all(grid_.lowest_code),
                     all(grid_.highest_code));
  }

  Sums sums_for(const Line& line) const {
    const Line inverse = invert(line);
    Sums sums{all(0), all(0), all(0)};
    for (size_t i = 0; i < grid_.group; ++i) {
      const Floats q = code(i, inverse);
      const Floats wq = hn::Mul(w_[i], q);
      sums = {hn::Add(sums.q, wq), hn::MulAdd(wq, q, sums.qq), hn::MulAdd(wq, x_[i], sums.qx)};
    }
    return sums;
  }

  /// By least squares. Blocks cannot hold an offset above 0.
  HWY_INLINE Line fit(const Sums& sums) const {
    Floats offset = all(0);
    if (grid_.has_offset()) {
      const Floats determinant = hn::MulSub(sum_w_, sums.qq, hn::Mul(sums.q, sums.q));
      const Floats free = ratio(hn::MulSub(sums.qq, sum_wx_, hn::Mul(sums.q, sums.qx)), determinant);
      // Equal codes leave the line open.
      offset = hn::Min(offset, hn::IfThenElse(hn::Gt(determinant, all(1)), free, least_));
    }
    return {ratio(hn::NegMulAdd(offset, sums.q, sums.qx), sums.qq), offset};
  }

  /// Less the sum of squares, which no line changes.
  HWY_INLINE Floats error_of(const Line& line, const Sums& sums) const {
    const Floats cross = hn::MulSub(line.offset, sums.q, sums.qx);
    const Floats of_scale = hn::MulAdd(line.scale, sums.qq, hn::Add(cross, cross));
    const Floats of_offset = hn::MulSub(line.offset, sum_w_, hn::Add(sum_wx_, sum_wx_));
    return hn::MulAdd(line.scale, of_scale, hn::Mul(line.offset, of_offset));
  }

  static HWY_INLINE void keep_better(const Line& line, Floats error, Line& best, Floats& least_error) {
    const auto is_better = hn::Lt(error, least_error);
    best = {hn::IfThenElse(is_better, line.scale, best.scale), hn::IfThenElse(is_better, line.offset, best.offset)};
    least_error = hn::IfThenElse(is_better, error, least_error);
  }

  Grid grid_;
  Floats x_[32];
  Floats w_[32];
  Floats least_, most_, sum_w_, sum_wx_;
};

/// A run of weights, rounded. All but the codes have an entry for each group.
struct Rounded {
  /// What a block stores in f16. In a large block each group has the same.
  float scale_steps[kMostGroups];
  float offset_steps[kMostGroups];
  /// The multiples of those, in a large block.
  float scales[kMostGroups];
  float offsets[kMostGroups];
  int8_t codes[32 * kMostGroups];
};

Line load_line(const float* scales, const float* offsets, size_t group) {
  return {hn::LoadU(kFloats, scales + group), hn::LoadU(kFloats, offsets + group)};
}

void store_line(const Line& line, Rounded& run, size_t group) {
  hn::StoreU(line.scale, kFloats, run.scales + group);
  hn::StoreU(line.offset, kFloats, run.offsets + group);
}

void round_run(const Grid& grid, size_t block_weights, const float* weights, std::optional<RoundingNoise> noise,
               Rounded& run) {
  const size_t groups = kRunWeights / grid.group;
  Groups held[kMostGroups / kLanes];
  for (size_t g = 0; g < groups; g += kLanes) {
    held[g / kLanes].load(grid, weights + g * grid.group);
    store_line(held[g / kLanes].search(), run, g);
  }
  const size_t sharing = block_weights / grid.group;
  const auto share_step = [&](const float* values, float* steps) {
    const float largest = *std::ranges::max_element(values, values + sharing, {}, [](float v) { return std::abs(v); });
    std::fill_n(steps, sharing, round_to_half(largest / std::max(grid.most_steps, 1.0F)));
  };
  for (size_t g = 0; g < groups; g += sharing) {
    share_step(run.scales + g, run.scale_steps + g);
    share_step(run.offsets + g, run.offset_steps + g);
  }
  for (size_t g = 0; g < groups; g += kLanes) {
    Line line = load_line(run.scale_steps, run.offset_steps, g);
    if (grid.most_steps > 0) {
      const Line steps = held[g / kLanes].snap(load_line(run.scales, run.offsets, g), line);
      store_line(steps, run, g);
      line = {hn::Mul(steps.scale, line.scale), hn::Mul(steps.offset, line.offset)};
    }
    held[g / kLanes].store_codes(line, run.codes + g, further_on(noise, g * grid.group));
  }
}

/// Writes the fields of the block that starts at `group`, in order.
class Packer {
 public:
  Packer(const Rounded& run, size_t group, uint8_t* out) : run_(run), group_(group), out_(out) {}

  void pack(Layout layout) {
    if (layout == Layout::kQ6K) return pack_q6k();
    put_half(run_.scale_steps[group_]);
    if (layout == Layout::kQ4K || layout == Layout::kQ5K) return pack_q45k(layout == Layout::kQ5K);
    if (layout == Layout::kQ8Zero) {
      for (size_t i = 0; i < 32; ++i) put(code(0, i));
      return;
    }
    const int zero = -static_cast<int>(grid_of(layout).lowest_code);
    if (zero == 0) put_half(run_.offset_steps[group_]);
    for (size_t i = 0; (layout == Layout::kQ5Zero || layout == Layout::kQ5One) && i < 32; i += 8) {
      int bits = 0;
      for (size_t k = 0; k < 8; ++k) bits |= (code(0, i + k) + zero) >> 4 << k;
      put(bits);
    }
    for (size_t i = 0; i < 16; ++i) put_nibbles(code(0, i) + zero, code(0, i + 16) + zero);
  }

 private:
  int code(size_t group, size_t i) const { return run_.codes[i * kMostGroups + group_ + group]; }
  void put(int byte) { *out_++ = static_cast<uint8_t>(byte); }
  void put_nibbles(int low, int high) { put((low & 15) | high << 4); }
  void put_half(float value) {
    const auto bits = hwy::BitCastScalar<uint16_t>(hwy::F16FromF32(value));
    put(bits);
    put(bits >> 8);
  }

  void pack_q45k(bool has_fifth_bit) {
    put_half(-run_.offset_steps[group_]);
    const auto scale = [&](size_t g) { return static_cast<int>(run_.scales[group_ + g]); };
    const auto offset = [&](size_t g) { return static_cast<int>(run_.offsets[group_ + g]); };
    for (size_t g = 0; g < 4; ++g) put(scale(g) | scale(g + 4) >> 4 << 6);
    for (size_t g = 0; g < 4; ++g) put(offset(g) | offset(g + 4) >> 4 << 6);
    for (size_t g = 4; g < 8; ++g) put_nibbles(scale(g), offset(g));
    for (size_t i = 0; has_fifth_bit && i < 32; ++i) {
      int bits = 0;
      for (size_t g = 0; g < 8; ++g) bits |= code(g, i) >> 4 << g;
      put(bits);
    }
    for (size_t g = 0; g < 8; g += 2) {
      for (size_t i = 0; i < 32; ++i) put_nibbles(code(g, i), code(g + 1, i));
    }
  }

  void pack_q6k() {
    const auto at = [&](size_t i) { return code(i / 16, i % 16) + 32; };
    for (const size_t half : {0, 128}) {
      for (size_t i = half; i < half + 64; ++i) put_nibbles(at(i), at(i + 64));
    }
    for (const size_t half : {0, 128}) {
      for (size_t i = half; i < half + 32; ++i) {
        put(at(i) >> 4 | at(i + 32) >> 4 << 2 | at(i + 64) >> 4 << 4 | at(i + 96) >> 4 << 6);
      }
    }
    for (size_t g = 0; g < 16; ++g) put(static_cast<int>(run_.scales[group_ + g]));
    put_half(run_.scale_steps[group_]);
  }

  const Rounded& run_;
  size_t group_;
  uint8_t* out_;
};

void encode_blocks(Layout layout, std::span<const float> weights, std::byte* out, std::optional<RoundingNoise> noise) {
  const Grid grid = grid_of(layout);
  const BlockSize block = block_size(layout);
  Rounded run;
  float padded[kRunWeights];
  for (size_t first = 0; first < weights.size(); first += kRunWeights) {
    const size_t count = std::min(kRunWeights, weights.size() - first);
    const float* values = weights.data() + first;
    if (count < kRunWeights) {
      std::fill(std::copy_n(values, count, padded), padded + kRunWeights, 0.0F);
      values = padded;
    }
    round_run(grid, block.weights, values, further_on(noise, first), run);
    for (size_t done = 0; done < count; done += block.weights, out += block.bytes) {
      Packer(run, done / grid.group, reinterpret_cast<uint8_t*>(out)).pack(layout);
    }
  }
}

}  // namespace
}  // namespace pintpot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pintpot::cpu {

HWY_EXPORT(encode_blocks);

void encode_blocks(Layout layout, std::span<const float> weights, std::byte* out, std::optional<RoundingNoise> noise) {
  HWY_DYNAMIC_DISPATCH(encode_blocks)(layout, weights, out, noise);
}

}  // namespace pintpot::cpu
#endif
