// cuBLASLt, as its manual describes it: matrices lie by columns.
#include <cublasLt.h>

#include <cstring>
#include <vector>

#include "machine.h"

namespace {

using namespace pintpot;

struct ColumnMajor {
  cuda::View transposed(const void* data) const {
    return {static_cast<std::byte*>(const_cast<void*>(data)), dtype, columns, rows, leading * cuda::float_bytes(dtype)};
  }

  DType dtype;
  uint32_t rows, columns;
  uint64_t leading;
};

template <class T, class Handle>
T& behind(Handle handle) {
  return *reinterpret_cast<T*>(handle);
}

template <class Handle, class T>
cublasStatus_t make(Handle* handle, T value) {
  *handle = reinterpret_cast<Handle>(new T(value));
  return CUBLAS_STATUS_SUCCESS;
}

template <class T>
cublasStatus_t destroy(void* handle) {
  delete static_cast<T*>(handle);
  return CUBLAS_STATUS_SUCCESS;
}

/// [own][step of the sum]
std::vector<float> floats_of(const cuda::View& view, bool turned) {
  std::vector<float> values(size_t{view.rows} * view.columns);
  for (uint32_t r = 0; r < view.rows; ++r) {
    for (uint32_t c = 0; c < view.columns; ++c)
      values[turned ? c * view.rows + r : r * view.columns + c] = view.get(r, c);
  }
  return values;
}

}  // namespace

const char* cublasLtGetStatusString(cublasStatus_t) { return "cuBLASLt refused it"; }
cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) { return make(handle, 0); }
cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { return destroy<int>(handle); }
cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) { return make(preference, 0); }
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return destroy<int>(preference);
}
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) { return destroy<int32_t>(operation); }
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) { return destroy<ColumnMajor>(layout); }

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* operation, cublasComputeType_t, cudaDataType_t) {
  return make(operation, int32_t{CUBLAS_OP_N});
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, size_t bytes) {
  if (attribute != CUBLASLT_MATMUL_DESC_TRANSA || bytes != sizeof(int32_t)) return CUBLAS_STATUS_INVALID_VALUE;
  std::memcpy(&behind<int32_t>(operation), value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t, cublasLtMatmulPreferenceAttributes_t,
                                                    const void*, size_t bytes) {
  return bytes == sizeof(uint32_t) ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type, uint64_t rows,
                                          uint64_t columns, int64_t leading) {
  if (static_cast<uint64_t>(leading) < rows) return CUBLAS_STATUS_INVALID_VALUE;
  const DType dtype = type == CUDA_R_32F ? DType::kF32 : (type == CUDA_R_16F ? DType::kF16 : DType::kBF16);
  return make(layout, ColumnMajor{dtype, static_cast<uint32_t>(rows), static_cast<uint32_t>(columns),
                                  static_cast<uint64_t>(leading)});
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatmulPreference_t, int, cublasLtMatmulHeuristicResult_t*,
                                              int* count) {
  *count = test_gpu::setting("ALGORITHMS", 1);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoCheck(cublasLtHandle_t, cublasLtMatmulDesc_t, cublasLtMatrixLayout_t,
                                       cublasLtMatrixLayout_t, cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                       const cublasLtMatmulAlgo_t*, cublasLtMatmulHeuristicResult_t*) {
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t operation, const void* alpha, const void* a,
                              cublasLtMatrixLayout_t a_layout, const void* b, cublasLtMatrixLayout_t b_layout,
                              const void* beta, const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t*, void*, size_t,
                              cudaStream_t stream) {
  const bool turns = behind<int32_t>(operation) == CUBLAS_OP_T;
  const cuda::View left = behind<ColumnMajor>(a_layout).transposed(a),
                   right = behind<ColumnMajor>(b_layout).transposed(b);
  const cuda::View prior = behind<ColumnMajor>(c_layout).transposed(c),
                   result = behind<ColumnMajor>(d_layout).transposed(d);
  const uint32_t depth = right.columns;
  if ((turns ? left.columns : left.rows) != depth || (turns ? left.rows : left.columns) != result.columns ||
      right.rows != result.rows || left.dtype != right.dtype) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  for (const cuda::View& view : {left, right, result}) {
    if ((reinterpret_cast<uintptr_t>(view.data) | view.stride) % 16 != 0) return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  test_gpu::count("cublas_matmul");
  test_gpu::enqueue(stream, [=, scale = *static_cast<const float*>(alpha), kept = *static_cast<const float*>(beta)] {
    const std::vector<float> lefts = floats_of(left, !turns), rights = floats_of(right, false);
    for (uint32_t n = 0; n < result.rows; ++n) {
      for (uint32_t m = 0; m < result.columns; ++m) {
        // In another order than our own kernels', as the library's is.
        float lanes[8] = {};
        for (uint32_t k = 0; k < depth; k += 8) {
          for (uint32_t i = 0; i < 8; ++i) lanes[i] += lefts[m * depth + k + i] * rights[n * depth + k + i];
        }
        float sum = 0;
        for (const float lane : lanes) sum += lane;
        result.set(n, m, scale * sum + (kept == 0 ? 0 : kept * prior.get(n, m)));
      }
    }
  });
  return CUBLAS_STATUS_SUCCESS;
}
