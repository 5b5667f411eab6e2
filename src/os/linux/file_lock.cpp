#include "os/file_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

namespace pintpot {

bool FileLock::try_lock() {
  File file = File::create(path_);
  if (flock(file.descriptor(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) return false;
  // Some holders delete the file as they release it, and a lock on a deleted file keeps nobody out.
  struct stat status{};
  if (fstat(file.descriptor(), &status) == 0 && status.st_nlink == 0) return false;
  file_ = std::move(file);
  return true;
}

NameLock::NameLock(const Path& path)
    : folder_(open(path.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)),
      byte_(static_cast<int64_t>(std::hash<std::string>()(path.filename()) >> 2)) {}

NameLock::~NameLock() {
  if (folder_ >= 0) close(folder_);
}

// A folder takes only shared locks. So take one, on the name's own byte, and ask whether anyone shares it.
bool NameLock::try_lock() const {
  struct flock range{.l_type = F_RDLCK, .l_whence = SEEK_SET, .l_start = byte_, .l_len = 1};
  if (fcntl(folder_, F_OFD_SETLK, &range) != 0) return true;
  range.l_type = F_WRLCK;
  return fcntl(folder_, F_OFD_GETLK, &range) != 0 || range.l_type == F_UNLCK;
}

}  // namespace pintpot
