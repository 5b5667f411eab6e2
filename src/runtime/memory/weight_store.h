#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "backends/weight_source.h"
#include "backends/workspace.h"
#include "os/mapped_files.h"
#include "runtime/distributed/weight_shards.h"
#include "runtime/memory/expert_store.h"
#include "tensor/panel.h"
#include "util/function_ref.h"

namespace pintpot {

/// The resident pool and the ring, and the threads that fill them ahead of use. There is no load phase: a resident
/// panel arrives when the first pass needs it, and stays. A panel that stays on a GPU is visited only once.
class WeightStore final : public WeightSource {
 public:
  WeightStore(const std::vector<Weight>& weights, const WeightPlan& plan, std::vector<File> files);

  /// Weights may be used only during `body`. Throws InputError if a mapped file has changed by its end.
  void while_in_use(FunctionRef<void()> body) const { mapped_files_.while_reading(body); }

  /// Call it before the first pass of a plan with shards. It reads this rank's shard, and from then on weights come
  /// from the shards rather than the files. It is a barrier.
  void shard_among(Ranks& ranks) { shards_.emplace(plan_.shards, files_, ranks); }

  /// Names the weights that visit() will be given next, in order. Readers then go on as if the pass repeated.
  void begin_pass(std::span<const WeightId> visits);

  void visit(WeightId id, const Workers& workers, Use use) override;
  void copy_row(WeightId id, size_t row, const Matrix& out, std::span<std::byte> buffer) const override;
  ExpertStore* experts() override { return &experts_; }
  const ExpertStore* experts() const { return &experts_; }

  /// The memory that holds all panels, unless the files are mapped.
  std::array<std::span<std::byte>, 3> pools() const {
    return {{{resident_.data(), resident_.size()}, {ring_.data(), ring_.size()}, experts_.pool()}};
  }

  uint64_t bytes_read() const { return bytes_read_ + (shards_ ? shards_->bytes_read() : 0); }
  uint64_t bytes_gathered() const { return shards_ ? shards_->bytes_gathered() : 0; }

 private:
  /// Panels [first, end) of a weight.
  struct Run {
    WeightId weight;
    size_t first;
    size_t end;
  };
  struct Transfer {
    WeightId weight;
    size_t panel;
    /// Null for a panel that is read straight to where it stays.
    std::byte* slot;
    Panel stored;
    bool done = false;
  };

  std::byte* resident_buffer(WeightId id, size_t panel) const;
  bool is_streamed(WeightId id, size_t panel) const { return panel >= plan_.homes[id].resident_panels; }
  bool needs_slot(WeightId id, size_t panel) const { return is_streamed(id, panel) || plan_.homes[id].form; }
  static Run take_panel(std::deque<Run>& runs);
  void read_ahead(const std::stop_token& stop);
  Panel read(const StoredMatrix& matrix, const Rectangle& part, std::byte* buffer) const;
  Panel fetch(WeightId id, const StoredMatrix& matrix, const Rectangle& part, std::byte* buffer) const;
  void read(Transfer& transfer);
  size_t await_arrivals(WeightId id);
  void release(size_t transfers);
  void visit_arranged(WeightId id, size_t panel, const Workers& workers, Use use);

  const std::vector<Weight>& weights_;
  const WeightPlan& plan_;
  const std::vector<File> files_;
  const MappedFiles mapped_files_;
  std::optional<WeightShards> shards_;
  const Mapping resident_;
  const Mapping ring_;
  /// For each weight, the resident panels that have arrived.
  std::vector<std::vector<Panel>> loaded_;
  /// For each weight, the end of the panels that its next visit covers.
  std::vector<size_t> ends_;
  std::vector<Panel> arrivals_;
  mutable std::atomic<uint64_t> bytes_read_ = 0;

  std::mutex mutex_;
  std::condition_variable_any readable_;
  std::condition_variable arrived_;
  std::deque<Run> upcoming_;
  /// The reads that have begun or finished, in the order of use.
  std::deque<Transfer> transfers_;
  std::vector<std::byte*> free_slots_;
  std::exception_ptr failure_;

  ExpertStore experts_;
  std::vector<std::jthread> readers_;
};

}  // namespace pintpot
