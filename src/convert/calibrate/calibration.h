#pragma once

#include "convert/calibrate/gptq_matrix.h"
#include "convert/calibrate/staged_run.h"
#include "graph/adapters.h"
#include "setup/weights/source_model.h"

namespace pintpot {

/// Quantizes a decoder's linear layers by GPTQ, in the order of its graph. Each is rounded for the inputs that it gets
/// from the calibration text through the layers already quantized.
class Calibration {
 public:
  /// Replaces those layers' recipes in `model` by copies from the file that run() makes. Reads no weight.
  Calibration(ModelFiles& files, SourceModel& model, const GptqOptions& options, const Resources& resources);

  const GptqSettings& settings() const { return settings_; }

  /// Reserves the smallest sizes, or after fit() the chosen ones. Reading the text reuses the ledger's setup memory.
  void reserve(Ledger& ledger) const;
  /// Grows the buffers, so that run() takes up to `room` bytes.
  void fit(uint64_t room);
  double estimated_seconds() const;

  /// Adds its files to those that the model opened. Returns the bytes that it read of weights.
  uint64_t run(std::vector<File>& files) const;

 private:
  struct Layer {
    std::string name;
    /// The layer's weights in f32.
    Recipe weights;
    GptqMatrix matrix;
  };
  /// Layers with one input, such as q, k and v.
  struct Stage {
    ValueId first_node;
    ValueId input;
    std::vector<const Layer*> layers;
  };

  void take_layers(SourceModel& model);
  void find_stages();
  PlanRequest engine_request() const;
  uint64_t scratch_bytes() const;

  ModelFiles& files_;
  const Resources& resources_;
  const GptqSettings settings_;
  const CalibrationText text_;
  std::deque<Layer> layers_;
  uint64_t quantized_bytes_ = 0;
  /// The size of the recipes that `graph_` was built from.
  uint64_t recipe_bytes_ = 0;

  Graph graph_;
  std::vector<DerivedWeight> derived_;
  ScratchLayout derived_file_;
  std::vector<Stage> stages_;

  EditingNeeds editing_;
  StagedRun::Needs saving_;
  size_t widest_ = 0;
  uint64_t work_bytes_ = 0;
  /// The smallest budget of the forward passes, which stands for them until fit() has planned them.
  uint64_t engine_bytes_ = 0;

  Plan plan_;
  PipelineShape shape_{};
  uint64_t kernel_scratch_bytes_ = kMinScratchBytes;
  uint64_t saved_room_ = 0;
};

}  // namespace pintpot
