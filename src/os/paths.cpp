#include "os/paths.h"

#include <algorithm>

#include "pintpot/error.h"

namespace pintpot {

namespace fs = std::filesystem;

Path resolved_path(const Path& path) {
  if (path.empty()) throw InputError("an empty path names no file or folder");
  std::error_code error;
  const Path whole = fs::weakly_canonical(fs::absolute(path, error), error);
  if (error) throw InputError("cannot use the path '{}': {}", path.string(), error.message());
  // Such a link often leads to a disk that is not mounted, so following it would fill another.
  for (Path part = whole; part.has_relative_path(); part = part.parent_path()) {
    if (!fs::is_symlink(part, error)) continue;
    throw InputError("{} is a link to {}, which does not exist", part.string(), fs::read_symlink(part).string());
  }
  return whole.has_filename() ? whole : whole.parent_path();
}

bool holds_path(const Path& folder, const Path& path) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

bool is_taken(const Path& path) {
  std::error_code absent;
  return fs::exists(fs::symlink_status(path, absent));
}

bool is_real_folder(const Path& path) {
  std::error_code absent;
  return fs::is_directory(fs::symlink_status(path, absent));
}

FileList names_in(const Path& folder) {
  FileList names;
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, absent)) {
    names.push_back(entry.path().filename());
  }
  std::ranges::sort(names);
  return names;
}

bool holds_only(const Path& folder, const FileList& files) {
  std::error_code error;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder, error)) {
    const Path name = entry.path().lexically_relative(folder);
    if (std::ranges::none_of(files, [&](const std::string& file) { return holds_path(name, file); })) return false;
  }
  return !error;
}

void require_disk_space(const Path& folder, uint64_t bytes, std::string_view purpose, const Message& remedy) {
  std::error_code unknown;
  const std::filesystem::space_info disk = std::filesystem::space(folder, unknown);
  // Some network and FUSE file systems report no size at all.
  if (unknown || disk.capacity == 0 || disk.available >= bytes) return;
  throw InputError("{} needs {} of disk space in {}, which has {} free. Make room, or {}", purpose, format_size(bytes),
                   folder.string(), format_size(disk.available), remedy);
}

}  // namespace pintpot
