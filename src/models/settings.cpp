#include "models/settings.h"

#include "models/spellings.h"
#include "util/json.h"

namespace pintpot {

Config with_defaults(const Config& config, std::string_view defaults) {
  Json values = parse_json(defaults, "defaults");
  values.update(config.json());
  return {std::move(values), config.source()};
}

Config text_config(const Config& config) {
  const Config text = config.get("text_config", config);
  Json values = text.json();
  // This must precede the defaults, which would otherwise hide the keys that it adds.
  if (text.is_set("rope_scaling")) add_older_rope_keys(values, text.source());
  // transformers 4 could save the flag at either level, and tied if either said so.
  if (config.get("tie_word_embeddings", false)) values["tie_word_embeddings"] = true;
  return {std::move(values), text.source()};
}

Config generation_keys(const Config& config) {
  Json values = config.get("text_config", Config()).json();
  for (const auto& [key, value] : config.json().items()) {
    if (!value.is_null()) values[key] = value;
  }
  // transformers 4 saved this default in many configs, and took it to mean that no length was set.
  constexpr int kOldMaxLength = 20;
  if (values.value("max_length", Json()) == kOldMaxLength) values.erase("max_length");
  return {std::move(values), config.source()};
}

Activation read_activation(const Config& config, std::string_view key, const std::string& name) {
  using enum Activation;
  if (name == "silu" || name == "swish") return kSilu;
  if (name == "relu") return kRelu;
  if (name == "gelu" || name == "gelu_python") return kGelu;
  if (name == "gelu_new" || name == "gelu_pytorch_tanh" || name == "gelu_fast") return kTanhGelu;
  throw config.error(key, "is an unknown activation; pintpot has silu, relu, gelu and gelu_new");
}

float read_dropout(const Config& config, std::string_view key, double fallback) {
  const auto rate = static_cast<float>(config.get(key, fallback));
  if (rate < 0 || rate >= 1) throw config.error(key, "must be at least 0 and below 1");
  return rate;
}

int32_t read_token(const Config& config, std::string_view key, int64_t fallback, size_t vocabulary) {
  const int64_t token = config.get(key, fallback);
  if (static_cast<size_t>(token) >= vocabulary) throw config.error(key, "is outside the vocabulary");
  return static_cast<int32_t>(token);
}

size_t check_head_dim(const Config& config, std::string_view key, size_t head_dim) {
  if (head_dim > 0 && head_dim % 2 == 0 && head_dim <= kMaxHeadDim) return head_dim;
  throw config.error(key,
                     std::format("gives heads {} wide, but they must be even and at most {}", head_dim, kMaxHeadDim));
}

void refuse_if_set(const Config& config, std::initializer_list<std::string_view> keys) {
  for (const std::string_view key : keys) {
    if (config.is_set(key)) throw config.error(key, "is not supported");
  }
}

}  // namespace pintpot
