// Times the matrix product alone, over weights that are too large for any cache.
#include "backends/cpu/matmul.h"

#include <benchmark/benchmark.h>

#include <cstring>

#include "backends/cpu/instruction_set.h"
#include "os/machine.h"
#include "os/memory.h"

namespace pintpot {
namespace {

void time_matmul(benchmark::State& state, DType stored, DType operand) {
  static ThreadPool pool(default_threads());
  static const Mapping weights = [] {
    Mapping memory(kGiB);
    std::memset(memory.data(), 0x3c, memory.size());
    return memory;
  }();
  const size_t m = state.range(0);
  const size_t n = state.range(1);
  const size_t k = state.range(2);
  const Mapping scratch(pool.size() * cpu::ample_scratch_bytes());
  const Mapping input(m * padded_stride(k, operand));
  const Mapping output(m * padded_stride(n, DType::kF32));
  std::memset(input.data(), 0x3c, input.size());
  const Matrix x{input.data(), operand, m, k, padded_stride(k, operand)};
  const Matrix y{output.data(), DType::kF32, m, n, padded_stride(n, DType::kF32)};
  const size_t bytes = n * k * dtype_bytes(stored);
  size_t next = 0;
  while (state.KeepRunning()) {
    // Checkpoints align tensors to 8 bytes, not to cache lines.
    const Matrix w{weights.data() + next++ % (kGiB / bytes - 1) * bytes + 8, stored, n, k, bytes / n};
    cpu::multiply(x, w, y, {pool, scratch.data(), cpu::ample_scratch_bytes()});
  }
  state.counters["FLOP"] = {2.0 * m * n * k, benchmark::Counter::kIsIterationInvariantRate};
  state.counters["bytes"] = {static_cast<double>(bytes), benchmark::Counter::kIsIterationInvariantRate};
}

void add_shapes(benchmark::Benchmark* benchmark) {
  for (const int m : {1, 3, 6, 9, 16, 32, 64, 128, 512}) {
    for (const auto& [n, k] :
         {std::pair{576, 576}, {1536, 576}, {8192, 2048}, {2048, 8192}, {5321, 1980}, {1980, 5321}}) {
      benchmark->Args({m, n, k});
    }
  }
  benchmark->UseRealTime()->Unit(benchmark::kMicrosecond);
}

BENCHMARK_CAPTURE(time_matmul, bf16, DType::kBF16, DType::kBF16)->Apply(add_shapes);
BENCHMARK_CAPTURE(time_matmul, f16, DType::kF16, DType::kF32)->Apply(add_shapes);
BENCHMARK_CAPTURE(time_matmul, f32, DType::kF32, DType::kF32)->Apply(add_shapes);

}  // namespace
}  // namespace pintpot
