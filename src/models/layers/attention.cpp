#include "models/layers/attention.h"

#include "models/settings.h"

namespace pintpot {

Qkv project_qkv(const Decoder& d, const Scope& module, Value x, Bias bias, bool qk_norm) {
  Value q = linear(x, module / "q_proj", d.heads.count * d.heads.dim, bias);
  if (qk_norm) q = d.norm(q, module / "q_norm", d.heads.dim);
  Value k = linear(x, module / "k_proj", d.heads.kv_count * d.heads.dim, bias);
  if (qk_norm) k = d.norm(k, module / "k_norm", d.heads.dim);
  return {q, k, linear(x, module / "v_proj", k.width, bias)};
}

Qkv split_qkv(Value fused, size_t query_width) {
  const size_t width = (fused.width - query_width) / 2;
  return {columns(fused, 0, query_width), columns(fused, query_width, width),
          columns(fused, query_width + width, width)};
}

bool SlidingWindow::slides(const Decoder& d, const DecoderLayer& layer) const {
  if (d.layer_types.empty()) return usually_slides(layer.index);
  const std::string& type = d.layer_types[layer.index];
  if (type != "full_attention" && type != "sliding_attention") {
    throw d.config.error("layer_types", "may only hold full_attention and sliding_attention here");
  }
  return type == "sliding_attention";
}

SlidingWindow read_window(const Decoder& d, size_t period) {
  return {d.config.count("sliding_window", SIZE_MAX), [period](size_t index) { return (index + 1) % period != 0; }};
}

Value attend(const Decoder& d, const Qkv& qkv, const AttentionSettings& settings) {
  const Value h = attend(qkv.queries, qkv.keys, qkv.values, settings);
  return dropout(h, read_dropout(d.config, "attention_dropout", 0));
}

RopeAttention::RopeAttention(Decoder& d, RopeAttentionOptions options)
    : decoder_(d),
      options_(std::move(options)),
      full_rope_(d, d.heads.dim, options_.rope),
      sliding_rope_(d, d.heads.dim, options_.sliding_rope.value_or(options_.rope)) {}

Value RopeAttention::operator()(const DecoderLayer& layer, const Qkv& qkv, std::optional<Value> sinks) {
  Rope& rope = options_.window.slides(decoder_, layer) ? sliding_rope_ : full_rope_;
  return without_rope(layer, {rope.rotate_queries(qkv.queries), rope.rotate_keys(qkv.keys), qkv.values}, sinks);
}

Value RopeAttention::without_rope(const DecoderLayer& layer, const Qkv& qkv, std::optional<Value> sinks) const {
  return attend(decoder_, qkv,
                {.head_dim = decoder_.heads.dim,
                 .window = options_.window.slides(decoder_, layer) ? options_.window.size : SIZE_MAX,
                 .scale = options_.scale,
                 .soft_cap = options_.soft_cap,
                 .sinks = sinks});
}

Sublayer self_attention(Decoder& d, RopeAttentionOptions options, const ProjectionOptions& projections) {
  return
      [&d, attention = RopeAttention(d, std::move(options)), projections](const DecoderLayer& layer, Value x) mutable {
        const Scope module = layer / "self_attn";
        const Qkv qkv = project_qkv(d, module, x, projections.qkv_bias.value_or(d.attention_bias), projections.qk_norm);
        return linear(attention(layer, qkv), module / "o_proj", x.width,
                      projections.output_bias.value_or(d.attention_bias));
      };
}

}  // namespace pintpot
