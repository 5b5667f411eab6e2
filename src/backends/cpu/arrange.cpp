#include "backends/cpu/arrange.h"

#include "backends/cpu/decode.h"
#include "backends/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/arrange.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/input_major-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pintpot::cpu::HWY_NAMESPACE {
namespace {

std::byte* writable(const Panel& panel, PlaneIndex plane, uint64_t offset) {
  return const_cast<std::byte*>(panel.at(plane, offset));
}

/// `word_at(strip, column)` gives each row's word that starts at that column of `to`.
template <class WordAt>
HWY_INLINE void turn_words(const Panel& from, const Panel& to, size_t bits, const WordAt& word_at) {
  const size_t per_word = 32 / bits;
  const size_t end = to.first_column + to.columns;
  for (size_t column = to.first_column; column < end; column += kLanes * per_word) {
    for (size_t r = 0; r < to.rows; r += kLanes) {
      const size_t rows = std::min(kLanes, to.rows - r);
      const Strip strip(from, to.first_row + r, rows);
      Words square[kLanes];
      for (size_t i = 0; i < kLanes; ++i) {
        square[i] = column + i * per_word < end ? word_at(strip, column + i * per_word) : hn::Zero(kWords);
      }
      transpose(square);
      std::byte* corner = writable(to, kCodes, ((to.first_row + r) * to.stride_bits + column * bits) / 8);
      for (size_t i = 0; i < rows; ++i) store_raw(square[i], kWords, corner + i * (to.stride_bits / 8));
    }
  }
}

/// AWQ's words hold eight rows of one column. Eight columns of them become, by swapping nibbles, words that hold eight
/// columns of one row, for eight times as many rows as a vector has lanes.
void turn_awq_codes(const Panel& from, const Panel& to) {
  const size_t end = to.first_column + to.columns;
  const size_t stride = from.stride_bits / 8;
  for (size_t column = to.first_column; column < end; column += 8 * kLanes) {
    for (size_t r = 0; r < to.rows; r += 8 * kLanes) {
      const size_t rows = std::min(8 * kLanes, to.rows - r);
      Words squares[8][kLanes];
      for (size_t i = 0; i < kLanes; ++i) {
        Words eight[8];
        PINTPOT_UNROLL
        for (size_t j = 0; j < 8; ++j) {
          const std::byte* line =
              from.at(kCodes, std::min(column + 8 * i + j, end - 1) * stride + (to.first_row + r) / 2);
          __builtin_prefetch(line + 8 * kLanes * stride, 0, 2);
          eight[j] = some_words(line, 4 * ceil_div<size_t>(rows, 8));
        }
        PINTPOT_UNROLL
        for (size_t step = 1; step < 8; step *= 2) {
          const Words low = hn::Set(kWords, step == 1 ? 0x0f0f0f0f : step == 2 ? 0x00ff00ff : 0x0000ffff);
          PINTPOT_UNROLL
          for (size_t j = 0; j < 8; ++j) {
            if ((j & step) != 0) continue;
            const Words first = eight[j];
            eight[j] = hn::BitwiseIfThenElse(low, first, hn::ShiftLeftSame(eight[j + step], 4 * step));
            eight[j + step] = hn::BitwiseIfThenElse(low, hn::ShiftRightSame(first, 4 * step), eight[j + step]);
          }
        }
        PINTPOT_UNROLL
        for (size_t j = 0; j < 8; ++j) squares[j][i] = eight[j];
      }
      for (size_t row = 0; row < 8; ++row) {
        Words(&square)[kLanes] = squares[row / 2 + row % 2 * 4];
        transpose(square);
        for (size_t i = 0; 8 * i + row < rows; ++i) {
          store_raw(square[i], kWords,
                    writable(to, kCodes, (to.first_row + r + 8 * i + row) * (to.stride_bits / 8) + column / 2));
        }
      }
    }
  }
}

void turn_codes(const Panel& from, const Panel& to, const uint32_t* order) {
  const size_t bits = to.encoding->layout == Layout::kPlain ? dtype_bits(to.dtype) : to.encoding->bits;
  if (from.encoding->layout == Layout::kAwq && order == nullptr) return turn_awq_codes(from, to);
  const size_t end = to.first_column + to.columns;
  if (bits == 32 || (from.encoding->layout == Layout::kGptq && from.encoding->bits == bits && order == nullptr)) {
    return turn_words(from, to, bits, [&](const Strip& strip, size_t column) PINTPOT_INLINE_LAMBDA {
      strip.fetch(column * bits / 32 + kLanes);
      return strip.words(column * bits / 32);
    });
  }
  if (bits == 16) {
    return turn_words(from, to, bits, [&](const Strip& strip, size_t column) PINTPOT_INLINE_LAMBDA {
      strip.fetch(column + 2 * kLanes, 2);
      strip.fetch(column + 2 * kLanes + 1, 2);
      return hn::Or(strip.halves(column), hn::ShiftLeft<16>(strip.halves(std::min(column + 1, end - 1))));
    });
  }
  turn_words(from, to, bits, [&](const Strip& strip, size_t column) PINTPOT_INLINE_LAMBDA {
    Words word = hn::Zero(kWords);
    for (size_t shift = 0; shift < 32 && column < end; shift += bits, ++column) {
      word = hn::Or(word, hn::ShiftLeftSame(strip.codes(order != nullptr ? order[column] : column), shift));
    }
    return word;
  });
}

/// Sorting reads each line several times and in no order, and lines a power of two apart push each other out of the
/// caches. So as many rows as fit are first copied close together.
void turn_sorted_codes(const Panel& from, const Panel& to, const uint32_t* order, std::span<std::byte> scratch) {
  const size_t lines = ceil_div(from.columns * from.encoding->bits, 32);
  const size_t step = round_down(scratch.size() / lines / 4, kLanes);
  if (from.encoding->layout != Layout::kGptq || step == 0) return turn_codes(from, to, order);
  for (size_t r = 0; r < to.rows; r += step) {
    const Panel part = to.slice_rows(r, std::min(step, to.rows - r));
    const size_t stride = from.stride_bits / 8;
    for (size_t line = 0; line < lines; ++line) {
      const std::byte* words = from.at(kCodes, line * stride + 4 * part.first_row);
      for (size_t byte = 0; byte < 4 * part.rows; byte += 64) __builtin_prefetch(words + 8 * stride + byte);
      std::memcpy(&scratch[4 * line * part.rows], words, 4 * part.rows);
    }
    Panel close = from;
    close.stride_bits = 32 * part.rows;
    close.origins[kCodes] = reinterpret_cast<uintptr_t>(scratch.data()) - 4 * part.first_row;
    turn_codes(close, part, order);
  }
}

void turn_groups(const Panel& from, const Panel& to) {
  const size_t first = to.first_column / to.encoding->group_columns;
  const hn::Rebind<uint8_t, WordTag> bytes;
  for (size_t r = 0; r < to.rows; r += kLanes) {
    const size_t rows = std::min(kLanes, to.rows - r);
    const Strip strip(from, to.first_row + r, rows);
    for (size_t g = 0; g < to.groups; g += kLanes) {
      const size_t groups = std::min(kLanes, to.groups - g);
      Words scales[kLanes];
      Words zeros[kLanes];
      for (size_t i = 0; i < kLanes; ++i) {
        scales[i] = i < groups ? hn::BitCast(kWords, strip.scales(first + g + i)) : hn::Zero(kWords);
        zeros[i] = i < groups ? strip.zeros(first + g + i) : hn::Zero(kWords);
      }
      transpose(scales);
      transpose(zeros);
      with_type(to.encoding->scales.dtype, [&]<class T>(std::type_identity<T>) HWY_ATTR {
        for (size_t i = 0; i < rows; ++i) {
          const uint64_t index = (to.first_row + r + i) * to.groups + first + g;
          store<T>(hn::BitCast(kFloats, scales[i]), writable(to, kScales, index * sizeof(T)), 0, groups);
          if (!to.encoding->zeros) continue;
          hn::StoreN(hn::TruncateTo(bytes, zeros[i]), bytes, reinterpret_cast<uint8_t*>(writable(to, kZeros, index)),
                     groups);
        }
      });
    }
  }
}

void round_to_int8(const Panel& from, const Panel& to, std::span<std::byte> scratch) {
  const size_t height = is_input_major(from.encoding->layout) ? kLanes : 1;
  const size_t width = round_down<size_t>(scratch.size() / height / sizeof(float), 256);
  const hn::Rebind<int8_t, FloatTag> bytes;
  for (size_t r = 0; r < to.rows; r += height) {
    const Panel rows = from.slice_rows(r, std::min(height, to.rows - r));
    float largest[kLanes] = {};
    for (const bool rounds : {false, true}) {
      for (size_t first = 0; first < rows.columns; first += width) {
        const size_t count = std::min(width, rows.columns - first);
        const Matrix values{scratch.data(), DType::kF32, rows.rows, count, round_up(count, kLanes) * sizeof(float)};
        if (!rounds || count < rows.columns) cpu::decode(rows.slice_columns(first, count), values);
        for (size_t i = 0; i < rows.rows; ++i) {
          if (!rounds) {
            Floats most = hn::Set(kFloats, largest[i]);
            for_each_vector(count, [&](size_t k, size_t n) PINTPOT_INLINE_LAMBDA {
              most = hn::Max(most, hn::Abs(load<float>(values.row(i), k, n)));
            });
            largest[i] = hn::ReduceMax(kFloats, most);
            continue;
          }
          const size_t row = rows.first_row + i;
          const Floats factor = hn::Set(kFloats, largest[i] > 0 ? 127 / largest[i] : 0);
          std::byte* codes = writable(to, kCodes, row * to.stride_bits / 8 + to.first_column + first);
          for_each_vector(count, [&](size_t k, size_t n) PINTPOT_INLINE_LAMBDA {
            const auto nearest = hn::NearestInt(hn::Mul(load<float>(values.row(i), k, n), factor));
            store_raw(hn::DemoteTo(bytes, nearest), bytes, codes + k);
          });
          const float scale = largest[i] / 127;
          std::memcpy(writable(to, kScales, row * sizeof(float)), &scale, sizeof scale);
        }
      }
    }
  }
}

/// Row-major codes whose columns are in no order: each goes to its sorted place.
void sort_codes(const Panel& from, const Panel& to, const uint32_t* order) {
  const size_t bits = to.encoding->bits;
  const Groups groups(from);
  for (size_t row = to.first_row; row < to.first_row + to.rows; ++row) {
    const auto* source = reinterpret_cast<const uint8_t*>(codes_at(from, row));
    auto* codes = reinterpret_cast<uint8_t*>(writable(to, kCodes, row * to.stride_bits / 8));
    const auto code = [&](size_t i) -> uint32_t {
      const size_t column = order != nullptr ? order[i] : i;
      return bits == 8 ? source[column] : source[column / 2] >> column % 2 * 4 & 15;
    };
    for (size_t i = 0; i < to.columns; i += 8 / bits) {
      codes[i * bits / 8] = code(i) | (bits == 4 && i + 1 < to.columns ? code(i + 1) << 4 : 0);
    }
    for (size_t g = 0; g < to.groups; g += kLanes) {
      const size_t count = std::min(kLanes, to.groups - g);
      float scales[2 * kLanes];
      float zeros[2 * kLanes];
      groups.read_scales(row, g, count, scales);
      groups.read_zeros(row, g, count, zeros);
      with_type(to.encoding->scales.dtype, [&]<class T>(std::type_identity<T>) HWY_ATTR {
        convert_row<float, T>(scales, writable(to, kScales, (row * to.groups + g) * sizeof(T)), count);
      });
      for (size_t i = 0; i < count; ++i) {
        *writable(to, kZeros, row * to.groups + g + i) = static_cast<std::byte>(static_cast<int>(zeros[i]));
      }
    }
  }
}

}  // namespace

