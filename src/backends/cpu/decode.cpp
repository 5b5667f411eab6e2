#include "backends/cpu/decode.h"

#include "backends/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/decode.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/input_major-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pintpot::cpu::HWY_NAMESPACE {
namespace {

/// So many codes of any width are whole bytes, and lie within 16 of them.
constexpr size_t kBatch = 16;

/// A field of up to 8 bits, reading no byte that it has no part in.
HWY_INLINE uint32_t field_at(const std::byte* bytes, uint64_t bit, size_t bits) {
  uint32_t both = std::to_integer<uint32_t>(bytes[bit / 8]);
  if (bit % 8 + bits > 8) both |= std::to_integer<uint32_t>(bytes[bit / 8 + 1]) << 8;
  return both >> bit % 8 & ((1U << bits) - 1);
}

/// What the codes of a row of Layout::kGrouped stand for, whatever their width and wherever they start.
void read_codes(const Panel& panel, size_t row, float* meanings) {
  const Encoding& e = *panel.encoding;
  const size_t count = panel.columns;
  const size_t bits = e.bits;
  const uint64_t first_bit = row * panel.stride_bits + panel.first_column * bits;
  const size_t size = ceil_div(first_bit % 8 + count * bits, 8);
  // A copy, so that whole vectors can be read to the end.
  std::byte codes[kColumnRun + kBatch];
  std::memset(codes + size, 0, kBatch);
  std::memcpy(codes, panel.at(kCodes, first_bit / 8), size);
  if (bits == 8) {
    return with_byte_codes(e.codes, [&](auto type) HWY_ATTR {
      for (size_t i = 0; i < count; i += kLanes) store<float>(byte_values<type()>(codes + i), meanings, i);
    });
  }
  const hn::Repartition<uint8_t, WordTag> bytes;
  for (size_t lane = 0; lane < kBatch; lane += kLanes) {
    // bitsandbytes puts a byte's first code in its high half.
    const Words place =
        hn::Xor(hn::MulAdd(hn::Iota(kWords, lane), hn::Set(kWords, bits), hn::Set(kWords, first_bit % 8)),
                hn::Set(kWords, e.row_alignment == 0 && bits == 4 ? 4 : 0));
    const Words two_bytes = hn::MulAdd(hn::ShiftRight<3>(place), hn::Set(kWords, 0x101), hn::Set(kWords, 0x100));
    const Words shift = hn::And(place, hn::Set(kWords, 7));
    const auto fields = [&](auto /*tag*/, size_t i) PINTPOT_INLINE_LAMBDA {
      const auto batch = hn::LoadDup128(bytes, reinterpret_cast<const uint8_t*>(codes) + i / 8 * bits);
      return hn::And(hn::Shr(hn::TableLookupBytes(batch, two_bytes), shift), hn::Set(kWords, (1U << bits) - 1));
    };
    const auto fill = [&](const auto& meaning) PINTPOT_INLINE_LAMBDA {
      for (size_t i = 0; i < count; i += kBatch) store<float>(meaning(i), meanings, i + lane);
    };
    if (e.codebook.empty()) {
      fill([&](size_t i) PINTPOT_INLINE_LAMBDA { return to_floats(fields(kWords, i)); });
    } else {
      fill(operands_of<float, 4, true>(fields, e.codebook.data(),
                                       [](Floats meaning) PINTPOT_INLINE_LAMBDA { return meaning; }));
    }
  }
}

/// Up to kColumnRun columns of Layout::kGrouped whose groups are runs of any length. `use(r, weights)` is given each
/// row.
template <class Use>
HWY_NOINLINE void decode_runs(const Panel& panel, const Use& use) {
  const Groups all(panel);
  const size_t size = all.size().value;
  constexpr size_t kWindow = 64;
  float scales[kWindow + kLanes];
  float zeros[kWindow + kLanes];
  float meanings[kColumnRun + kBatch];
  float weights[kColumnRun + kBatch];
  for (size_t r = 0; r < panel.rows; ++r) {
    const size_t row = panel.first_row + r;
    read_codes(panel, row, meanings);
    const uint64_t start = all.position(row, panel.first_column);
    const uint64_t end_group = (start + panel.columns - 1) / all.size() + 1;
    size_t column = 0;
    for (uint64_t window = start / all.size(); window < end_group; window += kWindow) {
      const size_t length = std::min<uint64_t>(kWindow, end_group - window);
      all.read_scales(row, window, length, scales);
      all.read_zeros(row, window, length, zeros);
      for (size_t g = 0; g < length; ++g) {
        const size_t end = std::min<uint64_t>(panel.columns, (window + g + 1) * size - start);
        const Floats zero = hn::Set(kFloats, zeros[g]);
        const Floats scale = hn::Set(kFloats, scales[g]);
        // What runs over is written again by the next group.
        for (; column < end; column += kLanes) {
          store<float>(hn::Mul(hn::Sub(load<float>(meanings, column), zero), scale), weights, column);
        }
        column = end;
      }
    }
    use(r, weights);
  }
}

/// Up to kColumnRun columns of Layout::kGrouped that are in no order, a weight at a time. `stored_column` counts from
/// the panel's first column, and `use(r, weights)` is given each row.
template <class StoredColumn, class Use>
HWY_NOINLINE void decode_scattered(const Panel& panel, const StoredColumn& stored_column, const Use& use) {
  const Encoding& e = *panel.encoding;
  float meanings[256];
  std::byte every_code[256];
  for (size_t i = 0; i < 256; ++i) every_code[i] = static_cast<std::byte>(i);
  with_byte_codes(e.codes, [&](auto type) HWY_ATTR {
    for (size_t i = 0; i < 256; i += kLanes) store<float>(byte_values<type()>(every_code + i), meanings, i);
  });
  std::ranges::copy(e.codebook, meanings);

  const size_t count = panel.columns;
  const Divisor size(e.group_columns);
  uint32_t groups[kColumnRun];
  for (size_t i = 0; i < count; ++i) {
    const uint32_t column = stored_column(i);
    groups[i] =
        panel.origins[kColumnGroups] != 0 ? scalar_at<uint32_t>(panel.at(kColumnGroups, 4 * column)) : column / size;
  }
  const auto [lowest, highest] = std::ranges::minmax(std::span(groups, count));

  const Groups all(panel);
  const size_t bits = e.bits;
  constexpr size_t kWindow = 1024;
  float scales[kWindow + kLanes];
  float zeros[kWindow + kLanes];
  float weights[kColumnRun];
  for (size_t r = 0; r < panel.rows; ++r) {
    const size_t row = panel.first_row + r;
    const std::byte* codes = codes_at(panel, row);
    for (size_t window = lowest; window <= highest; window += kWindow) {
      const size_t length = std::min<size_t>(kWindow, highest + 1 - window);
      all.read_scales(row, window, length, scales);
      all.read_zeros(row, window, length, zeros);
      for (size_t i = 0; i < count; ++i) {
        const size_t group = groups[i] - window;
        if (group >= kWindow) continue;
        weights[i] = (meanings[field_at(codes, stored_column(i) * bits, bits)] - zeros[group]) * scales[group];
      }
    }
    use(r, weights);
  }
}

template <class T, class Reader>
HWY_NOINLINE void decode_with(const Panel& panel, std::byte* to, size_t row_spacing, size_t vector_spacing) {
  using P = DotProduct<T>;
  constexpr size_t kRowsAhead = 8;
  const size_t count = panel.columns;
  Reader reader(panel);
  for (size_t r = 0; r < panel.rows; ++r) reader.start(r, panel.first_row + r, panel.first_column, count);
  for (size_t r = 0; r < panel.rows; ++r, to += row_spacing) {
    const std::byte* upcoming =
        codes_at(panel, panel.first_row + r + kRowsAhead) + panel.first_column / Reader::kStep * Reader::kStepBytes;
    for (size_t k = 0; k < count; k += Reader::kStep, upcoming += Reader::kStepBytes) {
      PINTPOT_UNROLL
      for (size_t byte = 0; byte < Reader::kStepBytes; byte += 64) __builtin_prefetch(upcoming + byte);
      const auto weights = reader.template step<T>(r, k);
      PINTPOT_UNROLL
      for (size_t i = 0; i < Reader::kStep; i += P::kPerVector) {
        if (i > 0 && k + i >= count) break;
        store_raw(weights(i), typename P::Tag(), to + (k + i) / P::kPerVector * vector_spacing);
      }
    }
  }
}

void store_row(const float* weights, const Matrix& out, size_t r) {
  with_type(out.dtype,
            [&]<class T>(std::type_identity<T>) HWY_ATTR { convert_row<float, T>(weights, out.row(r), out.columns); });
}

void decode_sorted(const Panel& panel, const Matrix& out) {
  for (size_t first = 0; first < panel.columns; first += kColumnRun) {
    const Panel part = panel.slice_columns(first, std::min(kColumnRun, panel.columns - first));
    decode_scattered(
        part, [positions = part.positions + part.first_column](size_t i) { return positions[i]; },
        [&](size_t r, const float* weights)
            HWY_ATTR { store_row(weights, out.slice_columns(first, part.columns), r); });
  }
}

void decode_quantized(const Panel& panel, const Matrix& out) {
  if (panel.positions != nullptr) return decode_sorted(panel, out);
  const size_t end = panel.first_column + panel.columns;
  for (size_t r = 0; r < panel.rows; r += kTileColumns) {
    for (size_t at = round_down<size_t>(panel.first_column, 256); at < end; at += kColumnRun) {
      Panel part = panel.slice_rows(r, std::min(kTileColumns, panel.rows - r));
      part.first_column = at;
      part.columns = std::min(kColumnRun, end - at);
      const size_t skipped = panel.first_column - std::min(at, panel.first_column);
      const Matrix to =
          out.slice_rows(r, part.rows).slice_columns(at + skipped - panel.first_column, part.columns - skipped);
      if (skipped == 0 && to.columns % (2 * kLanes) == 0 && to.dtype != DType::kF16) {
        decode_vectors(part, to.dtype, to.data, to.stride, kVectorBytes);
        continue;
      }
      for (size_t i = 0; i < part.rows; ++i) {
        float values[kColumnRun];
        decode_vectors(part.slice_rows(i, 1), DType::kF32, reinterpret_cast<std::byte*>(values), 0, kVectorBytes);
        store_row(values + skipped, to, i);
      }
    }
  }
}

HWY_INLINE Floats column_values(const Panel& panel, const Strip& strip, size_t column) {
  const Encoding& e = *panel.encoding;
  const Words codes = strip.codes(column);
  if (e.layout != Layout::kTransposed) {
    const size_t group =
        e.column_groups ? scalar_at<uint32_t>(panel.at(kColumnGroups, 4 * column)) : column / e.group_columns;
    return hn::Mul(to_floats(hn::Sub(codes, strip.zeros(group))), strip.scales(group));
  }
  if (e.scales) {
    const hn::Rebind<uint8_t, WordTag> tag;
    std::byte bytes[kLanes];
    store_raw(hn::TruncateTo(tag, codes), tag, bytes);
    const Floats values =
        e.codes == DType::kF8E5M2 ? byte_values<DType::kF8E5M2>(bytes) : byte_values<DType::kF8E4M3>(bytes);
    return hn::Mul(values, strip.scales(column / e.group_columns));
  }
  if (panel.dtype != DType::kF16) return hn::BitCast(kFloats, hn::ShiftLeftSame(codes, 32 - strip.bits()));
  const hn::Rebind<uint16_t, FloatTag> halves;
  return hn::PromoteTo(kFloats, hn::BitCast(hn::Rebind<F16, FloatTag>(), hn::TruncateTo(halves, codes)));
}

void decode_input_major(const Panel& panel, const Matrix& out) {
  for (size_t r = 0; r < panel.rows; r += kLanes) {
    const size_t rows = std::min(kLanes, panel.rows - r);
    const Strip strip(panel, panel.first_row + r, rows);
    for (size_t c = 0; c < panel.columns; c += kLanes) {
      const size_t columns = std::min(kLanes, panel.columns - c);
      Words square[kLanes];
      for (size_t i = 0; i < kLanes; ++i) {
        square[i] = hn::BitCast(kWords, column_values(panel, strip, panel.first_column + c + std::min(i, columns - 1)));
      }
      transpose(square);
      with_type(out.dtype, [&]<class T>(std::type_identity<T>) HWY_ATTR {
        for (size_t i = 0; i < rows; ++i) store<T>(hn::BitCast(kFloats, square[i]), out.row(r + i), c, columns);
      });
    }
  }
}

}  // namespace

