#pragma once

#include "backends/shapes.h"
#include "checkpoint/config.h"
#include "ops/batch.h"

namespace pintpot {

/// What preprocessor_config.json does to an image, with DETR's defaults.
class Preprocessor {
 public:
  /// Throws InputError for a setting that is not implemented.
  explicit Preprocessor(const Config& config);

  /// The size at which the model sees an image.
  Grid size_for(Grid image) const;
  const PassImage::Levels& levels() const { return levels_; }

 private:
  enum class Rule { kNone, kEdges, kWithin, kExact };

  void read_size(const Config& config);

  Rule rule_ = Rule::kEdges;
  /// The shortest and the longest edge, or else the height and the width.
  size_t first_ = 800;
  size_t second_ = 1333;
  PassImage::Levels levels_{};
};

}  // namespace pintpot
