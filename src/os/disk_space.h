#pragma once

#include <string_view>

#include "os/file.h"
#include "pintpot/error.h"

namespace pintpot {

/// Throws InputError unless the disk of an existing folder has room for `bytes` more.
inline void require_disk_space(const Path& folder, uint64_t bytes, std::string_view purpose, std::string_view remedy) {
  std::error_code unknown;
  const std::filesystem::space_info disk = std::filesystem::space(folder, unknown);
  // Some network and FUSE file systems report no size at all.
  if (unknown || disk.capacity == 0 || disk.available >= bytes) return;
  throw InputError("{} needs {} of disk space in {}, which has {} free. Make room, or {}", purpose, format_size(bytes),
                   folder.string(), format_size(disk.available), remedy);
}

}  // namespace pintpot
