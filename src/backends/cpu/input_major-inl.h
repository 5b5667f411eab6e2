// How each input-major encoding is read: a column of a few rows at a time. Compiled once for each instruction set.
#if defined(PINTPOT_CPU_INPUT_MAJOR_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PINTPOT_CPU_INPUT_MAJOR_INL_H
#undef PINTPOT_CPU_INPUT_MAJOR_INL_H
#else
#define PINTPOT_CPU_INPUT_MAJOR_INL_H
#endif

#include "backends/cpu/encodings-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pintpot::cpu::HWY_NAMESPACE {

/// Up to kLanes neighbouring rows of an input-major panel, one in each lane.
class Strip {
 public:
  HWY_INLINE Strip(const Panel& panel, size_t row, size_t rows)
      : panel_(panel),
        layout_(panel.encoding->layout),
        bits_(panel.encoding->scales ? panel.encoding->bits : dtype_bits(panel.dtype)),
        row_(row),
        rows_(rows),
        first_word_(row * bits_ / 32),
        mask_(hn::Set(kWords, (uint64_t{1} << bits_) - 1)) {
    Words field = hn::Iota(kWords, row);
    if (layout_ == Layout::kAwq) {
      const Words within = hn::Add(hn::ShiftRight<1>(hn::And(field, hn::Set(kWords, 6))),
                                   hn::ShiftLeft<2>(hn::And(field, hn::Set(kWords, 1))));
      field = hn::Or(hn::AndNot(hn::Set(kWords, 7), field), within);
    }
    const Words bit = hn::Sub(hn::Mul(field, hn::Set(kWords, bits_)), hn::Set(kWords, first_word_ * 32));
    word_of_ = hn::ShiftRight<5>(bit);
    shift_of_ = hn::And(bit, hn::Set(kWords, 31));
  }

  size_t bits() const { return bits_; }

  /// One stored line, where each row has a word in it.
  HWY_INLINE Words words(size_t line) const { return some_words(line_at(line) + 4 * row_, 4 * rows_); }

  /// The same where each row has half a word.
  HWY_INLINE Words halves(size_t line) const {
    const hn::Rebind<uint16_t, WordTag> tag;
    const hn::Repartition<uint8_t, decltype(tag)> bytes;
    const auto* from = reinterpret_cast<const uint8_t*>(line_at(line) + 2 * row_);
    return hn::PromoteTo(kWords, hn::BitCast(tag, HWY_LIKELY(rows_ == kLanes) ? hn::LoadU(bytes, from)
                                                                              : hn::LoadN(bytes, from, 2 * rows_)));
  }

  HWY_INLINE void fetch(size_t line, size_t bytes_each = 4) const {
    __builtin_prefetch(line_at(line) + bytes_each * row_, 0, 2);
  }

  /// A column's codes, or the bits of its plain floats.
  HWY_INLINE Words codes(size_t column) const {
    if (layout_ == Layout::kAwq) return fields(line_at(column), 0);
    if (layout_ == Layout::kTransposed && bits_ == 16) return halves(column);
    if (layout_ == Layout::kTransposed && bits_ == 8) {
      const auto* from = reinterpret_cast<const uint8_t*>(line_at(column) + row_);
      return hn::PromoteTo(kWords, hn::LoadN(hn::Rebind<uint8_t, WordTag>(), from, rows_));
    }
    const size_t line = column * bits_ / 32;
    const size_t shift = column * bits_ % 32;
    Words low = hn::ShiftRightSame(words(line), shift);
    if (shift + bits_ > 32) low = hn::Or(low, hn::ShiftLeftSame(words(line + 1), 32 - shift));
    return hn::And(low, mask_);
  }

  HWY_INLINE Words zeros(size_t group) const {
    const Encoding& e = *panel_.encoding;
    if (!e.zeros) return hn::Set(kWords, static_cast<uint32_t>(e.zero));
    const std::byte* line = panel_.at(kZeros, group * ceil_div(panel_.groups * bits_, 32) * 4);
    if (!e.zeros_less_one) return fields(line, 0);
    // GPTQModel takes the ones from whole words, borrowing where a zero point is 0; but at 3 bits from each field.
    if (bits_ == 3) return hn::And(hn::Add(fields(line, 0), hn::Set(kWords, 1)), mask_);
    return fields(line, UINT32_MAX / ((1U << bits_) - 1));
  }

  HWY_INLINE Floats scales(size_t group) const {
    const DType type = panel_.encoding->scales.dtype;
    const std::byte* line = panel_.at(kScales, group * panel_.groups * dtype_bytes(type));
    Floats result;
    const size_t height = panel_.encoding->group_rows;
    with_type(type, [&]<class T>(std::type_identity<T>) HWY_ATTR {
      const size_t first = row_ / height;
      result = load<T>(line, first, (row_ + rows_ - 1) / height + 1 - first);
      if (height == 1) return;
      uint32_t block_of[kLanes] = {};
      for (size_t i = 0; i < rows_; ++i) block_of[i] = (row_ + i) / height - first;
      result = hn::TableLookupLanes(result, hn::SetTableIndices(kFloats, block_of));
    });
    return result;
  }

 private:
  HWY_INLINE const std::byte* line_at(size_t line) const { return panel_.at(kCodes, line * (panel_.stride_bits / 8)); }

  /// From a line that packs a field for each row, after adding `addend` to each of its words.
  HWY_INLINE Words fields(const std::byte* line, uint32_t addend) const {
    const size_t count = ceil_div((row_ + rows_) * bits_, 32) - first_word_;
    const Words packed = hn::Add(some_words(line + 4 * first_word_, 4 * count), hn::Set(kWords, addend));
    Words low = hn::Shr(hn::TableLookupLanes(packed, hn::IndicesFromVec(kWords, word_of_)), shift_of_);
    if (bits_ == 3) {
      const Words next = hn::TableLookupLanes(hn::Slide1Down(kWords, packed), hn::IndicesFromVec(kWords, word_of_));
      low = hn::Or(low, hn::Shl(hn::ShiftLeft<1>(next), hn::Sub(hn::Set(kWords, 31), shift_of_)));
    }
    return hn::And(low, mask_);
  }

  const Panel& panel_;
  Layout layout_;
  size_t bits_;
  size_t row_;
  size_t rows_;
  size_t first_word_;
  Words mask_;
  Words word_of_;
  Words shift_of_;
};

}  // namespace pintpot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
