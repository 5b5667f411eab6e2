// How each row-major encoding becomes operands of a matmul. Compiled once for each instruction set.
//
// A reader holds kTileColumns slots. `start(slot, row, first, count)` points one at up to kColumnRun columns of a row,
// from a multiple of 256. `step<T>(slot, k)` gives a function from i < kStep to the operand that starts at its column
// k + i. Every weight is computed in f32 and rounded once, so the path taken never shows in the bits.
#if defined(PINTPOT_CPU_ENCODINGS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PINTPOT_CPU_ENCODINGS_INL_H
#undef PINTPOT_CPU_ENCODINGS_INL_H
#else
#define PINTPOT_CPU_ENCODINGS_INL_H
#endif

#include <algorithm>
#include <array>
#include <bit>

#include "backends/cpu/vectors-inl.h"
#include "tensor/panel.h"
#include "util/size.h"

HWY_BEFORE_NAMESPACE();
namespace pintpot::cpu::HWY_NAMESPACE {

template <class T>
HWY_INLINE T scalar_at(const std::byte* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

/// Up to a vector of bytes, and zeros after them.
HWY_INLINE Words some_words(const std::byte* from, size_t bytes) {
  if (HWY_LIKELY(bytes >= kVectorBytes)) return load_raw(kWords, from);
  const hn::Repartition<uint8_t, WordTag> tag;
  return hn::BitCast(kWords, hn::LoadN(tag, reinterpret_cast<const uint8_t*>(from), bytes));
}

HWY_INLINE Floats broadcast_half(const std::byte* from) {
  const hn::Rebind<uint16_t, FloatTag> halves;
  return hn::PromoteTo(kFloats, hn::BitCast(hn::Rebind<F16, FloatTag>(), hn::Set(halves, scalar_at<uint16_t>(from))));
}

/// A byte in each lane of `tag`.
template <class Byte = uint8_t, class Tag>
HWY_INLINE hn::Vec<Tag> widen_bytes(Tag tag, const std::byte* from) {
  return hn::PromoteTo(tag, load_raw(hn::Rebind<Byte, Tag>(), from));
}

template <class V>
HWY_INLINE Floats to_floats(V integers) {
  return hn::ConvertTo(kFloats, hn::BitCast(hn::RebindToSigned<FloatTag>(), integers));
}

/// What one-byte codes stand for.
template <DType kCodes>
HWY_INLINE Floats byte_values(const std::byte* from) {
  const hn::Rebind<int16_t, FloatTag> shorts;
  const hn::Rebind<F16, FloatTag> halves;
  if constexpr (kCodes == DType::kU8) {
    return to_floats(widen_bytes(kWords, from));
  } else if constexpr (kCodes == DType::kI8) {
    return to_floats(widen_bytes<int8_t>(hn::RebindToSigned<FloatTag>(), from));
  } else if constexpr (kCodes == DType::kF8E5M2) {
    return hn::PromoteTo(kFloats, hn::BitCast(halves, hn::ShiftLeft<8>(widen_bytes<int8_t>(shorts, from))));
  } else {
    // Read as an f16, whose exponent has one bit more and so a bias that is larger by 8.
    const auto bits = hn::AndNot(hn::Set(shorts, 0x4000), hn::ShiftLeft<7>(widen_bytes<int8_t>(shorts, from)));
    return hn::Mul(hn::PromoteTo(kFloats, hn::BitCast(halves, bits)), hn::Set(kFloats, 256));
  }
}

template <class Body>
HWY_INLINE void with_byte_codes(DType codes, const Body& body) {
  if (codes == DType::kU8) return body(std::integral_constant<DType, DType::kU8>());
  if (codes == DType::kI8) return body(std::integral_constant<DType, DType::kI8>());
  if (codes == DType::kF8E5M2) return body(std::integral_constant<DType, DType::kF8E5M2>());
  return body(std::integral_constant<DType, DType::kF8E4M3>());
}

/// Where the 32 codes of 16 bytes lie.
enum class Nibbles { kLowFirst, kHighFirst, kInHalves };

template <class Lane, Nibbles kOrder>
struct NibblePlaces {
  static constexpr auto places(bool of_bytes) {
    std::array<Lane, 32> result{};
    for (size_t i = 0; i < 32; ++i) {
      const size_t half = kOrder == Nibbles::kInHalves ? i / 16 : (i + (kOrder == Nibbles::kHighFirst ? 1 : 0)) % 2;
      result[i] = of_bytes ? (kOrder == Nibbles::kInHalves ? i % 16 : i / 2) : 4 * half;
    }
    return result;
  }
  static constexpr auto kBytes = places(true);
  static constexpr auto kShifts = places(false);
};

/// Codes i and up of the 32 at `from`, in the lowest four bits of each lane, with anything above them.
template <Nibbles kOrder, class Tag>
HWY_INLINE hn::Vec<Tag> nibbles_at(Tag tag, const std::byte* from, size_t i) {
  using Places = NibblePlaces<hn::TFromD<Tag>, kOrder>;
  const hn::Repartition<uint8_t, Tag> bytes;
  // Eight lanes' codes are one word, and need no shuffle.
  if constexpr (hn::MaxLanes(Tag()) == 8 && kOrder != Nibbles::kInHalves) {
    return hn::Shr(hn::Set(tag, scalar_at<uint32_t>(from + i / 2)),
                   hn::Xor(hn::ShiftLeft<2>(hn::Iota(tag, 0)), hn::Set(tag, kOrder == Nibbles::kHighFirst ? 4 : 0)));
  }
  const auto picked = hn::TableLookupBytes(hn::LoadDup128(bytes, reinterpret_cast<const uint8_t*>(from)),
                                           hn::BitCast(bytes, hn::LoadU(tag, &Places::kBytes[i])));
  return hn::Shr(hn::BitCast(tag, picked), hn::LoadU(tag, &Places::kShifts[i]));
}

/// The same for Nibbles::kInHalves and eight lanes, as floats with 128 added. The top bytes of such a float are 0x43
/// and the code, so one shuffle widens and converts. Each half of a vector keeps its own codes, and 0x43 in place of
/// the rest.
HWY_INLINE Floats nibbles_plus_128(const std::byte* from, size_t i) {
  constexpr uint32_t kLow = 0x0f0f0f0f;
  constexpr uint32_t kTop = 0x43434343;
  static constexpr uint32_t kKept[] = {kLow, 0, kLow, 0, 0, kLow, 0, kLow};
  static constexpr uint32_t kTops[] = {0, kTop, 0, kTop, kTop, 0, kTop, 0};
  static constexpr auto kPicks = [] {
    std::array<uint32_t, 16> picks{};
    for (uint32_t code = 0; code < 16; ++code) picks[code] = (code ^ 4) << 24 | code << 16 | 0x8080;
    return picks;
  }();
  const hn::Repartition<uint8_t, WordTag> bytes;
  const Words both = hn::BitCast(kWords, hn::LoadDup128(bytes, reinterpret_cast<const uint8_t*>(from)));
  const Words parts =
      hn::OrAnd(hn::LoadU(kWords, kTops), i < 16 ? both : hn::ShiftRight<4>(both), hn::LoadU(kWords, kKept));
  return hn::BitCast(kFloats, hn::TableLookupBytesOr0(parts, hn::LoadU(kWords, &kPicks[i % 16])));
}

/// Operands from `values(i)`, which gives a vector of floats.
template <class T, class Values>
HWY_INLINE auto operands_of(Values values) {
  return [=](size_t i) PINTPOT_INLINE_LAMBDA {
    if constexpr (std::is_same_v<T, float>) {
      return values(i);
    } else {
      return hn::OrderedDemote2To(typename DotProduct<T>::Tag(), values(i), values(i + kLanes));
    }
  };
}

/// Operands from codes of 4 or 5 bits that share one `value(meaning)`. A code means itself unless there is a codebook.
/// `codes(tag, i)` gives them in the lowest bits of each lane.
template <class T, size_t kBits, bool kHasCodebook = false, class Codes, class Value>
HWY_INLINE auto operands_of(Codes codes, const float* codebook, Value value) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  // Only the 16 or 32 possible weights are computed, and then looked up. The permutes ignore an index's higher bits.
  if constexpr (kBits == 4 || !std::is_same_v<T, float>) {
    using Tag = typename DotProduct<T>::Tag;
    using Lanes = hn::RebindToUnsigned<Tag>;
    const Floats low = value(kHasCodebook ? hn::LoadU(kFloats, codebook) : hn::Iota(kFloats, 0));
    const Floats high = kBits == 4 ? low : value(hn::Iota(kFloats, 16));
    const auto table =
        hn::BitCast(Lanes(), operands_of<T>([&](size_t i) PINTPOT_INLINE_LAMBDA { return i == 0 ? low : high; })(0));
    return [=](size_t i) PINTPOT_INLINE_LAMBDA {
      return hn::BitCast(Tag(), hn::TableLookupLanes(table, hn::Indices512<hn::TFromD<Lanes>>{codes(Lanes(), i).raw}));
    };
  } else
#elif HWY_TARGET == HWY_AVX2
  // The same with two tables of eight, between which a code's top bit chooses.
  if constexpr (kHasCodebook) {
    const Floats low = value(hn::LoadU(kFloats, codebook));
    const Floats high = value(hn::LoadU(kFloats, codebook + 8));
    return operands_of<T>([=](size_t i) PINTPOT_INLINE_LAMBDA {
      const Words code = codes(kWords, i);
      const hn::Indices256<float> places{code.raw};
      return hn::IfNegativeThenElse(hn::BitCast(kFloats, hn::ShiftLeft<28>(code)), hn::TableLookupLanes(high, places),
                                    hn::TableLookupLanes(low, places));
    });
  } else
#endif
  {
    return operands_of<T>([=](size_t i) PINTPOT_INLINE_LAMBDA {
      const auto code = hn::And(codes(kWords, i), hn::Set(kWords, (1U << kBits) - 1));
      if constexpr (!kHasCodebook) return value(to_floats(code));
      return value(hn::GatherIndex(kFloats, codebook, hn::BitCast(hn::RebindToSigned<FloatTag>(), code)));
    });
  }
}

HWY_INLINE const std::byte* codes_at(const Panel& panel, size_t row, uint64_t bit = 0) {
  return panel.at(kCodes, (panel.stored_row(row) * panel.stride_bits + bit) / 8);
}

/// Division that is a shift when it can be.
struct Divisor {
  explicit Divisor(uint64_t by) : value(by), shift(std::has_single_bit(by) ? std::countr_zero(by) : -1) {}
  friend HWY_INLINE uint64_t operator/(uint64_t n, Divisor d) { return d.shift >= 0 ? n >> d.shift : n / d.value; }

