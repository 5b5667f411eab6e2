#pragma once

#include <functional>
#include <ranges>

#include "models/family.h"
#include "models/layers/vocabulary.h"

namespace pintpot {

struct RmsNorm {
  /// The `offset` of a norm that multiplies by 1 + weight.
  static constexpr float kOnePlusWeight = 1;

  float epsilon;
  float offset;

  Value operator()(Value x, const Scope& module) const { return (*this)(x, module, x.width); }
  /// Normalizes each head of `width` columns separately.
  Value operator()(Value x, const Scope& module, size_t width) const {
    return normalize(x, module, {.width = width, .epsilon = epsilon, .offset = offset});
  }
};

struct AttentionHeads {
  size_t count;
  size_t kv_count;
  size_t dim;
};

/// The module "model.layers.N".
struct DecoderLayer : Scope {
  size_t index;
};

/// An attention or an MLP: it returns what the layer adds to the residual stream.
using Sublayer = std::function<Value(const DecoderLayer& layer, Value x)>;

/// The settings and outer modules of a decoder that has Llama's config keys and tensor names, alone or as the text
/// model of a multimodal checkpoint. A family passes its sublayers to stack(), or writes its own loop over layers().
class Decoder {
 public:
  /// `defaults` is a JSON object with the values that transformers' config class gives to absent keys.
  Decoder(const Config& whole, const Scope& root, std::string_view defaults, float norm_offset = 0);

  /// Builds the whole model from pre-norm layers.
  ModelFacts stack(const Sublayer& attention, const Sublayer& mlp) const;

  Value embed() const { return vocabulary.embed(hidden_size); }
  auto layers() const {
    return std::views::iota(size_t{0}, layer_count) |
           std::views::transform([this](size_t index) { return DecoderLayer{model / "layers" / index, index}; });
  }
  /// Adds the outputs of all pre-norm layers to the residual stream.
  Value pre_norm_layers(Value x, const Sublayer& attention, const Sublayer& mlp) const;
  /// Adds the final norm and the head, whose logits are scaled and then soft-capped unless the cap is 0.
  ModelFacts finish(Value x, float logit_scale = 1, float logit_cap = 0) const;

  /// Lowers the default and the longest context to what a layer supports.
  void limit_context(size_t context, size_t longest_context);
  const ModelFacts& facts() const { return facts_; }

  /// The text model's config, with the defaults filled in.
  const Config config;
  const Scope model;
  const Vocabulary vocabulary;
  const size_t hidden_size;
  const size_t layer_count;
  const AttentionHeads heads;
  const Bias attention_bias;
  const RmsNorm norm;
  const Activation activation;
  /// Empty if the config lists none.
  const std::vector<std::string> layer_types;

 private:
  ModelFacts facts_;
};

}  // namespace pintpot
