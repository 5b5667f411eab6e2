#include "generate/generation_settings.h"

#include "jobs/option_checks.h"
#include "models/settings.h"
#include "util/json.h"

namespace pintpot {
namespace {

constexpr int64_t kMostTokens = INT32_MAX;

/// Refuses the keys that would change what transformers generates and that are not implemented.
void refuse_unsupported(const Config& config) {
  for (const char* key :
       {"sequence_bias", "epsilon_cutoff", "eta_cutoff", "top_h", "exponential_decay_length_penalty",
        "encoder_no_repeat_ngram_size", "penalty_alpha", "dola_layers", "constraints", "force_words_ids",
        "forced_decoder_ids", "watermarking_config", "token_healing", "max_time"}) {
    if (config.is_set(key)) throw config.error(key, "is not supported: remove it to generate without");
  }
  for (const char* key : {"encoder_repetition_penalty", "guidance_scale", "num_beam_groups"}) {
    if (config.get(key, 1.0) != 1) throw config.error(key, "is not supported: remove it to generate without");
  }
}

/// Reads each setting from the option of the same name, or else from the file.
struct Reader {
  template <class T>
  std::optional<T> find(std::string key, const std::optional<T>& option, std::type_identity_t<T> low,
                        std::type_identity_t<T> high) const {
    if (option) {
      std::ranges::replace(key, '_', '-');
      check_range("--" + key, option, low, high);
      return option;
    }
    const auto value = config.find<T>(key);
    check_range(std::format("{}: \"{}\"", config.source(), key), value, low, high);
    return value;
  }

  /// Ids that the model cannot produce are dropped, since they can never match.
  std::vector<TokenId> tokens(const char* key) const {
    std::vector<TokenId> ids;
    for (const int64_t id : config.get<std::vector<int64_t>>(key, {})) {
      if (static_cast<size_t>(id) < vocabulary) ids.push_back(id);
    }
    return ids;
  }

  const Config& config;
  size_t vocabulary;
};

}  // namespace

GenerationSettings::GenerationSettings(const GenerationOptions& options, const Config& config, const ModelFacts& facts,
                                       std::span<const TokenId> stop_tokens) {
  const size_t vocabulary = facts.vocabulary;
  refuse_unsupported(config);

  const Reader read{config, vocabulary};
  const std::optional<int64_t> no_option;

  max_new_tokens = read.find("max_new_tokens", options.max_new_tokens, 1, kMostTokens);
  max_length = read.find("max_length", no_option, 1, kMostTokens);
  const auto fewest_new = read.find("min_new_tokens", options.min_new_tokens, 0, kMostTokens);
  min_new_tokens = fewest_new.value_or(0);
  if (!fewest_new) min_length = read.find("min_length", no_option, 0, kMostTokens).value_or(0);
  usual_length = facts.usual_length;
  decoder_start =
      facts.decoder_start ? read_token(config, "decoder_start_token_id", *facts.decoder_start, vocabulary) : 0;
  std::ranges::copy_if(stop_tokens, std::back_inserter(eos), [&](size_t id) { return id < vocabulary; });
  for (std::string& text :
       options.stop.empty() ? config.get<std::vector<std::string>>("stop_strings", {}) : std::vector(options.stop)) {
    if (text.empty()) throw InputError("--stop must not be empty");
    stops.push_back({std::move(text)});
  }

  // Asking for a filter is asking to sample.
  const bool asks_to_sample =
      options.temperature || options.top_k || options.top_p || options.min_p || options.typical_p;
  const bool samples = asks_to_sample || (config.get("do_sample", false) && options.num_beams.value_or(1) == 1);
  temperature = samples ? read.find("temperature", options.temperature, 0, 1e6).value_or(1) : 0;
  top_k = std::max<int64_t>(read.find("top_k", options.top_k, -1, kMostTokens).value_or(50), 0);
  top_p = read.find("top_p", options.top_p, 0, 1).value_or(1);
  min_p = read.find("min_p", options.min_p, 0, 1).value_or(0);
  typical_p = read.find("typical_p", options.typical_p, 0, 1).value_or(1);
  seed = options.seed;

  repetition_penalty = read.find("repetition_penalty", options.repetition_penalty, 0.001, 1000).value_or(1);
  no_repeat_ngram_size = read.find("no_repeat_ngram_size", options.no_repeat_ngram_size, 0, kMostTokens).value_or(0);
  for (const auto& word : config.get<std::vector<std::vector<int64_t>>>("bad_words_ids", {})) {
    const bool is_possible = !word.empty() && std::ranges::all_of(word, [&](size_t id) { return id < vocabulary; });
    if (is_possible && !(word.size() == 1 && is_eos(word[0]))) bad_words.emplace_back(word.begin(), word.end());
  }
  forced_bos = read.tokens("forced_bos_token_id");
  forced_eos = read.tokens("forced_eos_token_id");
  suppress_tokens = read.tokens("suppress_tokens");
  begin_suppress_tokens = read.tokens("begin_suppress_tokens");

  // Asking to sample overrides the model's own num_beams.
  num_beams = temperature > 0 && asks_to_sample && !options.num_beams
                  ? 1
                  : read.find("num_beams", options.num_beams, 1, 64).value_or(1);
  renormalize_logits = config.get("renormalize_logits", false);
  length_penalty = read.find("length_penalty", options.length_penalty, -100, 100).value_or(1);
  early_stopping = config.json().value("early_stopping", Json()) == "never" ? EarlyStopping::kNever
                   : config.get("early_stopping", false)                    ? EarlyStopping::kYes
                                                                            : EarlyStopping::kNo;
  num_return_sequences = read.find("num_return_sequences", options.num_return_sequences, 1, 65536).value_or(1);
  if (num_beams > 1 && temperature > 0) {
    throw InputError("beam search cannot also sample: use --temperature 0 or --num-beams 1");
  }
  if (num_beams > 1 && num_return_sequences > num_beams) {
    throw InputError("--num-return-sequences {} needs a --temperature above 0, or as many beams", num_return_sequences);
  }
}

bool GenerationSettings::is_eos(TokenId token) const { return std::ranges::count(eos, token) > 0; }

size_t GenerationSettings::length_limit(size_t prompt_tokens, size_t context) const {
  if (max_new_tokens) return std::min(context, prompt_tokens + *max_new_tokens);
  if (max_length && *max_length <= prompt_tokens) {
    throw InputError("the prompt's {} tokens reach the model's max_length of {}: set --max-new-tokens", prompt_tokens,
                     *max_length);
  }
  return std::min(context, max_length.value_or(usual_length));
}

}  // namespace pintpot
