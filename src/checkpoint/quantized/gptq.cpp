#include <algorithm>
#include <map>

#include "checkpoint/quantized/groups.h"
#include "checkpoint/quantized/schemes.h"
#include "util/strings.h"

namespace pintpot {
namespace {

/// The settings that GPTQModel's `dynamic` can change for some modules. 0 means that each module's tensors decide.
struct GptqVariant {
  size_t bits = 0;
  size_t group_columns = 0;
  bool is_symmetric = true;
  bool has_act_order = false;
};

bool is_gptq_width(size_t bits) { return bits == 8 || (bits >= 2 && bits <= 4); }

GptqVariant read_variant(const Config& settings, const GptqVariant& usual) {
  const std::string_view bits = spelling_in(settings, {"bits", "wbits", "w_bit"});
  const std::string_view size = spelling_in(settings, {"group_size", "groupsize", "q_group_size"});
  const GptqVariant variant{
      .bits = settings.has(bits) ? settings.count(bits, 0) : usual.bits,
      .group_columns = settings.has(size) ? group_size(settings, size, 0) : usual.group_columns,
      .is_symmetric = settings.get("sym", usual.is_symmetric),
      .has_act_order = settings.get("desc_act", usual.has_act_order) && !settings.get("static_groups", false)};
  if (variant.bits != 0 && !is_gptq_width(variant.bits)) {
    throw settings.error(bits, "is not supported; pintpot reads 2, 3, 4 and 8");
  }
  return variant;
}

std::vector<GptqVariant> read_variants(const Config& settings) {
  std::vector<GptqVariant> variants{read_variant(settings, {})};
  const Config dynamic = settings.get("dynamic", Config());
  for (const auto& [pattern, changes] : dynamic.json().items()) {
    if (changes.is_object()) variants.push_back(read_variant(dynamic.get<Config>(pattern), variants.front()));
  }
  return variants;
}

/// A module's shapes identify its variant, so no pattern need be matched. If none fits, it returns the first, which is
/// then refused.
GptqVariant variant_of(const std::vector<GptqVariant>& variants, const Folding& folding, const std::string& module,
                       const Shape& codes) {
  const std::string name = module + ".qzeros";
  if (folding.find(name) == nullptr) throw folding.error(name, "is missing");
  const Shape& zeros = folding.find(name)->shape;
  const auto completed = [&](GptqVariant variant) {
    if (variant.bits == 0) variant.bits = zeros.size() == 2 ? zeros[1] * 32 / codes[1] : 0;
    if (!is_gptq_width(variant.bits) || zeros.size() != 2) {
      throw folding.error(name, std::format("has the shape {}, which is not GPTQ's of 2, 3, 4 or 8 bits for codes {}",
                                            format_shape(zeros), format_shape(codes)));
    }
    if (variant.group_columns == 0) variant.group_columns = implied_group_size(codes[0] * 32 / variant.bits, zeros[0]);
    return variant;
  };
  const auto fits = [&](const GptqVariant& stated) {
    const GptqVariant variant = completed(stated);
    const uint64_t columns = codes[0] * 32 / variant.bits;
    return zeros == Shape{ceil_div(columns, std::min<uint64_t>(variant.group_columns, columns)),
                          ceil_div(codes[1] * variant.bits, 32)};
  };
  const auto found = std::ranges::find_if(variants, fits);
  GptqVariant chosen = completed(found == variants.end() ? variants.front() : *found);
  for (const GptqVariant& other : variants) chosen.has_act_order |= other.has_act_order && fits(other);
  return chosen;
}

/// Symmetric zero points all equal the middle code, so one group shows whether they are stored minus one, as in v1.
/// Returns nothing if they are not symmetric.
std::optional<bool> are_stored_less_one(std::string_view bytes, size_t count, size_t bits) {
  const auto are_all = [&](unsigned value) {
    for (size_t bit = 0; bit < count * bits; ++bit) {
      if ((element<uint8_t>(bytes, bit / 8) >> (bit % 8) & 1U) != (value >> (bit % bits) & 1U)) return false;
    }
    return true;
  };
  const unsigned middle = 1U << (bits - 1);
  if (are_all(middle)) return false;
  return are_all(middle - 1) ? std::optional(true) : std::nullopt;
}

/// AutoGPTQ gives every module a bias, which is zero if the model has none. One layer decides for all.
void drop_zero_biases(Folding& folding, const std::vector<std::string>& modules) {
  if (!std::ranges::all_of(modules, [&](const std::string& module) { return folding.find(module + ".bias"); })) return;
  std::map<std::string, bool> is_zero;
  for (const std::string& module : modules) {
    const std::string name = module + ".bias";
    // Models that were renamed into Llama's form declare a bias for o_proj, and keep it at zero.
    if (folding.config().is_set(module.find(".mlp.") == std::string::npos ? "attention_bias" : "mlp_bias")) continue;
    const auto [role, is_new] = is_zero.try_emplace(module.substr(module.rfind('.') + 1));
    if (is_new) role->second = folding.read(name, *folding.find(name)).find_first_not_of('\0') == std::string::npos;
    if (role->second) folding.expect_zeros(name, folding.take(name, {}), "it is not zero, as the first layer's is");
  }
}

}  // namespace

void fold_gptq(const Config& settings, Folding& folding) {
  for (const char* key : {"checkpoint_format", "format"}) require_layout(settings, key, {"gptq", "gptq_v2"});
  if (settings.is_set("is_marlin_format"))
    throw settings.error("is_marlin_format", "is a layout that is not supported");
  for (const char* key : {"rotation", "adapter"}) {
    if (settings.is_set(key)) throw settings.error(key, "is not supported");
  }
  const bool is_labelled_v1 =
      ascii_lower(settings.get<std::string>(spelling_in(settings, {"checkpoint_format", "format"}), "gptq")) == "gptq";
  const std::vector<GptqVariant> variants = read_variants(settings);
  const std::vector<std::string> modules = folding.stems(".qweight");

  // Published configs often have desc_act wrong, and the libraries follow g_idx. So the first g_idx decides.
  std::optional<bool> first_is_shuffled;
  // The format's label can be wrong too, so the first symmetric module decides.
  std::optional<bool> symmetric_is_v1;
  for (const std::string& module : modules) {
    const StoredTensor codes = folding.take_matrix(module + ".qweight", {DType::kI32});
    const GptqVariant variant = variant_of(variants, folding, module, codes.shape);
    const std::string order_name = module + ".g_idx";
    const StoredTensor* order = folding.find(order_name);
    Shape shape{codes.shape[1], codes.shape[0] * 32 / variant.bits};
    // The last word of codes need not be full.
    if (order != nullptr && ceil_div(element_count(order->shape) * variant.bits, 32) == codes.shape[0]) {
      shape[1] = element_count(order->shape);
    }

    Encoding encoding{.name = std::format("gptq{}", variant.bits),
                      .layout = Layout::kGptq,
                      .bits = variant.bits,
                      .zeros_less_one = is_labelled_v1};
    StoredTensor zeros = take_input_major_groups(folding, module, shape, {.columns = variant.group_columns}, encoding);
    if (variant.is_symmetric) {
      zeros.bytes /= zeros.shape[0];
      const std::string name = module + ".qzeros";
      if (!symmetric_is_v1) {
        symmetric_is_v1 =
            are_stored_less_one(folding.read(name, zeros), shape[0], variant.bits).value_or(is_labelled_v1);
      }
      encoding.zeros_less_one = *symmetric_is_v1;
      folding.check_later(
          name, zeros, [rows = shape[0], bits = variant.bits, is_v1 = *symmetric_is_v1](std::string_view bytes) {
            if (are_stored_less_one(bytes, rows, bits).value_or(is_v1) == is_v1) return;
            throw InputError("its zero points are GPTQ v{}'s, unlike the first module's", is_v1 ? 2 : 1);
          });
    }
    if (order != nullptr) {
      if (!first_is_shuffled && encoding.group_columns < shape[1]) {
        first_is_shuffled = is_shuffled(folding.read(order_name, *order), encoding.group_columns);
      }
      take_column_groups(folding, order_name, shape[1], variant.has_act_order || first_is_shuffled == true, encoding);
    } else if (variant.has_act_order && encoding.group_columns < shape[1]) {
      throw folding.error(order_name, "is missing, and desc_act calls for it");
    }
    folding.add(module + ".weight", codes, shape, encoding.scales.dtype, encoding);
  }
  drop_zero_biases(folding, modules);
}

}  // namespace pintpot
