#include "models/family.h"

#include <array>

namespace pintpot {
namespace {

constexpr auto kFamilies = std::to_array<Family>({
    {"bart", bart},
    {"llama", llama},
    {"m2m_100", m2m_100},
    {"mistral", mistral},
    {"ministral", mistral},
    {"mt5", mt5},
    {"t5", t5},
});

}  // namespace

Architecture Family::describe(const Config& config, const TensorMap& tensors, const std::string& source) const {
  GraphBuilder builder(tensors, source);
  const ModelFacts facts = build(config, builder.root());
  return {builder.finish(), facts};
}

const Family& find_family(const Config& config) {
  if (config.is_set("quantization_config")) {
    throw config.error("quantization_config", "is set, and quantized checkpoints are not supported");
  }
  if (!config.get("is_causal", true)) throw config.error("is_causal", "is not supported");
  const auto model_type = config.get<std::string>("model_type");
  std::string known;
  for (const Family& family : kFamilies) {
    if (family.model_type == model_type) return family;
    known += std::format("{}{}", known.empty() ? "" : ", ", family.model_type);
  }
  throw config.error("model_type", std::format("is an unknown family; pintpot runs {}", known));
}

}  // namespace pintpot
