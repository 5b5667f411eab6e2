#pragma once

#include <map>
#include <optional>
#include <tuple>

#include "backends/cuda/driver.h"
#include "backends/cuda/module/calls.h"

namespace pintpot::cuda {

/// cuBLASLt, with an algorithm pinned to each shape of weight. None splits a sum, and none is chosen by the rows.
class CublasMatmuls {
 public:
  /// False if no algorithm takes it.
  bool multiply(const CublasMatmul& matmul, cudaStream_t stream);

 private:
  /// All of a matmul but its rows.
  using Shape = std::tuple<DType, bool, size_t, size_t, size_t, size_t, size_t>;

  std::optional<cublasLtMatmulAlgo_t> choose_algorithm(CublasMatmul matmul) const;

  const Owned<cublasLtHandle_t, cublasLtDestroy> handle_ =
      create<Owned<cublasLtHandle_t, cublasLtDestroy>>(cublasLtCreate);
  std::map<Shape, std::optional<cublasLtMatmulAlgo_t>> algorithms_;
};

}  // namespace pintpot::cuda
