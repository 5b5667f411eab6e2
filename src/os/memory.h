#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "os/file.h"

namespace pintpot {

/// Page-aligned address space that the kernel backs on first touch and takes back on destruction.
class Mapping {
 public:
  Mapping() = default;
  /// Zeroed memory, in huge pages where whole ones fit. At most `size`, rounded up to a page, becomes resident.
  explicit Mapping(uint64_t size);
  /// The whole file, read-only.
  explicit Mapping(const File& file);

  Mapping(Mapping&& other) noexcept;
  Mapping& operator=(Mapping&& other) noexcept;
  ~Mapping();

  std::byte* data() const { return bytes_.data(); }
  uint64_t size() const { return bytes_.size(); }

  /// Makes a range of a file resident now. False if the file cannot be read there.
  bool populate(uint64_t offset, uint64_t size) const;

  /// Stops reading ahead in a range of a file, so that touching a page reads only that.
  void expect_scattered_reads(uint64_t offset, uint64_t size) const;

 private:
  bool advise(uint64_t offset, uint64_t size, int advice) const;

  std::span<std::byte> bytes_;
};

/// What an allocation of `size` bytes takes from the heap, bookkeeping included.
constexpr uint64_t heap_bytes(uint64_t size) { return size <= 24 ? 32 : round_up(size + 8, 16); }

/// What each entry of a std::map or std::set takes, before whatever its key and value point to.
template <class Map>
constexpr uint64_t map_node_bytes() {
  return heap_bytes(4 * sizeof(void*) + sizeof(typename Map::value_type));
}

/// Gives freed heap memory back to the kernel, so that it stops counting against the budget.
void release_freed_memory();

}  // namespace pintpot