void decode_vectors(const Panel& panel, DType type, std::byte* to, size_t row_spacing, size_t vector_spacing) {
  with_operand_type(type, [&]<class T>(std::type_identity<T>) HWY_ATTR {
    using P = DotProduct<T>;
    const auto decode = [&]<class Reader>(std::type_identity<Reader>)
                            HWY_ATTR { decode_with<T, Reader>(panel, to, row_spacing, vector_spacing); };
    if (with_reader(panel, decode)) return;
    const auto use = [&](size_t r, float* weights) HWY_ATTR {
      std::fill(weights + panel.columns, weights + round_up(panel.columns, P::kPerVector), 0);
      for (size_t i = 0; i < panel.columns; i += P::kPerVector) {
        store_raw(P::template read<float>(reinterpret_cast<const std::byte*>(weights + i)), typename P::Tag(),
                  to + r * row_spacing + i / P::kPerVector * vector_spacing);
      }
    };
    if (panel.origins[kColumnGroups] == 0) return decode_runs(panel, use);
    decode_scattered(panel, [&](size_t i) { return panel.first_column + i; }, use);
  });
}

void read_row_scales(const Panel& panel, float* scales) {
  const Groups groups(panel);
  float some[kLanes];
  for (size_t r = 0, count = 0; r < panel.rows; r += count) {
    // Where each row has its own, those of the next rows follow as further groups would.
    count = panel.encoding->group_rows == 1 ? std::min(kLanes, panel.rows - r) : 1;
    groups.read_scales(panel.first_row + r, groups.position(panel.first_row + r, 0) / groups.size(), count, some);
    std::copy_n(some, count, scales + r);
  }
}

void decode(const Panel& panel, const Matrix& out) {
  if (is_input_major(panel.encoding->layout)) return decode_input_major(panel, out);
  if (panel.encoding->layout != Layout::kPlain) return decode_quantized(panel, out);
  with_type(panel.dtype, [&]<class From>(std::type_identity<From>) HWY_ATTR {
    with_type(out.dtype, [&]<class To>(std::type_identity<To>) HWY_ATTR {
      for (size_t r = 0; r < panel.rows; ++r) {
        const std::byte* from = codes_at(panel, panel.first_row + r) + panel.first_column * sizeof(From);
        convert_row<From, To>(from, out.row(r), panel.columns);
      }
    });
  });
}

}  // namespace pintpot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pintpot::cpu {

HWY_EXPORT(decode);
HWY_EXPORT(read_row_scales);

void decode(const Panel& panel, const Matrix& out) { HWY_DYNAMIC_DISPATCH(decode)(panel, out); }

void row_scales(const Panel& panel, float* scales) { HWY_DYNAMIC_DISPATCH(read_row_scales)(panel, scales); }

}  // namespace pintpot::cpu
#endif
