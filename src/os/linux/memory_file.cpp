#include "os/memory_file.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "pintpot/error.h"

namespace pintpot {
namespace {

constexpr size_t kLongestLabel = 249;

[[noreturn]] void fail() { throw Error("cannot keep a file in memory: {}", std::strerror(errno)); }

}  // namespace

MemoryFile::MemoryFile(const std::string& label)
    : stream_(
          fdopen(memfd_create(label.c_str() + label.size() - std::min(label.size(), kLongestLabel), MFD_CLOEXEC), "w"),
          std::fclose) {
  // Copies inherit the mode.
  if (!stream_ || fchmod(fileno(stream_.get()), 0644) != 0) fail();
}

void MemoryFile::append(std::string_view bytes) {
  if (std::fwrite(bytes.data(), 1, bytes.size(), stream_.get()) != bytes.size()) fail();
  size_ += bytes.size();
}

Path MemoryFile::path() const {
  if (std::fflush(stream_.get()) != 0) fail();
  return std::format("/proc/self/fd/{}", fileno(stream_.get()));
}

std::string label_of(const Path& path) {
  constexpr std::string_view kBefore = "/memfd:";
  constexpr std::string_view kAfter = " (deleted)";
  std::error_code no_link;
  const std::string target = std::filesystem::read_symlink(path, no_link);
  if (!target.starts_with(kBefore) || !target.ends_with(kAfter)) return path;
  return target.substr(kBefore.size(), target.size() - kBefore.size() - kAfter.size());
}

}  // namespace pintpot
