#include <algorithm>
#include <utility>

#include "checkpoint/quantized/groups.h"
#include "checkpoint/quantized/schemes.h"
#include "util/json.h"
#include "util/strings.h"

namespace pintpot {
namespace {

/// The `weights` of one of the config_groups.
struct Variant {
  size_t bits;
  bool is_float;
  bool is_symmetric;
  Group group;
};

void require_known_format(const Config& settings) {
  require_layout(settings, "format",
                 {"pack-quantized", "int-quantized", "float-quantized", "naive-quantized", "mxfp4-pack-quantized",
                  "mxfp8-quantized", "mixed-precision", "dense"});
}

/// A rotation that was multiplied into the weights needs nothing more; one of activations would.
void refuse_online_transforms(const Config& settings) {
  const Json leaves = settings.get("transform_config", Config()).json().flatten();
  for (const auto& [path, value] : leaves.items()) {
    if (path.ends_with("/location") && value != "weight_input" && value != "weight_output") {
      throw settings.error("transform_config", "rotates activations, which is not supported");
    }
  }
}

Group group_of(const Config& weights) {
  require_layout(weights, "strategy", {"tensor", "channel", "group", "block"});
  const char* implied = weights.is_set("group_size") ? "group" : "tensor";
  const std::string strategy = ascii_lower(weights.get<std::string>("strategy", implied));
  if (strategy == "block") return block_of(weights, "block_structure");
  if (strategy == "group") return {1, group_size(weights, "group_size")};
  return {strategy == "channel" ? 1 : kWhole, kWhole};
}

std::vector<Variant> read_variants(const Config& settings, Folding& folding) {
  std::vector<Variant> variants;
  const Config groups = settings.get("config_groups", Config());
  for (const auto& [name, _] : groups.json().items()) {
    const auto scheme = groups.get<Config>(name);
    require_known_format(scheme);
    if (scheme.is_set("input_activations") || scheme.is_set("output_activations")) folding.note_rounded_activations();
    const auto weights = scheme.find<Config>("weights");
    if (!weights) continue;
    variants.push_back({.bits = weights->count("num_bits", 8),
                        .is_float = weights->get<std::string>("type", "int") == "float",
                        .is_symmetric = weights->get("symmetric", true),
                        .group = group_of(*weights)});
    if (variants.back().bits > 8) throw weights->error("num_bits", "should be at most 8");
  }
  return variants;
}

/// A module's tensors identify its variant, so the config's targets need not be matched.
const Variant& variant_of(const std::vector<Variant>& variants, const Folding& folding, const std::string& module,
                          const StoredTensor& codes, const Shape& shape) {
  const Variant* best = nullptr;
  int best_score = -1;
  for (const Variant& variant : variants) {
    const bool is_packed = codes.dtype == DType::kI32;
    if (variant.is_float == (is_packed || codes.dtype == DType::kI8)) continue;
    if (is_packed && ceil_div(shape[1] * variant.bits, 32) != codes.shape[1]) continue;
    const int score =
        2 * static_cast<int>(scales_fit(folding.find(module + ".weight_scale")->shape, shape, variant.group)) +
        static_cast<int>(variant.is_symmetric == (folding.find(module + ".weight_zero_point") == nullptr));
    if (score > std::exchange(best_score, std::max(score, best_score))) best = &variant;
  }
  if (best != nullptr) return *best;
  throw folding.error(module, std::format("holds {} codes {} for a matrix {}, which fits none of the config_groups",
                                          dtype_name(codes.dtype), format_shape(codes.shape), format_shape(shape)));
}

Shape take_shape(Folding& folding, const std::string& name, const StoredTensor& codes) {
  const StoredTensor tensor = folding.take(name, {DType::kI64, DType::kI32}, {2}, "a matrix");
  const std::string bytes(
      folding.read_alike(name, tensor, std::format("{} {}", format_shape(codes.shape), tensor.bytes)));
  folding.check_later(name, tensor, [hash = std::hash<std::string_view>()(bytes)](std::string_view own) {
    if (std::hash<std::string_view>()(own) != hash) throw unlike_its_kind();
  });
  const Shape shape = tensor.dtype == DType::kI64 ? Shape{element<uint64_t>(bytes, 0), element<uint64_t>(bytes, 1)}
                                                  : Shape{element<uint32_t>(bytes, 0), element<uint32_t>(bytes, 1)};
  if (shape[0] != codes.shape[0] || shape[1] == 0 || shape[1] > 32 * codes.shape[1]) {
    throw folding.error(name,
                        std::format("is {}, but the codes are {}", format_shape(shape), format_shape(codes.shape)));
  }
  return shape;
}

void take_zero_points(Folding& folding, const std::string& name, const Shape& shape, const Variant& variant,
                      Encoding& encoding) {
  if (variant.is_float || variant.is_symmetric) {
    if (folding.find(name) == nullptr) return;
    folding.expect_zeros(name, folding.take(name, {}), "it is not zero, though the settings say symmetric");
  } else if (encoding.codes == DType::kI8) {
    const StoredTensor zeros = folding.take(name, {DType::kI8});
    if (!scales_fit(zeros.shape, shape, variant.group)) throw folding.error(name, "differs in shape from the scales");
    encoding.zeros = plane_of(zeros);
  } else if (variant.group.rows == 1) {
    // Packed like the codes, with the same offset.
    const Shape packed{ceil_div(shape[0] * variant.bits, 32), ceil_div(shape[1], encoding.group_columns)};
    encoding.zeros = plane_of(folding.take(name, {DType::kI32}, packed, describe(variant.group)));
    encoding.zero = 0;
  } else {
    const StoredTensor stored = folding.take(name, {DType::kI8});
    if (stored.bytes != 1) throw folding.error(name, "is for blocks of packed codes, which is not supported");
    const auto zero = static_cast<float>(element<int8_t>(folding.read(name, stored), 0));
    if (zero < -encoding.zero || zero >= encoding.zero) throw folding.error(name, "is out of the codes' range");
    encoding.zero += zero;
  }
}

void fold_mxfp4_module(Folding& folding, const std::string& module) {
  const StoredTensor codes = folding.take_matrix(module + ".weight_packed", {DType::kU8});
  const Shape shape{codes.shape[0], 2 * codes.shape[1]};
  const StoredTensor scales = folding.take(module + ".weight_scale", {DType::kU8, DType::kF8E8M0},
                                           {shape[0], ceil_div(shape[1], 32)}, "a group size of 32");
  folding.add(module + ".weight", codes, shape, DType::kBF16, mxfp4_encoding(scales));
}

void fold_module(Folding& folding, const std::string& module, const std::vector<Variant>& variants) {
  const StoredTensor* packed = folding.find(module + ".weight_packed");
  if (packed != nullptr && packed->dtype == DType::kU8) return fold_mxfp4_module(folding, module);
  const bool is_packed = packed != nullptr;
  const StoredTensor codes =
      is_packed ? folding.take_matrix(module + ".weight_packed", {DType::kI32})
                : folding.take_matrix(module + ".weight", {DType::kI8, DType::kF8E4M3, DType::kF8E5M2});
  const Shape shape = is_packed ? take_shape(folding, module + ".weight_shape", codes) : codes.shape;
  const Variant& variant = variant_of(variants, folding, module, codes, shape);

  Encoding encoding{.name = variant.is_float ? "fp8" : std::format("int{}", is_packed ? variant.bits : 8),
                    .codes = is_packed ? DType::kU8 : codes.dtype};
  if (is_packed) {
    encoding.bits = variant.bits;
    encoding.row_alignment = sizeof(int32_t);
    encoding.zero = static_cast<float>(1U << (variant.bits - 1));
  }
  take_scales(folding, module + ".weight_scale", shape, variant.group, encoding);
  take_zero_points(folding, module + ".weight_zero_point", shape, variant, encoding);
  if (const std::string order = module + ".weight_g_idx"; folding.find(order) != nullptr) {
    take_column_groups(folding, order, shape[1], true, encoding);
  }
  const DType dtype = is_plain_float(encoding.scales.dtype) ? encoding.scales.dtype : DType::kBF16;
  folding.add(module + ".weight", codes, shape, dtype, std::move(encoding));
}

}  // namespace

void fold_compressed_tensors(const Config& settings, Folding& folding) {
  require_known_format(settings);
  require_layout(settings.get("sparsity_config", Config()), "format", {"dense"});
  refuse_online_transforms(settings);
  const std::vector<Variant> variants = read_variants(settings, folding);
  folding.drop_activation_scales();
  for (const std::string& module : folding.stems(".weight_scale")) fold_module(folding, module, variants);
  for (const std::string& module : folding.stems(".weight_packed")) {
    throw folding.error(module + ".weight_scale", "is missing");
  }
}

}  // namespace pintpot
