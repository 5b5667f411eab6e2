// Preloaded into a program, disturbs its work on the files under $FAULT_FOLDER. tests/jobs/test_faults.py says how.
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace {

enum Call : char { kRead = 'r', kWrite = 'w', kName = 'n', kRemove = 'd' };

const char* setting(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

long number(const char* name) { return std::strtol(setting(name), nullptr, 10); }

bool is_watched(const char* path) { return std::strstr(path, setting("FAULT_FOLDER")) == path; }

bool is_watched(int descriptor) {
  std::array<char, 32> link{};
  std::array<char, 1024> path{};
  std::snprintf(link.data(), link.size(), "/proc/self/fd/%d", descriptor);
  return readlink(link.data(), path.data(), path.size() - 1) > 0 && is_watched(path.data());
}

std::atomic<long> calls = 0;

[[gnu::destructor]] void report_calls() {
  if (number("FAULT_COUNTS") != 0) std::fprintf(stderr, "%ld\n", calls.load());
}

/// Counts the call, and makes it unless it is to fail. A disk that is full stays so.
template <class Place, class... Arguments>
long disturb(Call call, Place place, long system_call, Arguments... arguments) {
  if (std::strchr(setting("FAULT_CALLS"), call) != nullptr && is_watched(place)) {
    const long count = ++calls, at = number("FAULT_AT"), error = number("FAULT_ERROR");
    if (count == at && number("FAULT_SIGNAL") != 0) kill(getpid(), number("FAULT_SIGNAL"));
    if (error != 0 && (count == at || (at > 0 && count > at && error == ENOSPC))) return errno = error, -1;
  }
  return syscall(system_call, arguments...);
}

/// Every other call is interrupted, and the rest do about half of their work.
long transfer(Call call, long system_call, int descriptor, const void* data, size_t size, off_t offset) {
  if (number("FAULT_SHORT") != 0 && is_watched(descriptor)) {
    thread_local bool interrupts = false;
    interrupts = !interrupts;
    if (interrupts) return errno = EINTR, -1;
    const size_t unit = (fcntl(descriptor, F_GETFL) & O_DIRECT) != 0 ? 4096 : 1;
    if (size >= 2 * unit) size = size / 2 / unit * unit;
    if (system_call == SYS_read) size = 1;
  }
  return disturb(call, descriptor, system_call, descriptor, data, size, offset);
}

}  // namespace

extern "C" {

ssize_t read(int file, void* data, size_t size) { return transfer(kRead, SYS_read, file, data, size, 0); }
ssize_t pread(int file, void* data, size_t size, off_t at) {
  return transfer(kRead, SYS_pread64, file, data, size, at);
}
ssize_t pwrite(int file, const void* data, size_t size, off_t at) {
  return transfer(kWrite, SYS_pwrite64, file, data, size, at);
}
int fallocate(int file, int mode, off_t at, off_t size) {
  return disturb(kWrite, file, SYS_fallocate, file, mode, at, size);
}
int fdatasync(int file) { return disturb(kWrite, file, SYS_fdatasync, file); }
int fsync(int file) { return disturb(kName, file, SYS_fsync, file); }
int mkdir(const char* path, mode_t mode) { return disturb(kName, path, SYS_mkdirat, AT_FDCWD, path, mode); }
int linkat(int from_folder, const char* from, int folder, const char* to, int flags) noexcept {
  return disturb(kName, to, SYS_linkat, from_folder, from, folder, to, flags);
}
int rename(const char* from, const char* to) noexcept {
  return disturb(kName, to, SYS_renameat2, AT_FDCWD, from, AT_FDCWD, to, 0);
}
int unlinkat(int folder, const char* name, int flags) noexcept {
  return disturb(kRemove, folder, SYS_unlinkat, folder, name, flags);
}

// A network file system can neither exchange two folders nor make a nameless file.
int renameat2(int from_folder, const char* from, int folder, const char* to, unsigned flags) noexcept {
  if (number("FAULT_NETWORK") != 0) return errno = EINVAL, -1;
  return disturb(kName, to, SYS_renameat2, from_folder, from, folder, to, flags);
}
int open(const char* path, int flags, ...) {
  va_list arguments;
  va_start(arguments, flags);
  const unsigned mode = va_arg(arguments, unsigned);
  va_end(arguments);
  if ((flags & O_TMPFILE) == O_TMPFILE && number("FAULT_NETWORK") != 0) return errno = EOPNOTSUPP, -1;
  return syscall(SYS_openat, AT_FDCWD, path, flags, mode);
}
}
