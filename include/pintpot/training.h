#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace pintpot {

/// The state of training after a step.
struct TrainingReport {
  /// Counted from 1.
  uint64_t step;
  uint64_t total_steps;
  double epoch;
  /// The mean over the steps since the last report.
  double loss;
  /// Before clipping.
  double grad_norm;
  double learning_rate;
  std::optional<double> eval_loss;
  /// For pairs: the fraction whose chosen side scored higher.
  std::optional<double> accuracy;
  std::optional<double> eval_accuracy;

  /// As a line of log.jsonl, its newline included.
  std::string as_json() const;
};

/// A row, or one side of a pair, as the model will see it.
struct RowPreview {
  std::string origin;
  /// What the encoder reads, if there is one.
  std::vector<int32_t> source_ids;
  std::vector<int32_t> token_ids;
  /// For each token: its id if it carries loss or a reward is read at it, and otherwise kNoLabel.
  std::vector<int32_t> labels;
  /// The decoded text, with the labeled tokens between ⟦ and ⟧.
  std::string text;
};

/// Receives a training job's events, always on the thread that runs it.
class TrainingListener {
 public:
  virtual ~TrainingListener() = default;

  virtual void on_preview(const RowPreview& /*row*/) {}
  /// Training has begun. From now on, wants_stop() is polled.
  virtual void on_start() {}
  /// Called after every step, whether or not it is reported.
  virtual void on_step(uint64_t /*step*/, uint64_t /*total_steps*/, double /*loss*/) {}
  virtual void on_report(const TrainingReport& /*report*/) {}
  /// Polled between the ops of a pass. If it returns true, the job saves the last complete step and throws Error.
  virtual bool wants_stop() { return false; }
};

}  // namespace pintpot
