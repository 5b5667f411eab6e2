#pragma once

#include <span>

#include "checkpoint/tensor.h"
#include "os/file.h"

namespace pintpot {

/// A tensor that is not stored row-major, such as a transposed one in a PyTorch file.
struct StridedView {
  /// Its `offset` is that of the first element.
  StoredTensor tensor;
  /// In elements.
  Shape strides;
};

/// The memory that copy_row_major takes.
uint64_t row_major_working_bytes();

/// A nameless, uncached file in `folder` with the views' elements end to end. A view's `file` indexes `sources`.
File copy_row_major(std::span<const StridedView> views, std::span<const File> sources, const Path& folder);

}  // namespace pintpot
