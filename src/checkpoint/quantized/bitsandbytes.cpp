#include <algorithm>
#include <limits>
#include <memory>

#include "checkpoint/quantized/groups.h"
#include "checkpoint/quantized/schemes.h"
#include "util/json.h"

namespace pintpot {
namespace {

/// Every module repeats the same table. So the first is read, and the others are compared with it later.
class SharedTable {
 public:
  explicit SharedTable(size_t size) : size_(size) {}

  std::vector<float> take(Folding& folding, const std::string& name) {
    const StoredTensor table = folding.take(name, {DType::kF32}, {size_}, "bitsandbytes");
    if (!bytes_) bytes_ = std::make_shared<std::string>(folding.read(name, table));
    folding.check_later(name, table, [first = bytes_](std::string_view bytes) {
      if (bytes != *first) throw InputError("it differs from the first module's, which is not supported");
    });
    std::vector<float> values(size_);
    std::memcpy(values.data(), bytes_->data(), bytes_->size());
    return values;
  }

 private:
  size_t size_;
  std::shared_ptr<const std::string> bytes_;
};

Config parse_state(std::string_view bytes, const std::string& source) {
  Json state = parse_json(bytes, source);
  if (!state.is_object()) throw InputError("{} holds no JSON object", source);
  return {std::move(state), source};
}

/// The state may be another module's. All but its offset applies to this one too, as complete_later() checks.
Config read_state(Folding& folding, const std::string& weight, const std::string& name, const StoredTensor& tensor) {
  constexpr uint64_t kMaxBytes = kKiB;
  if (tensor.bytes > kMaxBytes) throw folding.error(name, std::format("is over {}", format_size(kMaxBytes)));
  std::string sizes;
  for (const char* part : {"", ".absmax", ".nested_absmax"}) {
    const StoredTensor* found = folding.find(weight + part);
    sizes += std::format(" {}", found == nullptr ? 0 : found->bytes);
  }
  return parse_state(folding.read_alike(name, tensor, sizes), folding.describe(name));
}

size_t hash_without_offset(const Config& state) {
  Json rest = state.json();
  if (state.has("nested_offset")) rest["nested_offset"] = 0;
  return std::hash<std::string>()(dump_json(rest));
}

/// Each matrix has its own offset, stored between the weights, so it is read after the download.
void complete_later(Folding& folding, const std::string& name, const StoredTensor& tensor, const Config& assumed,
                    std::shared_ptr<Encoding> encoding) {
  folding.check_later(name, tensor,
                      [encoding = std::move(encoding), hash = hash_without_offset(assumed)](std::string_view bytes) {
                        const Config state = parse_state(bytes, "it");
                        if (hash_without_offset(state) != hash) throw unlike_its_kind();
                        encoding->scale_offset = static_cast<float>(state.get("nested_offset", 0.0));
                      });
}

/// The codes are one run of bytes, under whatever type bnb_4bit_quant_storage gave them.
Shape shape_of(const Config& state, const StoredTensor& codes) {
  const auto extents = state.get<std::vector<int64_t>>("shape");
  const Shape shape(extents.begin(), extents.end());
  const bool is_matrix = shape.size() >= 2 && shape.size() <= kMaxTensorRank && std::ranges::min(extents) > 0;
  const std::optional<uint64_t> count = is_matrix ? tensor_bytes(DType::kU8, shape) : std::nullopt;
  if (!count || ceil_div(*count, 2) != codes.bytes) {
    throw state.error("shape", std::format("is not that of a matrix with {} bytes of codes", codes.bytes));
  }
  return shape;
}

void fold_4_bits(Folding& folding, const std::string& type) {
  const std::string state_suffix = ".quant_state.bitsandbytes__" + type;
  SharedTable codebook(16);
  SharedTable scale_codebook(256);
  for (const std::string& name : folding.stems(state_suffix)) {
    const StoredTensor stored_state = folding.take(name + state_suffix, {DType::kU8});
    const Config state = read_state(folding, name, name + state_suffix, stored_state);
    const StoredTensor codes = folding.take(name, {});
    const Shape shape = shape_of(state, codes);
    Encoding encoding{.name = type,
                      .layout = Layout::kGrouped,
                      .bits = 4,
                      .codebook = codebook.take(folding, name + ".quant_map"),
                      .row_alignment = 0,
                      .group_columns = state.count("blocksize")};
    const uint64_t blocks = ceil_div(element_count(shape), encoding.group_columns);
    const bool is_nested = state.has("nested_offset");
    encoding.scales = plane_of(folding.take(name + ".absmax", {is_nested ? DType::kU8 : DType::kF32}, {blocks},
                                            std::format("a block size of {}", encoding.group_columns)));
    if (is_nested) {
      encoding.scale_codebook = scale_codebook.take(folding, name + ".nested_quant_map");
      encoding.outer_group = state.count("nested_blocksize");
      encoding.scale_offset = std::numeric_limits<float>::quiet_NaN();
      encoding.outer_scales =
          plane_of(folding.take(name + ".nested_absmax", {DType::kF32}, {ceil_div(blocks, encoding.outer_group)},
                                std::format("a nested block size of {}", encoding.outer_group)));
    }
    const DType dtype = float_type(state.get<std::string>("dtype", "")).value_or(DType::kF16);
    complete_later(folding, name + state_suffix, stored_state, state,
                   folding.add(name, codes, shape, dtype, std::move(encoding)));
  }
}

void fold_8_bits(Folding& folding) {
  for (const std::string& module : folding.stems(".SCB")) {
    const StoredTensor codes = folding.take_matrix(module + ".weight", {DType::kI8});
    Encoding encoding{.name = "int8", .codes = DType::kI8, .scale_factor = 1.0F / 127};
    take_scales(folding, module + ".SCB", codes.shape, {}, encoding);
    if (const std::string format = module + ".weight_format"; folding.find(format) != nullptr) {
      folding.expect_zeros(format, folding.take(format, {}), "only the layout \"row\" (0) is supported");
    }
    folding.add(module + ".weight", codes, codes.shape, DType::kF16, std::move(encoding));
    folding.note_rounded_activations();
  }
}

}  // namespace

void fold_bitsandbytes(const Config& /*settings*/, Folding& folding) {
  fold_4_bits(folding, "nf4");
  fold_4_bits(folding, "fp4");
  fold_8_bits(folding);
}

}  // namespace pintpot