  uint64_t value;
  int shift;
};

/// The scales and zero points of a panel of Layout::kGrouped. It may write up to a vector more than it is asked for.
class Groups {
 public:
  explicit HWY_INLINE Groups(const Panel& panel)
      : panel_(panel),
        e_(*panel.encoding),
        run_on_(e_.row_alignment == 0 ? panel.stride_bits / Divisor(e_.bits) : 0),
        size_(run_on_ == 0 && e_.group_columns >= panel.first_column + panel.columns ? kWholeRow : e_.group_columns),
        rows_(e_.group_rows),
        outer_(std::max<size_t>(e_.outer_group, 1)) {}

  Divisor size() const { return size_; }
  /// Whether all rows are cut alike, by a power of two.
  bool are_regular() const { return size_.shift >= 0 && (run_on_ & (size_.value - 1)) == 0; }
  /// A column's place among the groups, which in bitsandbytes' matrices does not start again with each row.
  uint64_t position(size_t row, size_t column) const { return row * run_on_ + column; }

  HWY_INLINE void read_scales(size_t row, uint64_t group, size_t count, float* scales) const {
    const uint64_t first = index_of(row, group);
    if (e_.outer_scales) {
      const auto* indices = reinterpret_cast<const uint8_t*>(panel_.at(kScales, first));
      const float* codebook = e_.scale_codebook.data();
      const float offset = e_.scale_offset;
      __builtin_prefetch(indices + 512);
      for (size_t i = 0, outer = first / outer_; i < count; ++outer) {
        const auto factor = scalar_at<float>(panel_.at(kOuterScales, outer * sizeof(float)));
        const size_t end = std::min<uint64_t>(count, (outer + 1) * outer_.value - first);
        for (; i + kLanes <= end; i += kLanes) {
          const Floats inner = look_up_bytes(codebook, indices + i);
          store<float>(hn::Add(hn::Mul(inner, hn::Set(kFloats, factor)), hn::Set(kFloats, offset)), scales, i);
        }
        for (; i < end; ++i) scales[i] = codebook[indices[i]] * factor + offset;
      }
    } else if (e_.scales.dtype == DType::kF8E8M0) {
      for (size_t i = 0; i < count; i += kLanes) {
        const auto power = hn::ShiftLeft<23>(some_bytes(panel_.at(kScales, first + i), count - i));
        store<float>(hn::BitCast(kFloats, hn::Max(power, hn::Set(kWords, 1U << 22))), scales, i);
      }
    } else {
      with_type(e_.scales.dtype, [&]<class T>(std::type_identity<T>) PINTPOT_INLINE_LAMBDA {
        const hn::Rebind<T, FloatTag> stored;
        const hn::Repartition<uint8_t, decltype(stored)> bytes;
        const auto* from = reinterpret_cast<const uint8_t*>(panel_.at(kScales, first * sizeof(T)));
        for (size_t i = 0; i < count; i += kLanes, from += kLanes * sizeof(T)) {
          __builtin_prefetch(from + 1024);
          const auto some = hn::BitCast(stored, hn::LoadN(bytes, from, (count - i) * sizeof(T)));
          if constexpr (std::is_same_v<T, float>) {
            store<float>(hn::Mul(some, hn::Set(kFloats, e_.scale_factor)), scales, i);
          } else {
            store<float>(hn::Mul(hn::PromoteTo(kFloats, some), hn::Set(kFloats, e_.scale_factor)), scales, i);
          }
        }
      });
    }
  }

