#pragma once

#include "pintpot/job.h"
#include "setup/weights/pipeline.h"

namespace pintpot {

/// Compares quantized matrices, read back, with what an adapter made of them before they were rounded.
class SurvivalCheck {
 public:
  /// `written` is where the recipe's result will lie.
  void add(std::string_view name, const Recipe& recipe, const StoredTensor& written);

  bool is_empty() const { return matrices_.empty(); }
  void extend(EditingNeeds& needs) const;
  uint64_t memory_bytes() const;

  /// Nothing if there was no update.
  std::optional<UpdateSurvival> measure(Pipeline& pipeline) const;

 private:
  /// Three recipes in f32.
  struct Versions {
    std::string_view name;
    Recipe base, exact, written;
  };

  std::vector<Versions> matrices_;
};

}  // namespace pintpot
