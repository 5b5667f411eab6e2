#include "checkpoint/gguf/ollama_files.h"

#include <algorithm>
#include <array>

#include "util/json.h"

namespace pintpot::gguf {
namespace {

/// After the architecture's name: Ollama's key, and llama.cpp's.
constexpr auto kOllamaKeys = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"attention.head_dim", "attention.key_length"},
    {"rope.global.freq_base", "rope.freq_base"},
    {"rope.local.freq_base", "rope.freq_base_swa"},
    {"rope.scaling.beta_fast", "rope.scaling.yarn_beta_fast"},
    {"rope.scaling.beta_slow", "rope.scaling.yarn_beta_slow"},
    {"rope.scaling.extrapolation_factor", "rope.scaling.yarn_ext_factor"},
});

constexpr std::string_view kGemmaTurns =
    "{{ bos_token }}{% set turns = messages | rejectattr('role', 'eq', 'system') | list %}{% for turn in turns %}"
    "{{ '<start_of_turn>' + ('model' if turn.role == 'assistant' else 'user') + '\\n' }}{% if loop.first %}"
    "{% for m in messages if m.role == 'system' %}{{ m.content + '\\n\\n' }}{% endfor %}{% endif %}"
    "{{ turn.content | trim + '<end_of_turn>\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<start_of_turn>model\\n' }}{% endif %}";

bool is_ollamas_gemma3(const Header& header) {
  const Config& values = header.values();
  if (values.get<std::string>("general.architecture", "") != "gemma3") return false;
  constexpr std::array kSigns = {"gemma3.rope.global.freq_base", "gemma3.rope.local.freq_base",
                                 "gemma3.mm.tokens_per_image", "gemma3.vision.block_count"};
  return std::ranges::any_of(kSigns, [&](const char* key) { return values.has(key); }) ||
         !values.has("gemma3.attention.layer_norm_rms_epsilon");
}

void complete_gemma3(const Config& given, Json& values) {
  values.emplace("gemma3.attention.layer_norm_rms_epsilon", 1e-6);
  values.emplace("gemma3.rope.freq_base", 1e6);
  // Other models of this architecture have no window, and mean what they say.
  const size_t context = given.count("gemma3.context_length");
  if (given.get("gemma3.attention.sliding_window", 0.0) >= context) return;
  // The first converter wrote Gemma 2's cap, which Gemma 3 does not have.
  if (given.get("gemma3.final_logit_softcapping", 0.0) == 30) values.erase("gemma3.final_logit_softcapping");
  const size_t layers = given.count("gemma3.block_count");
  const bool is_4b_or_larger = layers == 34 || layers == 48 || layers == 62 || context >= 131072;
  if (is_4b_or_larger) values.emplace("gemma3.rope.scaling.factor", 8.0);
}

}  // namespace

bool is_vision_tensor(std::string_view name) { return name.starts_with("v.") || name.starts_with("mm."); }

Config usual_values(const Header& header) {
  const Config& given = header.values();
  const std::string prefix = given.get<std::string>("general.architecture") + '.';
  Json values = Json::object();
  for (const auto& [key, value] : given.json().items()) {
    const std::string name = key.starts_with(prefix) ? key.substr(prefix.size()) : "";
    if (name.starts_with("vision.") || name.starts_with("mm.")) continue;
    const auto other = std::ranges::find(kOllamaKeys, name, [](const auto& keys) { return keys.first; });
    if (other == kOllamaKeys.end()) {
      values[key] = value;
    } else {
      values.emplace(prefix + std::string(other->second), Json(value));
    }
  }
  if (is_ollamas_gemma3(header)) complete_gemma3(given, values);
  return {std::move(values), given.source()};
}

std::string_view implied_chat_template(const Header& header) { return is_ollamas_gemma3(header) ? kGemmaTurns : ""; }

}  // namespace pintpot::gguf
