#pragma once

#include <optional>
#include <string>

#include "checkpoint/hub/remote.h"

namespace pintpot {

/// One repository's folder in huggingface_hub's cache. If that is read-only, metadata that only saves requests is not
/// written.
class HubCache {
 public:
  static constexpr const char* kPartialExtension = ".incomplete";

  HubCache(const HubSettings& settings, const std::string& id, HubKind kind);

  std::optional<std::string> commit_of(const std::string& revision) const;
  void save_commit(const std::string& revision, const std::string& commit) const;

  std::optional<FileNames> listing(const std::string& commit, const ListingScope& scope) const;
  void save_listing(const std::string& commit, const ListingScope& scope, const FileNames& files) const;

  bool is_known_absent(const std::string& commit, const std::string& name) const;
  void save_absence(const std::string& commit, const std::string& name) const;

  /// Whether the snapshot has weights, or a data set its listing, and no download is unfinished.
  bool seems_complete(const std::string& commit) const;

  Path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }
  Path blobs() const { return folder_ / "blobs"; }
  Path lock(const std::string& etag) const { return locks_ / (etag + ".lock"); }

  /// Makes the folders that a download writes to. Throws InputError.
  void prepare() const;
  /// Links a file's blob into the snapshot.
  void link(const std::string& commit, const RemoteFile& file) const;

 private:
  Path listing_path(const std::string& commit, const ListingScope& scope) const;

  HubKind kind_;
  Path folder_;
  Path locks_;
  bool symlinks_;
};

}  // namespace pintpot
