#include "runtime/gpu/gpu_weights.h"

#include "plan/weights.h"

namespace pintpot {

using cuda::Stream;

GpuRing::GpuRing(cuda::Gpu& gpu, const GpuPlan& plan) : gpu_(gpu), arrival_(gpu) {
  std::byte* memory = gpu.allocate(plan.slots * plan.slot_bytes);
  for (size_t i = 0; i < plan.slots; ++i) {
    slots_.push_back({{memory + i * plan.slot_bytes, plan.slot_bytes}, cuda::Gpu::Fence(gpu)});
  }
}

void GpuRing::pass(const Panel& panel, bool lasts, FunctionRef<void(const Panel&)> use) {
  const Slot& slot = slots_[next_++ % slots_.size()];
  std::span room = slot.room;
  gpu_.follow(Stream::kWeights, slot.is_free);
  const Panel sent = cuda::send(gpu_, Stream::kWeights, panel, room);
  gpu_.mark(Stream::kWeights, arrival_);
  gpu_.follow(Stream::kCompute, arrival_);
  use(sent);
  gpu_.mark(Stream::kCompute, slot.is_free);
  if (!lasts) gpu_.await(arrival_);
}

Panel GpuRing::keep(const Panel& panel, std::span<std::byte>& room) {
  const Panel sent = cuda::send(gpu_, Stream::kWeights, panel, room);
  gpu_.await(Stream::kWeights);
  return sent;
}

GpuWeights::GpuWeights(cuda::Gpu& gpu, const GpuPlan& plan, const WeightPlan& weights, GpuRing& ring,
                       WeightStore& store)
    : plan_(weights), store_(store), ring_(ring), experts_(gpu, plan, ring, *store.experts()) {
  std::byte* memory = gpu.allocate(plan.weight_bytes);
  for (const WeightHome& home : weights.homes) {
    kept_.push_back({{memory, home.gpu_panels * room_on_gpu(home)}});
    memory += kept_.back().room.size();
  }
  for (const std::span<std::byte> pool : store.pools()) pinned_.emplace_back(gpu, pool);
}

void GpuWeights::visit(WeightId id, const Workers& workers, Use use) {
  const auto use_one = [&](const Panel& panel) { use({&panel, 1}); };
  const WeightHome& home = plan_.homes[id];
  Kept& kept = kept_[id];
  // A first visit may have failed half-way.
  if (!kept.is_whole) kept.panels.clear();
  std::span room = kept.room;
  size_t index = 0;
  store_.visit(id, workers, [&](std::span<const Panel> panels) {
    for (const Panel& panel : panels) {
      if (index < home.panels - home.gpu_panels) {
        ring_.pass(panel, index < home.resident_panels, use_one);
      } else {
        kept.panels.push_back(ring_.keep(panel, room));
      }
      ++index;
    }
  });
  kept.is_whole = true;
  if (kept.panels.empty()) return;
  if (kept.panels.front().first_column == kept.panels.back().first_column) return use(kept.panels);
  std::ranges::for_each(kept.panels, use_one);
}

GpuExperts::GpuExperts(cuda::Gpu& gpu, const GpuPlan& plan, GpuRing& ring, ExpertStore& store)
    : gpu_(gpu), ring_(ring), store_(store), slots_(plan.expert_slots) {
  std::byte* memory = gpu.allocate(plan.expert_slots * plan.expert_bytes);
  for (size_t i = 0; i < slots_.size(); ++i) slots_[i].room = {memory + i * plan.expert_bytes, plan.expert_bytes};
}

GpuExperts::Slot* GpuExperts::find_slot(const Expert& newcomer) {
  if (tenants_.size() < slots_.size()) return &slots_[tenants_.size()];
  const auto idlest = std::ranges::min_element(
      tenants_, {}, [&](const Expert* tenant) { return std::pair(tenant->last_turn == turn_, tenant->load); });
  if (idlest == tenants_.end() || (*idlest)->last_turn == turn_ || (*idlest)->load >= newcomer.load) return nullptr;
  return std::exchange((*idlest)->slot, nullptr);
}

void GpuExperts::begin(const ExpertSet& set, std::span<const float> loads, Direction direction) {
  constexpr float kRememberedPasses = 16;
  current_ = sets_.try_emplace(&set, set.count).first->second;
  ++turn_;
  for (size_t i = 0; i < set.count; ++i) {
    current_[i].load += (loads[i] - current_[i].load) / kRememberedPasses;
    if (loads[i] > 0) current_[i].last_turn = turn_;
  }
  std::vector<float> missing(set.count);
  for (size_t i = 0; i < set.count; ++i) {
    Expert& expert = current_[i];
    if (loads[i] == 0 || (expert.slot != nullptr && expert.slot->missing_matmuls == 0)) continue;
    missing[i] = loads[i];
    if (expert.slot == nullptr) expert.slot = find_slot(expert);
    if (expert.slot == nullptr) continue;
    Slot& slot = *expert.slot;
    slot = {slot.room, slot.room, decltype(slot.matmuls)(set.matmuls.size()), set.matmuls.size()};
    const size_t index = &slot - slots_.data();
    tenants_.resize(std::max(tenants_.size(), index + 1));
    tenants_[index] = &expert;
  }
  store_.begin(set, missing, direction);
}

void GpuExperts::visit(size_t expert, size_t matmul, const Workers& workers, Use use) {
  Slot* slot = current_[expert].slot;
  if (slot == nullptr || slot->missing_matmuls > 0) {
    store_.visit(expert, matmul, workers, [&](std::span<const Panel> panels, size_t first, size_t /*count*/) {
      for (const Panel& panel : panels) {
        const size_t own = first + panel.first_row - panels.front().first_row;
        if (slot == nullptr) {
          ring_.pass(panel, false, [&](const Panel& sent) { use({&sent, 1}, own, panel.rows); });
          continue;
        }
        std::vector<Shown>& shown = slot->matmuls[matmul];
        if (own == 0) shown.emplace_back();
        shown.back().panels.push_back(ring_.keep(panel, slot->unused));
        shown.back().rows += panel.rows;
      }
    });
    if (slot == nullptr) return;
    --slot->missing_matmuls;
  }
  for (const Shown& shown : slot->matmuls[matmul]) use(shown.panels, 0, shown.rows);
}

Matrix GpuExperts::bias(const ExpertMatmul& matmul, size_t expert) {
  Matrix bias = store_.bias(matmul, expert);
  if (bias.columns > 0) bias.data = const_cast<std::byte*>(gpu_.table(std::span(bias.data, span_bytes(bias))));
  return bias;
}

}  // namespace pintpot