  HWY_INLINE void read_zeros(size_t row, uint64_t group, size_t count, float* zeros) const {
    const DType type = e_.zeros.dtype;
    const Words sign = hn::Set(kWords, type == DType::kI8 ? 0x80 : 0);
    for (size_t i = 0; i < count; i += kLanes) {
      if (!e_.zeros) {
        store<float>(hn::Set(kFloats, e_.zero), zeros, i);
      } else if (type == DType::kI32) {
        const uint64_t bit = row * e_.bits;
        const auto words = [&](size_t line) PINTPOT_INLINE_LAMBDA {
          return some_words(panel_.at(kZeros, 4 * (line * panel_.groups + group + i)), 4 * (count - i));
        };
        Words field = hn::ShiftRightSame(words(bit / 32), bit % 32);
        if (bit % 32 + e_.bits > 32) field = hn::Or(field, hn::ShiftLeftSame(words(bit / 32 + 1), 32 - bit % 32));
        store<float>(to_floats(hn::And(field, hn::Set(kWords, (1U << e_.bits) - 1))), zeros, i);
      } else {
        const Words codes = some_bytes(panel_.at(kZeros, index_of(row, group) + i), count - i);
        store<float>(to_floats(hn::Sub(hn::Xor(codes, sign), sign)), zeros, i);
      }
    }
  }

