#include "backends/cuda/panels.h"

#include <stdexcept>

namespace pintpot::cuda {
namespace {

/// A panel of whole rows lies as in its file. An arranged run of columns has rows and groups of its own.
PlaneRanges ranges_in(const Panel& panel) {
  const Encoding& e = *panel.encoding;
  const StoredMatrix matrix{panel.dtype, 0, panel.columns, 0, 0, {std::shared_ptr<void>(), &e}};
  PlaneRanges ranges = ranges_of(matrix, panel);
  if (panel.origins[kColumnGroups] == 0) ranges[kColumnGroups] = {};
  if (e.interleaved_rows > 0 || e.row_alignment == 0 || e.layout > Layout::kGrouped) return ranges;

  const auto rows_of = [&](uint64_t stride, uint64_t before) {
    return PlaneRange{.bytes = panel.rows * stride, .skipped = panel.first_row * stride + before};
  };
  const size_t bits = e.layout == Layout::kPlain ? dtype_bits(panel.dtype) : e.bits;
  ranges[kCodes] = rows_of(panel.stride_bits / 8, panel.first_column * bits / 8);
  for (const auto& [index, plane] : {std::pair(kScales, e.scales), std::pair(kZeros, e.zeros)}) {
    if (!plane || e.group_rows > 1 || plane.dtype == DType::kI32) continue;
    const size_t size = dtype_bytes(plane.dtype);
    ranges[index] = rows_of(panel.groups * size, panel.first_column / e.group_columns * size);
  }
  return ranges;
}

bool has_runs(const GpuPanel& panel) {
  if (panel.columns % kRun != 0 || panel.stride_bits % 16 != 0 || panel.origins[kColumnGroups] != 0) return false;
  if (panel.layout != Layout::kGrouped) return true;
  const bool has_one_group = !panel.runs_on && panel.group_columns >= panel.first_column + panel.columns;
  return panel.bits >= 3 && panel.bits != 7 && (panel.group_columns % kRun == 0 || has_one_group);
}

}  // namespace

GpuPanel describe(const Panel& panel) {
  const Encoding& e = *panel.encoding;
  const auto small = [](size_t number) { return static_cast<uint32_t>(std::min<size_t>(number, INT32_MAX)); };
  GpuPanel described{.stride_bits = panel.stride_bits,
                     .first_row = small(panel.first_row),
                     .rows = small(panel.rows),
                     .first_column = small(panel.first_column),
                     .columns = small(panel.columns),
                     .groups = small(panel.groups),
                     .group_columns = small(e.group_columns),
                     .group_rows = small(e.group_rows),
                     .outer_group = small(e.outer_scales ? e.outer_group : 0),
                     .interleaved_rows = small(e.interleaved_rows),
                     .bits = small(e.bits),
                     .block_bytes = small(block_size(e.layout).bytes),
                     .scale_factor = e.scale_factor,
                     .scale_offset = e.scale_offset,
                     .zero = e.zero,
                     .dtype = panel.dtype,
                     .codes = e.codes,
                     .scales = e.scales.dtype,
                     .zeros = e.zeros.dtype,
                     .layout = e.layout,
                     .runs_on = e.row_alignment == 0};
  std::ranges::copy(panel.origins, described.origins);
  described.positions = panel.positions;
  if (!e.codebook.empty()) described.codebook = panel.codebooks;
  if (!e.scale_codebook.empty()) {
    described.scale_codebook = panel.codebooks + round_up(e.codebook.size(), kPlaneAlignment / sizeof(float));
  }
  described.has_runs = has_runs(described);
  return described;
}

Panel send(Gpu& gpu, Stream stream, const Panel& panel, std::span<std::byte>& room) {
  const auto place = [&]<class T>(const T* from, uint64_t count) -> const T* {
    if (from == nullptr || count == 0) return nullptr;
    const uint64_t bytes = count * sizeof(T);
    if (round_up(bytes, kPlaneAlignment) > room.size()) throw std::logic_error("a panel is larger than was planned");
    std::byte* to = room.data();
    gpu.copy(stream, to, reinterpret_cast<const std::byte*>(from), bytes);
    room = room.subspan(round_up(bytes, kPlaneAlignment));
    return reinterpret_cast<const T*>(to);
  };
  const Encoding& e = *panel.encoding;
  Panel sent = panel;
  const PlaneRanges ranges = ranges_in(panel);
  for (size_t plane = 0; plane < kPlaneCount; ++plane) {
    const auto& [file, offset, bytes, skipped] = ranges[plane];
    const std::byte* to = place(panel.at(static_cast<PlaneIndex>(plane), skipped), bytes);
    sent.origins[plane] = to == nullptr ? 0 : reinterpret_cast<uintptr_t>(to) - skipped;
  }
  sent.positions = place(panel.positions, panel.columns);
  sent.codebooks = reinterpret_cast<const float*>(room.data());
  place(e.codebook.data(), e.codebook.size());
  place(e.scale_codebook.data(), e.scale_codebook.size());
  return sent;
}

GpuPanel draft_at(const std::byte* memory, const DraftLayout& layout) {
  static_assert(DraftLayout::kGroup == kRun);
  const auto [rows, columns, bits] = layout;
  const auto start = reinterpret_cast<uintptr_t>(memory);
  GpuPanel panel{.origins = {start, start + layout.code_bytes()},
                 .stride_bits = layout.groups() * kRun * bits,
                 .rows = static_cast<uint32_t>(rows),
                 .columns = static_cast<uint32_t>(columns),
                 .groups = static_cast<uint32_t>(layout.groups()),
                 .group_columns = kRun,
                 .bits = static_cast<uint32_t>(bits),
                 .zero = static_cast<float>(1U << (bits - 1)),
                 .scales = DType::kBF16,
                 .layout = Layout::kGrouped};
  panel.has_runs = has_runs(panel);
  return panel;
}

}  // namespace pintpot::cuda
