#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "os/file.h"

namespace pintpot {

/// The RAM that this process can take without swapping. It includes reclaimable cache, and respects the limit of every
/// enclosing cgroup. `root` holds proc/ and sys/.
uint64_t available_memory(const Path& root = "/");

/// One thread for each core that the process may use, within its cgroup's CPU quota.
size_t default_threads(const Path& root = "/");

/// The size of a core's L2 cache.
uint64_t core_cache_bytes();

/// An upper bound on the resident size of the program and its libraries, including the stack and start-up heap. It
/// depends only on the binaries, so it is the same on every run. The result is cached, so call it before loading a
/// library. Inside a host program, such as Python, it excludes the host's own memory.
uint64_t program_bytes();

/// Measures what a budget bounds: the process's peak resident size, or inside a host program the growth of that size.
class MemoryGauge {
 public:
  MemoryGauge();

  /// If the host's earlier peak hides ours, this is the largest of the current size and the sizes at each sample().
  uint64_t peak_bytes() const;
  /// Call it before freeing much memory.
  static void sample();

 private:
  uint64_t size_at_entry_ = 0;
  uint64_t peak_at_entry_ = 0;
};

/// Makes the heap give back what it frees, which the budget relies on. For programs; a library leaves its host alone.
void keep_heap_tight();

/// Returns `chosen`, created if need be, or else a writable folder that is not in RAM. Throws InputError.
Path scratch_folder(const std::optional<std::string>& chosen);

}  // namespace pintpot
