#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "util/function_ref.h"
#include "util/size.h"

namespace pintpot {

/// The memory to reserve for each thread's stack and bookkeeping.
constexpr uint64_t kThreadBytes = 96 * kKiB;

/// Threads that run until they are asked to stop, which also happens if a later one cannot be started.
/// Throws Error.
std::vector<std::jthread> start_threads(size_t count, const std::function<void(std::stop_token, size_t index)>& body);

/// Fork-join workers that spin briefly between jobs and then sleep. The caller is worker 0.
class ThreadPool {
 public:
  using Task = FunctionRef<void(size_t index, size_t worker)>;

  explicit ThreadPool(size_t threads);

  size_t size() const { return workers_.size() + 1; }

  /// Runs task(0..count-1), handed out in order, and rethrows the first exception. Not reentrant.
  void run(size_t count, Task task);

  /// Covers [0, count) with ranges of at least `grain`, so that small jobs stay on the caller.
  void run_ranges(size_t count, size_t grain, FunctionRef<void(size_t begin, size_t end)> task);

 private:
  void serve(const std::stop_token& stop, size_t worker);
  void drain(size_t worker);

  // A job ends when its tasks do, not when every worker has seen it, so a worker that lost its core delays nothing.
  alignas(64) std::atomic<int64_t> unclaimed_ = 0;
  std::atomic<size_t> unfinished_ = 0;
  const Task* task_ = nullptr;
  size_t count_ = 0;
  alignas(64) std::atomic<uint32_t> epoch_ = 0;

  std::mutex failure_mutex_;
  std::exception_ptr failure_;
  std::vector<std::jthread> workers_;
};

}  // namespace pintpot
