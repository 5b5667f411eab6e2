#pragma once

#include "media/picture.h"

namespace pintpot {

/// Bilinear and antialiased, to the byte as torchvision does it: across and then down, in fixed point, each rounded.
Picture resized(const RgbArray& image, size_t height, size_t width);

/// The memory that resizing takes besides the two pictures.
uint64_t resizing_bytes(size_t old_height, size_t old_width, size_t height, size_t width);

}  // namespace pintpot
