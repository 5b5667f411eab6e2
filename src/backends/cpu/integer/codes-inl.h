// How each encoding's stored codes become the stripes of an integer matmul. Compiled once for each instruction set.
//
// `start(row, first, count)` points a reader at up to kColumnRun columns of a row, and `read(k)` gives the stripe that
// starts k columns into them. A lane's step s has its group's columns 4s to 4s + 3; but where a byte holds two
// neighbouring codes, the first four steps have the even columns and the others the odd ones.
#if defined(PINTPOT_CPU_CODES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PINTPOT_CPU_CODES_INL_H
#undef PINTPOT_CPU_CODES_INL_H
#else
#define PINTPOT_CPU_CODES_INL_H
#endif

#include <cmath>

#include "backends/cpu/integer/stripes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pintpot::cpu::HWY_NAMESPACE {

/// Block b of the vector, of 16 bytes, comes from address(b). Those four lanes span 128 columns.
template <class Tag = WordTag>
HWY_INLINE hn::Vec<Tag> load_blocks(const auto& address, size_t first = 0) {
  if constexpr (hn::MaxLanes(Tag()) == 4) {
    return load_raw(Tag(), address(first));
  } else {
    using Half = hn::Half<Tag>;
    return hn::Combine(Tag(), load_blocks<Half>(address, first + hn::MaxLanes(Half()) / 4),
                       load_blocks<Half>(address, first));
  }
}

/// `group(q)` has in its block b 16 bytes of the group 4b + q. Word i of each group goes to that group's lane of to[i].
HWY_INLINE void to_lanes(const auto& group, Words* to) {
  const hn::Repartition<uint64_t, WordTag> pairs;
  const Words g[] = {group(0), group(1), group(2), group(3)};
  PINTPOT_UNROLL
  for (size_t half = 0; half < 2; ++half) {
    const auto riffled = [&](Words a, Words b) PINTPOT_INLINE_LAMBDA {
      return hn::BitCast(pairs, half == 0 ? hn::InterleaveLower(kWords, a, b) : hn::InterleaveUpper(kWords, a, b));
    };
    const auto first = riffled(g[0], g[1]), second = riffled(g[2], g[3]);
    to[2 * half] = hn::BitCast(kWords, hn::InterleaveLower(pairs, first, second));
    to[2 * half + 1] = hn::BitCast(kWords, hn::InterleaveUpper(pairs, first, second));
  }
}

/// The same for groups that lie `stride` bytes apart.
HWY_INLINE void load_groups(const std::byte* from, size_t stride, Words* to) {
  to_lanes([=](size_t q)
               PINTPOT_INLINE_LAMBDA { return load_blocks([=](size_t b) { return from + (4 * b + q) * stride; }); },
           to);
}

HWY_INLINE Words each_byte(uint8_t value) { return hn::Set(kWords, value * 0x01010101U); }
HWY_INLINE Words nibbles(Words bytes, bool high) {
  return hn::And(high ? hn::ShiftRight<4>(bytes) : bytes, each_byte(15));
}

/// The low halves of 16 bytes of each group go to the first four steps, and the high halves to the others.
HWY_INLINE void load_nibbles(const std::byte* from, size_t stride, Words* steps, bool high_first = false) {
  Words both[4];
  load_groups(from, stride, both);
  PINTPOT_UNROLL
  for (size_t step = 0; step < 8; ++step) steps[step] = nibbles(both[step % 4], (step >= 4) != high_first);
}

/// Makes 16 steps of int16, less a zero point, out of 8 of bytes: a word's even bytes, and then its odd ones.
template <bool kIsSigned>
HWY_INLINE void widen_steps(Words* steps, hn::Vec<decltype(kShorts)> zero = hn::Zero(kShorts)) {
  const hn::Repartition<std::conditional_t<kIsSigned, int16_t, uint16_t>, WordTag> pairs;
  PINTPOT_UNROLL
  for (size_t i = 0; i < 16; ++i) {
    const size_t step = 15 - i;
    const auto both = hn::BitCast(pairs, steps[step / 2]);
    const auto own = hn::ShiftRight<8>(step % 2 == 0 ? hn::ShiftLeft<8>(both) : both);
    steps[step] = hn::BitCast(kWords, hn::Sub(hn::BitCast(kShorts, own), zero));
  }
}

