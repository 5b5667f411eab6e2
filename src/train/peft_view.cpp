#include "train/peft_view.h"

#include "checkpoint/adapter/names.h"

namespace pintpot {
namespace {

bool is_t5(const std::string& model_type) { return model_type == "t5" || model_type == "mt5"; }

}  // namespace

PeftView::PeftView(const Config& config)
    : model_type_(config.get<std::string>("model_type")), has_other_towers_(config.has("vision_config")) {
  const auto padding = config.get("text_config", config).find<int64_t>("pad_token_id");
  if (padding >= 0 && !is_t5(model_type_) && !is_input_major()) padding_token_ = *padding;
}

std::string PeftView::name_of(const std::string& stored) const {
  std::string bare = canonical_name(stored);
  if (bare.starts_with("lm_head") || bare.starts_with("score")) return bare;
  if (has_other_towers_) return "model.language_model." + bare;
  // Some files were saved from the model inside the one that has the head.
  if (is_t5(model_type_) || stored.starts_with("model.") || stored.starts_with("transformer.")) return stored;
  return (is_input_major() ? "transformer." : "model.") + stored;
}

}  // namespace pintpot
