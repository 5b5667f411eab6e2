#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>

#include "pintpot/error.h"
#include "pintpot/system.h"
#include "util/size.h"

namespace pintpot {

using Path = std::filesystem::path;

/// Offsets, lengths and buffers of uncached transfers are multiples of this.
constexpr uint64_t kIoAlignment = 4096;

/// The bytes that a buffer needs for an uncached read of [offset, offset + size).
constexpr uint64_t covering_bytes(uint64_t offset, uint64_t size) {
  return round_up(offset % kIoAlignment + size, kIoAlignment);
}

/// An open file. Transfers are whole or throw, and may run on several threads at once.
class File {
 public:
  /// kUncached leaves nothing in the page cache. It uses direct I/O, or else drops the pages afterwards.
  enum class Caching { kCached, kUncached };

  /// Changes whenever the file under a name is written or replaced.
  struct Version {
    uint64_t inode;
    uint64_t size;
    uint64_t written_nanoseconds;

    bool operator==(const Version&) const = default;
  };

  /// Opens for reading. Throws InputError, as does any later read if the file has been modified.
  static File open(const Path& path, Caching caching = Caching::kCached);
  /// Opens for reading and writing. The file is created if absent, and never truncated.
  static File create(const Path& path, Caching caching = Caching::kCached);
  /// A file with no name, so that it vanishes with the process however that ends.
  static File temporary(const Path& folder, Caching caching = Caching::kCached);
  /// A file in `folder` that has no name until link(); messages call it `label`. Nothing if the file system has none.
  static std::optional<File> nameless(const Path& folder, const Path& label);

  File(File&& other) noexcept;
  File& operator=(File&& other) noexcept;
  ~File();

  /// Another handle to the same file, even if it has been renamed or removed.
  File reopen(Caching caching) const;
  /// Gives a nameless() file its name.
  void link(const Path& path) const;

  const Path& path() const { return path_; }
  int descriptor() const { return descriptor_; }
  /// A path that opens this same file while it is open, even if it has been renamed or removed.
  std::string descriptor_path() const;
  uint64_t size() const { return version().size; }
  Version version() const;
  /// Throws InputError if a file from open() has been written to since.
  void check_unchanged() const;

  /// On an uncached file, the offset and the buffer's address and size must be aligned.
  void read(uint64_t offset, std::span<std::byte> bytes) const;
  void write(uint64_t offset, std::span<const std::byte> bytes) const;

  /// Reads any range into an aligned buffer of covering_bytes(offset, size), and returns where it starts there.
  std::byte* read_covering(uint64_t offset, uint64_t size, std::byte* buffer) const;

  void resize(uint64_t size) const;
  /// Preallocates the disk space, so that writes can run in parallel and in any order.
  void reserve(uint64_t size) const;
  /// Returns once the data is on the disk.
  void sync() const;
  /// Drops the file's pages from the page cache.
  void drop_cached_pages() const;

 private:
  File(Path path, int descriptor, Caching caching);
  void read_at_least(uint64_t offset, std::span<std::byte> bytes, uint64_t needed) const;

  Path path_;
  int descriptor_;
  bool drops_pages_ = false;
  std::optional<Version> opened_version_;
};

/// Calls `body`, and makes `path` the file at fault in any Error from it that has none.
template <class Body>
auto reading(const Path& path, const Body& body) {
  try {
    return body();
  } catch (Error& error) {
    if (error.fields.path.empty()) error.fields.path = path;
    throw;
  }
}

}  // namespace pintpot
