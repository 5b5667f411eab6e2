#pragma once

#include "models/layers/decoder.h"
#include "ops/rope.h"

namespace pintpot {

/// Where a family's config.json keeps the RoPE settings of one layer type, and how the family applies them.
struct RopeOptions {
  /// The entry in `rope_parameters`, if the family has one for each layer type.
  std::string_view layer_type;
  /// transformers 4's key for the base frequency, and whether its `rope_scaling` applies.
  std::string_view theta_key = "rope_theta";
  bool is_scaled = true;
  /// Whether the family obeys `partial_rotary_factor`.
  bool may_be_partial = false;
  /// Whether it rotates adjacent elements together, instead of pairing the two halves of a head.
  bool adjacent_pairs = false;
  op::Sinusoids::Growth query_growth;
};

/// Returns `rope_scaling`, or else the layer type's `rope_parameters`.
Config find_rope_settings(const Config& config, const RopeOptions& options);

/// The unscaled frequencies for `width` elements of a head.
op::Sinusoids plain_rope(double theta, size_t width);

/// Rotary position embedding. Its first use reads the settings, adds the angles to the graph, and limits the decoder's
/// context, so the settings of a layer type that no layer has are never read.
class Rope {
 public:
  Rope(Decoder& decoder, size_t head_dim, const RopeOptions& options)
      : decoder_(decoder), head_dim_(head_dim), options_(options) {}

  Value rotate_queries(Value queries);
  Value rotate_keys(Value keys);

 private:
  void make_angles();

  Decoder& decoder_;
  size_t head_dim_;
  RopeOptions options_;
  std::optional<Value> query_angles_;
  std::optional<Value> key_angles_;
};

}  // namespace pintpot
