#include "os/paths.h"

#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <sstream>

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

void remove_emptied_folders(const Path& folder, const FileList& files) {
  for (const std::string& file : files) {
    Path inner = Path(file).parent_path();
    while (!inner.empty() && rmdir((folder / inner).c_str()) == 0) inner = inner.parent_path();
  }
}

std::vector<Path> mount_points_in(const Path& folder) {
  std::vector<Path> points;
  std::ifstream table("/proc/self/mountinfo");
  for (std::string line; std::getline(table, line);) {
    std::string point;
    std::istringstream fields(line);
    for (int field = 0; field < 5; ++field) fields >> point;
    // Spaces and backslashes are written in octal.
    for (size_t at = point.find('\\'); at != std::string::npos; at = point.find('\\', at + 1)) {
      point.replace(at, 4, 1, static_cast<char>(std::stoi(point.substr(at + 1, 3), nullptr, 8)));
    }
    if (holds_path(folder, point)) points.emplace_back(point);
  }
  return points;
}

bool copy_folder_attributes(const Path& from, const Path& to) {
  struct stat status{};
  if (stat(from.c_str(), &status) != 0 || chown(to.c_str(), status.st_uid, status.st_gid) != 0) return false;
  // It may have inherited these from its parent.
  for (const char* name : {"system.posix_acl_access", "system.posix_acl_default"}) removexattr(to.c_str(), name);
  std::string names(std::max<ssize_t>(listxattr(from.c_str(), nullptr, 0), 0), '\0');
  listxattr(from.c_str(), names.data(), names.size());
  std::istringstream list(names);
  for (std::string name; std::getline(list, name, '\0');) {
    std::string value(std::max<ssize_t>(getxattr(from.c_str(), name.c_str(), nullptr, 0), 0), '\0');
    if (getxattr(from.c_str(), name.c_str(), value.data(), value.size()) < 0 ||
        setxattr(to.c_str(), name.c_str(), value.data(), value.size(), 0) != 0) {
      return false;
    }
  }
  return chmod(to.c_str(), status.st_mode) == 0;
}

}  // namespace pintpot
