#include "backends/cpu/draft.h"
#include "backends/cuda/panels.h"

namespace pintpot {

uint64_t draft_bytes(BackendKind backend, size_t rows, size_t columns, size_t bits) {
  return backend == BackendKind::kGpu ? cuda::DraftLayout{rows, columns, bits}.bytes()
                                      : cpu::draft_bytes(rows, columns, bits);
}

}  // namespace pintpot
