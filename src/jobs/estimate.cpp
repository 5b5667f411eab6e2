#include "jobs/estimate.h"

#include <cstring>

#include "backends/cpu/matmul.h"
#include "base/memory.h"
#include "base/stopwatch.h"

namespace pintpot {
namespace {

constexpr size_t kLikelyAnswerTokens = 256;
constexpr double kOrdinaryDiskRate = 2e9;

/// How often `trial` can run in a second, at its best.
double frequency_of(FunctionRef<void()> trial) {
  double best = 1;
  const Stopwatch total;
  for (int runs = 0; runs < 2 || total.seconds() < 0.02; ++runs) {
    const Stopwatch once;
    trial();
    best = std::min(best, once.seconds());
  }
  return 1 / best;
}

double measure_disk(const Plan& plan, const File& file, const Mapping& memory) {
  ThreadPool readers(plan.weights.readers);
  const uint64_t block = round_down(std::min({memory.size() / readers.size(), file.size(), 4 * kMiB}), kIoAlignment);
  if (block == 0) return kOrdinaryDiskRate;
  size_t next = 0;
  const size_t reads = 4 * readers.size();
  return reads * block * frequency_of([&] {
           readers.run(reads, [&](size_t index, size_t reader) {
             file.read((next + index) % (file.size() / block) * block, {memory.data() + reader * block, block});
           });
           next += reads;
         });
}

}  // namespace

void Workload::add(size_t prompt, size_t most_new_tokens) {
  ++tasks;
  prompt_tokens += prompt;
  new_tokens += std::min(most_new_tokens, kLikelyAnswerTokens);
  longest_prompt = std::max(longest_prompt, prompt);
  longest_sequence = std::max(longest_sequence, prompt + most_new_tokens);
}

Rates measure_rates(const Graph& graph, const Plan& plan, std::span<const File> files) {
  constexpr size_t kWidth = 1024;
  constexpr size_t kRows = 48;
  const Node& head = graph.nodes.back();
  const DType stored = graph.weights[*head.weight].dtype;
  const DType operand = graph.nodes[head.inputs[0]].dtype;
  const Mapping memory(std::clamp(plan.weights.resident_bytes + plan.weights.ring_bytes(), kMiB, 128 * kMiB));
  std::memset(memory.data(), 0, memory.size());
  const double disk = files.empty() ? kOrdinaryDiskRate : measure_disk(plan, files.front(), memory);

  // Any finite numbers will do, so the three matrices overlap in a buffer of zeros.
  std::memset(memory.data(), 0, memory.size());
  ThreadPool pool(plan.threads);
  const Mapping scratch(plan.threads * plan.scratch_bytes_each);
  const size_t all = memory.size() / (kWidth * dtype_bytes(stored));
  const auto elements_per_second = [&](size_t rows, size_t columns) {
    const Matrix x{memory.data(), operand, rows, kWidth, padded_stride(kWidth, operand)};
    const Matrix w{memory.data(), stored, columns, kWidth, kWidth * dtype_bytes(stored)};
    const size_t stride = columns * sizeof(float);
    const Matrix y{memory.data() + memory.size() - rows * stride, DType::kF32, rows, columns, stride};
    return columns * kWidth *
           frequency_of([&] { cpu::multiply(x, {&w, 1}, y, {pool, scratch.data(), plan.scratch_bytes_each}); });
  };
  return {2 * kRows * elements_per_second(kRows, std::min(all / 2, 256 * plan.threads)),
          dtype_bytes(stored) * elements_per_second(1, all), disk};
}

double estimate_seconds(const Graph& graph, const Plan& plan, const Workload& work, const Rates& rates) {
  if (work.tasks == 0) return 0;
  const double mean_position = (work.prompt_tokens + work.new_tokens / 2.0) / work.tasks;
  double weight_bytes = 0;
  double operations = 0;
  double output_operations = 0;
  for (const Node& node : graph.nodes) {
    if (const auto* attention = std::get_if<op::Attention>(&node.op)) {
      operations += 2 * std::min<double>(mean_position, attention->shape.window) * node.width;
    }
    if (traits_of(node.op).weight != WeightUse::kPanels) continue;
    const Weight& weight = graph.weights[*node.weight];
    weight_bytes += weight.bytes();
    (node.rows == Rows::kAll ? operations : output_operations) += 2.0 * weight.rows * weight.columns;
  }
  const auto pass_seconds = [&](double rows, double outputs, double cached_tokens) {
    const double cache_bytes = cached_tokens / cpu::kPageTokens * plan.cache.page_bytes();
    const double spilled = std::max(0.0, cache_bytes - plan.cache.resident_pages * plan.cache.page_bytes());
    const double computing = (rows * operations + outputs * output_operations) / rates.operations;
    const double busy = std::max(computing, weight_bytes / rates.memory) + cache_bytes / rates.memory;
    return std::max(busy, plan.weights.streamed_bytes / rates.disk) + spilled / rates.disk;
  };
  const double prefills = ceil_div(work.prompt_tokens, plan.rows);
  const double rows = work.prompt_tokens / std::max(prefills, 1.0);
  const double running = std::min(plan.sequences, work.tasks * work.width);
  return prefills * pass_seconds(rows, std::min<double>(rows, plan.output_rows), mean_position / 2) +
         work.new_tokens * work.width / running * pass_seconds(running, running, running * mean_position);
}

}  // namespace pintpot