 private:
  uint64_t index_of(size_t row, uint64_t group) const {
    return run_on_ > 0 ? group : row / rows_ * panel_.groups + group;
  }

  static HWY_INLINE Words some_bytes(const std::byte* from, size_t count) {
    __builtin_prefetch(from + 512);
    return hn::PromoteTo(kWords,
                         hn::LoadN(hn::Rebind<uint8_t, WordTag>(), reinterpret_cast<const uint8_t*>(from), count));
  }

  /// A gather, which with 16 lanes is slower than choosing among eight permutes.
  static HWY_INLINE Floats look_up_bytes(const float* table, const uint8_t* indices) {
    const Words index = widen_bytes(kWords, reinterpret_cast<const std::byte*>(indices));
    if constexpr (kLanes < 16)
      return hn::GatherIndex(kFloats, table, hn::BitCast(hn::RebindToSigned<WordTag>(), index));
    const auto lanes = hn::IndicesFromVec(kWords, hn::And(index, hn::Set(kWords, 2 * kLanes - 1)));
    const auto* bits = reinterpret_cast<const std::byte*>(table);
    Words found[8];
    PINTPOT_UNROLL
    for (size_t i = 0; i < 8; ++i) {
      found[i] = hn::TwoTablesLookupLanes(kWords, load_raw(kWords, bits + 128 * i),
                                          load_raw(kWords, bits + 128 * i + 64), lanes);
    }
    PINTPOT_UNROLL
    for (size_t step = 1; step < 8; step *= 2) {
      const auto later = hn::TestBit(index, hn::Set(kWords, 32 * step));
      PINTPOT_UNROLL
      for (size_t i = 0; i < 8; i += 2 * step) found[i] = hn::IfThenElse(later, found[i + step], found[i]);
    }
    return hn::BitCast(kFloats, found[0]);
  }

  const Panel& panel_;
  const Encoding& e_;
  /// The matrix's width if its groups run on across rows, else 0.
  const uint64_t run_on_;
  const Divisor size_;
  const Divisor rows_;
  const Divisor outer_;
};

/// Layout::kGrouped, where no step crosses from one group to the next.
template <size_t kStepSize, size_t kBits>
class GroupedRows {
 public:
  static constexpr size_t kStep = kStepSize;
  static constexpr size_t kStepBytes = kStep * kBits / 8;

  explicit HWY_INLINE GroupedRows(const Panel& panel) : panel_(panel), groups_(panel) {
    shift_ = groups_.are_regular() ? groups_.size().shift : std::countr_zero(kStep);
    if (panel.encoding->zeros) return;
    for (float* zeros : zeros_) groups_.read_zeros(0, 0, (kColumnRun >> shift_) + 1, zeros);
  }

  HWY_INLINE void start(size_t slot, size_t row, size_t first, size_t count) {
    const Divisor size = groups_.size();
    const uint64_t position = groups_.position(row, first);
    const uint64_t group = position / size;
    const size_t groups = (position + count - 1) / size - group + 1;
    codes_[slot] = codes_at(panel_, row, first * kBits);
    phase_ = first & ((size_t{1} << shift_) - 1);
    groups_.read_scales(row, group, groups, scales_[slot]);
    if (panel_.encoding->zeros) groups_.read_zeros(row, group, groups, zeros_[slot]);
    if (HWY_LIKELY(groups_.are_regular())) return;
    // Each step gets its own copy.
    size_t source = groups - 1;
    for (size_t step = ceil_div(count, kStep); step-- > 0;) {
      if (position + step * kStep < (group + source) * size.value) --source;
      scales_[slot][step] = scales_[slot][source];
      zeros_[slot][step] = zeros_[slot][source];
    }
  }

