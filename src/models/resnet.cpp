// ResNet as a backbone, under timm's names or transformers'.
#include "models/resnet.h"

#include <format>

namespace pintpot {
namespace {

constexpr float kBatchNormEpsilon = 1e-5F;

/// A convolution and its batch norm.
struct Layer {
  Scope convolution;
  Scope norm;

  static Layer within(const Scope& module) { return {module / "convolution", module / "normalization"}; }

  Value operator()(Value x, size_t width, const ConvolutionSettings& settings) const {
    return conv2d(x, convolution, frozen_batch_norm(norm, width, kBatchNormEpsilon), settings);
  }
};

/// `entry` is the 3 x 3 window that may halve the map, and `dilation` that of any after it.
Value block(Value x, const Scope& scope, const ResNetSettings& s, size_t width, Window entry, size_t dilation,
            bool projects) {
  const auto layer = [&](size_t i) {
    return s.has_timm_names ? Layer{scope / std::format("conv{}", i + 1), scope / std::format("bn{}", i + 1)}
                            : Layer::within(scope / "layer" / i);
  };
  const Layer shortcut =
      s.has_timm_names ? Layer{scope / "downsample.0", scope / "downsample.1"} : Layer::within(scope / "shortcut");
  const Value residual = projects ? shortcut(x, width, {.window = {1, entry.stride}}) : x;
  if (!s.has_bottlenecks) {
    x = layer(0)(x, width, {.window = entry, .rectifies = true});
    return layer(1)(x, width, {.window = {3, 1, dilation}, .residual = residual, .rectifies = true});
  }
  Window first;
  if (s.halves_in_first_convolution) std::swap(first.stride, entry.stride);
  x = layer(0)(x, width / 4, {.window = first, .rectifies = true});
  x = layer(1)(x, width / 4, {.window = entry, .rectifies = true});
  return layer(2)(x, width, {.residual = residual, .rectifies = true});
}

}  // namespace

Value resnet(Value image, const Scope& model, const ResNetSettings& s) {
  const Layer stem =
      s.has_timm_names ? Layer{model / "conv1", model / "bn1"} : Layer::within(model / "embedder.embedder");
  Value x = max_pool(stem(image, s.stem_width, {.window = {7, 2}, .rectifies = true}), {3, 2});
  size_t dilation = 1;
  for (size_t stage = 0; stage < s.depths.size(); ++stage) {
    const Scope blocks =
        s.has_timm_names ? model / std::format("layer{}", stage + 1) : model / "encoder.stages" / stage / "layers";
    const size_t width = s.widths[stage];
    const bool halves = stage > 0 || s.halves_in_first_stage;
    const bool dilates = halves && size_t{1} << x.rows.halvings >= s.output_stride;
    const Window entry{3, halves && !dilates ? 2U : 1U, dilation};
    if (dilates) dilation *= 2;
    x = block(x, blocks / size_t{0}, s, width, entry, dilation, halves || x.width != width);
    for (int64_t i = 1; i < s.depths[stage]; ++i) x = block(x, blocks / i, s, width, {3, 1, dilation}, dilation, false);
  }
  return x;
}

}  // namespace pintpot