/// The f16 in the low half of each lane.
HWY_INLINE Floats low_halves(Words words) {
  return hn::PromoteTo(
      kFloats, hn::BitCast(hn::Rebind<F16, FloatTag>(), hn::TruncateTo(hn::Rebind<uint16_t, WordTag>(), words)));
}

/// GGUF's blocks of 32, as SmallBlockRows describes them.
template <Layout kLayout>
class SmallBlockCodes : public BlockRows<kLayout, 32> {
  using Base = BlockRows<kLayout, 32>;
  static constexpr size_t kBits = block_size(kLayout).code_bits;
  static constexpr bool kHasMinimum = kLayout == Layout::kQ4One || kLayout == Layout::kQ5One;

 public:
  using Form = FormOf<kBits == 8 ? kWideBits : kBits>;
  using Base::Base;

  HWY_INLINE void start(size_t row, size_t first, size_t count) { Base::start(0, row, first, count); }
  HWY_INLINE void read(size_t k, Stripe<Form>& to) const {
    constexpr size_t kStride = Base::kBlockBytes;
    const std::byte* blocks = this->block_at(0, k);
    Words head[4];
    load_groups(blocks, kStride, head);
    to.scales[0] = low_halves(head[0]);
    if constexpr (kBits == 8) {
      load_groups(blocks + 2, kStride, to.codes);
      load_groups(blocks + 18, kStride, to.codes + 4);
      widen_steps<true>(to.codes);
    } else {
      to.offsets[0] = kHasMinimum ? hn::Neg(low_halves(hn::ShiftRight<16>(head[0])))
                                  : hn::Mul(to.scales[0], hn::Set(kFloats, 1 << (kBits - 1)));
      load_nibbles(blocks + kStride - 16, kStride, to.codes);
    }
    if constexpr (kBits == 5) {
      const Words fifth = kHasMinimum ? head[1] : hn::Or(hn::ShiftRight<16>(head[0]), hn::ShiftLeft<16>(head[1]));
      PINTPOT_UNROLL
      for (uint32_t step = 0; step < 8; ++step) {
        const auto byte = [=](uint32_t lane) { return (4 * lane + step / 2) * 0x01010101U; };
        const Words spread =
            hn::TableLookupBytes(fifth, hn::Dup128VecFromValues(kWords, byte(0), byte(1), byte(2), byte(3)));
        const auto is_set =
            hn::TestBit(hn::BitCast(kBytes, spread), hn::BitCast(kBytes, hn::Set(kWords, 0x08040201U << step % 2 * 4)));
        to.codes[step] = hn::Or(to.codes[step], hn::BitCast(kWords, hn::IfThenElseZero(is_set, hn::Set(kBytes, 16))));
      }
    }
  }
};

/// What GGUF's blocks of 256 share. A stripe covers half of one, one or two.
template <Layout kLayout>
class LargeBlocks : public BlockRows<kLayout, 128> {
  using Base = BlockRows<kLayout, 128>;

 public:
  using Base::Base;

  HWY_INLINE void start(size_t row, size_t first, size_t count) { Base::start(0, row, first, count); }

 protected:
  /// The block that has the stripe's columns from 128 b on, and which half of it they are.
  HWY_INLINE const std::byte* block_of(size_t k, size_t b) const {
    return this->block_at(0, k) + b / 2 * Base::kBlockBytes;
  }
  static HWY_INLINE size_t half_of(size_t k, size_t b) { return kLanes == 4 ? k / 128 % 2 : b % 2; }
  /// 16 bytes for each 128 columns, which in a block's second half lie `each` bytes further on.
  HWY_INLINE Words load(size_t k, size_t offset, size_t each) const {
    return load_blocks([=, this](size_t b) { return block_of(k, b) + offset + half_of(k, b) * each; });
  }
  /// Each lane's block's f16 at that offset.
  HWY_INLINE Floats factors(size_t k, size_t offset) const {
    const Floats first = broadcast_half(block_of(k, 0) + offset);
    if constexpr (kLanes <= 8) return first;
    return hn::ConcatLowerLower(kFloats, broadcast_half(block_of(k, 2) + offset), first);
  }
};

/// Q4_K and Q5_K, as LargeBlockRows describes them.
template <Layout kLayout>
class LargeBlockCodes : public LargeBlocks<kLayout> {
  using Base = LargeBlocks<kLayout>;
  static constexpr size_t kBits = block_size(kLayout).code_bits;

