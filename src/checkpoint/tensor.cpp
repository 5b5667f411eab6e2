#include "checkpoint/tensor.h"

#include <functional>
#include <numeric>

#include "util/strings.h"

namespace pintpot {

StoredMatrix StoredTensor::as_matrix() const {
  const uint64_t columns = shape.empty() ? 1 : shape.back();
  return {dtype, columns == 0 ? 0 : element_count(shape) / columns, columns, file, offset, encoding};
}

std::string format_shape(const Shape& shape) { return "[" + comma_list(shape) + "]"; }

uint64_t element_count(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), uint64_t{1}, std::multiplies());
}

std::optional<uint64_t> tensor_bytes(DType dtype, const Shape& shape) {
  uint64_t bits = dtype_bits(dtype);
  for (const uint64_t extent : shape) {
    if (__builtin_mul_overflow(bits, extent, &bits)) return std::nullopt;
  }
  return bits % 8 == 0 ? std::optional(bits / 8) : std::nullopt;
}

}  // namespace pintpot
