#include "checkpoint/quantized/groups.h"
#include "checkpoint/quantized/schemes.h"

namespace pintpot {
namespace {

/// A per-tensor scale is always allowed, since embeddings have one even if layers have block scales.
Group group_of(const Config& settings, const Shape& weights, const Shape& scales) {
  constexpr Group kMatrix{kWhole, kWhole};
  constexpr Group kRow{1, kWhole};
  constexpr Group kMicroscaled{1, 32};
  constexpr Group kUsualBlock{128, 128};
  if (scales_fit(scales, weights, kMatrix)) return kMatrix;
  if (settings.is_set("weight_block_size")) return block_of(settings, "weight_block_size");
  if (scales_fit(scales, weights, kRow)) return kRow;
  return scales_fit(scales, weights, kMicroscaled) ? kMicroscaled : kUsualBlock;
}

}  // namespace

void fold_fp8(const Config& settings, Folding& folding) {
  folding.drop_activation_scales();
  folding.note_rounded_activations();
  // Despite its name, weight_scale_inv multiplies too.
  for (const char* suffix : {"_scale_inv", "_scale"}) {
    for (const std::string& name : folding.stems(suffix)) {
      if (folding.find(name) == nullptr) continue;
      const StoredTensor codes = folding.take_matrix(name, {DType::kF8E4M3, DType::kF8E5M2}, true);

      const Group group = group_of(settings, codes.shape, folding.find(name + suffix)->shape);
      Encoding encoding{.name = "fp8", .codes = codes.dtype};
      take_scales(folding, name + suffix, codes.shape, group, encoding);
      folding.add(name, codes, codes.shape, DType::kBF16, std::move(encoding));
    }
  }
}

void fold_modelopt(const Config& settings, Folding& folding) {
  // With no algorithm, only the KV cache is quantized.
  require_layout(settings.get("quantization", settings), "quant_algo",
                 {"fp8", "fp8_per_channel_per_token", "fp8_pb_wo", "mxfp8"});
  fold_fp8({}, folding);
}

}  // namespace pintpot
