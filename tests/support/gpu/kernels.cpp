#include "backends/cuda/module/kernels.h"

#include <vector>

#include "backends/cuda/kernels/all.h"
#include "machine.h"

namespace pintpot::cuda {
namespace {

void in_any_order(uint32_t count, const auto& body) {
  const bool backwards = test_gpu::is_eager();
  for (uint32_t i = 0; i < count; ++i) body(backwards ? count - 1 - i : i);
}

struct HostThreadGroup {
  std::byte* shared() const { return memory; }
  void each(uint32_t count, const auto& body) const { in_any_order(count, body); }

  template <uint32_t kCount>
  void sums(uint32_t count, float (&totals)[kCount], const auto& add) const {
    std::ranges::fill(totals, 0.0F);
    for (uint32_t i = 0; i < count; ++i) add(i, totals);
  }
  float sum(uint32_t count, const auto& term) const {
    double total = 0;
    for (uint32_t i = 0; i < count; ++i) total += term(i);
    return static_cast<float>(total);
  }
  float largest(uint32_t count, const auto& term) const {
    float found = -INFINITY;
    for (uint32_t i = 0; i < count; ++i) found = fmaxf(found, term(i));
    return found;
  }

  /// A tile as floats [step of the sum][own], under the rules of wmma::load_matrix_sync.
  template <Lies kLies>
  static void load(const auto& operand, uint32_t own, uint32_t k, float (&tile)[kTile][kTile]) {
    const std::byte* corner = tile_of<kLies>(operand, own, k);
    if (reinterpret_cast<uintptr_t>(corner) % 32 != 0 || operand.stride % 16 != 0)
      test_gpu::fault("a tile is not aligned");
    for (uint32_t r = 0; r < kTile; ++r) {
      for (uint32_t c = 0; c < kTile; ++c) {
        (kLies == Lies::kAlongSum ? tile[c][r] : tile[r][c]) = float_at(corner + r * operand.stride, c, operand.dtype);
      }
    }
  }

  template <Lies kLeft, Lies kRight>
  void multiply(const View& sums, const View& left, const auto& right, uint32_t depth, bool adds) const {
    if ((sums.rows | sums.columns | depth) % kTile != 0 || left.dtype != right.dtype)
      test_gpu::fault("tiles do not match");
    if (left.dtype == DType::kBF16 && test_gpu::setting("CAPABILITY", 80) < 80) test_gpu::fault("it has no bf16");
    for (uint32_t m = 0; m < sums.rows; m += kTile) {
      for (uint32_t n = 0; n < sums.columns; n += kTile) {
        float totals[kTile][kTile] = {}, a[kTile][kTile], b[kTile][kTile];
        if (adds) load<Lies::kAcrossSum>(sums, n, m, totals);
        const float first = sum_in_order<kLeft, kRight>(totals[1][2], left, m + 1, right, n + 2, depth);
        for (uint32_t k = 0; k < depth; k += kTile) {
          load<kLeft>(left, m, k, a);
          load<kRight>(right, n, k, b);
          for (uint32_t i = 0; i < kTile * kTile; ++i) {
            for (uint32_t c = 0; c < kTile; ++c) {
              totals[i % kTile][c] = fmaf(a[i / kTile][i % kTile], b[i / kTile][c], totals[i % kTile][c]);
            }
          }
        }
        // A GPU makes every element of an f32 product that way.
        if (first != totals[1][2] && !std::isnan(first)) test_gpu::fault("sum_in_order() disagrees with the tiles");
        for (uint32_t i = 0; i < kTile * kTile; ++i)
          sums.set(m + i / kTile, n + i % kTile, totals[i / kTile][i % kTile]);
      }
    }
  }

  std::byte* memory;
};

template <class Kernel>
void run_kernel(const void* arguments, Extent extent, size_t shared_bytes) {
  const Kernel& kernel = *static_cast<const Kernel*>(arguments);
  alignas(128) static std::byte shared[256 * kKiB];
  test_gpu::set_shared(shared, shared_bytes);
  in_any_order(extent.rows, [&](uint32_t row) {
    in_any_order(extent.columns, [&](uint32_t column) {
      if constexpr (RunsInThreadGroups<Kernel>) {
        std::memset(shared, 0xff, shared_bytes);  // NaNs in every type.
        HostThreadGroup threads{shared};
        kernel.run(threads, row, column);
      } else {
        kernel.at(row, column);
      }
    });
  });
}

template <class Kernel>
constexpr test_gpu::HostKernel kHostKernel{sizeof(Kernel), block_shape<Kernel>().threads, block_shape<Kernel>().columns,
                                           run_kernel<Kernel>};

template <class... Kernels>
std::span<const void* const> functions_of(KernelList<Kernels...> /*list*/) {
  static const void* const functions[] = {&kHostKernel<Kernels>...};
  return functions;
}

}  // namespace

std::span<const void* const> kernel_functions() { return functions_of(AllKernels()); }

}  // namespace pintpot::cuda
