#include "checkpoint/quantized/quantization.h"

#include <algorithm>
#include <array>

#include "checkpoint/quantized/folding.h"
#include "checkpoint/quantized/schemes.h"
#include "os/memory.h"
#include "util/json.h"
#include "util/strings.h"

namespace pintpot {
namespace {

struct Scheme {
  std::string_view method;
  void (*fold)(const Config&, Folding&);
};

constexpr auto kSchemes = std::to_array<Scheme>({
    {"auto-round", fold_auto_round},
    {"awq", fold_awq},
    {"bitsandbytes", fold_bitsandbytes},
    {"compressed-tensors", fold_compressed_tensors},
    {"fbgemm_fp8", fold_fp8},
    {"fp8", fold_fp8},
    {"gptq", fold_gptq},
    {"modelopt", fold_modelopt},
    {"mxfp4", fold_mxfp4},
    {"mxfp8", fold_fp8},
});

Config read_if_present(Repository& repository, const std::string& name) {
  const std::optional<Path> path = repository.fetch_if_present(name);
  return path ? Config(*path) : Config();
}

/// Whether the tensor holds quantized codes. In a plain model, only masks and positions are integers.
bool is_packed(const std::string& name, const StoredTensor& tensor) {
  const bool is_narrow =
      !is_plain_float(tensor.dtype) && tensor.dtype != DType::kBool && dtype_bits(tensor.dtype) <= 32;
  return is_narrow && tensor.shape.size() >= 2 && !name.ends_with("bias") && !name.ends_with("_ids");
}

bool is_part_of_packing(std::string_view name) {
  constexpr auto kEndings = std::to_array<std::string_view>(
      {".scales", "_scales", ".qzeros", ".qweight", ".SCB", ".absmax", ".weight_scale", ".weight_scale_2", "_scale_inv",
       ".scale_weight", ".weight._scale", "_global_scale", ".pre_quant_scale"});
  return std::ranges::any_of(kEndings, [&](std::string_view ending) { return name.ends_with(ending); });
}

Config stated_settings(const Config& config) {
  for (const Config& place : {config, config.get("text_config", Config())}) {
    // compressed-tensors once had a key of its own.
    for (const char* key : {"quantization_config", "compression_config"}) {
      if (place.is_set(key)) return place.get<Config>(key);
    }
  }
  return {};
}

/// Some quantizers keep some or all of their settings in a separate file.
Config with_own_file(const Config& settings, Repository& repository) {
  for (const char* name : kQuantizationFiles) {
    Config own = read_if_present(repository, name);
    if (own.json().empty()) continue;
    if (settings.json().empty()) return own;
    Json joined = own.json();
    joined.update(settings.json());
    return {std::move(joined), std::format("{} with {}", settings.source(), name)};
  }
  return settings;
}

/// Without a quant_method, the method is inferred from the tensors. Empty if that fails too.
std::string method_of(const Config& settings, const Folding& folding) {
  if (const auto method = settings.find<std::string>("quant_method")) {
    return *method == "intel/auto-round" ? "auto-round" : ascii_lower(*method);
  }
  if (settings.get("quantization", settings).has("quant_algo")) return "modelopt";
  if (const auto modules = folding.stems(".qweight"); !modules.empty()) {
    // GPTQ packs along the inputs, and so has a column of codes for each column of scales.
    const Shape& codes = folding.find(modules[0] + ".qweight")->shape;
    const StoredTensor* scales = folding.find(modules[0] + ".scales");
    const bool packs_outputs =
        scales != nullptr && codes.size() == 2 && scales->shape.size() == 2 && scales->shape[1] == 8 * codes[1];
    return packs_outputs || settings.has("zero_point") ? "awq" : "gptq";
  }
  const auto has = [&](const char* suffix) { return !folding.stems(suffix).empty(); };
  if (has(".absmax") || has(".SCB")) return "bitsandbytes";
  if (has("_proj_blocks")) return "mxfp4";
  return has("_scale_inv") ? "fp8" : "";
}

/// MLX states no method. Its codes are the words of a `weight`, beside `scales`.
void refuse_mlx(const Folding& folding) {
  for (const std::string& module : folding.stems(".scales")) {
    const StoredTensor* codes = folding.find(module + ".weight");
    if (codes == nullptr || codes->dtype != DType::kU32) continue;
    throw folding.error(module + ".weight",
                        "is quantized by MLX, which is not supported. Use the model that it was made from, or the "
                        "result of `mlx_lm.convert --dequantize`");
  }
}

/// A leftover part of a quantized module would be run or copied as a weight. A model with no quantization settings and
/// no codes may name its tensors freely.
void refuse_leftovers(const TensorMap& tensors, const Folding& folding, bool is_stated) {
  const auto codes =
      std::ranges::find_if(tensors, [](const auto& entry) { return is_packed(entry.first, entry.second); });
  const auto part = std::ranges::find_if(tensors, [](const auto& entry) { return is_part_of_packing(entry.first); });
  if (codes != tensors.end() && (is_stated || part != tensors.end())) {
    throw folding.error(codes->first, std::format("is packed as {} in a way that is not supported, or lacks its scales",
                                                  dtype_name(codes->second.dtype)));
  }
  if (part != tensors.end() && is_stated) {
    throw folding.error(part->first, "belongs to a kind of quantization that is not supported");
  }
}

const Scheme& find_scheme(const Config& settings, std::string_view method) {
  for (const Scheme& scheme : kSchemes) {
    if (scheme.method == method) return scheme;
  }
  throw settings.error("quant_method",
                       std::format("is not supported; pintpot reads {}", comma_list(kSchemes, &Scheme::method)));
}

}  // namespace

void Quantization::check(const Repository& repository, std::span<const File> files) const {
  uint64_t largest = 0;
  for (const ContentCheck& one : checks) largest = std::max(largest, one.tensor.bytes);
  if (largest == 0) return;
  const Mapping buffer(covering_bytes(kIoAlignment - 1, largest));
  for (const auto& [name, tensor, check] : checks) {
    const std::byte* bytes = files[tensor.file].read_covering(tensor.offset, tensor.bytes, buffer.data());
    naming(std::format("{}: {}", repository.describe(""), name),
           [&] { check({reinterpret_cast<const char*>(bytes), tensor.bytes}); });
  }
}

Quantization fold_quantized(Repository& repository, std::span<const std::string> files, TensorMap& tensors) {
  const Config config = read_if_present(repository, "config.json");
  Folding folding(repository, files, tensors, config);
  refuse_mlx(folding);
  Config settings = stated_settings(config);
  if (std::ranges::any_of(tensors, [](const auto& entry) { return is_packed(entry.first, entry.second); })) {
    settings = with_own_file(settings, repository);
  }
  const std::string method = method_of(settings, folding);
  if (!method.empty()) find_scheme(settings, method).fold(settings, folding);
  refuse_leftovers(tensors, folding, !method.empty() || !settings.json().empty());
  if (method.empty()) return {};

  Quantization result = std::move(folding).finish();
  result.method = method;
  result.memory_bytes += 2 * settings.memory_bytes();
  return result;
}

}  // namespace pintpot
