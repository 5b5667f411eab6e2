#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "base/function_ref.h"
#include "base/matrix.h"
#include "base/memory.h"
#include "plan/plan.h"

namespace pintpot {

/// The resident pool and the ring, and the threads that fill them ahead of use. There is no load phase: a resident
/// panel arrives when the first pass needs it, and stays.
class WeightStore {
 public:
  WeightStore(const std::vector<Weight>& weights, const WeightPlan& plan, std::vector<File> files);

  /// Names the weights that visit() will be given next, in order. Reading runs on into a guessed repeat of them.
  void begin_pass(std::span<const WeightId> visits);

  /// Shows all rows of a weight, in order, as many panels at a time as have arrived.
  void visit(WeightId id, FunctionRef<void(size_t first_row, std::span<const Matrix> panels)> use);

  /// Converts one row into `out`, from memory if it is there and else through `buffer`, which is page-aligned.
  void copy_row(WeightId id, size_t row, const Matrix& out, std::span<std::byte> buffer) const;

  uint64_t bytes_read() const { return bytes_read_; }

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
    /// Null for a resident panel.
    std::byte* slot;
    bool done = false;
  };

  uint64_t file_offset(WeightId id, size_t panel) const;
  std::byte* resident_buffer(WeightId id, size_t panel) const;
  Matrix view(WeightId id, size_t panel, std::byte* slot) const;
  bool is_streamed(WeightId id, size_t panel) const { return panel >= plan_.homes[id].resident_panels; }
  static Run take_panel(std::deque<Run>& runs);
  void read_ahead(const std::stop_token& stop);
  void read(const Transfer& transfer);
  size_t await_arrivals(WeightId id);
  void release(size_t transfers);

  const std::vector<Weight>& weights_;
  const WeightPlan& plan_;
  const std::vector<File> files_;
  std::vector<Mapping> mapped_files_;
  const Mapping resident_;
  const Mapping ring_;
  /// For each weight, the resident panels that have arrived.
  std::vector<size_t> loaded_;
  std::vector<Matrix> shown_;
  mutable std::atomic<uint64_t> bytes_read_ = 0;

  std::mutex mutex_;
  std::condition_variable_any readable_;
  std::condition_variable arrived_;
  std::deque<Run> upcoming_;
  /// Begun or done, in the order of use.
  std::deque<Transfer> transfers_;
  std::vector<std::byte*> free_slots_;
  std::exception_ptr failure_;

  std::vector<std::jthread> readers_;
};

}  // namespace pintpot
