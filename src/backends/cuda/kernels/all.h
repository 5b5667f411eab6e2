#pragma once

#include "backends/cuda/kernels/attention_gradient.h"
#include "backends/cuda/kernels/images.h"
#include "backends/cuda/kernels/matmul.h"
#include "backends/cuda/kernels/recurrent.h"
#include "backends/cuda/kernels/routing.h"
#include "backends/cuda/kernels/rowwise.h"
#include "backends/cuda/kernels/softmax.h"

namespace pintpot::cuda {

template <class... Kernels>
struct KernelList {
  template <class Kernel>
  static constexpr uint32_t index_of() {
    static_assert((std::is_same_v<Kernel, Kernels> || ...), "add it to AllKernels");
    uint32_t index = 0;
    (void)((std::is_same_v<Kernel, Kernels> || (++index, false)) || ...);
    return index;
  }
};

/// The engine and the module know a kernel by its place here.
using AllKernels =
    KernelList<Decode, DecodeTargets, RoundToDraft, MultiplyRows<1>, MultiplyRows<8>, Tiled<MatrixTerms>, Combine,
               Activate, SoftCap, SoftCapBackward, Rope, Normalize, GatherRows, AddToRows, ScatterColumns,
               GatherColumns, AddToColumns, AddColumnSums, Dots, AbsorbLogits, FinishSoftmax, SoftmaxBackward, Route,
               RouteBackward, GateRowsBackward, SplitClamped, MoveSaved, StoreKeysAndValues, Attend, RelativeBias,
               AttentionLogsumexp, AttentionBackward, SumGroups, Convolve, WriteRing, LogDecay, DeltaRule,
               DeltaBackByValues, DeltaBackByRows, DeltaBackByKeys, Tiled<ConvolutionTerms>, MaxPool, ScalesAndShifts>;

/// Those that are not have at().
template <class Kernel>
concept RunsInTeams = !requires { &Kernel::at; };

/// A block has this many threads, and takes this many columns of the extent.
struct BlockShape {
  uint32_t threads;
  uint32_t columns;
};

template <class Kernel>
constexpr BlockShape block_shape() {
  if constexpr (!RunsInTeams<Kernel>) {
    return {128, 128};
  } else if constexpr (requires { Kernel::kTeamsInBlock; }) {
    static_assert(Kernel::kLanes == 32, "only warps can share a block");
    return {Kernel::kLanes * Kernel::kTeamsInBlock, Kernel::kTeamsInBlock};
  } else {
    return {Kernel::kLanes, 1};
  }
}

template <class Kernel>
uint32_t shared_bytes(const Kernel& kernel) {
  SharedRoom room;
  if constexpr (RunsInTeams<Kernel> && requires { kernel.lay_out(room); }) kernel.lay_out(room);
  return room.bytes();
}

}  // namespace pintpot::cuda
