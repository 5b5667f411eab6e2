#include "checkpoint/hub/cache.h"

#include <algorithm>
#include <fstream>
#include <random>

#include "checkpoint/discovery.h"
#include "pintpot/error.h"
#include "util/json.h"

namespace pintpot {
namespace {

namespace fs = std::filesystem;

// huggingface_hub keeps recursive listings in the first folder. Ours cover only the top level, so they are kept apart.
constexpr const char* kTreesFolder = "trees";
constexpr const char* kListingsFolder = ".listings";

std::string folder_name(std::string id, HubKind kind) {
  if (const size_t slash = id.find('/'); slash != std::string::npos) id.replace(slash, 1, "--");
  return (kind == HubKind::kDataSet ? "datasets--" : "models--") + id;
}

bool is_file(const Path& path) {
  std::error_code absent;
  return fs::is_regular_file(path, absent);
}

/// Writes atomically, since other processes may be reading.
void try_to_save(const Path& path, std::string_view text) {
  const Path draft = std::format("{}.{:08x}.tmp", path.string(), std::random_device()());
  std::error_code ignored;
  fs::create_directories(path.parent_path(), ignored);
  if (std::ofstream(draft) << text << std::flush) fs::rename(draft, path, ignored);
  fs::remove(draft, ignored);
}

std::optional<FileNames> read_listing(const Path& path, const ListingScope& scope) {
  if (!is_file(path)) return std::nullopt;
  FileNames files;
  try {
    walk_json(read_file(path, kMiB), path.string(), [&](JsonPath keys, const Json&) {
      if (keys.size() == 2 && keys[0] == "files" && scope.covers(keys[1])) files.insert(keys[1]);
    });
  } catch (const InputError&) {
    return std::nullopt;  // Damaged or huge: the Hub can be asked again.
  }
  return files.empty() ? std::nullopt : std::optional(std::move(files));
}

}  // namespace

HubCache::HubCache(const HubSettings& settings, const std::string& id, HubKind kind)
    : kind_(kind),
      folder_(settings.cache / folder_name(id, kind)),
      locks_(settings.cache / ".locks" / folder_name(id, kind)),
      symlinks_(settings.symlinks) {}

std::optional<std::string> HubCache::commit_of(const std::string& revision) const {
  const Path ref = folder_ / "refs" / revision;
  const std::string commit = is_commit_hash(revision) ? revision : is_file(ref) ? read_file(ref).substr(0, 40) : "";
  std::error_code absent;
  return is_commit_hash(commit) && fs::is_directory(snapshot(commit), absent) ? std::optional(commit) : std::nullopt;
}

void HubCache::save_commit(const std::string& revision, const std::string& commit) const {
  std::error_code ignored;
  fs::create_directories(snapshot(commit), ignored);
  if (commit_of(revision) != commit) try_to_save(folder_ / "refs" / revision, commit);
}

Path HubCache::listing_path(const std::string& commit, const ListingScope& scope) const {
  const Path listings = folder_ / kListingsFolder;
  if (scope == ListingScope::usual(kind_)) return listings / (commit + ".json");
  return listings / commit / scope.folder / ".files.json";
}

std::optional<FileNames> HubCache::listing(const std::string& commit, const ListingScope& scope) const {
  for (const Path& path :
       {listing_path(commit, scope), listing_path(commit, {}), folder_ / kTreesFolder / (commit + ".json")}) {
    if (auto files = read_listing(path, scope)) return files;
  }
  return std::nullopt;
}

void HubCache::save_listing(const std::string& commit, const ListingScope& scope, const FileNames& files) const {
  std::string entries;
  for (const std::string& name : files) entries += (entries.empty() ? "" : ",") + dump_json(name) + ":{}";
  try_to_save(listing_path(commit, scope), "{\"files\":{" + entries + "}}");
}

bool HubCache::is_known_absent(const std::string& commit, const std::string& name) const {
  return is_file(folder_ / ".no_exist" / commit / name);
}

void HubCache::save_absence(const std::string& commit, const std::string& name) const {
  try_to_save(folder_ / ".no_exist" / commit / name, "");
}

bool HubCache::seems_complete(const std::string& commit) const {
  const auto holds = [](const Path& folder, auto is_wanted) {
    std::error_code absent;
    const fs::recursive_directory_iterator entries(folder, absent);
    return std::any_of(begin(entries), end(entries), [&](const Path& path) { return is_wanted(path.filename()); });
  };
  const auto has_weights = [](const std::string& name) { return holds_weights(name) && !is_shard_index(name); };
  return (kind_ == HubKind::kDataSet ? listing(commit, {}).has_value() : holds(snapshot(commit), has_weights)) &&
         !holds(blobs(), [](const Path& name) { return name.extension() == kPartialExtension; });
}

void HubCache::prepare() const {
  for (const Path& folder : {blobs(), locks_}) {
    std::error_code error;
    fs::create_directories(folder, error);
    if (error) {
      throw InputError("cannot create {}: {}. Set HF_HOME to a writable folder", folder.string(), error.message());
    }
  }
}

void HubCache::link(const std::string& commit, const RemoteFile& file) const {
  const Path blob = blobs() / file.etag;
  const Path entry = snapshot(commit) / file.name;
  std::error_code error;
  fs::create_directories(entry.parent_path(), error);
  fs::remove(entry, error);  // A link whose blob was deleted.
  if (symlinks_) fs::create_symlink(blob.lexically_relative(entry.parent_path()), entry, error);
  if (!is_file(entry)) fs::create_hard_link(blob, entry, error);
  // A file system with neither kind of link has no other snapshot that needs the blob.
  if (!is_file(entry)) fs::rename(blob, entry, error);
  if (!is_file(entry)) throw Error("cannot create {}: {}", entry.string(), error.message());
}

}  // namespace pintpot
