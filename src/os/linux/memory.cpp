#include "os/memory.h"

#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "os/machine.h"
#include "pintpot/error.h"
#include "pintpot/system.h"

namespace pintpot {
namespace {

constexpr uint64_t kHugePageBytes = 2 * kMiB;
constexpr int kPopulateRead = 22;  // MADV_POPULATE_READ, from Linux 5.14

uint64_t page_bytes() { return sysconf(_SC_PAGESIZE); }

std::byte* map(uint64_t size, int protection, int flags, int descriptor) {
  void* address = mmap(nullptr, size, protection, flags, descriptor, 0);
  if (address == MAP_FAILED) {
    const char* cause = std::strerror(errno);
    throw Error("cannot map {} of memory: {}. Lower --memory", format_size(size), cause);
  }
  return static_cast<std::byte*>(address);
}

}  // namespace

Mapping::Mapping(uint64_t size) {
  if (size == 0) return;
  size = round_up(size, page_bytes());
  std::byte* wide = map(size + kHugePageBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
  const auto address = reinterpret_cast<uintptr_t>(wide);
  const uint64_t lead = round_up(address, kHugePageBytes) - address;
  if (lead > 0) munmap(wide, lead);
  munmap(wide + lead + size, kHugePageBytes - lead);
  bytes_ = {wide + lead, size};
  madvise(data(), size, MADV_HUGEPAGE);
  // A child could not use it without our threads, and sharing it would have us copy every page that we then write.
  madvise(data(), size, MADV_DONTFORK);
}

Mapping::Mapping(const File& file) {
  const uint64_t size = file.size();
  if (size == 0) return;
  bytes_ = {map(size, PROT_READ, MAP_SHARED, file.descriptor()), size};
  madvise(data(), size, MADV_HUGEPAGE);
}

Mapping::Mapping(Mapping&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}

Mapping& Mapping::operator=(Mapping&& other) noexcept {
  std::swap(bytes_, other.bytes_);
  return *this;
}

Mapping::~Mapping() {
  if (size() >= kMiB) MemoryGauge::sample();
  if (!bytes_.empty()) munmap(data(), size());
}

bool Mapping::advise(uint64_t offset, uint64_t size, int advice) const {
  const uint64_t lead = offset % page_bytes();
  return madvise(data() + offset - lead, lead + size, advice) == 0;
}

bool Mapping::populate(uint64_t offset, uint64_t size) const {
  // Older kernels only take a hint.
  return advise(offset, size, kPopulateRead) || (errno == EINVAL && advise(offset, size, MADV_WILLNEED));
}

void Mapping::expect_scattered_reads(uint64_t offset, uint64_t size) const {
  advise(offset, size, MADV_NOHUGEPAGE);
  advise(offset, size, MADV_RANDOM);
}

void release_freed_memory() { malloc_trim(0); }

void free_tightly(void* block) {
  if (const uint64_t size = malloc_usable_size(block); size >= 128 * kKiB) {
    const uint64_t page = page_bytes();
    const uint64_t lead = -reinterpret_cast<uintptr_t>(block) % page;
    madvise(static_cast<std::byte*>(block) + lead, round_down(size - lead, page), MADV_DONTNEED);
  }
  std::free(block);
}

}  // namespace pintpot
