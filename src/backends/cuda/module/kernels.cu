// All that is particular to CUDA's language: a thread group, and a grid's threads. See kernels/portable.h.
#include <mma.h>

#include "backends/cuda/kernels/all.h"
#include "backends/cuda/module/kernels.h"

namespace pintpot::cuda {
namespace {

constexpr uint32_t kWarp = 32;

template <uint32_t kGroupThreads>
class ThreadGroup {
 public:
  PINTPOT_DEVICE std::byte* shared() const {
    extern __shared__ __align__(128) std::byte memory[];
    return memory;
  }

  template <class Body>
  PINTPOT_DEVICE void each(uint32_t count, const Body& body) const {
    barrier();
    for (uint32_t i = lane(); i < count; i += kGroupThreads) body(i);
    barrier();
  }

  template <uint32_t kCount, class Add>
  PINTPOT_DEVICE void sums(uint32_t count, float (&totals)[kCount], const Add& add) const {
    PINTPOT_UNROLLED
    for (float& total : totals) total = 0;
    each(count, [&](uint32_t i) { add(i, totals); });
    PINTPOT_UNROLLED
    for (float& total : totals) total = across_lanes(total, [](float a, float b) { return a + b; });
  }

  template <class Term>
  PINTPOT_DEVICE float sum(uint32_t count, const Term& term) const {
    float total[1];
    sums(count, total, [&](uint32_t i, float (&own)[1]) { own[0] += term(i); });
    return total[0];
  }

  template <class Term>
  PINTPOT_DEVICE float largest(uint32_t count, const Term& term) const {
    float own = -INFINITY;
    each(count, [&](uint32_t i) { own = fmaxf(own, term(i)); });
    return across_lanes(own, [](float a, float b) { return fmaxf(a, b); });
  }

  template <Lies kLeft, Lies kRight, class Right>
  PINTPOT_DEVICE void multiply(const View& sums, const View& left, const Right& right, uint32_t depth,
                               bool adds) const {
    if (left.dtype == DType::kF16) return multiply_tiles<__half, kLeft, kRight>(sums, left, right, depth, adds);
#if __CUDA_ARCH__ >= 800
    if (left.dtype == DType::kBF16) return multiply_tiles<__nv_bfloat16, kLeft, kRight>(sums, left, right, depth, adds);
#endif
    each(sums.rows * sums.columns, [&](uint32_t i) {
      const uint32_t m = i / sums.columns;
      const uint32_t n = i % sums.columns;
      sums.set(m, n, sum_in_order<kLeft, kRight>(adds ? sums.get(m, n) : 0, left, m, right, n, depth));
    });
  }

 private:
  static PINTPOT_DEVICE uint32_t lane() { return threadIdx.x % kGroupThreads; }

  static PINTPOT_DEVICE void barrier() {
    if constexpr (kGroupThreads == kWarp) {
      __syncwarp();
    } else {
      __syncthreads();
    }
  }

  /// A fixed tree, which leaves the same bits in every lane.
  template <class Join>
  static PINTPOT_DEVICE float across_lanes(float value, const Join& join) {
    PINTPOT_UNROLLED
    for (uint32_t step = kWarp / 2; step > 0; step /= 2) value = join(value, __shfl_xor_sync(~0U, value, step));
    if constexpr (kGroupThreads > kWarp) {
      __shared__ float warps[kGroupThreads / kWarp];
      if (lane() % kWarp == 0) warps[lane() / kWarp] = value;
      barrier();
      value = warps[0];
      PINTPOT_UNROLLED
      for (uint32_t i = 1; i < kGroupThreads / kWarp; ++i) value = join(value, warps[i]);
      barrier();
    }
    return value;
  }

  template <class T, Lies kLeft, Lies kRight, class Right>
  static PINTPOT_DEVICE void multiply_tiles(const View& sums, const View& left, const Right& right, uint32_t depth,
                                            bool adds) {
    namespace wmma = nvcuda::wmma;
    using LeftOrder = std::conditional_t<kLeft == Lies::kAlongSum, wmma::row_major, wmma::col_major>;
    using RightOrder = std::conditional_t<kRight == Lies::kAlongSum, wmma::col_major, wmma::row_major>;
    const uint32_t across = sums.columns / kTile;
    barrier();
    for (uint32_t tile = lane() / kWarp; tile < sums.rows / kTile * across; tile += kGroupThreads / kWarp) {
      const uint32_t m = tile / across * kTile;
      const uint32_t n = tile % across * kTile;
      auto* corner = reinterpret_cast<float*>(sums.corner(m, n));
      wmma::fragment<wmma::accumulator, kTile, kTile, kTile, float> total;
      if (adds) {
        wmma::load_matrix_sync(total, corner, sums.stride / sizeof(float), wmma::mem_row_major);
      } else {
        wmma::fill_fragment(total, 0.0F);
      }
      for (uint32_t k = 0; k < depth; k += kTile) {
        wmma::fragment<wmma::matrix_a, kTile, kTile, kTile, T, LeftOrder> a;
        wmma::fragment<wmma::matrix_b, kTile, kTile, kTile, T, RightOrder> b;
        wmma::load_matrix_sync(a, reinterpret_cast<const T*>(tile_of<kLeft>(left, m, k)), left.stride / sizeof(T));
        wmma::load_matrix_sync(b, reinterpret_cast<const T*>(tile_of<kRight>(right, n, k)), right.stride / sizeof(T));
        wmma::mma_sync(total, a, b, total);
      }
      wmma::store_matrix_sync(corner, total, sums.stride / sizeof(float), wmma::mem_row_major);
    }
    barrier();
  }
};

template <class Kernel>
__global__ void __launch_bounds__(block_shape<Kernel>().threads)
    run_kernel(const __grid_constant__ Kernel kernel, const Extent extent) {
  constexpr BlockShape kShape = block_shape<Kernel>();
  const uint32_t column = blockIdx.x * kShape.columns + threadIdx.x / (kShape.threads / kShape.columns);
  if (column >= extent.columns) return;
  for (uint32_t row = blockIdx.y; row < extent.rows; row += gridDim.y) {
    if constexpr (RunsInThreadGroups<Kernel>) {
      ThreadGroup<Kernel::kGroupThreads> threads;
      kernel.run(threads, row, column);
    } else {
      kernel.at(row, column);
    }
  }
}

template <class... Kernels>
std::span<const void* const> functions_of(KernelList<Kernels...>) {
  static const void* const functions[] = {reinterpret_cast<const void*>(&run_kernel<Kernels>)...};
  return functions;
}

}  // namespace

std::span<const void* const> kernel_functions() { return functions_of(AllKernels()); }

}  // namespace pintpot::cuda
