#include "generate/generation_settings.h"

#include "models/settings.h"
#include "util/json.h"
#include "util/strings.h"

namespace pintpot {
namespace {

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

std::vector<std::pair<TokenId, float>> read_logit_bias(const std::string& text, size_t vocabulary) {
  std::vector<std::pair<TokenId, float>> biases;
  const Json object = parse_json(text, "logit_bias");
  for (const auto& [key, bias] : object.get_ref<const Json::object_t&>()) {
    const auto token = parse_number<TokenId>(key);
    if (!token || !bias.is_number()) {
      throw InputError({.kind = ErrorKind::kInvalidValue}, "--logit-bias must map token ids to numbers");
    }
    check_range("a token of --logit-bias", *token, 0, vocabulary - 1);
    check_range("--logit-bias", bias.get<double>(), -100, 100);
    biases.emplace_back(*token, bias.get<float>());
  }
  return biases;
}

/// Reads each setting from its option, or else from the file's key of the same name.
struct Reader {
  template <class T>
  std::optional<T> from_file(std::string_view key, Range range) const {
    const auto value = config.find<T>(key);
    check_range(std::format("{}: \"{}\"", config.source(), key), value, range.low, range.high);
    return value;
  }
  template <class T>
  std::optional<T> find(const Option<T>& option) const {
    return option ? option.given() : from_file<T>(option.name, option.rules.range);
  }
  template <class T>
  T get(const Option<T>& option) const {
    return find(option).value_or(option.get());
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

  max_new_tokens = read.find(options.max_new_tokens);
  max_length = read.from_file<int64_t>("max_length", kPositiveCount);
  min_new_tokens = read.get(options.min_new_tokens);
  if (!read.find(options.min_new_tokens)) min_length = read.from_file<int64_t>("min_length", kCount).value_or(0);
  usual_length = facts.usual_length;
  decoder_start =
      facts.decoder_start ? read_token(config, "decoder_start_token_id", *facts.decoder_start, vocabulary) : 0;
  std::ranges::copy_if(stop_tokens, std::back_inserter(eos), [&](size_t id) { return id < vocabulary; });
  for (std::string& text :
       options.stop.empty() ? config.get<std::vector<std::string>>("stop_strings", {}) : options.stop.texts()) {
    if (text.empty()) throw InputError({.kind = ErrorKind::kInvalidValue}, "--stop must not be empty");
    stops.push_back({std::move(text)});
  }

  // Asking for a filter is asking to sample.
  const bool asks_to_sample =
      options.temperature || options.top_k || options.top_p || options.min_p || options.typical_p;
  const bool samples = asks_to_sample || (config.get("do_sample", false) && options.num_beams.value_or(1) == 1);
  temperature = samples ? read.get(options.temperature) : 0;
  top_k = std::max<int64_t>(read.get(options.top_k), 0);
  top_p = read.get(options.top_p);
  min_p = read.get(options.min_p);
  typical_p = read.get(options.typical_p);
  seed = options.seed;

  repetition_penalty = read.get(options.repetition_penalty);
  presence_penalty = options.presence_penalty.get();
  frequency_penalty = options.frequency_penalty.get();
  if (options.logit_bias) logit_bias = read_logit_bias(*options.logit_bias, vocabulary);
  no_repeat_ngram_size = read.get(options.no_repeat_ngram_size);
  for (const auto& word : config.get<std::vector<std::vector<int64_t>>>("bad_words_ids", {})) {
    const bool is_possible = !word.empty() && std::ranges::all_of(word, [&](size_t id) { return id < vocabulary; });
    if (is_possible && !(word.size() == 1 && is_eos(word[0]))) bad_words.emplace_back(word.begin(), word.end());
  }
  forced_bos = read.tokens("forced_bos_token_id");
  forced_eos = read.tokens("forced_eos_token_id");
  suppress_tokens = read.tokens("suppress_tokens");
  begin_suppress_tokens = read.tokens("begin_suppress_tokens");

  // Asking to sample overrides the model's own num_beams.
  num_beams = temperature > 0 && asks_to_sample && !options.num_beams ? 1 : read.get(options.num_beams);
  renormalize_logits = config.get("renormalize_logits", false);
  length_penalty = read.get(options.length_penalty);
  early_stopping = config.json().value("early_stopping", Json()) == "never" ? EarlyStopping::kNever
                   : config.get("early_stopping", false)                    ? EarlyStopping::kYes
                                                                            : EarlyStopping::kNo;
  num_return_sequences = read.get(options.num_return_sequences);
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
