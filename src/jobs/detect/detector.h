#pragma once

#include "jobs/detect/preprocessor.h"
#include "models/family.h"
#include "pintpot/detection.h"
#include "runtime/runtime.h"

namespace pintpot {

/// The rows of the one pass that an image of that size takes.
RowCounts rows_for_image(const ModelFacts& facts, Grid size);

/// Runs that pass, and gives the objects whose score is above `threshold`, in the order of the queries.
std::vector<DetectedObject> find_objects(Runtime& engine, const ModelFacts& facts, const Preprocessor& preprocessor,
                                         const RgbArray& image, double threshold);

}  // namespace pintpot