 protected:
  HWY_INLINE auto value_at(size_t slot, size_t k) const {
    // It holds addresses, since GCC leaves a closure of several vectors in memory.
    const size_t group = (phase_ + k) >> shift_;
    return [scale = &scales_[slot][group], zero = &zeros_[slot][group]](Floats meaning) PINTPOT_INLINE_LAMBDA {
      return hn::Mul(hn::Sub(meaning, hn::Set(kFloats, *zero)), hn::Set(kFloats, *scale));
    };
  }

  /// Those of each 32 columns from k on, a lane for each.
  HWY_INLINE Floats scales_of_groups(size_t slot, size_t k) const { return of_groups(scales_[slot], k); }
  HWY_INLINE Floats zeros_of_groups(size_t slot, size_t k) const { return of_groups(zeros_[slot], k); }

  const std::byte* codes_[kTileColumns];

 private:
  HWY_INLINE Floats of_groups(const float* all, size_t k) const {
    const size_t group = (phase_ + k) >> shift_;
    const Words columns =
        hn::Add(hn::Set(kWords, phase_ + k - (group << shift_)), hn::ShiftLeft<5>(hn::Iota(kWords, 0)));
    return hn::TableLookupLanes(hn::LoadU(kFloats, all + group),
                                hn::IndicesFromVec(kFloats, hn::ShiftRightSame(columns, shift_)));
  }

  const Panel& panel_;
  const Groups groups_;
  size_t shift_;
  size_t phase_;
  HWY_ALIGN float scales_[kTileColumns][kColumnRun / kStep + kLanes];
  HWY_ALIGN float zeros_[kTileColumns][kColumnRun / kStep + kLanes];
};

/// No run of kRun columns crosses from one group to the next.
template <size_t kRun, Nibbles kOrder, bool kHasCodebook>
class NibbleRows : public GroupedRows<kRun, 4> {
 public:
  /// The longest operand takes two of the shortest runs.
  static constexpr size_t kStep = std::max<size_t>(kRun, 32);
  static constexpr size_t kStepBytes = kStep / 2;

  explicit HWY_INLINE NibbleRows(const Panel& panel) : GroupedRows<kRun, 4>(panel) {
    static constexpr float kThemselves[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

    const std::vector<float>& codebook = panel.encoding->codebook;
    codebook_ = codebook.empty() ? kThemselves : codebook.data();
  }

  template <class T>
  HWY_INLINE auto step(size_t slot, size_t k) const {
    const std::byte* from = this->codes_[slot] + k / 2;
    const auto codes = [=](auto tag, size_t i)
                           PINTPOT_INLINE_LAMBDA { return nibbles_at<kOrder>(tag, from + i / 32 * 16, i % 32); };
    if constexpr (kRun == kStep) {
      return operands_of<T, 4, kHasCodebook>(codes, codebook_, this->value_at(slot, k));
    } else {
      return operands_of<T>([=, this](size_t i) PINTPOT_INLINE_LAMBDA {
        return operands_of<float, 4, kHasCodebook>(codes, codebook_, this->value_at(slot, k + i / kRun * kRun))(i);
      });
    }
  }

 private:
  const float* codebook_;
};

template <DType kType>
class ByteRows : public GroupedRows<32, 8> {
 public:
  explicit HWY_INLINE ByteRows(const Panel& panel) : GroupedRows(panel) {}

  template <class T>
  HWY_INLINE auto step(size_t slot, size_t k) const {
    const auto value = value_at(slot, k);
    const std::byte* from = codes_[slot] + k;
    return operands_of<T>([=](size_t i) PINTPOT_INLINE_LAMBDA { return value(byte_values<kType>(from + i)); });
  }
};

/// What GGUF's layouts share.
template <Layout kLayout, size_t kStepSize>
class BlockRows {
 public:
  static constexpr size_t kStep = kStepSize;
  static constexpr size_t kBlockBytes = block_size(kLayout).bytes;
  static constexpr size_t kStepBytes = kBlockBytes * kStep / block_size(kLayout).weights;

  explicit BlockRows(const Panel& panel) : panel_(panel) {}

  HWY_INLINE void start(size_t slot, size_t row, size_t first, size_t /*count*/) {
    blocks_[slot] = codes_at(panel_, row) + first / kStep * kStepBytes;
  }

 protected:
  const std::byte* block_at(size_t slot, size_t k) const {
    return blocks_[slot] + k / block_size(kLayout).weights * kBlockBytes;
  }

