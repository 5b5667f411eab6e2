#include "checkpoint/discovery.h"

#include <algorithm>
#include <array>
#include <map>
#include <ranges>
#include <set>

#include "pintpot/error.h"
#include "util/json.h"
#include "util/strings.h"

namespace pintpot {
namespace {

using Kind = Checkpoint::Kind;
using Names = std::span<const std::string_view>;

constexpr std::string_view kIndexSuffix = ".index.json";
constexpr auto kModelNames = std::to_array<std::string_view>(
    {"model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json"});
constexpr auto kAdapterNames = std::to_array<std::string_view>({"adapter_model.safetensors", "adapter_model.bin"});
constexpr auto kSafetensorsExtensions = std::to_array<std::string_view>({".safetensors"});
constexpr auto kPyTorchExtensions = std::to_array<std::string_view>({".bin", ".pt", ".pth"});
// What trainers save beside the weights, and the resource forks that macOS adds to archives.
constexpr auto kNotWeights =
    std::to_array<std::string_view>({"training_args", "optimizer", "scheduler", "scaler", "rng_state", "._"});

bool has_extension(std::string name, Names extensions) {
  if (is_shard_index(name)) name.resize(name.size() - kIndexSuffix.size());
  name = ascii_lower(name);
  return std::ranges::any_of(extensions, [&](std::string_view extension) { return name.ends_with(extension); });
}

/// Maps a shard file, such as model-00001-of-00002.safetensors, to its index. Any other name is unchanged.
std::string whole_of(const std::string& name) {
  constexpr std::string_view kNumbering = "-00000-of-00000";
  const size_t dot = name.rfind('.');
  if (dot == std::string::npos || dot < kNumbering.size()) return name;
  const size_t stem = dot - kNumbering.size();
  const auto fits = [](char wanted, char c) { return wanted == '0' ? c >= '0' && c <= '9' : c == wanted; };
  if (!std::ranges::equal(kNumbering, name.substr(stem, kNumbering.size()), fits)) return name;
  return name.substr(0, stem) + name.substr(dot) + std::string(kIndexSuffix);
}

std::optional<std::string> named_by_config(Repository& repository) {
  const std::optional<Path> path = repository.fetch_if_present("config.json");
  if (!path) return std::nullopt;
  const Json name = read_json_object(*path).value("transformers_weights", Json());
  if (name.is_null()) return std::nullopt;
  if (!name.is_string() || !stays_inside(name.get<std::string>())) {
    throw InputError("{}: transformers_weights must name a file in its folder, not {}",
                     repository.describe("config.json"), dump_json(name));
  }
  return name.get<std::string>();
}

/// AutoGPTQ records its file's name without the extension. Files get renamed, so the name may be stale.
std::optional<std::string> named_by_quantizer(Repository& repository) {
  const std::optional<Path> path = repository.fetch_if_present("quantize_config.json");
  const Json stem = path ? read_json_object(*path).value("model_file_base_name", Json()) : Json();
  if (!stem.is_string()) return std::nullopt;
  const std::string name = stem.get<std::string>() + ".safetensors";
  return stays_inside(name) && repository.contains(name) ? std::optional(name) : std::nullopt;
}

/// The only file with one of the extensions, ignoring the standard names of the other kind (model or adapter).
std::optional<std::string> lone_candidate(Repository& repository, Names extensions, Names other_kind) {
  std::set<std::string> candidates;
  for (const std::string& file : repository.list()) {
    const std::string name = whole_of(file);
    const auto begins = [&](std::string_view prefix) { return name.starts_with(prefix); };
    if (std::ranges::any_of(kNotWeights, begins) || std::ranges::any_of(other_kind, begins)) continue;
    if (has_extension(name, extensions)) candidates.insert(name);
  }
  if (candidates.empty()) return std::nullopt;
  if (candidates.size() == 1) return *candidates.begin();
  throw InputError("{} holds several sets of weights: {}. Give the path of the one to use", repository.describe(""),
                   comma_list(candidates));
}

std::set<std::string> folders_with_weights(Repository& repository) {
  std::set<std::string> folders;
  for (const std::string& file : repository.list_below("")) {
    if (holds_weights(file)) folders.insert(Path(file).parent_path());
  }
  return folders;
}

}  // namespace

bool is_shard_index(std::string_view name) { return name.ends_with(kIndexSuffix); }

bool is_weights_file(const std::string& name) {
  return !is_shard_index(name) &&
         (has_extension(name, kSafetensorsExtensions) || has_extension(name, kPyTorchExtensions));
}

bool holds_weights(const std::string& path) {
  const std::string name = Path(path).filename();
  if (std::ranges::any_of(kNotWeights, [&](std::string_view prefix) { return name.starts_with(prefix); })) return false;
  return is_weights_file(name) || is_shard_index(name) || ascii_lower(name).ends_with(".gguf");
}

std::optional<uint64_t> checkpoint_step(std::string_view folder) {
  if (!folder.starts_with(kCheckpointPrefix)) return std::nullopt;
  return parse_number<uint64_t>(folder.substr(kCheckpointPrefix.size()));
}

std::optional<std::string> latest_checkpoint(Repository& repository) {
  if (std::ranges::any_of(repository.list(), holds_weights)) return std::nullopt;
  std::map<uint64_t, std::string> by_step;
  for (const std::string& folder : folders_with_weights(repository)) {
    // Offline, list() shows only what the cache holds.
    if (folder.empty()) return std::nullopt;
    if (const auto step = checkpoint_step(folder)) by_step.emplace(*step, folder);
  }
  return by_step.empty() ? std::nullopt : std::optional(by_step.rbegin()->second);
}

Message subfolder_advice(Repository& repository) {
  constexpr size_t kMostNamed = 12;
  std::set<std::string> folders = folders_with_weights(repository);
  folders.erase("");
  if (folders.empty()) return "";
  return Message::format(". There are weights in {}{}: choose with --subfolder, or name one by its path or URL",
                         comma_list(folders | std::views::take(kMostNamed), excerpt),
                         folders.size() > kMostNamed ? " and others" : "");
}

std::string discover_weights(const Location& location, Kind kind) {
  Repository& repository = *location.repository;
  if (const auto& name = location.weights_file) return whole_of(*name);
  const bool is_model = kind == Kind::kModel;
  if (const auto name = is_model ? named_by_config(repository) : std::nullopt) return *name;

  const Names standard = is_model ? Names(kModelNames) : kAdapterNames;
  const Names other_kind = is_model ? Names(kAdapterNames) : kModelNames;
  for (const std::string_view name : standard) {
    if (repository.contains(std::string(name))) return std::string(name);
  }
  if (const auto name = is_model ? named_by_quantizer(repository) : std::nullopt) return *name;
  for (const Names extensions : {Names(kSafetensorsExtensions), Names(kPyTorchExtensions)}) {
    if (const auto name = lone_candidate(repository, extensions, other_kind)) return *name;
  }
  throw InputError("{} holds no {} weights: expected {}, or another safetensors or PyTorch file{}",
                   repository.describe(""), is_model ? "model" : "adapter", standard.front(),
                   subfolder_advice(repository));
}

}  // namespace pintpot
