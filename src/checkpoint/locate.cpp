#include <algorithm>

#include "checkpoint/discovery.h"
#include "checkpoint/folder.h"
#include "checkpoint/gguf/gguf_repository.h"
#include "checkpoint/hub/address.h"
#include "checkpoint/repository.h"
#include "pintpot/error.h"
#include "util/strings.h"

namespace pintpot {
namespace {

/// What a MODEL argument points to, before a checkpoint or a GGUF file in it is chosen.
struct Place {
  /// On this machine, the folder; else the repository's id.
  std::string root;
  bool is_on_hub = false;
  std::optional<std::string> revision;
  std::string folder;
  std::optional<std::string> file;
};

bool is_absent(const std::string& path) {
  std::error_code error;
  return std::filesystem::status(path, error).type() == std::filesystem::file_type::not_found;
}

Place place_on_hub(const std::string& name, const HubAddress& address, const std::optional<std::string>& revision) {
  if (address.kind == HubKind::kDataSet) throw InputError("{} is a data set, not a model", name);
  if (revision && address.revision && revision != address.revision) {
    throw InputError("{} names the revision {}, but --revision is {}", name, *address.revision, *revision);
  }
  Place place{.root = address.id, .is_on_hub = true, .revision = revision ? revision : address.revision};
  const Path path = address.path;
  const bool has_weights = holds_weights(address.path);
  place.folder = address.is_file || has_weights ? path.parent_path() : path;
  // The page of any other file, such as config.json, stands for its folder.
  if (has_weights) place.file = path.filename();
  return place;
}

Place place_of(const std::string& name, const std::optional<std::string>& revision) {
  if (const auto address = is_absent(name) ? parse_hub_address(name) : std::nullopt) {
    return place_on_hub(name, *address, revision);
  }
  const Path path(name);
  std::error_code error;
  const std::filesystem::file_status status = std::filesystem::status(path, error);
  if (error) {
    throw InputError({.kind = is_absent(name) ? ErrorKind::kNotFound : ErrorKind::kOther, .path = name},
                     "cannot open {}: {}", name, error.message());
  }
  if (revision) throw InputError("--revision applies to Hub ids, but {} is on this machine", name);
  if (is_directory(status)) return {.root = name};
  return {.root = path.has_parent_path() ? path.parent_path() : ".", .file = path.filename()};
}

/// Splits `folder:TAG` or `owner/name:TAG`. The tag is empty if there is none.
std::pair<std::string, std::string> split_tag(const std::string& name) {
  const size_t colon = name.rfind(':');
  if (colon == kNowhere || !is_absent(name) || name.substr(colon).starts_with("://")) return {name, ""};
  const std::string place = name.substr(0, colon);
  std::error_code absent;
  // The colon before a URL's port has only the host ahead of it.
  const bool is_port = place.find("://") != kNowhere && std::ranges::count(place, '/') == 2;
  if (is_port || !(std::filesystem::is_directory(place, absent) || parse_hub_address(place))) return {name, ""};
  return {place, name.substr(colon + 1)};
}

std::shared_ptr<Repository> open_folder(const Place& place, const std::shared_ptr<Repository>& whole) {
  if (place.folder.empty()) return whole;
  if (whole->list_below(place.folder).empty()) {
    throw InputError("{} has no subfolder {} with files in it{}", place.root, place.folder, subfolder_advice(*whole));
  }
  if (place.is_on_hub) return std::make_shared<Subfolder>(whole, place.folder);
  return std::make_shared<FolderRepository>(Path(place.root) / place.folder);
}

std::string name_of(const Place& place) {
  const std::string path = joined_path(place.folder, place.file.value_or(""));
  if (!place.is_on_hub) return path.empty() ? place.root : (Path(place.root) / path).string();
  return format_hub_address(
      {.id = place.root, .revision = place.revision, .path = path, .is_file = place.file.has_value()});
}

}  // namespace

Location locate(const std::string& name, const std::optional<std::string>& revision,
                const gguf::Architectures& architectures, Progress& progress,
                const std::optional<std::string>& subfolder) {
  const auto [untagged, tag] = split_tag(name);
  Place place = place_of(untagged, revision);
  if (const std::string chosen(without_trailing_space(Path(subfolder.value_or("")).lexically_normal().string(), "/"));
      !chosen.empty() && chosen != ".") {
    if (place.file) throw InputError("--subfolder applies to a folder or a Hub id, but {} is a file", name);
    if (!stays_inside(chosen)) throw InputError("--subfolder '{}' is not a folder inside {}", *subfolder, name);
    place.folder = joined_path(place.folder, chosen);
  }

  const std::shared_ptr<Repository> whole =
      place.is_on_hub ? open_hub_repository(place.root, place.revision.value_or("main"), progress)
                      : std::make_shared<FolderRepository>(place.root);
  std::shared_ptr<Repository> repository = open_folder(place, whole);
  if (const auto latest = place.file || !tag.empty() ? std::nullopt : latest_checkpoint(*repository)) {
    progress.note(std::format("{} holds only the checkpoints of an unfinished run; using the latest, {}",
                              name_of(place), *latest));
    place.folder = joined_path(place.folder, *latest);
    repository = open_folder(place, whole);
  }

  Location location = gguf::unfold({std::move(repository), place.file}, tag, architectures);
  // `folder:TAG` is not a path, so a caller could not make it absolute later.
  if (!tag.empty() && !place.is_on_hub) place.root = std::filesystem::absolute(place.root).lexically_normal();
  location.name = tag.empty() ? name_of(place) : std::format("{}:{}", name_of(place), tag);
  location.revision = place.revision;
  return location;
}

}  // namespace pintpot