 public:
  using Form = FormOf<kBits>;
  using Base::Base;

  HWY_INLINE void read(size_t k, Stripe<Form>& to) const {
    const auto scaled = [&](size_t kind) PINTPOT_INLINE_LAMBDA {
      const uint64_t first = six_bit_counts(this->block_of(k, 0), kind) >> 32 * Base::half_of(k, 0);
      const uint64_t second = kLanes > 8 ? six_bit_counts(this->block_of(k, 2), kind) : 0;
      const auto counts = hn::Dup128VecFromValues(hn::FixedTag<uint64_t, 2>(), first, second);
      return hn::Mul(to_floats(hn::PromoteTo(kWords, hn::ResizeBitCast(hn::Rebind<uint8_t, WordTag>(), counts))),
                     this->factors(k, 2 * kind));
    };
    to.scales[0] = scaled(0);
    to.offsets[0] = scaled(1);
    PINTPOT_UNROLL
    for (size_t at = 0; at < 32; at += 16) {
      to_lanes(
          [&](size_t q) PINTPOT_INLINE_LAMBDA {
            return nibbles(this->load(k, block_size(kLayout).bytes - 128 + q / 2 * 32 + at, 64), q % 2 == 1);
          },
          to.codes + at / 4);
      if constexpr (kBits == 5) {
        // All groups of a block share these bytes, and each has one bit of them.
        const Words fifth = this->load(k, 16 + at, 0);
        const Words bit = hn::And(hn::Iota(kWords, 4 * Base::half_of(k, 0)), hn::Set(kWords, 7));
        const Words words[] = {hn::Broadcast<0>(fifth), hn::Broadcast<1>(fifth), hn::Broadcast<2>(fifth),
                               hn::Broadcast<3>(fifth)};
        PINTPOT_UNROLL
        for (size_t i = 0; i < 4; ++i) {
          to.codes[at / 4 + i] =
              hn::OrAnd(to.codes[at / 4 + i], hn::ShiftLeft<4>(hn::Shr(words[i], bit)), each_byte(16));
        }
      }
    }
  }
};

/// Q6_K, as SixBitRows describes it.
template <bool kIsWide>
class SixBitCodes : public LargeBlocks<Layout::kQ6K> {
 public:
  using Form = FormOf<kIsWide ? kWideBits : 6, 2>;
  using LargeBlocks::LargeBlocks;

  HWY_INLINE void read(size_t k, Stripe<Form>& to) const {
    const hn::Rebind<int16_t, FloatTag> shorts;
    const auto both = [&]() PINTPOT_INLINE_LAMBDA {
      if constexpr (kLanes == 4) {
        return load_raw(shorts, block_of(k, 0) + 192 + 8 * half_of(k, 0));
      } else {
        return hn::BitCast(shorts,
                           load_blocks<hn::Half<WordTag>>([=, this](size_t b) { return block_of(k, 2 * b) + 192; }));
      }
    };
    const Integers counts = hn::PromoteTo(kIntegers, both());
    PINTPOT_UNROLL
    for (size_t part = 0; part < 2; ++part) {
      const Integers own = part == 0 ? hn::ShiftRight<24>(hn::ShiftLeft<24>(counts)) : hn::ShiftRight<8>(counts);
      to.scales[part] = hn::Mul(to_floats(own), factors(k, 208));
      if constexpr (!kIsWide) to.offsets[part] = hn::Mul(to.scales[part], hn::Set(kFloats, 32));
      const Words tops = load(k, 128 + 16 * part, 32);
      to_lanes(
          [&](size_t q) PINTPOT_INLINE_LAMBDA {
            const Words top = q < 2 ? hn::ShiftLeftSame(tops, 4 - 2 * q) : hn::ShiftRightSame(tops, 2 * q - 4);
            return hn::OrAnd(nibbles(load(k, q % 2 * 32 + 16 * part, 64), q >= 2), top, each_byte(0x30));
          },
          to.codes + 4 * part);
    }
    if constexpr (kIsWide) widen_steps<false>(to.codes, hn::Set(kShorts, 32));
  }
};