 private:
  const Panel& panel_;
  const std::byte* blocks_[kTileColumns];
};

/// GGUF's blocks of 32: an f16 scale, for Q4_1 and Q5_1 an f16 minimum, for Q5 the codes' fifth bits, then the codes.
template <Layout kLayout>
class SmallBlockRows : public BlockRows<kLayout, 32> {
  using Base = BlockRows<kLayout, 32>;

 public:
  using Base::Base;
  using Base::kStep;
  using Base::kStepBytes;

  HWY_INLINE void start(size_t slot, size_t row, size_t first, size_t count) {
    Base::start(slot, row, first, count);
    if constexpr (kGathersScales) {
      const hn::Repartition<uint16_t, FloatTag> halves;
      const hn::CappedTag<float, 8> eight;
      const auto places = hn::IndicesFromVec(
          halves, hn::And(hn::Mul(hn::Iota(halves, 0), hn::Set(halves, kStepBytes / 2)), hn::Set(halves, 63)));
      size_t k = 0;
      for (; k + 8 * kStep <= count; k += 8 * kStep) {
        const std::byte* blocks = this->block_at(slot, k);
        const auto found =
            hn::TwoTablesLookupLanes(halves, load_raw(halves, blocks), load_raw(halves, blocks + kVectorBytes), places);
        hn::StoreU(hn::PromoteTo(eight, hn::ResizeBitCast(hn::Rebind<F16, decltype(eight)>(), found)), eight,
                   &scales_[slot][k / kStep]);
      }
      for (; k < count; k += kStep) scales_[slot][k / kStep] = hn::GetLane(broadcast_half(this->block_at(slot, k)));
    }
  }

  template <class T>
  HWY_INLINE auto step(size_t slot, size_t k) const {
    const std::byte* block = this->block_at(slot, k);
    const Floats scale = kGathersScales ? hn::Set(kFloats, scales_[slot][k / kStep]) : broadcast_half(block);
    if constexpr (kLayout == Layout::kQ8Zero) {
      return operands_of<T>(
          [=](size_t i) PINTPOT_INLINE_LAMBDA { return hn::Mul(byte_values<DType::kI8>(block + 2 + i), scale); });
    } else if constexpr (kLayout == Layout::kQ4Zero && kLanes == 8) {
      // Both matmuls are exact.
      const Floats offset = hn::Mul(scale, hn::Set(kFloats, 128 + 8));
      return operands_of<T>(
          [=](size_t i) PINTPOT_INLINE_LAMBDA { return hn::MulSub(nibbles_plus_128(block + 2, i), scale, offset); });
    } else {
      constexpr bool kHasMinimum = kLayout == Layout::kQ4One || kLayout == Layout::kQ5One;
      constexpr size_t kBits = kLayout == Layout::kQ5Zero || kLayout == Layout::kQ5One ? 5 : 4;
      const auto codes = [=](auto tag, size_t i) PINTPOT_INLINE_LAMBDA {
        const auto low = nibbles_at<Nibbles::kInHalves>(tag, block + kStepBytes - 16, i);
        if constexpr (kBits == 4) return low;
        const uint64_t fifth = scalar_at<uint32_t>(block + (kHasMinimum ? 4 : 2)) >> i;
        const auto four = hn::And(low, hn::Set(tag, 15));
        return hn::MaskedAddOr(four, hn::LoadMaskBits(tag, reinterpret_cast<const uint8_t*>(&fifth)), four,
                               hn::Set(tag, 16));
      };
      const auto value = [=](Floats code) PINTPOT_INLINE_LAMBDA {
        if constexpr (kHasMinimum) return hn::MulAdd(code, scale, broadcast_half(block + 2));
        // Both matmuls are exact. A table needs only one of them, and single weights one instruction less.
        if constexpr (kLanes < 16) return hn::MulSub(code, scale, hn::Mul(scale, hn::Set(kFloats, 1 << (kBits - 1))));
        return hn::Mul(hn::Sub(code, hn::Set(kFloats, 1 << (kBits - 1))), scale);
      };
      return operands_of<T, kBits>(codes, nullptr, value);
    }
  }

