#pragma once

#include <memory>

#include "backends/shapes.h"
#include "tensor/stored_matrix.h"
#include "util/thread_pool.h"

// The memory that kernels need. They never allocate, so the planner reserves it all from these figures.
namespace pintpot {

enum class BackendKind { kCpu, kGpu };

/// The threads that CPU kernels run on, and each one's scratch memory.
struct Workers {
  ThreadPool& pool;
  std::byte* scratch;
  size_t scratch_bytes_each;

  std::byte* scratch_of(size_t worker) const { return scratch + worker * scratch_bytes_each; }
};

/// The least scratch for each worker: of any forward kernel, of the backward matmuls, and of attention's backward.
constexpr size_t kMinScratchBytes = 64 * kKiB;
constexpr size_t kMinTrainingScratchBytes = 192 * kKiB;
size_t attention_gradient_scratch(const AttentionShape& shape);

/// The floats for each row of a matmul's input that must be reordered or rounded to int8 first.
constexpr size_t staging_width(size_t columns) { return columns + 96; }

/// An int8 backward matmul rounds dy in blocks of this many columns, so its weight may be cut only at these rows.
constexpr size_t kInt8BlockRows = 256;
/// The floats for each row of that dy: a block has its codes, and a cache line for their scale and sum.
constexpr size_t int8_staging_width(size_t columns) {
  return ceil_div(columns, kInt8BlockRows) * (kInt8BlockRows + 64) / sizeof(float);
}

/// The floats that a 2D convolution's filters take once they are packed.
constexpr size_t packed_filter_floats(size_t filters, size_t depth) {
  return round_up<size_t>(filters, 64) * round_up<size_t>(depth, 2);
}

/// The encoding that a weight is converted to as it is read, or null if matmuls read it as it is stored. The forms are
/// plain rows, rows of 4-bit or 8-bit codes with the columns sorted by group, and for `int8_matmuls` I8 codes with a
/// scale for each row. Only the last changes a weight's values.
std::shared_ptr<const Encoding> working_form(const StoredMatrix& matrix, bool int8_matmuls);
uint64_t arranged_bytes(const StoredMatrix& matrix, const Encoding& form, size_t rows, size_t columns);

// A self-draft: low-bit copies of the weights, for speculative decoding.
constexpr size_t kFewestDraftBits = 3;
constexpr size_t kMostDraftBits = 6;
uint64_t draft_bytes(BackendKind backend, size_t rows, size_t columns, size_t bits);
/// For each row of a draft matmul's input.
size_t draft_staging_bytes(size_t columns);

/// The sizes of the CUDA backend's own buffers. See GpuPlan.
struct GpuBuffers {
  uint64_t staging_bytes, row_bytes, table_bytes, exchange_bytes, overflow_bytes;
};

/// A buffer in RAM through which data moves between the GPU and the scratch file.
constexpr uint64_t kGpuBounceBytes = 4 * kMiB;
/// What a panel may need on a GPU beyond its own bytes, for its codebooks and for aligning its planes.
constexpr uint64_t kGpuPanelSlack = 4 * kKiB;
/// A GPU decodes weights for cuBLASLt at least this many rows at a time.
constexpr size_t kGpuStagedRows = 64;
/// The floats that GPU kernels may keep for each row of a pass, or one for each attention head if that is more.
constexpr size_t kGpuRowFloats = 4;

}  // namespace pintpot
