#include "os/kept_modes.h"

#include <optional>

namespace pintpot {

namespace fs = std::filesystem;

void KeptModes::add(const Path& folder, const FileList& files) {
  for (const std::string& name : files) {
    for (Path part = name; !part.empty(); part = part.parent_path()) {
      std::error_code absent;
      const fs::file_status status = fs::symlink_status(folder / part, absent);
      if (fs::is_regular_file(status) || fs::is_directory(status)) old_[folder / part] = status;
    }
  }
}

void KeptModes::give(const Path& staged, const Path& destination) const {
  std::error_code ignored;  // Some file systems have no modes to set.
  const fs::file_type type = fs::symlink_status(staged, ignored).type();
  std::optional<fs::perms> alike, any;
  for (const auto& [path, status] : old_) {
    if (status.type() != type) continue;
    if (path == destination) return fs::permissions(staged, status.permissions(), ignored);
    if (path.extension() == destination.extension()) alike = alike.value_or(fs::perms::all) & status.permissions();
    any = any.value_or(fs::perms::none) | status.permissions();
  }
  if (!any) return;
  const fs::perms denied = ~alike.value_or(*any) & (fs::perms::group_all | fs::perms::others_all);
  fs::permissions(staged, denied, fs::perm_options::remove, ignored);
}

}  // namespace pintpot
