// Times products over a draft's low-bit weights, on more of them than any cache holds.
#include "backends/cpu/draft.h"

#include <benchmark/benchmark.h>

#include <cstring>

#include "os/machine.h"
#include "os/memory.h"

namespace pintpot {
namespace {

void time_draft(benchmark::State& state) {
  static ThreadPool pool(default_threads());
  static const Mapping weights = [] {
    Mapping memory(kGiB / 2);
    std::memset(memory.data(), 0x3c, memory.size());
    return memory;
  }();
  const size_t bits = state.range(0);
  const size_t m = state.range(1);
  const size_t n = state.range(2);
  const size_t k = state.range(3);
  std::vector<float> values(m * k, 1);
  std::vector<float> results(m * n);
  const Matrix x{reinterpret_cast<std::byte*>(values.data()), DType::kF32, m, k, k * sizeof(float)};
  const Matrix y{reinterpret_cast<std::byte*>(results.data()), DType::kF32, m, n, n * sizeof(float)};
  const Mapping staging(m * draft_staging_bytes(k));
  const uint64_t bytes = cpu::draft_bytes(n, k, bits);
  for (size_t next = 0; state.KeepRunning(); ++next) {
    const cpu::DraftMatrix w{weights.data() + next % (weights.size() / bytes) * bytes, n, k, bits, values.data()};
    cpu::multiply_by_draft(x, w, y, false, staging.data(), {pool, nullptr, 0});
  }
  state.counters["bytes"] = {static_cast<double>(bytes), benchmark::Counter::kIsIterationInvariantRate};
}

BENCHMARK(time_draft)
    ->ArgsProduct({{4, 5}, {1, 2, 4}, {2048, 8192}, {2048}})
    ->ArgsProduct({{4, 5}, {1, 2, 4}, {2048}, {8192}})
    ->UseRealTime()
    ->Unit(benchmark::kMicrosecond);

}  // namespace
}  // namespace pintpot
