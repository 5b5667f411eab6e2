#include "os/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <utility>

#include "pintpot/error.h"

namespace pintpot {
namespace {

template <class Failure = Error>
[[noreturn]] void fail(std::string_view action, const Path& path) {
  const ErrorKind kind = errno == ENOENT ? ErrorKind::kNotFound : ErrorKind::kOther;
  const char* cause = std::strerror(errno);
  throw Failure({.kind = kind, .path = path}, "cannot {} {}: {}", action, path.string(), cause);
}

/// Some file systems accept O_DIRECT and then refuse the transfers, so try one.
bool enable_direct_transfers(int descriptor) {
  const int flags = fcntl(descriptor, F_GETFL);
  if (fcntl(descriptor, F_SETFL, flags | O_DIRECT) != 0) return false;
  alignas(kIoAlignment) std::byte block[kIoAlignment];
  if (pread(descriptor, block, sizeof block, 0) >= 0) return true;
  fcntl(descriptor, F_SETFL, flags);
  return false;
}

}  // namespace

File::File(Path path, int descriptor, Caching caching) : path_(std::move(path)), descriptor_(descriptor) {
  drops_pages_ = caching == Caching::kUncached && !enable_direct_transfers(descriptor);
  // Read-ahead would fill the cache with pages that no read of ours drops.
  if (drops_pages_) posix_fadvise(descriptor, 0, 0, POSIX_FADV_RANDOM);
}

File File::open(const Path& path, Caching caching) {
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) fail<InputError>("open", path);
  File file(path, descriptor, caching);
  if (std::filesystem::is_directory(path))
    throw InputError({.path = path}, "{} is a folder, not a file", path.string());
  file.opened_version_ = file.version();
  return file;
}

File File::create(const Path& path, Caching caching) {
  const int descriptor = ::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (descriptor < 0) fail("create", path);
  return {path, descriptor, caching};
}

File File::temporary(const Path& folder, Caching caching) {
  int descriptor = ::open(folder.c_str(), O_RDWR | O_TMPFILE | O_CLOEXEC, 0600);
  if (descriptor < 0) {  // Network and FUSE file systems have no nameless files.
    std::string name = folder / "pintpot-XXXXXX";
    descriptor = mkostemp(name.data(), O_CLOEXEC);
    if (descriptor < 0) fail<InputError>("create a scratch file in", folder);
    unlink(name.c_str());
  }
  return {folder / "(scratch file)", descriptor, caching};
}

std::optional<File> File::nameless(const Path& folder, const Path& label) {
  const int descriptor = ::open(folder.c_str(), O_RDWR | O_TMPFILE | O_CLOEXEC, 0666);
  return descriptor < 0 ? std::nullopt : std::optional(File(label, descriptor, Caching::kCached));
}

File::File(File&& other) noexcept
    : path_(std::move(other.path_)),
      descriptor_(std::exchange(other.descriptor_, -1)),
      drops_pages_(other.drops_pages_),
      opened_version_(other.opened_version_) {}

File& File::operator=(File&& other) noexcept {
  std::swap(path_, other.path_);
  std::swap(descriptor_, other.descriptor_);
  std::swap(drops_pages_, other.drops_pages_);
  std::swap(opened_version_, other.opened_version_);
  return *this;
}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

std::string File::descriptor_path() const { return std::format("/proc/self/fd/{}", descriptor_); }

File File::reopen(Caching caching) const {
  const int access = fcntl(descriptor_, F_GETFL) & O_ACCMODE;
  const int descriptor = ::open(descriptor_path().c_str(), access | O_CLOEXEC);
  if (descriptor < 0) fail("open", path_);
  File file(path_, descriptor, caching);
  file.opened_version_ = opened_version_;
  return file;
}

void File::link(const Path& path) const {
  const std::string source = descriptor_path();
  if (linkat(AT_FDCWD, source.c_str(), AT_FDCWD, path.c_str(), AT_SYMLINK_FOLLOW) != 0) fail("write", path_);
}

File::Version File::version() const {
  struct stat status{};
  if (fstat(descriptor_, &status) != 0) fail("examine", path_);
  return {status.st_ino, static_cast<uint64_t>(status.st_size),
          static_cast<uint64_t>(status.st_mtim.tv_sec) * 1'000'000'000 + status.st_mtim.tv_nsec};
}

void File::check_unchanged() const {
  if (!opened_version_ || version() == opened_version_) return;
  throw InputError({.path = path_}, "{} was {} while it was in use", path_.string(),
                   size() < opened_version_->size ? "cut short" : "changed");
}

void File::read_at_least(uint64_t offset, std::span<std::byte> bytes, uint64_t needed) const {
  for (uint64_t done = 0; done < needed;) {
    const ssize_t count = pread(descriptor_, bytes.data() + done, bytes.size() - done, offset + done);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail("read", path_);
    if (count == 0)
      throw InputError({.path = path_}, "{} is cut short: it ends before byte {}", path_.string(), offset + needed);
    done += count;
  }
  // A write sets the time first, so bytes that were read before this are the old ones.
  check_unchanged();
  if (drops_pages_) posix_fadvise(descriptor_, offset, bytes.size(), POSIX_FADV_DONTNEED);
}

void File::read(uint64_t offset, std::span<std::byte> bytes) const { read_at_least(offset, bytes, bytes.size()); }

std::byte* File::read_covering(uint64_t offset, uint64_t size, std::byte* buffer) const {
  const uint64_t lead = offset % kIoAlignment;
  read_at_least(offset - lead, {buffer, covering_bytes(offset, size)}, lead + size);
  return buffer + lead;
}

void File::write(uint64_t offset, std::span<const std::byte> bytes) const {
  for (uint64_t done = 0; done < bytes.size();) {
    const ssize_t count = pwrite(descriptor_, bytes.data() + done, bytes.size() - done, offset + done);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail("write", path_);
    done += count;
  }
  if (drops_pages_) {
    sync();  // Dirty pages cannot be dropped.
    posix_fadvise(descriptor_, offset, bytes.size(), POSIX_FADV_DONTNEED);
  }
}

void File::resize(uint64_t size) const {
  if (ftruncate(descriptor_, size) != 0) fail("resize", path_);
}

void File::reserve(uint64_t size) const {
  if (size > 0 && fallocate(descriptor_, 0, 0, size) != 0 && errno != EOPNOTSUPP && errno != EINTR) {
    fail("write", path_);
  }
}

void File::sync() const {
  if (fdatasync(descriptor_) != 0) fail("write", path_);
}

void File::drop_cached_pages() const { posix_fadvise(descriptor_, 0, 0, POSIX_FADV_DONTNEED); }

std::string read_file(const Path& path, uint64_t limit) {
  const File file = File::open(path);
  const uint64_t size = file.size();
  if (size > limit) {
    throw InputError({.path = path}, "{} has {}, over the limit of {}", path.string(), format_size(size),
                     format_size(limit));
  }
  std::string text(size, '\0');
  file.read(0, std::as_writable_bytes(std::span(text)));
  return text;
}

}  // namespace pintpot
