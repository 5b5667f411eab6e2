#pragma once

#include "runtime/device.h"
#include "runtime/memory/page_cache.h"
#include "runtime/memory/parameter_store.h"

namespace pintpot {

/// The graphs that a runtime can run over the same weights. The last three are those of a TrainingGraph.
enum class Program { kInference, kTraining, kEvaluation, kReference };

struct PassOptions {
  Weights weights = Weights::kExact;
  /// Only nodes [first, end) run. On the CPU, the caller can put the earlier values that they read in Runtime::value().
  size_t first = 0;
  size_t end = SIZE_MAX;
  /// No later pass adds to the gradients before they are used, so the ranks may start to sum those that are finished.
  bool finishes_gradients = false;
};

/// Owns a model's weights and parameters, the threads and the device, and runs the programs of a plan, one pass at a
/// time.
class Runtime {
 public:
  /// Those that the plan was made for. They and the plan must outlive the runtime.
  struct Graphs {
    const Graph* inference = nullptr;
    const TrainingGraph* training = nullptr;
  };
  struct Files {
    std::vector<File> weights;
    /// Empty uncached files, needed if the plan spills the KV cache or the state of training.
    std::optional<File> cache_scratch;
    std::optional<File> training_scratch;
  };

  Runtime(const Graphs& graphs, const Plan& plan, Files files, Ranks& ranks = Ranks::alone());

  /// Runs one pass. `use` gets the outputs as soon as the forward nodes have run, and may still fill the inputs that
  /// only backward nodes read.
  void run(
      Program program, const Batch& batch, const PassOptions& options,
      FunctionRef<void(const Outputs&)> use = [](const Outputs&) {});
  /// A pass of the inference program.
  Outputs forward(const Batch& batch, Weights weights = Weights::kExact);
  /// Where a value of the inference program lies, from the node that writes it to its last reader.
  Matrix value(const Batch& batch, ValueId id) const;

  const InferencePlan& plan() const { return *plan_.inference; }
  bool is_on_gpu() const { return plan_.gpu.has_value(); }
  bool streams() const { return plan_.streams(); }
  Draft& draft() { return device_->draft(); }
  /// The KV cache of the inference program.
  PageCache& pages() { return *pages_; }
  const ExpertStore& experts() const { return *weights_.experts(); }
  const WeightStore& weights() const { return weights_; }
  /// From the weights' files and from the scratch files.
  uint64_t bytes_read() const {
    return weights_.bytes_read() + regions_.bytes_read() + (pages_ ? pages_->bytes_read() : 0);
  }

 private:
  friend class Trainer;
  class Pass;

  struct Loaded {
    const Graph* graph = nullptr;
    const ProgramLayout* layout = nullptr;
  };
  struct Training {
    Training(Runtime& runtime, const TrainingGraph& graph, Ranks& ranks);

    const TrainingGraph& graph;
    Ranks& ranks;
    /// The keys and values of one layer.
    PageCache pages;
    /// The optimizer works in RAM, so beside a GPU it cannot borrow the arena.
    const Mapping host_arena;
    ParameterExchange exchange;
    ParameterStore parameters;
  };

  const Plan& plan_;
  const std::vector<Weight>& stored_;
  const Mapping worker_scratch_;
  ThreadPool pool_;
  const Workers workers_{pool_, worker_scratch_.data(), plan_.scratch_bytes_each};
  WeightStore weights_;
  Regions regions_;
  const std::unique_ptr<Device> device_;
  std::byte* const arena_;
  std::optional<PageCache> pages_;
  std::optional<Training> training_;
  /// By Program.
  std::array<Loaded, 4> programs_;
  std::vector<uint32_t> sole_adapter_ids_;
  std::vector<WeightId> visits_;
};

}  // namespace pintpot
