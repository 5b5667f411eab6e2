#include "os/shared_library.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <mutex>
#include <span>
#include <vector>

#include "pintpot/error.h"
#include "util/size.h"

namespace pintpot {
namespace {

struct Segment {
  uintptr_t begin, end;
  bool operator==(const Segment&) const = default;
};

/// The whole pages that are plain copies of a program's or a library's file.
std::vector<Segment> read_only_segments() {
  std::vector<Segment> segments;
  const auto collect = [](dl_phdr_info* object, size_t, void* result) {
    const uintptr_t page = sysconf(_SC_PAGESIZE);
    for (const auto& header : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
      if (header.p_type != PT_LOAD || (header.p_flags & PF_W) != 0) continue;
      const uintptr_t address = object->dlpi_addr + header.p_vaddr;
      const Segment pages{round_up(address, page), round_down(address + header.p_memsz, page)};
      if (pages.begin < pages.end) static_cast<std::vector<Segment>*>(result)->push_back(pages);
    }
    return 0;
  };
  dl_iterate_phdr(collect, &segments);
  return segments;
}

std::mutex loading;
std::vector<Segment> loaded_segments;

}  // namespace

SharedLibrary::SharedLibrary(const char* name) {
  const std::scoped_lock lock(loading);
  const std::vector<Segment> before = read_only_segments();
  handle_ = dlopen(name, RTLD_NOW | RTLD_LOCAL);
  if (!handle_) throw Error("cannot load {}: {}", name, dlerror());
  for (const Segment& segment : read_only_segments()) {
    if (std::ranges::find(before, segment) == before.end()) loaded_segments.push_back(segment);
  }
}

void* SharedLibrary::address_of(const char* symbol) const {
  void* address = dlsym(handle_, symbol);
  if (!address) throw Error("cannot find the function {}: {}", symbol, dlerror());
  return address;
}

Path SharedLibrary::folder() const {
  const link_map* library = nullptr;
  if (dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&library)) != 0) {
    throw Error("cannot tell where a library lies: {}", dlerror());
  }
  return Path(library->l_name).parent_path();
}

// dlclose would not do: OpenSSL and libstdc++ are marked never to be unloaded.
void SharedLibrary::release_pages() {
  const std::scoped_lock lock(loading);
  for (const auto [begin, end] : loaded_segments) {
    madvise(reinterpret_cast<void*>(begin), end - begin, MADV_DONTNEED);  // NOLINT(performance-no-int-to-ptr)
  }
}

}  // namespace pintpot
