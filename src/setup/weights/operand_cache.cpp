#include "setup/weights/operand_cache.h"

#include <algorithm>
#include <exception>

namespace pintpot {

OperandCache::OperandCache(size_t slots, uint64_t slot_bytes) : slots_(slots) {
  for (Slot& slot : slots_) slot.memory = Mapping(slot_bytes);
}

OperandCache::Slot* OperandCache::choose(const Key& key) {
  if (const auto own = std::ranges::find(slots_, key, &Slot::key); own != slots_.end()) {
    return own->is_filled || own->users == 0 ? &*own : nullptr;
  }
  Slot& oldest = *std::ranges::min_element(slots_, {}, [](const Slot& s) { return std::pair(s.users, s.last_use); });
  if (oldest.users > 0) return nullptr;
  oldest.key = key;
  oldest.is_filled = false;
  return &oldest;
}

void OperandCache::with(const Key& key, FunctionRef<void(float*)> fill, FunctionRef<void(float*)> use) {
  std::unique_lock lock(mutex_);
  Slot* slot = nullptr;
  changed_.wait(lock, [&] { return (slot = choose(key)) != nullptr; });
  ++slot->users;
  slot->last_use = ++clock_;
  const bool must_fill = !slot->is_filled;
  lock.unlock();

  std::exception_ptr failure;
  try {
    auto* operands = reinterpret_cast<float*>(slot->memory.data());
    if (must_fill) {
      fill(operands);
      const std::scoped_lock relock(mutex_);
      slot->is_filled = true;
      changed_.notify_all();
    }
    use(operands);
  } catch (...) {
    failure = std::current_exception();
  }
  lock.lock();
  --slot->users;
  changed_.notify_all();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace pintpot
