#include "checkpoint/adapter/settings.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "util/strings.h"

namespace pintpot {
namespace {

using Words = std::vector<std::string>;

/// peft keeps adding variants, some with ordinary tensors, so any other key that is set is refused.
bool is_understood(std::string_view key) {
  static const std::set<std::string_view> kKeys = {
      // These are implemented.
      "alpha_pattern", "base_model_name_or_path", "ensure_weight_tying", "fan_in_fan_out", "init_lora_weights",
      "lora_alpha", "modules_to_save", "peft_type", "peft_version", "r", "rank_pattern", "revision",
      "target_parameters", "task_type", "trainable_token_indices", "use_dora", "use_rslora",
      // These are implied by the tensors.
      "bias", "exclude_modules", "layers_pattern", "layers_to_transform", "lora_bias", "modules_to_tie",
      "target_modules", "target_modules_to_tie",
      // These matter only in training, or only together with a key that is refused.
      "astra_config", "auto_mapping", "corda_config", "eva_config", "inference_mode", "loftq_config", "lora_dropout",
      "lora_ga_config", "megatron_core", "merge_weights", "qalora_group_size", "runtime_config",
      // Other tools add these, and peft ignores them.
      "model_type", "transformers_version"};
  return kKeys.contains(key) || key.starts_with("unsloth_");
}

void check_initialization(const Config& config) {
  constexpr const char* kKey = "init_lora_weights";
  if (!config.is_set(kKey) || config.json().at(kKey).is_boolean()) return;
  static const std::set<std::string_view> kSafe = {"gaussian", "eva", "orthogonal", "mica", "nora"};
  if (kSafe.contains(ascii_lower(config.get<std::string>(kKey)))) return;
  throw config.error(kKey,
                     "is not known to leave the base as it was: PiSSA, OLoRA, CorDA and LoftQ train over altered "
                     "weights. Convert the adapter with peft's path_initial_model_for_weight_conversion or, if this "
                     "base is the altered one, set the key to true");
}

}  // namespace

Config read_adapter_config(Repository& repository) {
  const std::optional<Path> path = repository.fetch_if_present(kAdapterConfigFile);
  if (!path) throw InputError("{} is missing, so this is not a peft adapter", repository.describe(kAdapterConfigFile));
  return Config(*path);
}

std::optional<std::string> base_revision_of(const Config& settings) {
  // Early versions of Unsloth marked their adapters with a revision that no base has.
  const auto revision = settings.get<std::string>("revision", "");
  return revision.empty() || revision == "unsloth" ? std::nullopt : std::optional(revision);
}

AdapterSettings::AdapterSettings(Config config) : config_(std::move(config)), memory_bytes_(config_.memory_bytes()) {
  if (config_.get<std::string>("peft_type") != "LORA") throw config_.error("peft_type", "is not implemented; LORA is");
  check_initialization(config_);
  for (const auto& [key, _] : config_.json().items()) {
    if (!is_understood(key) && config_.is_set(key)) throw config_.error(key, "is a variant that is not implemented");
  }
  ranks_ = read_overrides("rank_pattern", true);
  alphas_ = read_overrides("alpha_pattern", false);
}

std::vector<AdapterSettings::Override> AdapterSettings::read_overrides(const char* key, bool is_count) {
  std::vector<Override> overrides;
  const Config values = config_.get(key, Config());
  for (const auto& [expression, _] : values.json().items()) {
    const double value = is_count ? values.count(expression) : values.get<double>(expression);
    const std::string whole_or_ending = std::format(R"(^(?:.*\.)?(?:{})$)", expression);
    overrides.push_back({naming(values.source(), [&] { return tokenizing::Pattern::regex(whole_or_ending); }), value});
    memory_bytes_ += overrides.back().pattern.memory_bytes();
  }
  return overrides;
}

double AdapterSettings::look_up(const std::vector<Override>& overrides, std::string_view module, double fallback) {
  for (const auto& [pattern, value] : overrides) {
    bool matches = false;
    pattern.for_each_match(module, [&](size_t, size_t) { matches = true; });
    if (matches) return value;
  }
  return fallback;
}

uint64_t AdapterSettings::rank(std::string_view module) const { return look_up(ranks_, module, config_.count("r", 8)); }

float AdapterSettings::scale(std::string_view module) const {
  const auto r = static_cast<double>(rank(module));
  return look_up(alphas_, module, config_.get("lora_alpha", 8.0)) /
         (config_.get("use_rslora", false) ? std::sqrt(r) : r);
}

bool AdapterSettings::saves_whole(std::string_view module) const {
  const std::string path = std::string(module) + '.';
  return std::ranges::any_of(config_.get<Words>("modules_to_save", {}),
                             [&](const std::string& ending) { return path.find(ending + '.') != std::string::npos; });
}

std::vector<int64_t> AdapterSettings::token_rows(std::string_view module) const {
  constexpr const char* kKey = "trainable_token_indices";
  using Rows = std::vector<int64_t>;
  if (!config_.has(kKey) || !config_.json().at(kKey).is_object()) return config_.get<Rows>(kKey);
  const auto by_module = config_.get<Config>(kKey);
  for (const auto& [ending, _] : by_module.json().items()) {
    if (module.ends_with(ending)) return by_module.get<Rows>(ending);
  }
  return {};
}

Words AdapterSettings::targeted_parameters(const std::string& module) const {
  Words names;
  for (const std::string& target : config_.get<Words>("target_parameters", {})) {
    std::string name = target.substr(target.rfind('.') + 1);
    const bool is_meant = std::format(".{}.{}", module, name).ends_with('.' + target);
    if (is_meant && std::ranges::count(names, name) == 0) names.push_back(std::move(name));
  }
  return names;
}

std::optional<bool> AdapterSettings::stacks_are_input_major() const {
  // Before 0.18, only peft's preview releases recorded their version.
  const auto version = config_.get<std::string>("peft_version", "0.17.");
  if (version.starts_with("0.19.")) return std::nullopt;
  return version.starts_with("0.17.") || version.starts_with("0.18.");
}

}  // namespace pintpot
