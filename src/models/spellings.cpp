#include "models/spellings.h"

#include <algorithm>
#include <cmath>

#include "checkpoint/rope_settings.h"
#include "models/family.h"
#include "os/memory.h"

namespace pintpot {
namespace {

constexpr const char* kTie = "tie_word_embeddings";
constexpr const char* kOriginalPositions = "original_max_position_embeddings";

Json member_of(const Json& object, const char* key) { return object.contains(key) ? object[key] : Json(); }

const OlderSpellings& spellings_of(const Json& settings) {
  const Json type = member_of(settings, "model_type");
  return family_of(type.is_string() ? type.get<std::string>() : "").older_spellings;
}

/// transformers ignores vLLM's keys that change YaRN's scale, so this states the resulting scale.
void state_yarn_scale(Json& scaling) {
  if (!scaling.is_object() || !scaling.contains("factor")) return;
  const Config yarn(scaling, "config.json");
  const bool is_changed = yarn.has("attn_factor") || yarn.has("apply_yarn_scaling");
  if (is_changed && rope_type_of(yarn) == "yarn") {
    scaling["attention_factor"] = yarn_scale(yarn, yarn.positive("factor"));
  }
}

/// Some configs state a wrong scale, which transformers would use.
void correct_longrope_scale(Json& scaling, const Json& settings) {
  constexpr const char* kPositions = "max_position_embeddings";
  if (!scaling.contains("short_factor") || !scaling.contains("attention_factor") || !settings.contains(kPositions))
    return;
  const Config rope(scaling, "config.json"), model(settings, "config.json");
  const size_t positions = model.count(kPositions);
  const size_t original = model.count(kOriginalPositions, rope.count(kOriginalPositions, positions));
  scaling["attention_factor"] = longrope_scale(rope, positions, original);
}

void add_older_keys(Json& settings) {
  add_older_rope_keys(settings, "config.json");
  for (const char* key : {"rope_parameters", "rope_scaling"}) {
    if (!settings.contains(key)) continue;
    state_yarn_scale(settings[key]);
    correct_longrope_scale(settings[key], settings);
  }
  const auto repeat = [&](const char* newer, const char* older) {
    if (const Json value = member_of(settings, newer); !value.is_null()) settings[older] = value;
  };
  repeat("dtype", "torch_dtype");
  if (!settings.contains("sliding_window_pattern")) repeat("_sliding_window_pattern", "sliding_window_pattern");
  if (const char* older = spellings_of(settings).expert_count) repeat("num_local_experts", older);
  for (auto& [key, value] : settings.items()) {
    if (key.ends_with("_config") && value.is_object()) add_older_keys(value);
  }
}

/// transformers 4 never scales the output of a T5 that is untied, so the decoder's last norm takes the scale over.
void fold_t5_scale(Json& config, RecipeMap& tensors) {
  constexpr const char* kScales = "scale_decoder_outputs";
  const auto norm = tensors.find("decoder.final_layer_norm.weight");
  if (member_of(config, kTie) != false || member_of(config, kScales) != true || norm == tensors.end()) return;
  const float scale = 1 / std::sqrt(element_count(norm->second.shape));
  norm->second.edits.emplace_back(edit::Add{norm->second.source, scale - 1});
  config[kScales] = false;
}

void reconcile_tie_flags(Json& config, bool has_head) {
  using enum OlderSpellings::StoredHead;
  const auto head = has_head ? spellings_of(config).stored_head : kKeepsFlag;
  if (head == kUnties || (head == kUntiesIfUnscaled && member_of(config, "scale_decoder_outputs") == false)) {
    config[kTie] = false;
  }
  // transformers 4 obeys the inner flag and transformers 5 the outer one, so the tensors decide between them.
  if (!member_of(config, "text_config").is_object()) return;
  if (member_of(config, kTie) == !has_head || member_of(config["text_config"], kTie) == !has_head) {
    config["text_config"][kTie] = !has_head;
    config[kTie] = !has_head;
  }
}

const StoredTensor* source_named(const RecipeMap& tensors, std::string_view ending) {
  const auto found = std::ranges::find_if(tensors, [&](const auto& entry) { return entry.first.ends_with(ending); });
  return found == tensors.end() ? nullptr : &found->second.source;
}

bool bytes_differ(const StoredTensor& a, const StoredTensor& b, std::span<const File> files) {
  constexpr uint64_t kBlockBytes = 128 * kKiB;
  const uint64_t room = covering_bytes(kIoAlignment - 1, kBlockBytes);
  const Mapping buffer(2 * room);
  for (uint64_t at = 0; at < a.bytes; at += kBlockBytes) {
    const uint64_t size = std::min(kBlockBytes, a.bytes - at);
    const std::byte* first = files[a.file].read_covering(a.offset + at, size, buffer.data());
    if (!std::equal(first, first + size, files[b.file].read_covering(b.offset + at, size, buffer.data() + room))) {
      return true;
    }
  }
  return false;
}

}  // namespace

void add_older_rope_keys(Json& settings, const std::string& source) {
  const Config given(settings, source);
  if (!given.is_set("rope_parameters") || !settings["rope_parameters"].is_object()) return;
  const OlderSpellings& keys = spellings_of(settings);

  const bool has_scaling = given.is_set("rope_scaling");
  const auto lift = [&](const Config& from, const char* key, const char* older) {
    if (from.is_set(key) && !(has_scaling && given.is_set(older))) settings[older] = from.json()[key];
  };
  auto parameters = given.get<Config>("rope_parameters");
  if (std::ranges::any_of(parameters.json(), [](const Json& value) { return value.is_object(); })) {
    if (keys.sliding_theta == nullptr) return;
    lift(parameters.get("sliding_attention", Config()), "rope_theta", keys.sliding_theta);
    parameters = parameters.get("full_attention", Config());
  }
  lift(parameters, "rope_theta", keys.theta);
  lift(parameters, "partial_rotary_factor", keys.partial);
  // Axial RoPE is a vision tower's, and has no scaling.
  if (has_scaling || rope_type_of(parameters) == "axial") return;

  Json scaling = parameters.json();
  scaling.erase("rope_theta");
  scaling.erase("partial_rotary_factor");
  if (keys.respell_scaling != nullptr) keys.respell_scaling(scaling, settings);
  const bool says_nothing = rope_type_of(parameters) == "default" && scaling.size() <= 1;
  settings["rope_scaling"] = says_nothing ? Json() : scaling;
}

Json for_every_reader(Json config, RecipeMap& tensors) {
  add_older_keys(config);
  fold_t5_scale(config, tensors);
  reconcile_tie_flags(config, source_named(tensors, "lm_head.weight") != nullptr);
  return config;
}

void clear_stale_tie_flag(Json& config, const RecipeMap& tensors, std::span<const File> files) {
  if (member_of(config, kTie) == false || member_of(config, "is_encoder_decoder") == true) return;
  const StoredTensor* head = source_named(tensors, "lm_head.weight");
  const StoredTensor* table = source_named(tensors, "embed_tokens.weight");
  if (table == nullptr) table = source_named(tensors, "wte.weight");
  const auto is_plain = [&](const StoredTensor* tensor) {
    return tensor != nullptr && !tensor->encoding && tensor->file < files.size();
  };
  if (!is_plain(head) || !is_plain(table) || head->dtype != table->dtype || head->shape != table->shape) return;
  if (!bytes_differ(*head, *table, files)) return;
  config[kTie] = false;
  reconcile_tie_flags(config, true);
}

}  // namespace pintpot
