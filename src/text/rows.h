#pragma once

#include <cstdint>

#include "base/size.h"

namespace pintpot {

constexpr uint64_t kReadingBytesPerByte = 8;

/// The most that a source from open_rows() holds, the row it returns included, if no Row::source_bytes is larger.
constexpr uint64_t row_reading_bytes(uint64_t source_bytes) { return 512 * kKiB + kReadingBytesPerByte * source_bytes; }

}  // namespace pintpot
