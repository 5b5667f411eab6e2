#pragma once

#include "checkpoint/hub/cache.h"
#include "checkpoint/hub/remote.h"

namespace pintpot {

/// Brings one file into the cache. Its blob appears only once its hash is right; until then a partial file
/// stays for the next run.
class Download {
 public:
  Download(const HubCache& cache, RemoteFile file);

  uint64_t missing_bytes() const;
  /// Waits for any other process that is downloading the same file.
  void run(HubRemote& remote, const std::string& commit, Progress& progress) const;

 private:
  bool has_blob() const;
  uint64_t resumable_bytes() const;
  void make_blob(HubRemote& remote, Progress& progress) const;
  /// Completes the partial file, and returns whether its hash is right.
  bool transfer(HubRemote& remote, Progress& progress) const;
  void report(Progress& progress, uint64_t done) const;

  const HubCache& cache_;
  RemoteFile file_;
  Path blob_;
  Path partial_;
  std::string task_;
};

}  // namespace pintpot
