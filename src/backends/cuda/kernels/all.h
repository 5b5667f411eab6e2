#pragma once

#include "backends/cuda/kernels/attention_gradient.h"
#include "backends/cuda/kernels/images.h"
#include "backends/cuda/kernels/matmul.h"
#include "backends/cuda/kernels/recurrent.h"
#include "backends/cuda/kernels/routing.h"
#include "backends/cuda/kernels/rowwise.h"
#include "backends/cuda/kernels/softmax.h"

namespace pintpot::cuda {

/// The engine and the module know a kernel by its place here.
using AllKernels =
    decltype(EncodingKernels() + MatmulKernels() + RowwiseKernels() + SoftmaxKernels() + RoutingKernels() +
             AttentionKernels() + AttentionGradientKernels() + RecurrentKernels() + ImageKernels());

/// The other kernels have at().
template <class Kernel>
concept RunsInThreadGroups = !requires { &Kernel::at; };

/// A block has this many threads, and takes this many columns of the extent.
struct BlockShape {
  uint32_t threads;
  uint32_t columns;
};

template <class Kernel>
constexpr BlockShape block_shape() {
  if constexpr (!RunsInThreadGroups<Kernel>) {
    return {128, 128};
  } else if constexpr (requires { Kernel::kGroupsInBlock; }) {
    static_assert(Kernel::kGroupThreads == 32, "only warps can share a block");
    return {Kernel::kGroupThreads * Kernel::kGroupsInBlock, Kernel::kGroupsInBlock};
  } else {
    return {Kernel::kGroupThreads, 1};
  }
}

template <class Kernel>
uint32_t shared_bytes(const Kernel& kernel) {
  SharedRoom room;
  if constexpr (RunsInThreadGroups<Kernel> && requires { kernel.lay_out(room); }) kernel.lay_out(room);
  return room.bytes();
}

}  // namespace pintpot::cuda
