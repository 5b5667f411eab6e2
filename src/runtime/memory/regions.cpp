#include "runtime/memory/regions.h"

#include <algorithm>
#include <cstring>

#include "util/thread_pool.h"

namespace pintpot {

Regions::Regions(const RegionPlans& plans, std::optional<File> scratch) : plans_(plans), scratch_(std::move(scratch)) {
  for (size_t region = 0; region < kRegionCount; ++region) memory_[region] = Mapping(plans[region].resident_bytes);
  const uint64_t spilled = plans.back().file_offset + plans.back().bytes - plans.back().resident_bytes;
  if (spilled == 0) return;
  scratch_.value().resize(spilled);
  scratch_->reserve(spilled);
  threads_ = start_threads(kCopyThreads, [this](const std::stop_token& stop, size_t thread) { serve(stop, thread); });
}

std::byte* Regions::resident(RegionPlace place, uint64_t bytes) const {
  const bool fits = place.offset + bytes <= plans_[place.region].resident_bytes;
  return fits ? memory_[place.region].data() + place.offset : nullptr;
}

std::byte* Regions::view(RegionPlace place, uint64_t bytes, std::byte* buffer) const {
  if (std::byte* data = resident(place, bytes)) return data;
  transfer({place, bytes, buffer, false});
  return buffer + place.offset % kIoAlignment;
}

void Regions::save(RegionPlace place, uint64_t bytes, std::byte* buffer) const {
  if (resident(place, bytes) == nullptr) transfer({place, bytes, buffer, true});
}

void Regions::transfer(const Copy& copy) const {
  const RegionPlan& plan = plans_[copy.place.region];
  const uint64_t begin = round_down(copy.place.offset, kIoAlignment);
  const uint64_t middle = std::max(begin, plan.resident_bytes);
  const uint64_t end = begin + covering_bytes(copy.place.offset, copy.bytes);
  if (begin < middle) {
    std::byte* memory = memory_[copy.place.region].data() + begin;
    std::memcpy(copy.saves ? memory : copy.buffer, copy.saves ? copy.buffer : memory, middle - begin);
  }
  const std::span rest(copy.buffer + (middle - begin), end - middle);
  const uint64_t offset = plan.file_offset + middle - plan.resident_bytes;
  if (copy.saves) {
    scratch_->write(offset, rest);
  } else {
    scratch_->read(offset, rest);
  }
  if (!copy.saves) bytes_read_ += rest.size();
}

void Regions::begin(const Copy& copy) {
  begin(copy.buffer, [this, copy](size_t) { transfer(copy); });
}

void Regions::begin(const std::byte* buffer, std::function<void(size_t)> copy) {
  const std::scoped_lock lock(mutex_);
  queue_.emplace_back(buffer, std::move(copy));
  busy_.push_back(buffer);
  queued_.notify_one();
}

void Regions::await(const std::byte* buffer) {
  std::unique_lock lock(mutex_);
  finished_.wait(lock, [&] { return std::ranges::count(busy_, buffer) == 0; });
  if (failure_) std::rethrow_exception(failure_);
}

void Regions::drain() {
  std::unique_lock lock(mutex_);
  finished_.wait(lock, [&] { return busy_.empty(); });
  failure_ = nullptr;
}

void Regions::serve(const std::stop_token& stop, size_t thread) {
  std::unique_lock lock(mutex_);
  while (queued_.wait(lock, stop, [&] { return !queue_.empty(); })) {
    const auto [buffer, copy] = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    try {
      copy(thread);
      lock.lock();
    } catch (...) {
      lock.lock();
      failure_ = std::current_exception();
    }
    std::erase(busy_, buffer);
    finished_.notify_one();
  }
}

}  // namespace pintpot