void arrange_rows(const Panel& from, const Panel& to, const uint32_t* order, std::span<std::byte> scratch) {
  if (has_row_scales(*to.encoding)) return round_to_int8(from, to, scratch);
  if (!is_input_major(from.encoding->layout)) return sort_codes(from, to, order);
  if (order != nullptr) {
    turn_sorted_codes(from, to, order, scratch);
  } else {
    turn_codes(from, to, nullptr);
  }
  if (to.groups > 0) turn_groups(from, to);
}

}  // namespace pintpot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pintpot::cpu {

HWY_EXPORT(arrange_rows);

namespace {

constexpr size_t kLine = 64;

/// Where the parts of an arranged panel lie. Two tables of its columns come first, if they are sorted.
struct Parts {
  Parts(const Encoding& form, DType dtype, size_t rows, size_t columns, size_t most_groups)
      : stride(round_up(ceil_div(columns * (form.layout == Layout::kPlain ? dtype_bits(dtype) : form.bits), 8), kLine)),
        codes(form.column_groups ? round_up(2 * (columns + 1) * sizeof(uint32_t), kLine) : 0),
        scales(codes + rows * stride),
        zeros(scales + rows * most_groups * dtype_bytes(form.scales.dtype)),
        end(round_up(zeros + (form.zeros ? rows * most_groups : 0), kLine)) {}

