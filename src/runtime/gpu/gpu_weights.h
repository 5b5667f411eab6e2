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
  void pass(const Panel& panel, bool lasts, FunctionRef<void(const Panel&)> use);
  /// Takes from `room`, which no kernel may be using, and waits for the copy.
  Panel keep(const Panel& panel, std::span<std::byte>& room);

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

/// Keeps the busiest experts on the GPU, whole. The others come from the ExpertStore, through the ring.
class GpuExperts final : public ExpertSource {
 public:
  GpuExperts(cuda::Gpu& gpu, const GpuPlan& plan, GpuRing& ring, ExpertStore& store);

  void begin(const ExpertSet& set, std::span<const float> loads, Direction direction) override;
  void visit(size_t expert, size_t matmul, const Workers& workers, Use use) override;
  Matrix bias(const ExpertMatmul& matmul, size_t expert) override;

 private:
  /// A run of columns, with all its rows.
  struct Shown {
    std::vector<Panel> panels;
    size_t rows = 0;
  };
  struct Slot {
    std::span<std::byte> room;
    std::span<std::byte> unused;
    /// For each matmul.
    std::vector<std::vector<Shown>> matmuls;
    size_t missing_matmuls = 0;
  };
  struct Expert {
    /// A moving average of its share of a pass's rows.
    float load = 0;
    Slot* slot = nullptr;
    uint64_t last_turn = 0;
  };

  Slot* find_slot(const Expert& newcomer);

  cuda::Gpu& gpu_;
  GpuRing& ring_;
  ExpertStore& store_;
  std::vector<Slot> slots_;
  /// For each slot that is in use.
  std::vector<Expert*> tenants_;
  std::map<const ExpertSet*, std::vector<Expert>> sets_;
  std::span<Expert> current_;
  uint64_t turn_ = 0;
};

/// The checkpoint's weights in the GPU's memory: those that stay there, and the others through the ring.
class GpuWeights final : public WeightSource {
 public:
  GpuWeights(cuda::Gpu& gpu, const GpuPlan& plan, const WeightPlan& weights, GpuRing& ring, WeightStore& store);

  void visit(WeightId id, const Workers& workers, Use use) override;
  void copy_row(WeightId id, size_t row, const Matrix& out, std::span<std::byte> buffer) const override {
    store_.copy_row(id, row, out, buffer);
  }
  ExpertSource* experts() override { return &experts_; }

 private:
  struct Kept {
    std::span<std::byte> room;
    std::vector<Panel> panels;
    bool is_whole = false;
  };

  const WeightPlan& plan_;
  WeightStore& store_;
  GpuRing& ring_;
  GpuExperts experts_;
  std::vector<Kept> kept_;
  std::deque<cuda::Gpu::Pinned> pinned_;
};

/// Weights that change with every step of training, and so come through the ring at every use.
class GpuParameters final : public WeightSource {
 public:
  GpuParameters(GpuRing& ring, WeightSource& host) : ring_(ring), host_(host) {}

  void visit(WeightId id, const Workers& workers, Use use) override {
    host_.visit(id, workers, [&](std::span<const Panel> panels) {
      for (const Panel& panel : panels) ring_.pass(panel, false, [&](const Panel& sent) { use({&sent, 1}); });
    });
  }
  void copy_row(WeightId id, size_t row, const Matrix& out, std::span<std::byte> buffer) const override {
    host_.copy_row(id, row, out, buffer);
  }

 private:
  GpuRing& ring_;
  WeightSource& host_;
};

}  // namespace pintpot
