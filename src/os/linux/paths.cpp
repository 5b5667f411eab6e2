#include "os/paths.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <sstream>

#include "pintpot/error.h"

namespace pintpot {

const char* standard_stream_path(StandardStream stream) {
  return stream == StandardStream::kInput    ? "/dev/stdin"
         : stream == StandardStream::kOutput ? "/dev/stdout"
                                             : "/dev/stderr";
}

bool matches_glob(const std::string& pattern, const std::string& name, GlobRules rules) {
  const int flags = (rules.crosses_folders ? 0 : FNM_PATHNAME) | (rules.matches_hidden ? 0 : FNM_PERIOD);
  return fnmatch(pattern.c_str(), name.c_str(), flags) == 0;
}

std::error_code write_error(const Path& path) {
  return access(path.c_str(), W_OK) == 0 ? std::error_code() : std::error_code(errno, std::generic_category());
}

bool is_kept_by_sticky_bit(const Path& path) {
  struct stat file{}, folder{};
  return lstat(path.c_str(), &file) == 0 && stat(path.parent_path().c_str(), &folder) == 0 &&
         (folder.st_mode & S_ISVTX) != 0 && geteuid() != 0 && geteuid() != file.st_uid && geteuid() != folder.st_uid;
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

// A btrfs subvolume is in no table of mounts, but nothing can be renamed across its edge either.
bool is_mount_point(const Path& folder) {
  struct stat own{}, parent{};
  if (stat(folder.c_str(), &own) != 0 || stat(folder.parent_path().c_str(), &parent) != 0) return false;
  return own.st_dev != parent.st_dev || std::ranges::count(mount_points_in(folder), folder) > 0;
}

Path make_unique_folder(const Path& prefix) {
  std::string name = prefix.string() + "XXXXXX";
  mkdtemp(name.data());
  return name;
}

bool exchange_paths(const Path& a, const Path& b) {
  return renameat2(AT_FDCWD, a.c_str(), AT_FDCWD, b.c_str(), RENAME_EXCHANGE) == 0;
}

void sync_path(const Path& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  // Some file systems cannot sync a folder.
  const bool synced = descriptor >= 0 && (fsync(descriptor) == 0 || errno == EINVAL);
  const char* cause = std::strerror(errno);
  if (descriptor >= 0) close(descriptor);
  if (!synced) throw Error("cannot write {}: {}", path.string(), cause);
}

}  // namespace pintpot
