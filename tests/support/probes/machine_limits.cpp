// machine_limits ram|f32|bf16 THREADS: prints the bytes that can be read from RAM in a second, or the operations that
// products can do in a second from registers alone. bf16 falls back to f32 as the engine does.
#include <algorithm>
#include <cstring>
#include <iostream>
#include <numeric>
#include <string>
#include <vector>

#include "backends/cpu/instruction_set.h"
#include "backends/cpu/targets.h"
#include "os/memory.h"
#include "util/stopwatch.h"
#include "util/thread_pool.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "../tests/support/probes/machine_limits.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pintpot::cpu::HWY_NAMESPACE {

/// Several streams at once keep more reads in flight than one does.
float read_all(const std::byte* data, size_t bytes, size_t streams) {
  const size_t length = bytes / streams;
  Floats seen = hn::Zero(kFloats);
  for (size_t at = 0; at < length; at += 64) {
    for (size_t stream = 0; stream < streams; ++stream) {
      __builtin_prefetch(data + stream * length + at + 1024);
      seen = hn::Or(seen, load<float>(data + stream * length + at, 0));
    }
  }
  return hn::GetLane(seen);
}

/// Returns the operations done. `zeros` is a vector that the compiler cannot see through.
double multiply_in_registers(DType type, const std::byte* zeros, float& result) {
  constexpr size_t kSteps = 1 << 20;
  constexpr size_t kSums = kTileRows * kTileColumns;
  double operations = 0;
  with_operand_type(type, [&]<class T>(std::type_identity<T>) HWY_ATTR {
    const auto operand = DotProduct<T>::template read<T>(zeros);
    Floats sums[kSums];
    PINTPOT_UNROLL
    for (size_t i = 0; i < kSums; ++i) sums[i] = hn::Set(kFloats, i);
    for (size_t step = 0; step < kSteps; ++step) {
      PINTPOT_UNROLL
      for (size_t i = 0; i < kSums; ++i) sums[i] = DotProduct<T>::accumulate(operand, operand, sums[i]);
    }
    PINTPOT_UNROLL
    for (size_t i = 0; i < kSums; ++i) result += hn::GetLane(sums[i]);
    operations = 2.0 * kSteps * kSums * DotProduct<T>::kPerVector;
  });
  return operations;
}

}  // namespace pintpot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pintpot::cpu {
namespace {

HWY_EXPORT(read_all);
HWY_EXPORT(multiply_in_registers);

/// What all threads sustain together, as an engine must: RAM's speed swings by a fifth within a second.
/// `work` returns what one thread did.
double sustained_rate(ThreadPool& pool, FunctionRef<double(size_t thread)> work) {
  constexpr double kSeconds = 0.4;
  std::vector<double> done(pool.size());
  const Stopwatch stopwatch;
  pool.run(pool.size(), [&](size_t thread, size_t) {
    while (stopwatch.seconds() < kSeconds) done[thread] += work(thread);
  });
  return std::reduce(done.begin(), done.end()) / stopwatch.seconds();
}

double measure(std::string_view what, size_t threads) {
  ThreadPool pool(threads);
  std::vector<float> results(threads);
  const size_t share = what == "ram" ? round_up(kGiB / threads, kMiB) : kMiB;
  const Mapping memory(threads * share);
  std::memset(memory.data(), 0, memory.size());
  if (what != "ram") {
    const DType type = what == "bf16" && has_bf16_matmul() ? DType::kBF16 : DType::kF32;
    return sustained_rate(pool, [&](size_t thread) {
      return HWY_DYNAMIC_DISPATCH(multiply_in_registers)(type, memory.data(), results[thread]);
    });
  }
  double best = 0;
  for (const size_t streams : {1, 4}) {
    best = std::max(best, sustained_rate(pool, [&](size_t thread) {
                      results[thread] += HWY_DYNAMIC_DISPATCH(read_all)(memory.data() + thread * share, share, streams);
                      return share;
                    }));
  }
  return best;
}

}  // namespace
}  // namespace pintpot::cpu

int main(int count, char** arguments) {
  if (count != 3) return 2;
  std::cout << pintpot::cpu::measure(arguments[1], std::stoul(arguments[2])) << '\n';
}
#endif
