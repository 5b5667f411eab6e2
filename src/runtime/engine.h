#pragma once

#include "runtime/device.h"

namespace pintpot {

/// Runs a planned graph. It owns the four pools; the graph and the plan must outlive it.
class Engine {
 public:
  /// `scratch` is needed if the plan says so.
  Engine(const Graph& graph, const Plan& plan, std::vector<File> files, std::optional<File> scratch);

  Outputs forward(const Batch& batch, Weights weights = Weights::kExact);
  /// Only nodes [first, end), and only on the CPU. The caller puts in place the earlier values that they read.
  void run(const Batch& batch, size_t first, size_t end, Weights weights = Weights::kExact);
  /// Where a node's result lies, from that node to its last reader.
  Matrix value(const Batch& batch, ValueId id) const;

  const InferencePlan& plan() const { return *plan_.inference; }
  bool is_on_gpu() const { return plan_.gpu.has_value(); }
  bool streams() const { return plan_.streams(); }
  Draft& draft() { return device_->draft(); }
  PageCache& pages() { return pages_; }
  const ExpertStore& experts() const { return *weights_.experts(); }
  uint64_t bytes_read() const { return weights_.bytes_read() + pages_.bytes_read(); }

 private:
  Matrix value(const Batch& batch, const RowCounts& counts, ValueId id) const;

  const Graph& graph_;
  const Plan& plan_;
  const Mapping worker_scratch_;
  WeightStore weights_;
  const std::unique_ptr<Device> device_;
  std::byte* const arena_;
  PageCache pages_;
  ThreadPool pool_;
  std::vector<WeightId> visits_;
  const std::vector<uint32_t> sole_adapter_ids_;
};

}  // namespace pintpot
