#include "train/peft_view.h"

#include "checkpoint/adapter/names.h"

namespace pintpot {

PeftView::PeftView(const Config& config)
    : modules_(family_of(config).modules), has_other_towers_(config.has("vision_config")) {
  const auto padding = config.get("text_config", config).find<int64_t>("pad_token_id");
  if (padding >= 0 && modules_.has_padding_index) padding_token_ = *padding;
}

std::string PeftView::name_of(const std::string& stored) const {
  std::string bare = canonical_name(stored);
  if (bare.starts_with("lm_head") || bare.starts_with("score")) return bare;
  if (has_other_towers_) return "model.language_model." + bare;
  // Some files were saved from the model inside the one that has the head.
  if (stored.starts_with(modules_.base_prefix) || stored.starts_with("transformer.")) return stored;
  return std::string(modules_.base_prefix) + stored;
}

}  // namespace pintpot
