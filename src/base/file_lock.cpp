#include "base/file_lock.h"

#include <sys/file.h>
#include <sys/stat.h>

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

}  // namespace pintpot
