#include "backends/cuda/module/cublas_matmul.h"

#include <array>

namespace pintpot::cuda {
namespace {

using MatrixLayout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;
using Operation = Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy>;
using Preference = Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy>;

/// cuBLAS goes by columns, so it sees each matrix transposed, and makes transpose(y) of w and transpose(x).
MatrixLayout layout_of(const Matrix& m) {
  const cudaDataType type = m.dtype == DType::kF32 ? CUDA_R_32F : (m.dtype == DType::kF16 ? CUDA_R_16F : CUDA_R_16BF);
  return create<MatrixLayout>(cublasLtMatrixLayoutCreate, type, m.columns, m.rows,
                              m.stride / (m.dtype == DType::kF32 ? 4 : 2));
}

struct Description {
  explicit Description(const CublasMatmul& p) : w(layout_of(p.w)), x(layout_of(p.x)), y(layout_of(p.y)) {
    const int32_t turn = p.transposes ? CUBLAS_OP_T : CUBLAS_OP_N;
    check(cublasLtMatmulDescSetAttribute(operation.get(), CUBLASLT_MATMUL_DESC_TRANSA, &turn, sizeof turn));
  }

  Operation operation = create<Operation>(cublasLtMatmulDescCreate, CUBLAS_COMPUTE_32F, CUDA_R_32F);
  MatrixLayout w, x, y;
};

}  // namespace

std::optional<cublasLtMatmulAlgo_t> CublasMatmuls::choose_algorithm(CublasMatmul matmul) const {
  // It has no workspace unless it is given one.
  const auto preference = create<Preference>(cublasLtMatmulPreferenceCreate);
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, uint32_t value) {
    check(cublasLtMatmulPreferenceSetAttribute(preference.get(), attribute, &value, sizeof value));
  };
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_NONE);
  for (const auto attribute :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    prefer(attribute, 16);
  }
  const auto with_rows = [&](size_t rows) {
    matmul.x.rows = matmul.y.rows = rows;
    return Description(matmul);
  };
  const Description usual = with_rows(2048);
  std::array<cublasLtMatmulHeuristicResult_t, 8> candidates{};
  int count = 0;
  const cublasStatus_t status =
      cublasLtMatmulAlgoGetHeuristic(handle_.get(), usual.operation.get(), usual.w.get(), usual.x.get(), usual.y.get(),
                                     usual.y.get(), preference.get(), candidates.size(), candidates.data(), &count);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) return std::nullopt;
  check(status);
  for (const cublasLtMatmulHeuristicResult_t& candidate : std::span(candidates).first(count)) {
    const auto takes = [&](size_t rows) {
      const Description d = with_rows(rows);
      cublasLtMatmulHeuristicResult_t needs{};
      return cublasLtMatmulAlgoCheck(handle_.get(), d.operation.get(), d.w.get(), d.x.get(), d.y.get(), d.y.get(),
                                     &candidate.algo, &needs) == CUBLAS_STATUS_SUCCESS &&
             needs.workspaceSize == 0;
    };
    if (takes(1) && takes(7) && takes(131071)) return candidate.algo;
  }
  return std::nullopt;
}

bool CublasMatmuls::multiply(const CublasMatmul& matmul, cudaStream_t stream) {
  const auto& [x, w, y, transposes, _] = matmul;
  const Shape shape{x.dtype, transposes, w.rows, w.columns, w.stride, x.stride, y.stride};
  if (!algorithms_.contains(shape)) algorithms_[shape] = choose_algorithm(matmul);
  const std::optional<cublasLtMatmulAlgo_t>& algorithm = algorithms_[shape];
  if (!algorithm) return false;
  const Description d(matmul);
  const float one = 1;
  const float kept = matmul.adds ? 1 : 0;
  check(cublasLtMatmul(handle_.get(), d.operation.get(), &one, matmul.w.data, d.w.get(), matmul.x.data, d.x.get(),
                       &kept, matmul.y.data, d.y.get(), matmul.y.data, d.y.get(), &*algorithm, nullptr, 0, stream));
  return true;
}

}  // namespace pintpot::cuda