 private:
  /// Eight of these blocks' scales lie within two vectors, and are cheaper to convert together.
  static constexpr bool kGathersScales = kLayout == Layout::kQ4Zero && kLanes == 16;
  float scales_[kTileColumns][kGathersScales ? kColumnRun / kStep : 1];
};

/// The eight scales of a Q4_K or Q5_K block, or with `kind` 1 its eight minima, a byte for each.
HWY_INLINE uint64_t six_bit_counts(const std::byte* block, size_t kind) {
  // The first four are the low six bits of their bytes, whose top bits complete the other four.
  const auto own = scalar_at<uint32_t>(block + 4 + 4 * kind);
  const uint32_t later = (scalar_at<uint32_t>(block + 12) >> 4 * kind & 0x0f0f0f0f) | (own >> 2 & 0x30303030);
  return (own & 0x3f3f3f3f) | uint64_t{later} << 32;
}

/// Q4_K and Q5_K: two f16 factors, for each 32 weights a 6-bit scale and minimum, for Q5_K the fifth bits, the codes.
template <Layout kLayout>
class LargeBlockRows : public BlockRows<kLayout, 64> {
  using Base = BlockRows<kLayout, 64>;

 public:
  using Base::Base;
  using Base::kBlockBytes;

  HWY_INLINE void start(size_t slot, size_t row, size_t first, size_t count) {
    const hn::CappedTag<float, 8> eight;
    const hn::RebindToSigned<decltype(eight)> integers;
    Base::start(slot, row, first, count);
    for (size_t b = 0; b * 256 < count; ++b) {
      const std::byte* block = this->block_at(slot, 256 * b);
      for (size_t kind = 0; kind < 2; ++kind) {
        const uint64_t all = six_bit_counts(block, kind);
        const auto factor = hn::ResizeBitCast(eight, broadcast_half(block + 2 * kind));
        for (size_t i = 0; i < 8; i += hn::MaxLanes(eight)) {
          const auto counts = widen_bytes(integers, reinterpret_cast<const std::byte*>(&all) + i);
          hn::StoreU(hn::Mul(hn::ConvertTo(eight, counts), factor), eight, &factors_[slot][kind][8 * b + i]);
        }
      }
    }
  }

  template <class T>
  HWY_INLINE auto step(size_t slot, size_t k) const {
    constexpr size_t kBits = kLayout == Layout::kQ5K ? 5 : 4;
    const std::byte* block = this->block_at(slot, k);
    const auto operands = [&](size_t half) PINTPOT_INLINE_LAMBDA {
      const size_t group = k / 32 + half;
      const Floats scale = hn::Set(kFloats, factors_[slot][0][group]);
      const Floats minimum = hn::Set(kFloats, factors_[slot][1][group]);
      const auto codes = [=](auto tag, size_t i) PINTPOT_INLINE_LAMBDA {
        const auto both = widen_bytes(tag, block + kBlockBytes - 128 + k % 256 / 2 + i);
        const auto low = half == 0 ? both : hn::ShiftRight<4>(both);
        if constexpr (kBits == 4) return low;
        const auto four = hn::And(low, hn::Set(tag, 15));
        const auto fifth = hn::TestBit(widen_bytes(tag, block + 16 + i), hn::Set(tag, 1 << group % 8));
        return hn::MaskedAddOr(four, fifth, four, hn::Set(tag, 16));
      };
      const auto value = [=](Floats code) PINTPOT_INLINE_LAMBDA { return hn::MulSub(code, scale, minimum); };
      return operands_of<T, kBits>(codes, nullptr, value);
    };
    return [first = operands(0), second = operands(1)](size_t i)
               PINTPOT_INLINE_LAMBDA { return i < 32 ? first(i) : second(i - 32); };
  }

 private:
  float factors_[kTileColumns][2][kColumnRun / 32];
};

/// Q6_K: 128 bytes of low halves, 64 of top bits, an 8-bit scale for each 16 weights, and an f16 factor.
class SixBitRows : public BlockRows<Layout::kQ6K, 128> {
 public:
  using BlockRows::BlockRows;

  HWY_INLINE void start(size_t slot, size_t row, size_t first, size_t count) {
    BlockRows::start(slot, row, first, count);
    for (size_t b = 0; b * 256 < count; ++b) {
      const std::byte* block = block_at(slot, 256 * b);
      for (size_t i = 0; i < 16; i += kLanes) {
        store<float>(hn::Mul(byte_values<DType::kI8>(block + 192 + i), broadcast_half(block + 208)), scales_[slot],
                     16 * b + i);
      }
    }
  }

