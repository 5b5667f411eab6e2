#include "checkpoint/adapter/tune_record.h"

#include <algorithm>
#include <array>
#include <set>

#include "data/rows_template.h"
#include "tensor/encoding.h"
#include "util/json.h"

namespace pintpot {
namespace {

constexpr int64_t kTuneRecordVersion = 1;

using TextField = std::pair<const char*, std::optional<std::string> TuneRecord::*>;
constexpr auto kTextFields = std::to_array<TextField>({{"quantize", &TuneRecord::quantize},
                                                       {"system", &TuneRecord::system},
                                                       {"prompt", &TuneRecord::prompt},
                                                       {"completion", &TuneRecord::completion},
                                                       {"stop", &TuneRecord::stop},
                                                       {"chat_template_kwargs", &TuneRecord::chat_template_kwargs},
                                                       {"src_lang", &TuneRecord::src_lang},
                                                       {"tgt_lang", &TuneRecord::tgt_lang}});

}  // namespace

std::string PromptFrame::around(const std::string& text) const {
  const bool is_framed = text.size() >= size() && text.starts_with(before) && text.ends_with(after);
  return is_framed ? text : before + text + after;
}

TuneRecord::TuneRecord(const Config& stored)
    : merged_over(stored.get<std::vector<std::string>>("merged_over", {})), raw(stored.get("raw", false)) {
  if (stored.get<int64_t>("format_version") != kTuneRecordVersion) {
    throw stored.error("format_version", "is from another version of pintpot");
  }
  for (const auto& [key, field] : kTextFields) this->*field = stored.find<std::string>(key);
  if (quantize && quantize != "nf4" && quantize != "int8") throw stored.error("quantize", "must be nf4 or int8");
  for (const auto& pattern : {prompt, completion}) {
    if (pattern) ColumnTemplate(*pattern, stored.source());
  }
  if (!parse_json(chat_template_kwargs.value_or("{}"), stored.source()).is_object()) {
    throw stored.error("chat_template_kwargs", "must hold a JSON object");
  }
}

std::optional<TuneRecord> TuneRecord::of(Repository& repository) {
  const std::optional<Path> path = repository.fetch_if_present(kTuneRecordFile);
  return path ? std::optional(TuneRecord(Config(*path))) : std::nullopt;
}

std::optional<PromptFrame> TuneRecord::frame() const {
  if (!prompt) return std::nullopt;
  const ColumnTemplate parsed(*prompt, kTuneRecordFile);
  if (parsed.columns().size() != 1) return std::nullopt;
  return PromptFrame{parsed.literals().front(), parsed.literals().back()};
}

TuneRecord TuneRecord::for_merged_model() const {
  TuneRecord kept = *this;
  kept.quantize.reset();
  kept.merged_over.clear();
  return kept;
}

TuneRecord TuneRecord::for_plain_model(const RecipeMap& tensors) const {
  std::set<std::string> grids(merged_over.begin(), merged_over.end());
  for (const auto& [_, recipe] : tensors) {
    if (recipe.edits.empty()) continue;
    const Encoding* encoding = recipe.source.encoding.get();
    if (encoding != nullptr && encoding->layout != Layout::kPlain && encoding->layout != Layout::kTransposed) {
      grids.insert(encoding->name);
    } else if (recipe.dtype == DType::kF32 && recipe.source.dtype != DType::kF32) {
      grids.emplace(dtype_name(recipe.source.dtype));
    }
  }
  TuneRecord kept = for_merged_model();
  kept.merged_over.assign(grids.begin(), grids.end());
  return kept;
}

bool TuneRecord::is_near_grid(std::string_view encoding, const Recipe& recipe) const {
  return std::ranges::count(merged_over, encoding) > 0 ||
         (!recipe.edits.empty() && recipe.source.encoding && recipe.source.encoding->name == encoding);
}

TuneRecord TuneRecord::followed_by(const InferenceOptions& options) const {
  TuneRecord followed = options.no_tuned_prompt ? TuneRecord() : for_merged_model();
  followed.stop = stop;
  if (options.raw) followed.system = followed.prompt = followed.completion = std::nullopt;
  followed.raw = options.raw || (followed.raw && !options.system && !options.chat_template);
  if (options.system) followed.system = options.system;
  if (options.src_lang) followed.src_lang = options.src_lang;
  if (options.tgt_lang) followed.tgt_lang = options.tgt_lang;
  if (options.chat_template_kwargs) {
    const Json given = parse_json(*options.chat_template_kwargs, "--chat-template-kwargs");
    Json variables = parse_json(followed.chat_template_kwargs.value_or("{}"), kTuneRecordFile);
    variables.update(given);
    followed.chat_template_kwargs = dump_json(variables);
  }
  return followed;
}

Json TuneRecord::options() const {
  Json set = Json::object();
  for (const auto& [key, field] : kTextFields) {
    if (const auto& value = this->*field) set[key] = *value;
  }
  if (raw) set["raw"] = true;
  return set;
}

std::string TuneRecord::text() const {
  Json stored = {{"format_version", kTuneRecordVersion}};
  stored.update(options());
  if (!merged_over.empty()) stored["merged_over"] = merged_over;
  return dump_json(stored, 2) + '\n';
}

/// The record is held as JSON, as this struct, and again by each component that uses it.
uint64_t TuneRecord::memory_bytes() const {
  constexpr uint64_t kCopies = 8;
  uint64_t bytes = 0;
  for (const auto& [_, field] : kTextFields) bytes += (this->*field).value_or("").size();
  return kCopies * bytes;
}

}  // namespace pintpot
