#pragma once

#include "pintpot/job.h"
#include "setup/weights/pipeline.h"

namespace pintpot {

/// Measures how much of an adapter's update is left after quantization, by reading the written matrices back.
class UpdateCheck {
 public:
  /// `written` is where the recipe's result will lie.
  void add(std::string_view name, const Recipe& recipe, const StoredTensor& written);

  bool is_empty() const { return matrices_.empty(); }
  void extend(EditingNeeds& needs) const;
  uint64_t memory_bytes() const;

  /// Returns nothing if there was no update.
  std::optional<UpdateSurvival> measure(Pipeline& pipeline) const;

 private:
  /// A matrix in f32: the base, the exact merge, and what was written.
  struct Versions {
    std::string_view name;
    Recipe base, exact, written;
  };

  std::vector<Versions> matrices_;
};

}  // namespace pintpot
