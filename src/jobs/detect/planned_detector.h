#pragma once

#include <memory>

#include "jobs/detect/detector.h"
#include "media/codecs.h"
#include "pintpot/job.h"
#include "setup/planned_model.h"

namespace pintpot {

/// A detector, planned for the largest images that it has been told of. Its engine stays from one job to the next.
class PlannedDetector {
 public:
  PlannedDetector(ModelFiles& files, const ResourceOptions& resources);

  /// Raises the limits to what an image needs, and adds its pass to `work`.
  void make_room(const ImageHeader& header, bool is_copied, bool is_drawn, Workload& work);
  void make_room_for_lists(uint64_t bytes);
  /// Plans again if the limits have risen, which ends the engine. Throws BudgetError.
  void fit();

  JobPlan plan(const Workload& work) const { return model_.plan(work); }
  /// Starts the engine, unless it runs already.
  void start();
  std::vector<DetectedObject> find(const RgbArray& image, double threshold);

  uint64_t bytes_read() { return earlier_bytes_read_ + (model_.is_started() ? model_.engine().bytes_read() : 0); }
  const Resources& resources() const { return model_.resources(); }
  Progress& progress() { return model_.files().progress(); }

 private:
  void raise(uint64_t& limit, uint64_t needed);

  PlannedModel model_;
  const Preprocessor preprocessor_;

  /// The most that any image needs, in the pools and outside them.
  std::map<Rows, size_t> pixels_;
  uint64_t image_bytes_ = 0;
  uint64_t list_bytes_ = 0;
  bool is_fitted_ = false;
  uint64_t earlier_bytes_read_ = 0;
};

std::unique_ptr<Job> make_detect_job(std::shared_ptr<PlannedDetector> detector, const std::vector<ImageInput>& images,
                                     const DetectionOptions& options, DetectionListener listener);

}  // namespace pintpot
