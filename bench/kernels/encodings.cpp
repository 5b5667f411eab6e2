// Times matmuls over each encoding, and the arranging of those that need it, on more weights than any cache holds.
#include <benchmark/benchmark.h>

#include "../../tests/support/encoded_samples.h"
#include "backends/cpu/arrange.h"
#include "backends/cpu/decode.h"
#include "backends/cpu/instruction_set.h"
#include "backends/cpu/matmul.h"
#include "os/environment.h"
#include "os/machine.h"
#include "os/memory.h"

namespace pintpot {
namespace {

constexpr size_t kRows = 8192;
constexpr size_t kColumns = 2048;

/// With no rows of x, it times the arranging.
void time_encoding(benchmark::State& state, const Encoding& encoding, InputRounding rounding) {
  static ThreadPool pool(default_threads());
  const Mapping scratch(pool.size() * cpu::ample_scratch_bytes());
  const Workers workers{pool, scratch.data(), cpu::ample_scratch_bytes()};
  const EncodedSample sample(encoding, kRows, kColumns);
  const auto form = working_form(sample.matrix, rounding == InputRounding::kInt8Rows);
  const size_t m = state.range(0);
  const uint64_t each = sample.matrix.bytes() + (form ? arranged_bytes(sample.matrix, *form, kRows, kColumns) : 0);

  static const Mapping memory(kGiB / 2);
  std::vector<Panel> panels;
  for (std::byte* to = memory.data(); to + each + 64 <= memory.data() + memory.size();) {
    std::array<const std::byte*, kPlaneCount> data = {};
    for (size_t plane = 0; plane < kPlaneCount; ++plane) {
      if (!sample.planes[plane].empty()) data[plane] = to;
      to = std::ranges::copy(sample.planes[plane], to).out;
    }
    panels.emplace_back(sample.matrix, Rectangle{0, kRows, 0, kColumns}, data);
    to = memory.data() + round_up<size_t>(to - memory.data(), 64);
    if (form && m > 0) panels.back() = cpu::arrange(panels.back(), *form, to, false, workers);
    to += each - sample.matrix.bytes();
  }

  const DType operand = cpu::has_bf16_matmul() ? DType::kBF16 : DType::kF32;
  const Mapping activations(32 * kMiB);
  const size_t stride = padded_stride(staging_width(kColumns), DType::kF32);
  std::memset(activations.data(), 0x3c, activations.size());
  const Matrix x{activations.data(), operand, m, kColumns, padded_stride(kColumns, operand)};
  const Matrix staging{x.row(m), DType::kF32, m, kColumns, stride};
  const Matrix y{staging.row(m), DType::kF32, m, kRows, padded_stride(kRows, DType::kF32)};
  for (size_t next = 0; state.KeepRunning(); ++next) {
    const Panel& w = panels[next % panels.size()];
    if (m > 0) cpu::multiply(cpu::stage_inputs(x, w, rounding, staging, workers), w, y, workers);
    for (size_t row = 0; m == 0 && row < kRows; row += 1024) {
      cpu::arrange(w.slice_rows(row, 1024), *form, activations.data(), row > 0, workers);
    }
  }
  state.counters["FLOP"] = {2.0 * m * kRows * kColumns, benchmark::Counter::kIsIterationInvariantRate};
  state.counters["bytes"] = {1.0 * sample.matrix.bytes(), benchmark::Counter::kIsIterationInvariantRate};
}

/// As training's backward pass asks for it: a few rows of a narrow strip at a time, on one thread.
void time_strips(benchmark::State& state, const Encoding& encoding) {
  constexpr size_t kHeight = 16;
  constexpr size_t kWidth = 320;
  ThreadPool pool(1);
  const Mapping scratch(kMinScratchBytes);
  const EncodedSample sample(encoding, kRows, kColumns);
  const auto form = working_form(sample.matrix, false);
  const Mapping memory(form ? arranged_bytes(sample.matrix, *form, kRows, kColumns) : 0);
  const Panel w =
      form ? cpu::arrange(sample.whole(), *form, memory.data(), false, {pool, scratch.data(), scratch.size()})
           : sample.whole();
  while (state.KeepRunning()) {
    for (size_t column = 0; column < kColumns; column += kWidth) {
      const Matrix out{scratch.data(), DType::kBF16, kHeight, std::min(kWidth, kColumns - column), 2 * kWidth};
      for (size_t row = 0; row < kRows; row += kHeight) {
        cpu::decode(w.slice_rows(row, kHeight).slice_columns(column, out.columns), out);
      }
    }
  }
}

const bool registered = [] {
  cpu::limit_instruction_set(environment_variable({"PINTPOT_CPU"}).value_or(""));
  for (const Encoding& encoding : sample_encodings()) {
    benchmark::RegisterBenchmark("time_strips_" + encoding.name, time_strips, encoding)
        ->UseRealTime()
        ->Unit(benchmark::kMicrosecond);
    using enum InputRounding;
    for (const auto& [suffix, rounding] : {std::pair("", kInt8Groups), {"+float", kNone}, {"+int8", kInt8Rows}}) {
      const bool int8 = rounding == kInt8Rows;
      if (int8 && encoding.name != "int8" && encoding.name != "nf4") continue;
      auto* timing = benchmark::RegisterBenchmark("time_" + encoding.name + suffix, time_encoding, encoding, rounding);
      if (working_form(EncodedSample(encoding, 32, 256).matrix, int8)) timing->Arg(0);
      timing->Arg(1)->Arg(2)->Arg(6)->Arg(12)->Arg(32)->Arg(512)->UseRealTime()->Unit(benchmark::kMicrosecond);
    }
  }
  return true;
}();

}  // namespace
}  // namespace pintpot
