#include "checkpoint/hub/hub_repository.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <utility>

#include "checkpoint/discovery.h"
#include "checkpoint/folder.h"
#include "checkpoint/hub/download.h"
#include "checkpoint/known_files.h"
#include "os/paths.h"
#include "pintpot/error.h"
#include "util/strings.h"

namespace pintpot {
namespace {

// A download over HTTPS takes 11.5 MiB and leaves 3.3. The rest is room for a long listing or certificate bundle.
constexpr uint64_t kWorkingBytes = 14 * kMiB;
constexpr uint64_t kRetainedBytes = 4 * kMiB;

/// Whether the file can affect a job's result, so that the job must fail if the file is unavailable.
bool holds_settings(const std::string& path) {
  const std::string file = Path(path).filename();
  return file.ends_with("config.json") || file.ends_with(".jinja") || file == "chat_template.json" ||
         file == "tokenizer.json" || file == "frozen_adapters.json";
}

/// Files that a written model may include are listed even if the cache lacks them, so that none is silently omitted.
bool may_be_carried(const std::string& name) {
  return is_side_file(name) || is_licence_file(name) || name.ends_with(".py");
}

class HubRepository : public Repository {
 public:
  HubRepository(const std::string& id, const std::string& revision, HubKind kind, const HubSettings& settings,
                Progress& progress)
      : id_(id),
        kind_(kind),
        progress_(progress),
        cache_(settings, id, kind),
        remote_(id, kind, settings, progress),
        outage_(settings.offline ? "offline mode (HF_HUB_OFFLINE) is on" : ""),
        commit_(choose_commit(revision)),
        snapshot_(cache_.snapshot(commit_)) {}

  std::string describe(const std::string& name) const override {
    std::error_code absent;
    const bool is_here = is_regular_file(cache_.snapshot(commit_) / name, absent);
    return is_here ? snapshot_.describe(name) : joined_path(id_, name);
  }

  std::vector<std::string> list() override {
    if (kind_ == HubKind::kDataSet) return list_below("");
    const std::optional<FileNames>& known = listing(ListingScope::usual(kind_));
    if (online() && known) return {known->begin(), known->end()};
    const std::vector<std::string> cached = snapshot_.list();
    const bool has_gaps = !cache_.seems_complete(commit_) || (!known && std::ranges::none_of(cached, holds_weights));
    if (!online() && has_gaps && !std::exchange(has_noted_gaps_, true)) {
      progress_.note(std::format("{} is only partly in the cache, and {}", id_, outage_));
    }
    FileNames names(cached.begin(), cached.end());
    if (known) std::ranges::copy_if(*known, std::inserter(names, names.end()), may_be_carried);
    return {names.begin(), names.end()};
  }

  // Files that are not cached are listed too, so that a missing shard's rows are not silently lost.
  std::vector<std::string> list_below(const std::string& folder) override {
    const ListingScope scope{folder};
    if (!online() && !cache_.listing(commit_, scope)) reconnect();
    if (const std::optional<FileNames>& known = listing(scope)) return {known->begin(), known->end()};
    if (kind_ == HubKind::kDataSet) {
      throw InputError(
          "the cache may lack some of {}: it has no list of its files, and {}. Read it once with the Hub, or to read "
          "only what is here, give the folder {}",
          id_, online() ? "the Hub gives none" : outage_, (cache_.snapshot(commit_) / folder).string());
    }
    std::vector<std::string> cached = files_under(cache_.snapshot(commit_));
    // The cached checkpoints alone do not show which is the latest, or whether their run is unfinished.
    const auto is_in_checkpoint = [&](const Path& name) {
      return name.parent_path().parent_path() == folder && checkpoint_step(name.parent_path().filename().string());
    };
    std::erase_if(cached, [&](const std::string& name) { return !scope.covers(name) || is_in_checkpoint(name); });
    return cached;
  }

  bool contains(const std::string& name) override {
    if (!stays_inside(name)) return false;
    if (snapshot_.contains(name)) return true;
    if (cache_.is_known_absent(commit_, name)) return false;
    const FileNames* known = listing_that_covers(name);
    if (known == nullptr) return online() && look_up(name);
    if (!known->contains(name)) return false;
    if (holds_settings(name) || reconnect()) return true;
    if (skipped_.insert(name).second) {
      progress_.note(std::format("continuing without {}: it is not in the cache, and {}", describe(name), outage_));
    }
    return false;
  }

  uint64_t size(const std::string& name) override { return is_cached(name) ? snapshot_.size(name) : remote(name).size; }

  std::string read(const std::string& name, uint64_t offset, uint64_t size) override {
    if (is_cached(name)) return snapshot_.read(name, offset, size);
    const RemoteFile& file = remote(name);
    std::string bytes;
    size = std::min(size, file.size - std::min(offset, file.size));
    bytes.reserve(size);
    remote_.read(file, offset, offset + size, [&](std::string_view piece) { bytes += piece; });
    return bytes;
  }

  uint64_t missing_bytes(const std::string& name) override {
    return is_cached(name) ? 0 : Download(cache_, remote(name)).missing_bytes();
  }

  Path fetch(const std::string& name) override {
    if (!is_cached(name)) {
      const Download download(cache_, remote(name));
      check_space(download.missing_bytes());
      download.run(remote_, commit_, progress_);
    }
    return snapshot_.fetch(name);
  }

