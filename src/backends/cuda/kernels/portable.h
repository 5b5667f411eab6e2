#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

#include "backends/kernels.h"

// A kernel is a plain struct of its arguments, with `extent()` and one of
//
//   at(row, column)             one thread for each place in the extent
//   run(threads, row, column)   a thread group for each place: a warp or a block of `kGroupThreads` threads, with the
//                               shared memory that lay_out() takes
//
// All threads of a group go through run() together. They diverge only inside these calls, each of which begins and ends
// with a barrier:
//
//   threads.each(count, body)   body(i) for each i, in any order
//   threads.sum(count, term), threads.largest(count, term), threads.sums(count, totals, add)
//   threads.multiply<left, right>(sums, left, right, depth, adds)   on tensor cores, in tiles of 16
//
// So no kernel names a thread or a barrier, and the tests run the same source on the CPU. Beside a kernel stand the
// overloads of enqueue() that launch it for the arguments of backends/kernels.h, and each file ends with a list of its
// kernels.
#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#define PINTPOT_DEVICE __device__ __forceinline__
#define PINTPOT_ANYWHERE __host__ __device__
#define PINTPOT_UNROLLED _Pragma("unroll")
#else
#define PINTPOT_DEVICE inline
#define PINTPOT_ANYWHERE
#define PINTPOT_UNROLLED
#endif

namespace pintpot::cuda {

template <class... Kernels>
struct KernelList {
  template <class Kernel>
  static constexpr uint32_t index_of() {
    static_assert((std::is_same_v<Kernel, Kernels> || ...), "add it to the list at the end of its file");
    uint32_t index = 0;
    (void)((std::is_same_v<Kernel, Kernels> || (++index, false)) || ...);
    return index;
  }
  template <class... Others>
  KernelList<Kernels..., Others...> operator+(KernelList<Others...>) const;
};

struct Extent {
  uint32_t rows;
  uint32_t columns;
};

inline Extent extent_of(size_t rows, size_t columns) {
  return {static_cast<uint32_t>(rows), static_cast<uint32_t>(columns)};
}

/// The side of a tensor core's tile.
constexpr uint32_t kTile = 16;
constexpr float kLog2E = 1.44269504F;
/// Finite, so that a run with nothing in it gives zeros and no NaN.
constexpr float kLowest = -1e30F;

/// Whether an operand of a matmul has a row for each row or column of the result, or one for each step of the sum.
enum class Lies { kAlongSum, kAcrossSum };

#ifdef __CUDACC__
PINTPOT_DEVICE void check_access(const void*, size_t) {}
PINTPOT_DEVICE float from_f16(uint16_t bits) { return __half2float(__ushort_as_half(bits)); }
PINTPOT_DEVICE uint16_t to_f16(float value) { return __half_as_ushort(__float2half_rn(value)); }
PINTPOT_DEVICE uint16_t to_bf16(float value) { return __bfloat16_as_ushort(__float2bfloat16_rn(value)); }
PINTPOT_DEVICE float from_bits(uint32_t bits) { return __uint_as_float(bits); }
#else
/// Whatever runs kernels on the CPU defines it, and fails unless the bytes are the GPU's and aligned.
void check_access(const void* address, size_t bytes);
inline float from_f16(uint16_t bits) { return static_cast<float>(std::bit_cast<_Float16>(bits)); }
inline uint16_t to_f16(float value) { return std::bit_cast<uint16_t>(static_cast<_Float16>(value)); }
inline uint16_t to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return std::isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
inline float from_bits(uint32_t bits) { return std::bit_cast<float>(bits); }
#endif

PINTPOT_DEVICE float from_bf16(uint32_t bits) { return from_bits(bits << 16); }

/// Every access of a kernel goes through this.
template <class T>
PINTPOT_DEVICE T& element(const void* array, uint64_t index = 0) {
  T* address = static_cast<T*>(const_cast<void*>(array)) + index;
  check_access(static_cast<const void*>(address), alignof(T));
  return *address;
}

constexpr uint32_t float_bytes(DType dtype) { return dtype == DType::kF32 ? 4 : 2; }

PINTPOT_DEVICE float float_at(const void* array, uint64_t index, DType dtype) {
  if (dtype == DType::kF32) return element<float>(array, index);
  const uint16_t bits = element<uint16_t>(array, index);
  return dtype == DType::kF16 ? from_f16(bits) : from_bf16(bits);
}

PINTPOT_DEVICE float sigmoid(float x) { return 1 / (1 + expf(-x)); }
PINTPOT_DEVICE float soft_capped(float x, float cap) { return cap == 0 ? x : cap * tanhf(x / cap); }
/// From its value.
PINTPOT_DEVICE float soft_cap_slope(float capped, float cap) {
  return cap == 0 ? 1 : 1 - capped / cap * (capped / cap);
}

/// A Matrix as kernels see it. One with no columns is absent.
struct View {
  View() = default;
  View(const Matrix& m) : View(m.data, m.dtype, m.rows, m.columns, m.stride) {}
  constexpr View(std::byte* start, DType type, uint32_t height, uint32_t width, uint64_t step)
      : data(start), stride(step), rows(height), columns(width), dtype(type) {}

