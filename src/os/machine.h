#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "os/file.h"

namespace pintpot {

/// RAM that this process can take without swapping: reclaimable cache counts, and every cgroup above it limits.
/// `root` holds proc/ and sys/.
uint64_t available_memory(const Path& root = "/");

/// One thread for each core that the process may use, within its cgroup's share of time.
size_t default_threads(const Path& root = "/");

/// The size of a core's second-level cache.
uint64_t core_cache_bytes();

/// The most that the program and its libraries can have resident, stack and start-up heap included. It depends on
/// the binaries alone, so it is the same on every run. The first call fixes it: make that before loading a library.
/// As a guest in another program, such as Python, it leaves out what is the host's.
uint64_t program_bytes();

/// Measures what a budget bounds: the process's peak resident size, or inside a host program the growth of that size.
class MemoryGauge {
 public:
  MemoryGauge();

  /// If the host's earlier peak hides ours, this is the largest of the current size and the sizes at each sample().
  uint64_t peak_bytes() const;
  /// Call before giving much memory back.
  static void sample();

 private:
  uint64_t size_at_entry_ = 0;
  uint64_t peak_at_entry_ = 0;
};

/// Makes the heap give back what it frees, which the budget relies on. For programs; a library leaves its host alone.
void keep_heap_tight();

/// `chosen`, made if need be, or else a folder that can be written and is not kept in RAM. Throws InputError.
Path scratch_folder(const std::optional<std::string>& chosen);

}  // namespace pintpot
