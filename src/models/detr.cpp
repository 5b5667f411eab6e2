// DETR: a ResNet's last feature map is the source of an encoder-decoder, and each learned query finds one object.
#include <algorithm>
#include <map>

#include "models/family.h"
#include "models/resnet.h"
#include "models/settings.h"

namespace pintpot {
namespace {

constexpr float kDetrEpsilon = 1e-5F;
constexpr float kTemperature = 10000;
constexpr size_t kMostLabels = 10000;

/// `options` holds timm's further arguments.
ResNetSettings timm_resnet(const Config& config, const Config& options, int64_t output_stride) {
  static const std::map<std::string, std::pair<std::vector<int64_t>, bool>> kNamed{
      {"resnet18", {{2, 2, 2, 2}, false}},
      {"resnet34", {{3, 4, 6, 3}, false}},
      {"resnet50", {{3, 4, 6, 3}, true}},
      {"resnet101", {{3, 4, 23, 3}, true}},
      {"resnet152", {{3, 8, 36, 3}, true}}};
  const auto name = config.get<std::string>("backbone", "resnet50");
  const auto found = kNamed.find(name.substr(0, name.find('.')));
  if (found == kNamed.end()) throw config.error("backbone", "is none of resnet18, 34, 50, 101 and 152");
  output_stride = options.get("output_stride", output_stride);
  if (output_stride != 8 && output_stride != 16 && output_stride != 32) {
    throw options.error("output_stride", "must be 8, 16 or 32");
  }
  const auto& [depths, has_bottlenecks] = found->second;
  const int64_t width = has_bottlenecks ? 256 : 64;
  return {.depths = depths,
          .widths = {width, 2 * width, 4 * width, 8 * width},
          .has_bottlenecks = has_bottlenecks,
          .output_stride = static_cast<size_t>(output_stride)};
}

ResNetSettings transformers_resnet(const Config& c) {
  const auto layer_type = c.get<std::string>("layer_type", "bottleneck");
  if (layer_type != "bottleneck" && layer_type != "basic") throw c.error("layer_type", "is not supported");
  if (c.get<std::string>("hidden_act", "relu") != "relu") throw c.error("hidden_act", "is not supported");
  const ResNetSettings s{.depths = c.get<std::vector<int64_t>>("depths", {3, 4, 6, 3}),
                         .widths = c.get<std::vector<int64_t>>("hidden_sizes", {256, 512, 1024, 2048}),
                         .stem_width = c.count("embedding_size", 64),
                         .has_bottlenecks = layer_type == "bottleneck",
                         .has_timm_names = false,
                         .halves_in_first_stage = c.get("downsample_in_first_stage", false),
                         .halves_in_first_convolution = c.get("downsample_in_bottleneck", false)};
  if (s.depths.empty() || s.depths.size() > 4 || s.depths.size() != s.widths.size()) {
    throw c.error("depths", "must list from one to four stages, as many as hidden_sizes");
  }
  if (std::ranges::min(s.widths) < 4) throw c.error("hidden_sizes", "must be 4 or more");
  return s;
}

ResNetSettings read_backbone(const Config& config) {
  const auto nested = config.find<Config>("backbone_config");
  if (!nested) {
    if (!config.get("use_timm_backbone", true)) return transformers_resnet({});
    return timm_resnet(config, config.get("backbone_kwargs", Config()), config.get("dilation", false) ? 16 : 32);
  }
  const auto type = nested->get<std::string>("model_type", "resnet");
  if (type == "timm_backbone") return timm_resnet(*nested, *nested, 32);
  if (type != "resnet")
    throw nested->error("model_type", "is not supported as a backbone; resnet and timm_backbone are");
  return transformers_resnet(*nested);
}

std::vector<std::string> read_labels(const Config& config) {
  const auto names = config.find<Config>("id2label");
  const size_t count = names ? names->json().size() : config.count("num_labels", 2);
  if (count > kMostLabels) throw config.error(names ? "id2label" : "num_labels", "is over the limit of 10000 labels");
  std::vector<std::string> labels;
  labels.reserve(count);
  for (size_t i = 0; i < count; ++i) {
    labels.push_back(names ? names->get<std::string>(std::to_string(i)) : std::format("LABEL_{}", i));
  }
  if (labels.empty()) throw config.error("id2label", "is empty");
  return labels;
}

/// transformers 5 renames some modules when it loads them, and can save them so.
Scope either(const Scope& parent, const char* published, const char* renamed, const char* tensor = "weight") {
  return (parent / renamed).has(tensor) ? parent / renamed : parent / published;
}

/// Positions join the queries and the keys, but not the values.
Value attention(const Scope& module, size_t head_dim, Value asking, Value placed, Value context) {
  const Value q = linear(asking, module / "q_proj", asking.width, Bias::kYes);
  const Value k = linear(placed, module / "k_proj", asking.width, Bias::kYes);
  const Value v = linear(context, module / "v_proj", asking.width, Bias::kYes);
  return linear(attend(q, k, v, {.head_dim = head_dim, .is_one_pass = true}), either(module, "out_proj", "o_proj"),
                asking.width, Bias::kYes);
}

struct Encoded {
  Value plain;
  Value placed;
};

/// The encoder, or with its output the decoder.
Value stack(const Config& c, const Scope& model, Value x, Value positions, std::optional<Encoded> encoded) {
  const std::string name = encoded ? "decoder" : "encoder";
  const std::string heads_key = name + "_attention_heads";
  if (x.width % c.count(heads_key, 8) != 0) throw c.error(heads_key, "must divide d_model");
  const size_t head_dim = check_head_dim(c, heads_key, x.width / c.count(heads_key, 8));
  const auto activation = read_activation(c, "activation_function", c.get<std::string>("activation_function", "relu"));
  for (size_t i = 0; i < c.count(name + "_layers", 6); ++i) {
    const Scope layer = model / name / "layers" / i;
    const auto add_residual = [&](const char* norm, Value branch) {
      x = layer_norm(x + branch, layer / norm, kDetrEpsilon);
    };
    const Value placed = x + positions;
    add_residual("self_attn_layer_norm", attention(layer / "self_attn", head_dim, placed, placed, x));
    if (encoded) {
      add_residual("encoder_attn_layer_norm",
                   attention(layer / "encoder_attn", head_dim, x + positions, encoded->placed, encoded->plain));
    }
    const Value wide = linear(x, either(layer, "fc1", "mlp.fc1"), c.count(name + "_ffn_dim", 2048), Bias::kYes);
    add_residual("final_layer_norm",
                 linear(activate(activation, wide), either(layer, "fc2", "mlp.fc2"), x.width, Bias::kYes));
  }
  return x;
}

ModelFacts detr(const Config& config, const Scope& root) {
  if (config.get<std::string>("position_embedding_type", "sine") != "sine") {
    throw config.error("position_embedding_type", "is not supported");
  }
  if (config.count("num_channels", 3) != 3) throw config.error("num_channels", "must be 3");
  const size_t width = config.count("d_model", 256);
  if (width % 4 != 0) throw config.error("d_model", "must be a multiple of 4");
  const size_t query_count = config.count("num_queries", 100);
  const Scope model = root / "model";

  const ResNetSettings backbone = read_backbone(config);
  const char* stem = backbone.has_timm_names ? "conv1.weight" : "embedder.embedder.convolution.weight";
  const Value map = resnet(pixels(model), either(model / "backbone", "conv_encoder.model", "model", stem), backbone);
  const Scope projection = model / "input_projection";
  const Value source = conv2d(map, projection, bias_alone(projection, width), {.gives_source = true});
  const Value places = grid_sinusoids(map, width, kTemperature);
  const Value encoded = stack(config, model, source, places, std::nullopt);

  const Scope table = model / "query_position_embeddings";
  const Value queries = embed(table, table, query_count, width);
  Value x = stack(config, model, scaled(queries, 0), queries, Encoded{encoded, encoded + places});
  x = layer_norm(x, model / "decoder.layernorm", kDetrEpsilon);

  std::vector<std::string> labels = read_labels(config);
  output(kLogits, linear(x, root / "class_labels_classifier", labels.size() + 1, Bias::kYes));
  const Scope boxes = root / "bbox_predictor.layers";
  for (size_t i = 0; i < 2; ++i) x = activate(Activation::kRelu, linear(x, boxes / i, width, Bias::kYes));
  output("boxes", linear(x, boxes / 2, 4, Bias::kYes));
  return {.vocabulary = query_count,
          .context = query_count,
          .longest_context = query_count,
          .source_halvings = map.rows.halvings,
          .labels = std::move(labels)};
}

}  // namespace

Families detr_families() { return {{.model_types = {"detr"}, .build = detr, .kind = ModelKind::kDetector}}; }

}  // namespace pintpot
