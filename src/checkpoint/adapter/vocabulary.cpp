#include "checkpoint/adapter/vocabulary.h"

#include <algorithm>
#include <array>
#include <ranges>

#include "checkpoint/adapter/names.h"

namespace pintpot {
namespace {

// In order of preference, so that an encoder-decoder's `shared` comes before its two uses.
constexpr auto kEmbeddings = std::to_array<std::string_view>(
    {"shared", "embed_tokens", "wte", "word_embeddings", "embed_in", "tok_embeddings", "embeddings", "embedding"});
constexpr auto kHeads = std::to_array<std::string_view>({"lm_head", "embed_out", "output_layer", "output", "proj_out"});
constexpr auto kSizeKeys = std::to_array<const char*>({"vocab_size", "padded_vocab_size"});
constexpr const char* kTieKey = "tie_word_embeddings";

/// The shortest name of a matrix of `rows` rows, in the first of `modules` that has one.
std::string find_table(const RecipeMap& tensors, std::span<const std::string_view> modules, uint64_t rows) {
  std::string found;
  for (const std::string_view module : modules) {
    for (const auto& [name, recipe] : tensors) {
      const bool fits = recipe.shape.size() == 2 && recipe.shape[0] == rows && leaf_of(name) == "weight";
      if (fits && leaf_of(parent_of(name)) == module && (found.empty() || name.size() < found.size())) found = name;
    }
    if (!found.empty()) break;
  }
  return found;
}

bool has_class(const Config& config, std::string_view ending) {
  return std::ranges::any_of(config.get<std::vector<std::string>>("architectures", {}),
                             [&](const std::string& name) { return name.ends_with(ending); });
}

/// The name that transformers would save a tied head under, or none for a model that has no head.
std::string head_beside(std::string_view embedding, const Config& config, const ModuleFacts& modules) {
  const bool is_bare_encoder = embedding.ends_with("embeddings.word_embeddings.weight") && has_class(config, "Model");
  if (is_bare_encoder || has_class(config, "Classification") || has_class(config, "QuestionAnswering")) return "";
  if (!modules.tied_head.empty()) return std::string(modules.tied_head);
  if (embedding.ends_with("embed_in.weight")) return "embed_out.weight";
  return embedding.starts_with("language_model.") ? "language_model.lm_head.weight" : "lm_head.weight";
}

/// Multimodal models keep the language model's settings one level down.
std::vector<Json*> places_in(Json& config) {
  const auto nested = config.find("text_config");
  return nested != config.end() && nested->is_object() ? std::vector{&*nested, &config} : std::vector{&config};
}

}  // namespace

VocabularyTensors::VocabularyTensors(RecipeMap& tensors, const Config& config, const ModuleFacts& modules)
    : tensors_(tensors), tie_scales_output_(modules.tie_scales_output) {
  const Config text = config.get("text_config", config);
  const uint64_t stated = text.get<int64_t>(kSizeKeys[1], text.get<int64_t>(kSizeKeys[0], 0));
  std::string embedding = find_table(tensors, kEmbeddings, stated);
  head_ = find_table(tensors, kHeads, stated);
  // Without the flag, the family's default applies, and the stored tensors show what that is.
  const bool may_tie = config.get(kTieKey, text.get(kTieKey, true));
  if (embedding.empty() && !head_.empty() && may_tie && tensors.contains("model.norm.weight")) {
    // Some writers keep the head of a tied pair, not the embedding.
    embedding = tensors.emplace("model.embed_tokens.weight", tensors.at(head_)).first->first;
  }
  if (embedding.empty() || stated == 0) return;
  size_ = original_size_ = stated;
  members_ = tied_ = {embedding};
  stored_embedding_ = tensors.at(embedding).source;

  if (leaf_of(parent_of(embedding)) == "shared") {
    const std::string prefix = embedding.substr(0, embedding.rfind("shared."));
    for (const char* stack : {"encoder", "decoder"}) tie(prefix + stack + ".embed_tokens.weight");
  }
  if (head_.empty() && may_tie) head_ = head_beside(embedding, config, modules);
  can_untie_ = !has_class(config, "MaskedLM");
  if (may_tie && !head_.empty()) {
    tie(head_);
  } else if (!head_.empty()) {
    members_.push_back(head_);
  }
  for (const std::string& bias : {std::string(parent_of(head_)) + ".bias", std::string("final_logits_bias")}) {
    if (tensors.contains(bias) && element_count(tensors.at(bias).shape) == size_) members_.push_back(bias);
  }
}

void VocabularyTensors::tie(const std::string& use) {
  const Recipe& embedding = tensors_.at(tied_.front());
  if (tensors_.contains(use)) stored_aliases_.insert(use);
  const Recipe& recipe = tensors_.try_emplace(use, embedding).first->second;
  members_.push_back(use);
  if (recipe == embedding) {
    tied_.push_back(use);
  } else {
    copies_.emplace(use, recipe.source);
  }
}

bool VocabularyTensors::has_row_for_each_token(const std::string& tensor) const {
  return std::ranges::count(members_, tensor) > 0;
}

bool VocabularyTensors::has_tied_head() const { return std::ranges::count(tied_, head_) > 0; }

std::vector<std::string> VocabularyTensors::tied_with(const std::string& tensor) const {
  return std::ranges::count(tied_, tensor) > 0 ? tied_ : std::vector{tensor};
}

std::vector<std::string> VocabularyTensors::declared_with(const std::string& tensor) const {
  std::vector<std::string> uses = tied_;
  std::ranges::copy(std::views::keys(copies_), std::back_inserter(uses));
  return std::ranges::count(uses, tensor) > 0 ? uses : std::vector{tensor};
}

bool VocabularyTensors::resize(uint64_t size) {
  bool grew = false;
  for (const std::string& name : members_) {
    Recipe& recipe = tensors_.at(name);
    const bool is_bias = leaf_of(name) != "weight";
    uint64_t& rows = is_bias ? recipe.shape.back() : recipe.shape.front();
    if (rows < size) {
      if (!is_plain_float(recipe.source.dtype)) {
        throw InputError("cannot add rows to {}, which is stored as {}", name, dtype_name(recipe.source.dtype));
      }
      recipe.columns = is_bias ? 1 : recipe.shape.back();
      recipe.edits.emplace_back(edit::Grow{rows});
      grew |= !is_bias;
    }
    rows = size;
  }
  size_ = size;
  return grew;
}

void VocabularyTensors::remove_head() {
  tensors_.erase(head_);
  copies_.erase(head_);
  std::erase(members_, head_);
  std::erase(tied_, head_);
}

void VocabularyTensors::finish(Json& config) {
  if (size_ == 0) return;
  for (Json* place : places_in(config)) {
    for (const char* key : kSizeKeys) {
      if (size_ != original_size_ && place->contains(key)) (*place)[key] = size_;
    }
  }
  const Recipe& embedding = tensors_.at(tied_.front());
  const auto is_shared = [&](const std::string& use) { return tensors_.at(use) == embedding; };
  // A copy with the same edits as the embedding still equals it, if it did before.
  const auto is_in_step = [&](const auto& copy) {
    const Recipe& recipe = tensors_.at(copy.first);
    return embedding.source == stored_embedding_ && recipe.source == copy.second && recipe.edits == embedding.edits;
  };
  const bool states_no_tie = config.value(kTieKey, Json()) == false;
  if (!std::ranges::all_of(tied_, is_shared) || !std::ranges::all_of(copies_, is_in_step)) return untie(config);
  // Without the flag, some families load each of an encoder-decoder's embeddings from its own name.
  const auto is_stored_alias = [&](const std::string& use) { return states_no_tie && stored_aliases_.contains(use); };
  for (const std::string& use : std::span(tied_).subspan(1)) {
    if (!is_stored_alias(use)) tensors_.erase(use);
  }
}

void VocabularyTensors::untie(Json& config) const {
  if (!can_untie_) throw InputError("changing only one of a masked language model's tied matrices is not implemented");
  if (tie_scales_output_ && !config.contains("scale_decoder_outputs")) {
    config["scale_decoder_outputs"] = config.value(kTieKey, Json()) != false;
  }
  for (Json* place : places_in(config)) (*place)[kTieKey] = false;
}

}  // namespace pintpot
