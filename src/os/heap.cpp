#include "os/heap.h"

#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <cstdlib>

#include "util/size.h"

namespace pintpot {

void free_tightly(void* block) {
  if (const uint64_t size = malloc_usable_size(block); size >= 128 * kKiB) {
    const uint64_t page = sysconf(_SC_PAGESIZE);
    const uint64_t lead = -reinterpret_cast<uintptr_t>(block) % page;
    madvise(static_cast<std::byte*>(block) + lead, round_down(size - lead, page), MADV_DONTNEED);
  }
  std::free(block);
}

}  // namespace pintpot
