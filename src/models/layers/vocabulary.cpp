#include "models/layers/vocabulary.h"

#include <algorithm>
#include <array>

namespace pintpot {

Value Vocabulary::embed(size_t width) const {
  return pintpot::embed(table, tied && !table.has("weight") && head.has("weight") ? head : table, size, width);
}

Value Vocabulary::logits(Value x) const {
  return tied_linear(x, head, tied && !head.has("weight") ? table : head, size);
}

SharedTables::SharedTables(const Config& config, const Scope& root, const Scope& model)
    : encoder(model / "encoder.embed_tokens"), decoder(model / "decoder.embed_tokens"), head(root / "lm_head") {
  const bool tied = config.get("tie_word_embeddings", true);
  const std::array tables = {model / "shared", decoder, encoder, head};
  const auto stored = std::ranges::find_if(tables, [](const Scope& table) { return table.has("weight"); });
  const Scope& shared = stored == tables.end() || (stored->name == head.name && !tied) ? tables.front() : *stored;
  root.builder->ignore((tables.front() / "weight").name);
  if (!encoder.has("weight")) encoder = shared;
  if (!decoder.has("weight")) decoder = shared;
  if (!head.has("weight") && tied) head = shared;
}

}  // namespace pintpot
