#include "checkpoint/gguf/find_files.h"

#include <algorithm>
#include <set>

#include "checkpoint/discovery.h"
#include "checkpoint/gguf/format.h"
#include "pintpot/error.h"
#include "util/strings.h"

namespace pintpot::gguf {
namespace {

constexpr std::string_view kExtension = ".gguf";

bool has_extension(const std::string& name) { return ascii_lower(name).ends_with(kExtension); }

/// A name such as model-00002-of-00003.gguf.
struct Name {
  explicit Name(const std::string& file) : whole(file), stem(file.substr(0, file.rfind('.'))) {
    constexpr std::string_view kNumbering = "-00000-of-00000";
    if (stem.size() < kNumbering.size()) return;
    const std::string numbering = stem.substr(stem.size() - kNumbering.size());
    const auto fits = [](char wanted, char c) { return wanted == '0' ? c >= '0' && c <= '9' : c == wanted; };
    if (!std::ranges::equal(kNumbering, numbering, fits)) return;
    stem.resize(stem.size() - kNumbering.size());
    count = std::stoul(numbering.substr(numbering.rfind('-') + 1));
  }

  std::string part(size_t index) const {
    if (count == 0) return whole;
    return std::format("{}-{:05}-of-{:05}{}", stem, index + 1, count, whole.substr(whole.rfind('-') + 6));
  }

  bool has_tag(const std::string& tag) const {
    const auto ends_with_tag = [&](const std::string& text) {
      const std::string lower = '/' + ascii_lower(text);
      return std::ranges::any_of(std::string_view("/-._"),
                                 [&](char c) { return lower.ends_with(c + ascii_lower(tag)); });
    };
    return ends_with_tag(stem) || ends_with_tag(whole) || ends_with_tag(Path(whole).parent_path());
  }

  std::string whole;
  std::string stem;
  /// 0 if it is not split.
  size_t count = 0;
};

std::vector<std::string> parts_of(Repository& repository, const Name& name) {
  if (name.count > kMaxParts) throw InputError("{} has more than {} parts", repository.describe(name.whole), kMaxParts);
  std::vector<std::string> parts;
  while (parts.size() < std::max<size_t>(name.count, 1)) {
    parts.push_back(name.part(parts.size()));
    if (!repository.contains(parts.back())) throw InputError("{} is missing", repository.describe(parts.back()));
  }
  return parts;
}

/// Repositories also hold image encoders and the statistics that guided their quantization.
bool is_model(const std::string& file) {
  const std::string lower = ascii_lower(Path(file).filename());
  return has_extension(file) && !lower.starts_with("._") && lower.find("mmproj") == std::string::npos &&
         !lower.ends_with("imatrix.gguf") && !lower.starts_with("imatrix");
}

/// The first part of each model among `files` that has the tag, or of every one if that is empty.
std::set<std::string> models_among(const std::vector<std::string>& files, const std::string& tag) {
  std::set<std::string> models;
  for (const std::string& file : files) {
    if (is_model(file) && (tag.empty() || Name(file).has_tag(tag))) models.insert(Name(file).part(0));
  }
  return models;
}

std::string joined(const std::set<std::string>& names) { return names.empty() ? "none" : comma_list(names); }

}  // namespace

std::vector<std::string> find_files(const Location& location, const std::string& tag) {
  Repository& repository = *location.repository;
  if (const auto& file = location.weights_file) {
    // Ollama's files have no extension.
    const bool is_gguf = has_extension(*file) || (repository.contains(*file) && repository.read(*file, 0, 4) == kMagic);
    return is_gguf ? parts_of(repository, Name(*file)) : std::vector<std::string>();
  }
  if (has_extension(tag) && stays_inside(tag) && repository.contains(tag)) return parts_of(repository, Name(tag));

  // Large models keep the parts of each quantization in a subfolder.
  std::vector<std::string> files;
  std::set<std::string> chosen;
  for (const bool looks_below : {false, true}) {
    files = looks_below ? repository.list_below("") : repository.list();
    if (tag.empty() && std::ranges::any_of(files, is_weights_file)) return {};
    chosen = models_among(files, tag);
    if (!chosen.empty()) break;
  }
  if (chosen.size() == 1) return parts_of(repository, Name(*chosen.begin()));
  const std::string place = repository.describe("");
  if (!chosen.empty()) {
    throw InputError("{0} holds several GGUF files: {1}. Name one, as in {0}:{2}", place, joined(chosen),
                     *chosen.begin());
  }
  if (!tag.empty())
    throw InputError("{} has no GGUF file for '{}'; it holds {}", place, tag, joined(models_among(files, "")));
  return {};
}

}  // namespace pintpot::gguf
