#include "models/family.h"

#include <array>

#include "util/strings.h"

namespace pintpot {
namespace {

constexpr auto kFamilies = std::to_array<Family>({
    {"bart", bart},
    {"chatglm", chatglm},
    {"detr", detr, Modality::kImages},
    {"gemma", gemma},
    {"gemma2", gemma2},
    {"gemma3", gemma3},
    {"gemma3_text", gemma3},
    {"gemma4", gemma4},
    {"gemma4_text", gemma4},
    {"gemma4_unified", gemma4_unified},
    {"gemma4_unified_text", gemma4_unified},
    {"glm", glm},
    {"glm4", glm4},
    {"gpt2", gpt2},
    {"gpt_oss", gpt_oss},
    {"granite", granite},
    {"llama", llama},
    {"m2m_100", m2m_100},
    {"ministral", mistral},
    {"ministral3", ministral3},
    {"mistral", mistral},
    {"mistral3", mistral3},
    {"mixtral", mixtral},
    {"mt5", mt5},
    {"olmo2", olmo2},
    {"olmo3", olmo3},
    {"phi", phi},
    {"phi3", phi3},
    {"phi3_v", phi3},
    {"qwen2", qwen2},
    {"qwen2_5_vl", qwen2_vl},
    {"qwen2_moe", qwen2_moe},
    {"qwen2_vl", qwen2_vl},
    {"qwen3", qwen3},
    {"qwen3_5", qwen3_5},
    {"qwen3_5_moe", qwen3_5_moe},
    {"qwen3_5_moe_text", qwen3_5_moe},
    {"qwen3_5_text", qwen3_5},
    {"qwen3_moe", qwen3_moe},
    {"qwen3_next", qwen3_next},
    {"qwen3_vl", qwen3_vl},
    {"qwen3_vl_moe", qwen3_vl_moe},
    {"smollm3", smollm3},
    {"t5", t5},
});

}  // namespace

Architecture Family::describe(const Config& config, const TensorMap& tensors, const std::string& source) const {
  GraphBuilder builder(tensors, source);
  const ModelFacts facts = build(config, builder.root());
  return {builder.finish(), facts};
}

const Family& find_family(const Config& config, std::optional<Modality> given) {
  if (!config.get("is_causal", true)) throw config.error("is_causal", "is not supported");
  const auto model_type = config.get<std::string>("model_type");
  for (const Family& family : kFamilies) {
    if (family.model_type == model_type) {
      if (!given || family.reads == given) return family;
      throw config.error("model_type",
                         family.reads == Modality::kImages
                             ? "reads images, not text: use `pintpot detect`"
                             : "is run on text, and finds no objects in images: `detect` needs a DETR model");
    }
  }
  throw config.error("model_type",
                     std::format("is an unknown family; pintpot runs {}. `merge` and `convert` still work on it",
                                 comma_list(kFamilies, &Family::model_type)));
}

}  // namespace pintpot
