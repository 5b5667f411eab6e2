#include "checkpoint/data_set.h"

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <array>
#include <map>
#include <ranges>

#include "os/paths.h"
#include "pintpot/error.h"
#include "util/strings.h"

namespace pintpot {
namespace {

using Files = std::vector<std::string>;
using Splits = std::map<std::string, Files>;

std::string listed(auto&& names) {
  const std::string list = comma_list(names, excerpt);
  return list.size() > 400 ? list.substr(0, 400) + "..." : list;
}

bool holds_word(std::string_view text, std::string_view word) {
  constexpr std::string_view kSeparators = "-._ /0123456789";
  const auto separates = [&](size_t at) { return at >= text.size() || kSeparators.find(text[at]) != kNowhere; };
  for (size_t at = text.find(word); at != kNowhere; at = text.find(word, at + 1)) {
    if (separates(at - 1) && separates(at + word.size())) return true;
  }
  return false;
}

Splits splits_by_name(const Files& files) {
  Splits splits;
  for (const std::string& file : files) {
    if (!matches_glob("data/*-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9]*", file)) continue;
    splits[file.substr(5, file.rfind("-of-") - 11)].push_back(file);
  }
  using Keyword = std::pair<const char*, std::string_view>;
  constexpr auto kKeywords = std::to_array<Keyword>({{"train", "train"},
                                                     {"train", "training"},
                                                     {"validation", "validation"},
                                                     {"validation", "valid"},
                                                     {"validation", "dev"},
                                                     {"validation", "val"},
                                                     {"test", "test"},
                                                     {"test", "testing"},
                                                     {"test", "eval"},
                                                     {"test", "evaluation"}});
  for (const bool by_folder : {true, false}) {
    if (!splits.empty()) break;
    for (const std::string& file : files) {
      const size_t start = file.rfind('/') + 1;
      const std::string part = by_folder ? file.substr(0, start) : file.substr(start);
      for (const auto& [split, word] : kKeywords) {
        if (holds_word(part, word) && !(splits.contains(split) && splits[split].back() == file)) {
          splits[split].push_back(file);
        }
      }
    }
  }
  return splits.empty() ? Splits{{"train", files}} : splits;
}

/// Matches a shell glob, in which `**` spans folders.
bool matches(const std::string& pattern, const std::string& file) {
  const size_t folders = pattern.find("**");
  if (folders == kNowhere) return matches_glob(pattern, file);
  return matches_glob(pattern, file, {.crosses_folders = true}) ||
         (pattern.substr(folders, 3) == "**/" && matches(std::string(pattern).erase(folders, 3), file));
}

void add_matches(const YAML::Node& patterns, const Files& files, Files& chosen) {
  for (std::string pattern : patterns.IsSequence() ? patterns.as<Files>() : Files{patterns.as<std::string>()}) {
    if (pattern.starts_with("./")) pattern.erase(0, 2);
    std::ranges::copy_if(files, std::back_inserter(chosen), [&](const auto& file) { return matches(pattern, file); });
  }
}

Splits splits_of_subset(const YAML::Node& subset, const Files& files) {
  std::string folder = subset["data_dir"].as<std::string>("");
  if (!folder.empty() && !folder.ends_with('/')) folder += '/';
  Files inside;
  for (const std::string& file : files) {
    if (file.starts_with(folder)) inside.push_back(file.substr(folder.size()));
  }
  Splits splits;
  const YAML::Node entries = subset["data_files"];
  if (!entries) {
    splits = splits_by_name(inside);
  } else if (entries.IsSequence() && entries.size() > 0 && entries[0].IsMap()) {
    for (const YAML::Node& entry : entries)
      add_matches(entry["path"], inside, splits[entry["split"].as<std::string>()]);
  } else {
    add_matches(entries, inside, splits["train"]);
  }
  for (std::string& file : splits | std::views::values | std::views::join) file.insert(0, folder);
  return splits;
}

/// Returns nothing if the dataset card declares no subsets.
std::optional<Splits> splits_by_card(std::string_view card, const Files& files,
                                     const std::optional<std::string>& wanted) {
  if (!card.starts_with("---")) return std::nullopt;
  const YAML::Node header = YAML::Load(std::string(card.substr(0, card.find("\n---"))));
  if (!header.IsMap() || !header["configs"] || header["configs"].size() == 0) return std::nullopt;
  Files names;
  for (const YAML::Node& subset : header["configs"]) {
    const std::string& name = names.emplace_back(subset["config_name"].as<std::string>("default"));
    const bool is_default = name == "default" || subset["default"].as<bool>(false) || header["configs"].size() == 1;
    if (wanted ? name == *wanted : is_default) return splits_of_subset(subset, files);
  }
  throw InputError("choose a subset with --dataset-config: {}", listed(names));
}

}  // namespace

Files files_of_split(const Files& files, std::string_view card, const std::optional<std::string>& split,
                     const std::optional<std::string>& subset) {
  std::optional<Splits> splits;
  try {
    splits = splits_by_card(card, files, subset);
  } catch (const YAML::Exception& error) {
    throw InputError("cannot read the header of its {}: {}", kDataSetCard, error.what());
  }
  if (!splits && subset) throw InputError("it has no subsets for --dataset-config to choose from");
  const bool is_declared = splits.has_value();
  if (!splits) splits = splits_by_name(files);

  // A lone eval.jsonl is not the default split if other files belong to no split.
  const bool is_only = splits->size() == 1 && (is_declared || splits->begin()->second.size() == files.size());
  const auto found = !split && is_only ? splits->begin() : splits->find(split.value_or("train"));
  if (found == splits->end()) {
    throw InputError("there is no split `{}`; the splits are {}", split.value_or("train"),
                     listed(*splits | std::views::keys));
  }
  if (found->second.empty()) throw InputError("there is no JSON, CSV, TSV, Parquet or text file to read");
  return found->second;
}

}  // namespace pintpot
