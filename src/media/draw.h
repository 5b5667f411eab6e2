#pragma once

#include <span>

#include "media/picture.h"

namespace pintpot {

/// Outlines each object in its label's colour, under a tag with the label and the score.
void draw_objects(Picture& picture, std::span<const DetectedObject> objects);

}  // namespace pintpot
