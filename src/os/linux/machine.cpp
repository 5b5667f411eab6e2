#include "os/machine.h"

#include <link.h>
#include <linux/magic.h>
#include <malloc.h>
#include <sched.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <fstream>
#include <set>
#include <sstream>
#include <vector>

#include "pintpot/error.h"

namespace pintpot {
namespace {

/// The number at the start of the file, or after `key` at the start of a line. Nothing for "max" or -1.
std::optional<uint64_t> read_number(const Path& path, std::string_view key = "", int skipped_words = 0) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (!line.starts_with(key)) continue;
    std::istringstream words(line.substr(key.size()));
    for (std::string word; skipped_words-- > 0;) words >> word;
    int64_t number = 0;
    return words >> number && number >= 0 ? std::optional<uint64_t>(number) : std::nullopt;
  }
  return std::nullopt;
}

/// The folders of this process's cgroup and all above it, in version 2 and in version 1's `controller`.
/// A container sees only the lower part of its path, at the top; the folders that it lacks have no files to read.
std::vector<Path> cgroup_folders(const Path& root, const std::string& controller) {
  std::vector<Path> folders;
  std::ifstream file(root / "proc/self/cgroup");
  for (std::string id, controllers, path;
       std::getline(std::getline(std::getline(file, id, ':'), controllers, ':'), path);) {
    if (!controllers.empty() && ("," + controllers + ",").find("," + controller + ",") == std::string::npos) continue;
    Path folder = root / "sys/fs/cgroup" / (controllers.empty() ? "" : controller);
    folders.push_back(folder);
    for (const Path& part : Path(path).relative_path()) folders.push_back(folder /= part);
  }
  return folders;
}

uint64_t cgroup_room(const Path& folder, const char* limit_file, const char* usage_file, const std::string& prefix) {
  const auto limit = read_number(folder / limit_file);
  if (!limit) return UINT64_MAX;
  const auto cache = [&](const char* key) { return read_number(folder / "memory.stat", prefix + key).value_or(0); };
  const uint64_t usage = read_number(folder / usage_file).value_or(0);
  const uint64_t held = usage - std::min(usage, cache("active_file ") + cache("inactive_file "));
  return *limit - std::min(*limit, held);
}

bool is_in_ram(const Path& folder) {
  struct statfs status{};
  return statfs(folder.c_str(), &status) == 0 && (status.f_type == TMPFS_MAGIC || status.f_type == RAMFS_MAGIC);
}

uint64_t status_bytes(std::string_view key) { return read_number("/proc/self/status", key).value_or(0) * kKiB; }

std::atomic<uint64_t> largest_sample = 0;

struct LoadedCode {
  uint64_t all_bytes = 0;
  /// Of the file that pintpot is linked into, and whether that is not the program's.
  uint64_t own_bytes = 0;
  bool is_guest = false;
};

const LoadedCode& loaded_code() {
  static const LoadedCode code = [] {
    const auto count = [](dl_phdr_info* object, size_t, void* result) {
      auto& found = *static_cast<LoadedCode*>(result);
      const uintptr_t ours = reinterpret_cast<uintptr_t>(&loaded_code) - object->dlpi_addr;
      uint64_t bytes = 0;
      bool is_own = false;
      for (const auto& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
        if (segment.p_type != PT_LOAD) continue;
        bytes += covering_bytes(segment.p_vaddr, segment.p_memsz);
        is_own |= ours - segment.p_vaddr < segment.p_memsz;
      }
      // The program comes first.
      if (is_own) found = {found.all_bytes, bytes, found.all_bytes > 0};
      found.all_bytes += bytes;
      return 0;
    };
    LoadedCode found;
    dl_iterate_phdr(count, &found);
    return found;
  }();
  return code;
}

}  // namespace

uint64_t available_memory(const Path& root) {
  const auto kib = read_number(root / "proc/meminfo", "MemAvailable:");
  if (!kib) throw Error("cannot tell how much memory is free from /proc/meminfo: pass --memory");
  uint64_t room = *kib * kKiB;
  for (const Path& folder : cgroup_folders(root, "memory")) {
    room = std::min({room, cgroup_room(folder, "memory.max", "memory.current", ""),
                     cgroup_room(folder, "memory.high", "memory.current", ""),
                     cgroup_room(folder, "memory.limit_in_bytes", "memory.usage_in_bytes", "total_")});
  }
  return room;
}

size_t default_threads(const Path& root) {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return sysconf(_SC_NPROCESSORS_ONLN);
  // Threads of one core share its vector units, so a second gains nothing. A core is named by its first thread.
  std::set<uint64_t> cores;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    const Path siblings = root / std::format("sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu);
    cores.insert(read_number(siblings).value_or(cpu));
  }
  uint64_t threads = cores.size();
  for (const Path& folder : cgroup_folders(root, "cpu")) {
    const auto limit = [&](std::optional<uint64_t> quota, std::optional<uint64_t> period) {
      if (quota && period) threads = std::min(threads, ceil_div(*quota, *period));
    };
    limit(read_number(folder / "cpu.max"), read_number(folder / "cpu.max", "", 1));
    limit(read_number(folder / "cpu.cfs_quota_us"), read_number(folder / "cpu.cfs_period_us"));
  }
  return std::max<uint64_t>(threads, 1);
}

uint64_t core_cache_bytes() {
  return read_number("/sys/devices/system/cpu/cpu0/cache/index2/size").value_or(512) * kKiB;
}

uint64_t program_bytes() {
  // The stack, and the heap of options, configs and buffers too small to list.
  constexpr uint64_t kSmallThings = 2 * kMiB;
  // Which of a host's libraries we touch cannot be told. Its heap also gives each thread an arena.
  constexpr uint64_t kGuestAllowance = 3 * kMiB;
  const LoadedCode& code = loaded_code();
  return kSmallThings + (code.is_guest ? code.own_bytes + kGuestAllowance : code.all_bytes);
}

MemoryGauge::MemoryGauge() {
  if (!loaded_code().is_guest) return;
  size_at_entry_ = status_bytes("VmRSS:");
  peak_at_entry_ = status_bytes("VmHWM:");
  largest_sample = 0;
}

void MemoryGauge::sample() {
  if (loaded_code().is_guest) largest_sample = std::max(largest_sample.load(), status_bytes("VmRSS:"));
}

uint64_t MemoryGauge::peak_bytes() const {
  const uint64_t peak = status_bytes("VmHWM:");
  sample();
  return std::max(peak > peak_at_entry_ ? peak : largest_sample.load(), size_at_entry_) - size_at_entry_;
}

void keep_heap_tight() {
  mallopt(M_ARENA_MAX, 1);
  mallopt(M_MMAP_THRESHOLD, 128 * kKiB);  // Setting it also stops glibc from raising it.
}

Path scratch_folder(const std::optional<std::string>& chosen) {
  if (chosen) {
    std::error_code error;
    std::filesystem::create_directories(*chosen, error);
    if (error) throw InputError("--scratch: cannot make the folder {}: {}", *chosen, error.message());
    return *chosen;
  }
  for (const char* folder :
       std::initializer_list<const char*>{std::getenv("TMPDIR"), "/var/tmp", "/tmp", std::getenv("HOME"), "."}) {
    if (folder != nullptr && access(folder, W_OK | X_OK) == 0 && !is_in_ram(folder)) return folder;
  }
  throw InputError("found no folder on a disk for scratch files: name one with --scratch");
}

}  // namespace pintpot
