#include "backends/cpu/backend.h"
#include "backends/cpu/draft.h"
#include "backends/cuda/backend.h"
#include "backends/cuda/panels.h"

namespace pintpot {

KernelSet supported_kernels(BackendKind backend) {
  return backend == BackendKind::kGpu ? cuda::supported_kernels() : ~KernelSet();
}

Backend& host_backend() {
  static cpu::CpuBackend backend(std::nullopt);
  return backend;
}

uint64_t draft_bytes(BackendKind backend, size_t rows, size_t columns, size_t bits) {
  return backend == BackendKind::kGpu ? cuda::DraftLayout{rows, columns, bits}.bytes()
                                      : cpu::draft_bytes(rows, columns, bits);
}

}  // namespace pintpot
