#include "models/family.h"
#include "models/settings.h"
#include "setup/model_files.h"

namespace pintpot {

void ModelText::lend_templates(RowSource& rows, const InferenceOptions& options, bool need_answer) {
  const TuneRecord record = files_.tune_record().followed_by(options);
  rows.default_to({record.prompt, record.completion, need_answer});
}

Config ModelText::stored_generation_config() {
  const auto path = files_.side_files().fetch("generation_config.json");
  return path ? Config(*path) : generation_keys(files_.config());
}

Config ModelText::generation_config() {
  Config stored = stored_generation_config();
  const std::optional<std::string>& taught = files_.tune_record().stop;
  if (!taught) return stored;
  auto stops = stored.get<std::vector<std::string>>("stop_strings", {});
  stops.push_back(*taught);
  Json settings = stored.json();
  settings["stop_strings"] = stops;
  return {std::move(settings), stored.source()};
}

Tokenizer* ModelText::tokenizer() {
  if (!tokenizer_) {
    tokenizer_ = Tokenizer::load([&](const std::string& file) { return files_.side_files().fetch(file); },
                                 tokenizer_facts, token_rules_);
  }
  return tokenizer_ ? &*tokenizer_ : nullptr;
}

void ModelText::use_token_rules(TokenRules rules) {
  if (std::exchange(token_rules_, rules) != rules) tokenizer_.reset();
}

std::optional<ChatTemplate> ModelText::chat_template(const std::optional<std::string>& replacement) {
  return ChatTemplate::load([&](const std::string& file) { return files_.side_files().fetch(file); },
                            replacement ? replacement : files_.side_files().displaced_template());
}

std::vector<TokenId> ModelText::stop_tokens() {
  std::vector<TokenId> tokens;
  const auto add = [&](std::optional<int64_t> id) {
    if (id && *id >= 0 && *id <= INT32_MAX && std::ranges::count(tokens, *id) == 0) tokens.push_back(*id);
  };
  // transformers would never stop if generation_config.json names no end, whatever config.json says.
  Config settings = generation_config();
  if (!settings.has("eos_token_id")) settings = generation_keys(files_.config());
  for (const int64_t id : settings.get<std::vector<int64_t>>("eos_token_id", {})) add(id);
  if (tokenizer() != nullptr) {
    add(tokenizer_->end_of_text());
    for (const std::string_view name : family_of(files_.config()).chat.end_tokens) add(tokenizer_->find(name));
  }
  return tokens;
}

void ModelText::reserve(Ledger& ledger) const {
  if (!tokenizer_) return;
  ledger.reserve("tokenizer", tokenizer_->memory_bytes());
  ledger.reserve("loading the tokenizer", tokenizer_->loading_bytes() - tokenizer_->memory_bytes(), Phase::kSetup);
}

}  // namespace pintpot