  uint64_t stride, codes, scales, zeros, end;
};

/// Fills in each column's sorted position and the reverse, unless the groups are of uneven sizes.
bool sort_columns(const Panel& stored, uint32_t* positions, uint32_t* order) {
  const size_t size = stored.encoding->group_columns;
  const size_t groups = ceil_div(stored.columns, size);
  uint32_t* counts = order;
  std::fill_n(counts, groups, 0);
  for (size_t column = 0; column < stored.columns; ++column) {
    uint32_t group = 0;
    std::memcpy(&group, stored.at(kColumnGroups, sizeof group * column), sizeof group);
    if (group >= groups || counts[group] == std::min(size, stored.columns - group * size)) return false;
    positions[column] = group * size + counts[group]++;
  }
  for (size_t column = 0; column < stored.columns; ++column) order[positions[column]] = column;
  return true;
}

}  // namespace

Panel arrange(const Panel& stored, const Encoding& form, std::byte* memory, bool continues, const Workers& workers) {
  const size_t size = form.group_columns;
  const size_t first_group = size == 0 ? 0 : stored.first_column / size;
  Panel to;
  static_cast<Rectangle&>(to) = stored;
  to.encoding = &form;
  to.dtype = stored.dtype;
  to.groups = size == 0 ? 0 : ceil_div(stored.first_column + stored.columns, size) - first_group;
  const Parts parts(form, to.dtype, to.rows, to.columns, to.groups);
  to.stride_bits = 8 * parts.stride;
  const auto start = reinterpret_cast<uintptr_t>(memory);
  const uint64_t groups_before = to.first_row * to.groups + first_group;
  const size_t bits = form.layout == Layout::kPlain ? dtype_bits(to.dtype) : form.bits;
  to.origins[kCodes] = start + parts.codes - to.first_row * parts.stride - to.first_column * bits / 8;
  to.origins[kScales] = start + parts.scales - groups_before * dtype_bytes(form.scales.dtype);
  to.origins[kZeros] = start + parts.zeros - groups_before;

  const uint32_t* order = nullptr;
  if (form.column_groups) {
    auto* positions = reinterpret_cast<uint32_t*>(memory);
    uint32_t& is_sorted = positions[2 * to.columns];
    if (!continues) is_sorted = sort_columns(stored, positions, positions + to.columns) ? 1 : 0;
    if (is_sorted == 1) {
      to.positions = positions;
      order = positions + to.columns;
    } else {
      std::memcpy(memory, stored.at(kColumnGroups, 0), to.columns * sizeof(uint32_t));
      to.origins[kColumnGroups] = start;
    }
  }

  // Long runs of each stored line keep the memory streaming.
  const size_t rows = round_up<size_t>(std::min<size_t>(ceil_div(to.rows, workers.pool.size()), 256), 16);
  workers.pool.run(ceil_div(to.rows, rows), [&](size_t share, size_t worker) {
    const size_t count = std::min(rows, to.rows - share * rows);
    HWY_DYNAMIC_DISPATCH(arrange_rows)(stored.slice_rows(share * rows, count), to.slice_rows(share * rows, count),
                                       order, {workers.scratch_of(worker), workers.scratch_bytes_each});
  });
  return to;
}

}  // namespace pintpot::cpu

