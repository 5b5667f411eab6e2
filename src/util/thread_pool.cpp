#include "util/thread_pool.h"

#include <hwy/cache_control.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "pintpot/error.h"

namespace pintpot {
namespace {

/// Longer than the gaps between the ops of a pass, shorter than a wait for the disk.
constexpr std::chrono::microseconds kSpinTime(200);

template <class Condition>
bool spin_until(const Condition& met) {
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  do {
    for (int i = 0; i < 64; ++i) {
      if (met()) return true;
      hwy::Pause();
    }
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

}  // namespace

std::vector<std::jthread> start_threads(size_t count, const std::function<void(std::stop_token, size_t)>& body) {
  std::vector<std::jthread> threads;
  try {
    while (threads.size() < count) threads.emplace_back(body, threads.size());
  } catch (const std::system_error& error) {
    throw Error("cannot start {} threads: {}. Lower --threads", count, error.what());
  }
  return threads;
}

ThreadPool::ThreadPool(size_t threads)
    : workers_(
          start_threads(threads - 1, [this](const std::stop_token& stop, size_t index) { serve(stop, index + 1); })) {}

void ThreadPool::serve(const std::stop_token& stop, size_t worker) {
  const std::stop_callback wake(stop, [this] {
    ++epoch_;
    epoch_.notify_all();
  });
  for (uint32_t seen = 0; !stop.stop_requested();) {
    if (!spin_until([&] { return epoch_ != seen; })) epoch_.wait(seen);
    seen = epoch_;
    drain(worker);
  }
}

void ThreadPool::drain(size_t worker) {
  size_t finished = 0;
  // A successful claim keeps the job open, so task_ and count_ are stable until it is reported.
  for (int64_t left = 0; (left = unclaimed_.fetch_sub(1)) > 0; ++finished) {
    try {
      (*task_)(count_ - left, worker);
    } catch (...) {
      const std::scoped_lock lock(failure_mutex_);
      if (!failure_) failure_ = std::current_exception();
    }
  }
  if (finished > 0) unfinished_ -= finished;
}

void ThreadPool::run(size_t count, Task task) {
  if (count <= 1 || workers_.empty()) {
    for (size_t index = 0; index < count; ++index) task(index, 0);
    return;
  }
  task_ = &task;
  count_ = count;
  unfinished_ = count;
  unclaimed_ = static_cast<int64_t>(count);
  ++epoch_;
  epoch_.notify_all();
  drain(0);
  while (!spin_until([&] { return unfinished_ == 0; })) std::this_thread::yield();
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void ThreadPool::run_ranges(size_t count, size_t grain, FunctionRef<void(size_t, size_t)> task) {
  const size_t step = std::max({grain, ceil_div(count, 4 * size()), size_t{1}});
  run(ceil_div(count, step), [&](size_t index, size_t) { task(index * step, std::min(count, (index + 1) * step)); });
}

}  // namespace pintpot
