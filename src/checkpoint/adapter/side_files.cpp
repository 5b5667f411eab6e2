#include "checkpoint/adapter/side_files.h"

#include <algorithm>
#include <charconv>
#include <functional>

#include "checkpoint/known_files.h"
#include "pintpot/error.h"

namespace pintpot {
namespace {

using Names = std::span<const std::string_view>;

bool has_any(Repository& repository, Names names) {
  return std::ranges::any_of(names, [&](std::string_view name) { return repository.contains(std::string(name)); });
}

bool has_vocabulary(Repository& repository) {
  return std::ranges::any_of(kVocabularyFiles, [&](std::string_view name) {
    return repository.contains(std::string(name)) && !is_namesake(repository, name);
  });
}

bool has_template(Repository& repository) {
  bool found = has_any(repository, kTemplateFiles);
  walk_if_present(repository, "tokenizer_config.json", [&](JsonPath path, const Json& value) {
    found |= path.size() == 1 && path[0] == "chat_template" && !value.is_null();
  });
  return found;
}

/// One more than the largest token id in the files. It builds no tokenizer, so it works for unsupported kinds too.
uint64_t count_tokens(Repository& repository) {
  uint64_t count = 0;
  uint64_t listed = 0;
  const auto see = [&](const Json& id) {
    if (!id.is_number_unsigned()) return;
    if (id > INT32_MAX) throw InputError("{} has the impossible token id {}", repository.describe(""), id.dump());
    count = std::max(count, id.get<uint64_t>() + 1);
  };
  walk_if_present(repository, "tokenizer.json", [&](JsonPath path, const Json& value) {
    if (path.size() != 3) return;
    const bool is_piece = path[0] == "model" && path[1] == "vocab";
    if (is_piece && value.is_array()) ++listed;
    if (is_piece || (path[0] == "added_tokens" && path[2] == "id")) see(value);
  });
  walk_if_present(repository, "added_tokens.json", [&](JsonPath, const Json& value) { see(value); });
  walk_if_present(repository, "tokenizer_config.json", [&](JsonPath path, const Json&) {
    if (path.size() != 2 || path[0] != "added_tokens_decoder") return;
    uint64_t id = 0;
    std::from_chars(path[1].data(), path[1].data() + path[1].size(), id);
    see(id);
  });
  return std::max(count, listed);
}

}  // namespace

bool adapter_may_bring(std::string_view name) {
  return is_tokenizer_file(name) || is_template_file(name) || is_settings_file(name) ||
         name.starts_with("tokenization_");
}

bool is_processor_config(std::string_view name) { return name.ends_with("processor_config.json"); }

SideFiles::SideFiles(std::vector<Repository*> layers) : layers_(std::move(layers)) {
  for (size_t layer = 1; layer < layers_.size(); ++layer) {
    if (has_vocabulary(*layers_[layer])) tokenizer_layer_ = layer;
    if (has_template(*layers_[layer])) template_layer_ = layer;
  }
}

Repository* SideFiles::owner_of(const std::string& name) const {
  const size_t lowest = is_tokenizer_file(name) ? tokenizer_layer_ : is_template_file(name) ? template_layer_ : 0;
  for (size_t layer = adapter_may_bring(name) ? layers_.size() : 1; layer-- > lowest;) {
    if (layers_[layer]->contains(name)) return layers_[layer];
  }
  return nullptr;
}

std::optional<Path> SideFiles::fetch(const std::string& name) const {
  Repository* owner = owner_of(name);
  return owner == nullptr ? std::nullopt : std::optional(owner->fetch(name));
}

std::map<std::string, Repository*> SideFiles::list() const {
  return list([](std::string_view) { return true; });
}

std::map<std::string, Repository*> SideFiles::list_for_adapter() const { return list(adapter_may_bring); }

std::map<std::string, Repository*> SideFiles::list(bool (*is_wanted)(std::string_view)) const {
  std::map<std::string, Repository*> files;
  for (Repository* layer : layers_) {
    std::vector<std::string> names = layer->list();
    // sentence-transformers keeps each of its modules in a subfolder.
    if (std::ranges::count(names, "modules.json") > 0) names = layer->list_below("");
    std::erase_if(names, std::not_fn(is_wanted));
    const bool has_code = std::ranges::any_of(names, [](const std::string& name) { return name.ends_with(".py"); });
    const std::set<std::string> code = has_code ? custom_code_of(*layer) : std::set<std::string>();
    for (const std::string& name : names) {
      const bool belongs =
          (is_side_file(name) && !is_namesake(*layer, name)) || is_licence_file(name) || code.contains(name);
      if (belongs && owner_of(name) == layer) files.emplace(name, layer);
    }
  }
  return files;
}

std::optional<std::string> SideFiles::displaced_template() const {
  Repository& repository = *layers_[template_layer_];
  std::optional<std::string> text;
  if (owner_of("tokenizer_config.json") == &repository || has_any(repository, kTemplateFiles)) return text;
  walk_if_present(repository, "tokenizer_config.json", [&](JsonPath path, const Json& value) {
    if (path.size() == 1 && path[0] == "chat_template" && value.is_string()) text = value.get<std::string>();
  });
  return text;
}

uint64_t SideFiles::grown_token_count(size_t layer) const {
  // Some bases already have more tokens than embedding rows, which is not the adapter's doing.
  const uint64_t count = count_tokens(*layers_[layer]);
  return count > 0 && count > count_tokens(*layers_.front()) ? count : 0;
}

}  // namespace pintpot
