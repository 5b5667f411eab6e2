#include "jobs/embed/sentence_encoder.h"

#include "text/tokenizer/pipeline.h"
#include "text/tokenizer/unicode.h"
#include "text/tokenizer/wordpiece.h"
#include "util/json.h"

namespace pintpot {
namespace {

Config settings_in(ModelFiles& files, const std::string& name) {
  const auto path = files.side_files().fetch(name);
  return path ? Config(*path) : Config();
}

std::string prefix_of(const Config& settings, const EmbeddingOptions& options) {
  if (options.prefix && options.prompt_name) throw InputError("give --prefix or --prompt-name, not both");
  if (options.prefix) return *options.prefix;
  const auto name =
      options.prompt_name ? std::optional(*options.prompt_name) : settings.find<std::string>("default_prompt_name");
  if (!name) return "";
  const Config prompts = settings.get("prompts", Config());
  if (prompts.has(*name)) return prompts.get<std::string>(*name, "");
  const auto names = comma_list(prompts.json().items(), [](const auto& item) { return item.key(); });
  throw InputError("the model has no prompt named {}: it has {}, and --prefix takes any text", *name,
                   names.empty() ? "none" : names);
}

/// Where a tokenizer has no limit, transformers stores 1e30.
size_t tokenizer_limit(ModelFiles& files) {
  size_t limit = SIZE_MAX;
  if (const auto path = files.side_files().fetch("tokenizer_config.json")) {
    walk_json_file(*path, [&](JsonPath keys, const Json& value) {
      if (keys.size() == 1 && keys[0] == "model_max_length" && value.is_number_unsigned()) limit = value.get<size_t>();
    });
  }
  return limit;
}

}  // namespace

SentenceEncoder::SentenceEncoder(ModelFiles& files, const EmbeddingOptions& options, const ModelFacts& facts,
                                 RowEncoder& rows)
    : rows_(rows), prefix_(prefix_of(settings_in(files, "config_sentence_transformers.json"), options)) {
  const Config settings = settings_in(files, "sentence_bert_config.json");
  lowercases_ = settings.get("do_lower_case", false);
  if (options.max_seq_length && std::cmp_greater(*options.max_seq_length, facts.context)) {
    throw InputError("--max-seq-length is more than the {} positions that {} has", facts.context, files.name());
  }
  const size_t stated = settings.is_set("max_seq_length") ? settings.count("max_seq_length") : tokenizer_limit(files);
  limit_ = options.max_seq_length.value_or(std::min(stated, facts.context));
  rows_.expect_added_text(prefix_.size());
}

std::vector<TokenId> SentenceEncoder::tokens_of(const std::string& text) const {
  if (!lowercases_) return rows_.tokenizer().encode(text, true);
  tokenizing::require_utf8(text);
  std::string lower;
  tokenizing::append_rewritten(tokenizing::CharacterRule::kLowercase, text, lower);
  return rows_.tokenizer().encode(lower, true);
}

size_t SentenceEncoder::prefix_tokens() const {
  return prefix_.empty() ? 0 : tokens_of(prefix_).size() - rows_.tokenizer().pipeline().frame.after.size();
}

EncodedRow SentenceEncoder::encode(const Row& row) const {
  return naming(row.origin, [&] {
    if (row.messages || row.completion || row.rejected) {
      throw InputError("this is {}, but embed takes one text: name its column with --dataset-text-field",
                       row.messages ? "a conversation" : "a prompt with an answer");
    }
    if (row.input_ids && !prefix_.empty()) throw InputError("a prefix cannot go before input_ids");
    std::vector<TokenId> tokens =
        row.input_ids ? *row.input_ids : tokens_of(prefix_ + (row.text ? *row.text : *row.prompt));
    const size_t length = tokens.size();
    if (length == 0) throw InputError("there is no token to embed");
    if (length > limit_) {
      if (row.input_ids) throw InputError("{} input_ids are more than the limit of {}", length, limit_);
      const tokenizing::Frame& frame = rows_.tokenizer().pipeline().frame;
      if (limit_ <= frame.before.size() + frame.after.size()) {
        throw InputError("a limit of {} tokens leaves no room for text: raise --max-seq-length", limit_);
      }
      tokens.erase(tokens.begin() + limit_ - frame.after.size(), tokens.end() - frame.after.size());
    }
    rows_.check_ids(tokens, false);
    return EncodedRow{.source = std::move(tokens), .length = length, .origin = row.origin};
  });
}

}  // namespace pintpot
