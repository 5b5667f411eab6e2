#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>

#include "os/memory.h"
#include "plan/plan.h"

namespace pintpot {

/// The parameters, their gradients and moments, and the saved activations. Each region starts in memory, goes on in
/// the scratch file, and is zeros at first. Buffers are page-aligned and hold covering_bytes() of what is asked for.
class Regions {
 public:
  Regions(const RegionPlans& plans, std::optional<File> scratch);

  /// Null unless all of the range is resident.
  std::byte* resident(RegionPlace place, uint64_t bytes) const;

  std::span<std::byte> resident_part(size_t region) const { return {memory_[region].data(), memory_[region].size()}; }

  /// The range itself if it is resident, and otherwise a copy read into `buffer`.
  std::byte* view(RegionPlace place, uint64_t bytes, std::byte* buffer) const;
  /// Writes back the changes made to such a view.
  void save(RegionPlace place, uint64_t bytes, std::byte* buffer) const;

  /// Asynchronous view() and save(), for ranges that are not resident. Copies start in the order given.
  struct Copy {
    RegionPlace place;
    uint64_t bytes;
    std::byte* buffer;
    bool saves;
  };
  void begin(const Copy& copy);
  /// A copy that the caller makes, with view() and save(). It is told which of the kCopyThreads it is on.
  void begin(const std::byte* buffer, std::function<void(size_t thread)> copy);
  /// Waits for any copy with this buffer. Throws Error if one has failed.
  void await(const std::byte* buffer);
  /// Waits for all copies, and forgets their failures.
  void drain();

  uint64_t bytes_read() const { return bytes_read_; }

 private:
  void transfer(const Copy& copy) const;
  void serve(const std::stop_token& stop, size_t thread);

  const RegionPlans plans_;
  std::array<Mapping, kRegionCount> memory_;
  const std::optional<File> scratch_;
  mutable std::atomic<uint64_t> bytes_read_ = 0;

  std::mutex mutex_;
  std::condition_variable_any queued_;
  std::condition_variable finished_;
  std::deque<std::pair<const std::byte*, std::function<void(size_t)>>> queue_;
  /// The buffers of the copies that are queued or running.
  std::vector<const std::byte*> busy_;
  std::exception_ptr failure_;
  std::vector<std::jthread> threads_;
};

}  // namespace pintpot
