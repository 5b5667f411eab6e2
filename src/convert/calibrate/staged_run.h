#pragma once

#include <map>

#include "convert/calibrate/calibration_text.h"
#include "convert/calibrate/saved_rows.h"
#include "runtime/runtime.h"
#include "setup/resources.h"

namespace pintpot {

/// Takes all the calibration text through a graph one stretch of nodes at a time, keeping for every token the values
/// that later nodes need. A weight is not read before its node's turn, so it can be written until then.
class StagedRun {
 public:
  /// The most memory that the kept values take, if the run stops before each node of `stops`.
  struct Needs {
    uint64_t bytes_per_token = 0;
    uint64_t buffer_bytes = 0;
  };
  static Needs needs(const Graph& graph, std::span<const ValueId> stops);

  /// Values stay in memory while they fit in `room`, beyond Needs::buffer_bytes, and otherwise go to scratch.
  StagedRun(const Graph& graph, Runtime& engine, const CalibrationText& text, const Resources& resources,
            uint64_t room);

  /// Runs the nodes up to but not including `stop`.
  void advance(ValueId stop, FunctionRef<void()> after_batch);
  /// A value that the node at the stop, or a later node, reads.
  const SavedRows& value(ValueId id) const { return saved_.at(id); }

 private:
  void keep(ValueId id);
  void run_batch(const Batch& batch, size_t first_token, ValueId stop);

  const Graph& graph_;
  Runtime& engine_;
  const CalibrationText& text_;
  const Resources& resources_;
  uint64_t room_;
  std::vector<ValueId> last_reader_;
  std::map<ValueId, SavedRows> saved_;
  ValueId next_ = 0;
};

}  // namespace pintpot