namespace pintpot {

using namespace cpu;

std::shared_ptr<const Encoding> working_form(const StoredMatrix& matrix, bool int8_matmuls) {
  const Encoding stored = matrix.encoding ? *matrix.encoding : Encoding();
  if (int8_matmuls) {
    if (has_row_scales(stored, matrix.columns)) return nullptr;
    return std::make_shared<Encoding>(
        Encoding{.layout = Layout::kGrouped, .codes = DType::kI8, .group_columns = kWholeRow, .scales = {DType::kF32}});
  }
  if (stored.layout == Layout::kTransposed) {
    return std::make_shared<Encoding>(!stored.scales ? Encoding()
                                                     : Encoding{.layout = Layout::kGrouped,
                                                                .codes = stored.codes,
                                                                .group_columns = stored.group_columns,
                                                                .scales = {stored.scales.dtype}});
  }
  const bool can_sort = stored.column_groups && (stored.bits == 4 || stored.bits == 8) && stored.codebook.empty() &&
                        is_plain_float(stored.scales.dtype) && stored.scale_factor == 1;
  if (!is_input_major(stored.layout) && !can_sort) return nullptr;
  return std::make_shared<Encoding>(Encoding{.layout = Layout::kGrouped,
                                             .codes = stored.codes,
                                             .bits = stored.bits <= 4 ? 4U : 8U,
                                             .group_columns = stored.group_columns,
                                             .scales = {stored.scales.dtype},
                                             .zeros = {stored.codes == DType::kU8 ? DType::kU8 : DType::kI8},
                                             .column_groups = stored.column_groups});
}

uint64_t arranged_bytes(const StoredMatrix& matrix, const Encoding& form, size_t rows, size_t columns) {
  const size_t size = form.group_columns;
  const bool may_straddle = size > 0 && columns < matrix.columns && kColumnRun % size != 0;
  return Parts(form, matrix.dtype, rows, columns, size == 0 ? 0 : ceil_div(columns, size) + (may_straddle ? 1 : 0)).end;
}

}  // namespace pintpot
#endif