  void check_space(uint64_t bytes) override {
    cache_.prepare();
    require_disk_space(cache_.blobs(), bytes, std::format("downloading {}", id_), "set HF_HOME to another disk");
  }

  bool has_changed() const override { return snapshot_.has_changed(); }
  uint64_t working_bytes() const override { return kWorkingBytes; }
  uint64_t retained_bytes() const override { return kRetainedBytes; }
  void disconnect() override { remote_.disconnect(); }

 private:
  bool online() const { return outage_.empty(); }
  bool is_cached(const std::string& name) { return stays_inside(name) && snapshot_.contains(name); }

  std::string choose_commit(const std::string& revision) {
    const std::optional<std::string> cached = cache_.commit_of(revision);
    hub_is_untried_ = cached == revision;
    if (cached && (!online() || hub_is_untried_)) return *cached;
    if (!online()) {
      throw InputError("{} is not a folder or file here, its revision {} is not in the Hub's cache, and {}", id_,
                       revision, outage_);
    }
    const std::optional<std::string> commit = cached ? try_hub(revision, *cached) : remote_.resolve(revision);
    if (!commit) return *cached;
    if (is_commit_hash(revision) && *commit != revision) {
      throw Error("the Hub serves {} for commit {}", *commit, revision);
    }
    cache_.save_commit(revision, *commit);
    return *commit;
  }

  /// Resolves the revision to a commit. If the Hub does not answer, only the cache is used from here on.
  std::optional<std::string> try_hub(const std::string& revision, const std::string& cached) {
    // A cached model gets one quick try, so that a slow network cannot delay it. Any other gets the full retries.
    tried_only_once_ = cache_.seems_complete(cached);
    return ask_hub(revision,
                   tried_only_once_ ? HubConnection::Patience::kOneQuickTry : HubConnection::Patience::kRetry);
  }

  std::optional<std::string> ask_hub(const std::string& revision, HubConnection::Patience patience) {
    std::string cause;
    std::optional<std::string> commit = remote_.try_resolve(revision, patience, cause);
    outage_ = commit ? "" : "the Hub cannot be asked: " + cause;
    hub_is_untried_ = false;
    return commit;
  }

  /// Whether the Hub answers. If the quick try failed and the cache lacks a file, it is retried in full.
  bool reconnect() {
    if (!online() && std::exchange(tried_only_once_, false)) ask_hub(commit_, HubConnection::Patience::kRetry);
    return online();
  }

  /// Asks the Hub at most once.
  const std::optional<FileNames>& listing(const ListingScope& scope) {
    const auto [entry, is_new] = listings_.try_emplace(scope);
    std::optional<FileNames>& files = entry->second;
    if (is_new) files = cache_.listing(commit_, scope);
    if (is_new && !files && online()) {
      if (!hub_is_untried_ || try_hub(commit_, commit_)) files = remote_.list(commit_, scope);
      if (files) cache_.save_listing(commit_, scope, *files);
    }
    return files;
  }

  /// Null if there is none.
  const FileNames* listing_that_covers(const std::string& name) {
    if (kind_ == HubKind::kModel && is_listed(name)) listing(ListingScope::usual(kind_));
    for (const auto& [scope, files] : listings_) {
      if (files && scope.covers(name)) return &*files;
    }
    return nullptr;
  }

  /// Null if the commit has no such file.
  const RemoteFile* look_up(const std::string& name) {
    if (const auto known = remote_files_.find(name); known != remote_files_.end()) return &known->second;
    if (auto file = remote_.find(commit_, name)) return &remote_files_.emplace(name, std::move(*file)).first->second;
    cache_.save_absence(commit_, name);
    return nullptr;
  }

  const RemoteFile& remote(const std::string& name) {
    if (!reconnect()) throw InputError("{} is not in the cache, and {}", describe(name), outage_);
    const RemoteFile* file = stays_inside(name) ? look_up(name) : nullptr;
    if (!file) throw InputError("{} is missing", describe(name));
    return *file;
  }

  std::string id_;
  HubKind kind_;
  Progress& progress_;
  HubCache cache_;
  HubRemote remote_;
  /// Why only the cache is used. Empty while the Hub is reachable.
  std::string outage_;
  bool hub_is_untried_ = false;
  bool tried_only_once_ = false;
  std::string commit_;
  FolderRepository snapshot_;
  std::map<ListingScope, std::optional<FileNames>> listings_;
  bool has_noted_gaps_ = false;
  std::map<std::string, RemoteFile> remote_files_;
  FileNames skipped_;
};

}  // namespace

bool is_hub_id(std::string_view name) {
  constexpr size_t kLongestPart = 96;
  int parts = 0;
  for (const auto range : std::views::split(name, '/')) {
    const std::string_view part(range.begin(), range.end());
    if (++parts > 2 || part.empty() || part.size() > kLongestPart || !is_alphanumeric(part, "_-.")) return false;
    if (!is_alphanumeric(std::string{part.front(), part.back()}, "_")) return false;
  }
  return parts > 0 && name.find("--") == std::string_view::npos && name.find("..") == std::string_view::npos;
}

std::shared_ptr<Repository> open_hub_repository(const std::string& id, const std::string& revision, Progress& progress,
                                                HubKind kind) {
  if (!stays_inside(revision)) throw InputError("--revision '{}' is not a branch, a tag or a commit", revision);
  return std::make_shared<HubRepository>(id, revision, kind, HubSettings::from_environment(), progress);
}

}  // namespace pintpot