  constexpr explicit operator bool() const { return columns > 0; }
  constexpr Extent extent() const { return {rows, columns}; }
  constexpr std::byte* corner(uint32_t row, uint32_t column) const {
    return data + row * stride + uint64_t{column} * float_bytes(dtype);
  }

  PINTPOT_DEVICE float get(uint32_t row, uint32_t column) const { return float_at(corner(row, column), 0, dtype); }
  /// One column stands for all, and none for `otherwise`.
  PINTPOT_DEVICE float get_or(uint32_t row, uint32_t column, float otherwise) const {
    return columns == 0 ? otherwise : get(row, columns == 1 ? 0 : column);
  }
  PINTPOT_DEVICE void set(uint32_t row, uint32_t column, float value) const {
    if (dtype == DType::kF32) {
      element<float>(corner(row, column)) = value;
    } else {
      element<uint16_t>(corner(row, column)) = dtype == DType::kF16 ? to_f16(value) : to_bf16(value);
    }
  }
  PINTPOT_DEVICE void add(uint32_t row, uint32_t column, float value) const {
    set(row, column, get(row, column) + value);
  }

  std::byte* data = nullptr;
  uint64_t stride = 0;
  uint32_t rows = 0;
  uint32_t columns = 0;
  DType dtype = DType::kF32;
};

/// The corner of an operand's tile for rows or columns of the result from `own`, and steps of the sum from `k`.
template <Lies kLies, class Operand>
PINTPOT_DEVICE const std::byte* tile_of(const Operand& operand, uint32_t own, uint32_t k) {
  return kLies == Lies::kAlongSum ? operand.corner(own, k) : operand.corner(k, own);
}

/// An element of threads.multiply() with no tensor cores, which have no exact f32.
template <Lies kLeft, Lies kRight, class Right>
PINTPOT_DEVICE float sum_in_order(float sum, const View& left, uint32_t m, const Right& right, uint32_t n,
                                  uint32_t depth) {
  for (uint32_t first = 0; first < depth; first += kTile) {
    const std::byte* a = tile_of<kLeft>(left, m - m % kTile, first);
    const std::byte* b = tile_of<kRight>(right, n - n % kTile, first);
    const auto term = [&](const std::byte* tile, uint64_t stride, Lies lies, uint32_t own, uint32_t k) {
      const bool is_along = lies == Lies::kAlongSum;
      return float_at(tile + (is_along ? own : k) * stride, is_along ? k : own, left.dtype);
    };
    for (uint32_t k = 0; k < kTile; ++k) {
      sum = fmaf(term(a, left.stride, kLeft, m % kTile, k), term(b, right.stride, kRight, n % kTile, k), sum);
    }
  }
  return sum;
}

/// Deals out a thread group's shared memory. With no start it only counts.
class SharedRoom {
 public:
  constexpr explicit SharedRoom(std::byte* start = nullptr) : start_(start) {}

  /// Rows are padded, so that a column's elements fall in different banks.
  constexpr View take(uint32_t rows, uint32_t columns, DType dtype = DType::kF32) {
    const uint32_t stride = round_up<uint32_t>(columns * float_bytes(dtype), 16) + 16;
    const View view(start_ == nullptr ? nullptr : start_ + bytes_, dtype, rows, columns, stride);
    bytes_ += round_up<uint32_t>(rows * stride, 32);
    return view;
  }
  constexpr uint32_t bytes() const { return bytes_; }

 private:
  std::byte* start_;
  uint32_t bytes_ = 0;
};

/// Dropout, with the same choices.
struct DropoutMask {
  static DropoutMask on(auto& gpu, const Dropout& dropout) {
    return dropout.rate == 0 ? DropoutMask{} : DropoutMask{dropout.rate, dropout.id, gpu.table(dropout.row_keys)};
  }

  PINTPOT_DEVICE float factor(uint32_t row, uint32_t part, uint32_t column) const {
    if (rate == 0) return 1;
    const uint64_t key = mix(mix(element<uint64_t>(row_keys, row), id), part);
    auto bits = static_cast<uint32_t>(key + column);
    bits = (bits ^ bits >> 16) * 0x85EBCA6B ^ static_cast<uint32_t>(key >> 32);
    bits = (bits ^ bits >> 13) * 0xC2B2AE35;
    return bits > static_cast<uint32_t>(rate * 0x1.fffffffep31) ? 1 / (1 - rate) : 0;
  }

  float rate = 0;
  uint64_t id = 0;
  const uint64_t* row_keys = nullptr;
};

/// Runs of the extent's rows, each with a record that says at which it begins.
template <class Record>
struct Runs {
  PINTPOT_DEVICE Record find(uint32_t row) const {
    uint32_t low = 0;
    for (uint32_t high = count; high - low > 1;) {
      const uint32_t middle = (low + high) / 2;
      (element<Record>(records, middle).first_item <= row ? low : high) = middle;
    }
    return element<Record>(records, low);
  }

  const Record* records;
  uint32_t count;
  uint32_t items;
};

}  // namespace pintpot::cuda
