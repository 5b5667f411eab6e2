#include "checkpoint/adapter/binder.h"

#include <algorithm>
#include <ranges>

#include "util/strings.h"

namespace pintpot {
namespace {

std::string list_briefly(const std::vector<std::string>& names) {
  constexpr size_t kMostShown = 12;
  const std::string text = comma_list(names | std::views::take(kMostShown));
  return names.size() > kMostShown ? std::format("{} and {} more", text, names.size() - kMostShown) : text;
}

}  // namespace

AdapterBinder::AdapterBinder(AdaptedModel& model, VocabularyTensors& vocabulary, Json& config, const Adapter& adapter,
                             uint32_t first_file)
    : model_(model),
      tensors_(model.tensors_),
      vocabulary_(vocabulary),
      config_(config),
      adapter_(adapter),
      settings_(adapter.settings()),
      first_file_(first_file),
      keeps_ties_(settings_.config().get("ensure_weight_tying", false)) {
  for (const auto& [name, _] : tensors_) names_.add(name);
}

void AdapterBinder::bind(uint64_t tokens) {
  replace_tensors();
  if (const uint64_t before = vocabulary_.size(); before > 0) {
    const uint64_t rows = std::max(saved_rows_ > 0 ? saved_rows_ : before, tokens);
    if (vocabulary_.resize(rows)) {
      model_.notes_.push_back(std::format("{} has {} tokens but not all their rows: each missing one is the mean row",
                                          adapter_.name(), rows));
    }
  } else if (tokens > 0) {
    throw InputError("{} adds tokens, but no known embedding of the base matches its vocab_size", adapter_.name());
  }
  claimed_.clear();
  set_token_rows();
  claimed_.clear();
  for (const auto& [module, pairs] : adapter_.factors()) bind_factors(module, pairs);
  if (!unmatched_.empty()) {
    throw InputError("{} does not fit this base, which has nothing to match {}", adapter_.name(),
                     list_briefly(unmatched_));
  }
}

StoredTensor AdapterBinder::placed(StoredTensor tensor) const {
  tensor.file += first_file_;
  return tensor;
}

std::vector<std::string> AdapterBinder::claim(const std::string& tensor, bool is_shared) {
  return claim(is_shared ? vocabulary_.tied_with(tensor) : std::vector{tensor});
}

std::vector<std::string> AdapterBinder::claim(std::vector<std::string> uses) {
  std::erase_if(uses, [&](const std::string& use) { return !claimed_.insert(use).second; });
  return uses;
}

void AdapterBinder::add_edit(const std::string& tensor, uint64_t columns, const Edit& edit) {
  Recipe& recipe = tensors_.at(tensor);
  if (!is_plain_float(recipe.source.dtype)) {
    throw InputError("{} changes {}, which is stored as {}; F32, F16 and BF16 are supported", adapter_.name(), tensor,
                     dtype_name(recipe.source.dtype));
  }
  recipe.columns = columns;
  recipe.edits.push_back(edit);
}

void AdapterBinder::fail_shape(const std::string& what, const Shape& found, const std::string& tensor) const {
  throw InputError("{} does not fit this base: {} has the shape {}, but the base's {} is {}", adapter_.name(), what,
                   format_shape(found), tensor, format_shape(tensors_.at(tensor).shape));
}

void AdapterBinder::replace_tensors() {
  // A trained copy replaces one use of a tied matrix. A frozen copy was still tied, so it replaces all the others.
  for (const bool trained : {true, false}) {
    for (const auto& [name, replacement] : adapter_.replacements()) {
      if (replacement.was_trained != trained) continue;
      if (const auto tensor = names_.find(name); tensor && tensors_.contains(*tensor)) {
        for (const std::string& use : claim(*tensor, keeps_ties_ || !trained)) replace(name, replacement.tensor, use);
      } else if (!add_score_head(name, replacement.tensor)) {
        unmatched_.push_back(name);
      }
    }
  }
}

void AdapterBinder::replace(const std::string& name, const StoredTensor& stored, const std::string& tensor) {
  Recipe& recipe = tensors_.at(tensor);
  Shape expected = recipe.shape;
  if (vocabulary_.has_row_for_each_token(tensor) && !stored.shape.empty() && stored.bytes > 0) {
    if (saved_rows_ == 0) saved_rows_ = stored.shape.front();
    expected.front() = saved_rows_;
  }
  if (stored.shape != expected) fail_shape(name, stored.shape, tensor);
  const DType dtype = recipe.dtype;
  recipe = Recipe(placed(stored));
  recipe.is_trained = true;
  if (is_plain_float(dtype) && is_plain_float(stored.dtype)) recipe.dtype = dtype;
}

/// A reward model or classifier that was tuned from a language model.
bool AdapterBinder::add_score_head(const std::string& name, const StoredTensor& stored) {
  constexpr std::string_view kOldTask = "ForCausalLM";
  constexpr uint64_t kMostLabels = 4096;
  const Json old_class = config_.value("architectures", Json::array());
  if (name != "score.weight" || settings_.config().get<std::string>("task_type", "") != "SEQ_CLS" ||
      stored.shape.size() != 2 || stored.shape[0] > kMostLabels || !old_class.is_array() || old_class.size() != 1 ||
      !old_class[0].is_string() || !old_class[0].get<std::string>().ends_with(kOldTask) || vocabulary_.size() == 0) {
    return false;
  }
  const Recipe& embedding = tensors_.at(vocabulary_.embedding());
  if (stored.shape[1] != embedding.shape[1]) fail_shape(name, stored.shape, vocabulary_.embedding());
  Recipe& score = tensors_.emplace(name, placed(stored)).first->second;
  if (is_plain_float(stored.dtype) && is_plain_float(embedding.dtype)) score.dtype = embedding.dtype;
  vocabulary_.remove_head();

  const auto family = old_class[0].get<std::string>();
  config_["architectures"][0] = family.substr(0, family.size() - kOldTask.size()) + "ForSequenceClassification";
  config_["id2label"] = config_["label2id"] = Json::object();
  for (uint64_t id = 0; id < stored.shape[0]; ++id) {
    config_["id2label"][std::to_string(id)] = std::format("LABEL_{}", id);
    config_["label2id"][std::format("LABEL_{}", id)] = id;
  }
  return true;
}

void AdapterBinder::set_token_rows() {
  // peft shares the embedding's rows with every use that the config ties, unless one was given other rows.
  std::map<std::string, edit::SetRows> edits;
  for (const auto& [module, values] : adapter_.token_rows()) {
    const auto tensor = names_.find(module + ".weight");
    if (!tensor || !tensors_.contains(*tensor)) {
      unmatched_.push_back(module);
      continue;
    }
    const Shape& shape = tensors_.at(*tensor).shape;
    std::vector<int64_t> rows = settings_.token_rows(module);
    if (rows.empty() && vocabulary_.declared_with(*tensor).size() > 1 && adapter_.token_rows().size() > 1) continue;
    if (shape.size() != 2 || values.shape != Shape{rows.size(), shape[1]}) {
      fail_shape(std::format("the tensor of {} trainable tokens in {}", rows.size(), module), values.shape, *tensor);
    }
    for (const int64_t row : rows) {
      if (static_cast<uint64_t>(row) < shape[0]) continue;
      throw InputError("{}: trainable token {} is beyond the {} rows of {}", adapter_.name(), row, shape[0], *tensor);
    }
    edits.emplace(*tensor, edit::SetRows{std::move(rows), placed(values)});
  }
  for (const auto& [tensor, rows] : edits) {
    const auto agrees = [&](const std::string& use) { return !edits.contains(use) || edits.at(use).rows == rows.rows; };
    std::vector<std::string> uses = vocabulary_.declared_with(tensor);
    if (!std::ranges::all_of(uses, agrees)) uses = {tensor};
    for (const std::string& use : claim(uses)) add_edit(use, rows.values.shape[1], rows);
  }
}

}  // namespace pintpot
