#pragma once

#include <deque>
#include <map>

#include "backends/cuda/panels.h"
#include "runtime/memory/weight_store.h"

namespace pintpot {

/// Brings panels to the GPU: for good, or through a ring of slots. The host runs ahead of the kernels, so a panel is
/// on its way while earlier ones are multiplied.
class GpuRing {
 public:
  GpuRing(cuda::Gpu& gpu, const GpuPlan& plan);

  /// The panel is in a slot for the kernels that `use` launches. Unless it `lasts` in RAM, this waits for the copy.
  void pass(const Panel& panel, bool lasts, FunctionRef<void(const cuda::GpuPanel&)> use);
  /// Takes from `room`, which no kernel may be using, and waits for the copy.
  cuda::GpuPanel keep(const Panel& panel, std::span<std::byte>& room);

 private:
  struct Slot {
    std::span<std::byte> room;
    cuda::Gpu::Fence is_free;
  };

  cuda::Gpu& gpu_;
  std::vector<Slot> slots_;
  size_t next_ = 0;
  const cuda::Gpu::Fence arrival_;
};

/// The weights as the GPU's kernels get them.
class GpuWeights {
 public:
  using Use = FunctionRef<void(std::span<const cuda::GpuPanel> panels)>;

  GpuWeights(cuda::Gpu& gpu, const GpuPlan& plan, const WeightPlan& weights, WeightStore& store);

  /// As WeightSource::visit(). Nothing of any source but the store stays on the GPU.
  void visit(WeightSource& source, WeightId id, const Workers& workers, Use use);
  GpuRing& ring() { return ring_; }

 private:
  struct Kept {
    std::span<std::byte> room;
    std::vector<cuda::GpuPanel> panels;
    bool is_whole = false;
  };

  const WeightPlan& plan_;
  WeightStore& store_;
  GpuRing ring_;
  std::vector<Kept> kept_;
  std::deque<cuda::Gpu::Pinned> pinned_;
};

/// Keeps the busiest experts on the GPU, whole. The others come from the ExpertStore, through the ring.
class GpuExperts {
 public:
  /// The panels are rows [first, first + count) of an expert's matrix.
  using Use = FunctionRef<void(std::span<const cuda::GpuPanel> panels, size_t first, size_t count)>;

  GpuExperts(cuda::Gpu& gpu, const GpuPlan& plan, GpuRing& ring, ExpertStore& store);

  /// As ExpertStore's. No kernel may be running.
  void begin(const ExpertSet& set, std::span<const float> loads, ExpertStore::Direction direction);
  void visit(size_t expert, size_t product, const Workers& workers, Use use);

 private:
  /// A run of columns, with all its rows.
  struct Shown {
    std::vector<cuda::GpuPanel> panels;
    size_t rows = 0;
  };
  struct Slot {
    std::span<std::byte> room;
    std::span<std::byte> unused;
    /// For each matmul.
    std::vector<std::vector<Shown>> products;
    size_t missing_matmuls = 0;
  };
  struct Expert {
    /// A moving average of its share of a pass's rows.
    float load = 0;
    Slot* slot = nullptr;
    uint64_t last_turn = 0;
  };

  Slot* find_slot(const Expert& newcomer);

  GpuRing& ring_;
  ExpertStore& store_;
  std::vector<Slot> slots_;
  /// For each slot that is in use.
  std::vector<Expert*> tenants_;
  std::map<const ExpertSet*, std::vector<Expert>> sets_;
  std::span<Expert> current_;
  uint64_t turn_ = 0;
};

}  // namespace pintpot
