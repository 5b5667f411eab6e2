#include "convert/calibrate/gptq_matrix.h"

#include "backends/cpu/rowwise.h"
#include "tensor/encoding.h"
#include "util/json.h"

namespace pintpot {
namespace {

constexpr size_t kWordBits = 32;

/// Packs `count` codes, lowest bits first, into words that lie `stride` apart.
void pack(size_t count, size_t bits, const auto& code_at, uint32_t* words, size_t stride) {
  uint64_t pending = 0;
  size_t filled = 0;
  for (size_t i = 0; i < count; ++i) {
    pending |= static_cast<uint64_t>(code_at(i)) << filled;
    filled += bits;
    if (filled < kWordBits) continue;
    *words = static_cast<uint32_t>(pending);
    words += stride;
    pending >>= kWordBits;
    filled -= kWordBits;
  }
}

}  // namespace

GptqSettings::GptqSettings(const GptqOptions& options)
    : bits(options.bits.get()), group_size(options.group_size.get()), damping(options.damp_percent.get()) {}

Json GptqSettings::json() const {
  return {{"quant_method", "gptq"},
          {"checkpoint_format", "gptq"},
          {"bits", bits},
          {"group_size", group_size},
          {"sym", true},
          {"desc_act", false},
          {"damp_percent", damping}};
}

GptqMatrix::GptqMatrix(const GptqSettings& settings, const Shape& shape, uint32_t file, uint64_t offset)
    : rows_(shape[0]),
      columns_(shape[1]),
      bits_(settings.bits),
      group_columns_(settings.group_size < 0 ? columns_ : settings.group_size) {
  if (rows_ * bits_ % kWordBits != 0 || columns_ * bits_ % kWordBits != 0) {
    throw InputError("GPTQ packs codes into words of 32 bits, which the shape {} does not fill at {} bits",
                     format_shape(shape), bits_);
  }
  const auto next = [&](DType dtype, const Shape& extents) {
    const uint64_t size = element_count(extents) * dtype_bytes(dtype);
    return StoredTensor{dtype, extents, file, std::exchange(offset, offset + size), size};
  };
  const size_t group_count = ceil_div(columns_, group_columns_);
  codes_ = next(DType::kI32, {columns_ * bits_ / kWordBits, rows_});
  zeros_ = next(DType::kI32, {group_count, rows_ * bits_ / kWordBits});
  column_groups_ = next(DType::kI32, {columns_});
  scales_ = next(DType::kF16, {group_count, rows_});
}

uint64_t GptqMatrix::bytes() const { return round_up(scales_.offset + scales_.bytes - offset(), kIoAlignment); }

StoredTensor GptqMatrix::as_weight(DType dtype) const {
  return {dtype,
          {rows_, columns_},
          codes_.file,
          codes_.offset,
          codes_.bytes,
          std::make_shared<Encoding>(Encoding{.name = "gptq",
                                              .layout = Layout::kGptq,
                                              .bits = bits_,
                                              .group_columns = group_columns_,
                                              .scales = {scales_.dtype, scales_.file, scales_.offset},
                                              .zeros = {zeros_.dtype, zeros_.file, zeros_.offset},
                                              .zeros_less_one = true})};
}

void GptqMatrix::add_tensors(std::string_view module, RecipeMap& tensors) const {
  tensors.emplace(std::format("{}.qweight", module), codes_);
  tensors.emplace(std::format("{}.qzeros", module), zeros_);
  tensors.emplace(std::format("{}.g_idx", module), column_groups_);
  tensors.emplace(std::format("{}.scales", module), scales_);
}

void GptqMatrix::put_constants(std::byte* image) const {
  pack(groups() * rows_, bits_, [&](size_t) { return (1U << (bits_ - 1)) - 1; }, in_image<uint32_t>(zeros_, image), 1);
  for (size_t c = 0; c < columns_; ++c) in_image<uint32_t>(column_groups_, image)[c] = c / group_columns_;
}

void GptqMatrix::put_scales(size_t group, size_t first_row, std::span<float> scales, std::byte* image) const {
  const Matrix all{in_image<std::byte>(scales_, image), DType::kF16, groups(), rows_, rows_ * dtype_bytes(DType::kF16)};
  cpu::convert(Matrix::of(scales), all.slice_rows(group, 1).slice_columns(first_row, scales.size()));
}

void GptqMatrix::put_codes(size_t row, const uint8_t* codes, std::span<const uint32_t> places, std::byte* image) const {
  pack(columns_, bits_, [&](size_t c) { return codes[places[c]]; }, in_image<uint32_t>(codes_, image) + row, rows_);
}

}  // namespace pintpot
