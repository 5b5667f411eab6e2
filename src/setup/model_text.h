#pragma once

#include "checkpoint/config.h"
#include "pintpot/options.h"
#include "pintpot/row.h"
#include "plan/ledger.h"
#include "text/chat_template.h"
#include "text/tokenizer.h"

namespace pintpot {

class ModelFiles;

/// A model's tokenizer, templates and generation settings. An adapter's files override the base's.
class ModelText {
 public:
  explicit ModelText(ModelFiles& files) : files_(files) {}

  /// Loads it at the first call. Null if there is none.
  Tokenizer* tokenizer();
  bool has_read_tokenizer() const { return tokenizer_.has_value(); }
  void unload_tokenizer() { tokenizer_.reset(); }
  /// Call it before any text is encoded.
  void use_token_rules(TokenRules rules);
  TokenRules token_rules() const { return token_rules_; }

  std::optional<ChatTemplate> chat_template(const std::optional<std::string>& replacement);
  /// Lets `rows` use the templates that the model was tuned with.
  void lend_templates(RowSource& rows, const InferenceOptions& options, bool need_answer);

  /// generation_config.json, or config.json, where older checkpoints keep the same keys.
  Config stored_generation_config();
  /// The same, with the stop text that the model was tuned with.
  Config generation_config();
  /// The tokens that end an answer, each once: the generation config's `eos_token_id`, then the tokenizer's
  /// `eos_token`, then the family's `end_tokens`. Some may lie beyond the model's vocabulary.
  std::vector<TokenId> stop_tokens();

  void reserve(Ledger& ledger) const;

 private:
  ModelFiles& files_;
  TokenRules token_rules_ = TokenRules::kAsTrained;
  std::optional<Tokenizer> tokenizer_;
};

}  // namespace pintpot
