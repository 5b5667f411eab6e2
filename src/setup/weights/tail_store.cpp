#include "setup/weights/tail_store.h"

#include <algorithm>

#include "checkpoint/encoder.h"

// A slot holds the scales, and then the tail.
namespace pintpot {
namespace {

uint64_t block_count(const Recipe& recipe) {
  return ceil_div(element_count(recipe.shape), recipe.encoder->block().weights);
}

}  // namespace

TailStore::TailStore(size_t slots, uint64_t slot_bytes) : slots_(slots) {
  for (Slot& slot : slots_) slot.memory = Mapping(slot_bytes);
}

uint64_t TailStore::slot_bytes(const Recipe& recipe) {
  if (!recipe.encoder || recipe.encoder->tail_bytes() == 0) return 0;
  return round_up(block_count(recipe) * sizeof(float) + recipe.encoder->tail_bytes(), kIoAlignment);
}

void TailStore::begin(const FileLayout& layout) {
  order_.clear();
  for (const FileLayout::Piece& piece : layout.pieces) {
    if (slot_bytes(*piece.recipe) > 0) order_.push_back(piece.recipe);
  }
  for (size_t i = 0; i < slots_.size(); ++i) slots_[i].turn = i;
}

void TailStore::abandon() {
  const std::scoped_lock lock(mutex_);
  is_abandoned_ = true;
  changed_.notify_all();
}

TailStore::Slot* TailStore::await(const Recipe& recipe, bool needs_tail) {
  const size_t turn = std::ranges::find(order_, &recipe) - order_.begin();
  Slot& slot = slots_[turn % slots_.size()];
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return is_abandoned_ || (slot.turn == turn && (slot.has_tail || !needs_tail)); });
  return is_abandoned_ ? nullptr : &slot;
}

float* TailStore::scales(const Recipe& recipe) {
  const Slot* slot = await(recipe, false);
  return slot == nullptr ? nullptr : reinterpret_cast<float*>(slot->memory.data());
}

void TailStore::add_codes(const Recipe& recipe, uint64_t bytes) {
  Slot* slot = await(recipe, false);
  if (slot == nullptr) return;
  std::unique_lock lock(mutex_);
  slot->finished_bytes += bytes;
  if (slot->finished_bytes + recipe.encoder->tail_bytes() < recipe.bytes()) return;
  lock.unlock();
  const std::span all(reinterpret_cast<float*>(slot->memory.data()), block_count(recipe));
  recipe.encoder->make_tail(all, slot->memory.data() + all.size_bytes());
  lock.lock();
  slot->has_tail = true;
  changed_.notify_all();
}

void TailStore::take_tail(const Recipe& recipe, uint64_t offset, std::span<std::byte> out) {
  Slot* slot = await(recipe, true);
  if (slot == nullptr) return;
  std::copy_n(slot->memory.data() + block_count(recipe) * sizeof(float) + offset, out.size(), out.data());
  const std::scoped_lock lock(mutex_);
  slot->finished_bytes += out.size();
  if (slot->finished_bytes < recipe.bytes()) return;
  slot->finished_bytes = 0;
  slot->has_tail = false;
  slot->turn += slots_.size();
  changed_.notify_all();
}

}  // namespace pintpot