/// Layout::kGrouped with 4-bit codes. A codebook is rounded to whole 60ths of its largest value, which MXFP4's is
/// already, and which adds a fiftieth to NF4's own squared error.
template <bool kHasCodebook, bool kHighFirst = false>
class NibbleCodes : public GroupedRows<32, 4> {
 public:
  using Form = FormOf<kHasCodebook ? 7 : 4>;

  explicit HWY_INLINE NibbleCodes(const Panel& panel) : GroupedRows(panel) {
    if constexpr (kHasCodebook) {
      const std::vector<float>& codebook = panel.encoding->codebook;
      for (const float value : codebook) unit_ = std::max(unit_, std::abs(value) / kLevels);
      for (size_t i = 0; i < 16; ++i) table_[i] = static_cast<uint8_t>(codebook[i] / unit_ + (kLevels + 0.5F));
    }
  }

  HWY_INLINE void start(size_t row, size_t first, size_t count) { GroupedRows::start(0, row, first, count); }
  HWY_INLINE void read(size_t k, Stripe<Form>& to) const {
    load_nibbles(codes_[0] + k / 2, 16, to.codes, kHighFirst);
    to.scales[0] = kHasCodebook ? hn::Mul(scales_of_groups(0, k), hn::Set(kFloats, unit_)) : scales_of_groups(0, k);
    to.offsets[0] = hn::Mul(to.scales[0], kHasCodebook ? hn::Set(kFloats, kLevels) : zeros_of_groups(0, k));
    if constexpr (kHasCodebook) {
      PINTPOT_UNROLL
      for (Words& step : to.codes) step = hn::TableLookupBytes(hn::LoadDup128(kBytes, table_), step);
    }
  }

 private:
  static constexpr float kLevels = 60;

  float unit_ = 0;
  HWY_ALIGN uint8_t table_[16] = {};
};

/// Layout::kGrouped with 8-bit integers.
template <bool kIsSigned>
class ByteCodes : public GroupedRows<32, 8> {
 public:
  using Form = FormOf<kWideBits>;

  explicit HWY_INLINE ByteCodes(const Panel& panel) : GroupedRows(panel) {}

  HWY_INLINE void start(size_t row, size_t first, size_t count) { GroupedRows::start(0, row, first, count); }
  HWY_INLINE void read(size_t k, Stripe<Form>& to) const {
    load_groups(codes_[0] + k, 32, to.codes);
    load_groups(codes_[0] + k + 16, 32, to.codes + 4);
    widen_steps<kIsSigned>(to.codes,
                           hn::DupEven(hn::BitCast(kShorts, hn::ConvertTo(kIntegers, zeros_of_groups(0, k)))));
    to.scales[0] = scales_of_groups(0, k);
  }
};

/// Calls `body(std::type_identity<Reader>)` for a panel whose inputs stage_inputs() has rounded to `inputs`.
HWY_INLINE void with_codes(const Panel& panel, DType inputs, const auto& body) {
  const Encoding& e = *panel.encoding;
  using enum Layout;
  using std::type_identity;
  if (e.layout == kQ8Zero) return body(type_identity<SmallBlockCodes<kQ8Zero>>());
  if (e.layout == kQ4Zero) return body(type_identity<SmallBlockCodes<kQ4Zero>>());
  if (e.layout == kQ4One) return body(type_identity<SmallBlockCodes<kQ4One>>());
  if (e.layout == kQ5Zero) return body(type_identity<SmallBlockCodes<kQ5Zero>>());
  if (e.layout == kQ5One) return body(type_identity<SmallBlockCodes<kQ5One>>());
  if (e.layout == kQ4K) return body(type_identity<LargeBlockCodes<kQ4K>>());
  if (e.layout == kQ5K) return body(type_identity<LargeBlockCodes<kQ5K>>());
  if (e.layout == kQ6K && inputs == DType::kI8) return body(type_identity<SixBitCodes<false>>());
  if (e.layout == kQ6K) return body(type_identity<SixBitCodes<true>>());
  if (e.bits == 8 && e.codes == DType::kI8) return body(type_identity<ByteCodes<true>>());
  if (e.bits == 8) return body(type_identity<ByteCodes<false>>());
  if (e.codebook.empty()) return body(type_identity<NibbleCodes<false>>());
  if (e.row_alignment != 0) return body(type_identity<NibbleCodes<true>>());
  body(type_identity<NibbleCodes<true, true>>());
}

}  // namespace pintpot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