  template <class T>
  HWY_INLINE auto step(size_t slot, size_t k) {
    const std::byte* block = block_at(slot, k);
    // The codes are put together a byte to a lane, where one instruction serves four times as many.
    const hn::CappedTag<uint8_t, 32> bytes;
    const hn::Repartition<uint16_t, decltype(bytes)> pairs;
    const auto shifted = [&](const std::byte* from, int right) PINTPOT_INLINE_LAMBDA {
      const auto wide = load_raw(pairs, from);
      return hn::BitCast(bytes, right < 0 ? hn::ShiftLeftSame(wide, -right) : hn::ShiftRightSame(wide, right));
    };
    PINTPOT_UNROLL
    for (size_t i = 0; i < kStep; i += hn::MaxLanes(bytes)) {
      const auto low = shifted(block + k % 256 / 2 + i % 64, i / 64 * 4);
      const auto top = shifted(block + 128 + k % 256 / 4 + i % 32, static_cast<int>(i / 32 * 2) - 4);
      const auto code = hn::OrAnd(hn::And(low, hn::Set(bytes, 15)), top, hn::Set(bytes, 0x30));
      store_raw(hn::Sub(code, hn::Set(bytes, 32)), bytes, codes_[slot] + i);
    }
    return operands_of<T>([codes = codes_[slot], scales = scales_[slot] + k / 16](size_t i) PINTPOT_INLINE_LAMBDA {
      return hn::Mul(byte_values<DType::kI8>(codes + i), hn::Set(kFloats, scales[i / 16]));
    });
  }

 private:
  HWY_ALIGN std::byte codes_[kTileColumns][kStep];
  float scales_[kTileColumns][kColumnRun / 16];
};

/// Calls `body(std::type_identity<Reader>)` with the reader of a quantized row-major panel. False if its groups or
/// codes are too irregular for any.
template <class Body>
HWY_INLINE bool with_reader(const Panel& panel, const Body& body) {
  const Encoding& e = *panel.encoding;
  const auto use = [&]<class Reader>(std::type_identity<Reader> reader) PINTPOT_INLINE_LAMBDA {
    body(reader);
    return true;
  };
  using enum Layout;
  using std::type_identity;
  if (e.layout == kQ8Zero) return use(type_identity<SmallBlockRows<kQ8Zero>>());
  if (e.layout == kQ4Zero) return use(type_identity<SmallBlockRows<kQ4Zero>>());
  if (e.layout == kQ4One) return use(type_identity<SmallBlockRows<kQ4One>>());
  if (e.layout == kQ5Zero) return use(type_identity<SmallBlockRows<kQ5Zero>>());
  if (e.layout == kQ5One) return use(type_identity<SmallBlockRows<kQ5One>>());
  if (e.layout == kQ4K) return use(type_identity<LargeBlockRows<kQ4K>>());
  if (e.layout == kQ5K) return use(type_identity<LargeBlockRows<kQ5K>>());
  if (e.layout == kQ6K) return use(type_identity<SixBitRows>());

  const bool runs_on = e.row_alignment == 0;
  const auto steps_by = [&](size_t step) {
    return panel.stride_bits % (std::max<size_t>(step, 32) * e.bits) == 0 &&
           (e.group_columns % step == 0 || (!runs_on && e.group_columns >= panel.first_column + panel.columns));
  };
  if (panel.origins[kColumnGroups] != 0 || !steps_by(e.bits == 4 && !runs_on ? 16 : 32)) return false;
  if (e.bits == 8) {
    with_byte_codes(e.codes, [&](auto type) PINTPOT_INLINE_LAMBDA { body(type_identity<ByteRows<type()>>()); });
    return true;
  }
  if (e.bits != 4) return false;
  const auto use_nibbles = [&]<Nibbles kOrder, bool kHasCodebook>() PINTPOT_INLINE_LAMBDA {
    constexpr size_t kLongest = kLanes == 16 && kOrder == Nibbles::kLowFirst ? 128 : 64;
    if (kLongest > 64 && steps_by(kLongest)) return use(type_identity<NibbleRows<kLongest, kOrder, kHasCodebook>>());
    if constexpr (kOrder == Nibbles::kLowFirst) {
      if (!steps_by(32)) return use(type_identity<NibbleRows<16, kOrder, kHasCodebook>>());
    }
    return steps_by(64) ? use(type_identity<NibbleRows<64, kOrder, kHasCodebook>>())
                        : use(type_identity<NibbleRows<32, kOrder, kHasCodebook>>());
  };
  if (runs_on) return use_nibbles.template operator()<Nibbles::kHighFirst, true>();
  // With 16 lanes a codebook costs nothing, and always having one saves code.
  if (e.codebook.empty()) return use_nibbles.template operator()<Nibbles::kLowFirst, kLanes == 16>();
  return use_nibbles.template operator()<Nibbles::kLowFirst, true>();
}

/// Up to kTileColumns rows and kColumnRun columns of a quantized row-major panel, in stored order and from a column
/// that is a multiple of 256, as operands of `type`. A row's last vector is filled out with anything.
void decode_vectors(const Panel& panel, DType type, std::byte* to, size_t row_spacing, size_t vector_spacing);

/// For a panel that has_row_scales().
void read_row_scales(const Panel& panel, float* scales);

/// y = x * transpose(panel) for one row of x, without storing the weights. False, having done nothing, if the panel's
/// shape does not allow it.
bool multiply_encoded_row(const Matrix& x, const Panel& panel, float* y);

}  // namespace pintpot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
