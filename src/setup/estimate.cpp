#include "setup/estimate.h"

#include <cmath>
#include <cstring>
#include <map>

#include "backends/cpu/matmul.h"
#include "backends/cuda/matmul.h"
#include "backends/cuda/panels.h"
#include "graph/experts.h"
#include "ops/cross_entropy.h"
#include "os/memory.h"
#include "util/stopwatch.h"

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

/// Bytes a second on average, since a job cannot pick the disk's best moments.
double reading_rate(const File& file, const Mapping& memory, size_t threads, uint64_t block) {
  block = round_down(std::min({block, memory.size() / threads, file.size()}), kIoAlignment);
  if (block == 0) return kOrdinaryDiskRate;
  ThreadPool readers(threads);
  const size_t reads = 8 * threads;
  size_t done = 0;
  const Stopwatch stopwatch;
  for (; stopwatch.seconds() < 0.04; done += reads) {
    readers.run(reads, [&](size_t index, size_t reader) {
      file.read((done + index) % (file.size() / block) * block, {memory.data() + reader * block, block});
    });
  }
  return done * block / stopwatch.seconds();
}

/// Within the room of the plan's ring. Any finite numbers will do, so the matrices overlap in a buffer of zeros.
Rates measure_gpu(const GpuPlan& plan, DType operand, const Mapping& host, Rates rates) {
  constexpr size_t kRepeats = 8;
  cuda::Gpu gpu(plan.budget.spec, plan.table_bytes);
  const uint64_t bytes = plan.slots * plan.slot_bytes / 2;
  const cuda::Matmuls matmuls(gpu, {gpu.allocate(plan.staging_bytes), plan.staging_bytes});
  const size_t side = round_down<size_t>(std::sqrt(bytes / sizeof(float)), 32);
  const Matrix w{gpu.allocate(bytes), operand, side, side, side * dtype_bytes(operand)};
  const Matrix y{gpu.allocate(bytes), DType::kF32, side, side, side * sizeof(float)};
  const cuda::GpuPanel panel = cuda::describe(w);
  const auto rate_of = [&](double amount, FunctionRef<void()> work) {
    return kRepeats * amount * frequency_of([&] {
             for (size_t i = 0; i < kRepeats; ++i) work();
             gpu.end_pass();
           });
  };
  const uint64_t sent = std::min(bytes, host.size());
  const cuda::Gpu::Pinned pinned(gpu, {host.data(), sent});
  rates.operations = rate_of(2.0 * side * side * side, [&] { matmuls.multiply(w, 0, {&panel, 1}, y, false); });
  rates.memory = rate_of(side * w.stride, [&] { matmuls.multiply(w.slice_rows(0, 1), 1, {&panel, 1}, y, false); });
  rates.link = rate_of(sent, [&] { gpu.copy(cuda::Stream::kCompute, y.data, host.data(), sent); });
  return rates;
}

/// With no `files`, the disk is taken to be an ordinary one.
Rates measure_rates(const Graph& graph, const Plan& plan, std::span<const File> files) {
  constexpr size_t kWidth = 1024;
  constexpr size_t kRows = 48;

  const Node& first = *std::ranges::find_if(graph.nodes, &Node::is_matmul);
  const DType stored =
      graph.weights[*first.weight].encoding ? graph.values[first.inputs[0]].dtype : graph.weights[*first.weight].dtype;
  const DType operand = graph.values[first.inputs[0]].dtype;
  const Mapping memory(std::clamp(plan.weights.resident_bytes + plan.weights.ring_bytes(), kMiB, 128 * kMiB));
  const Stopwatch touching;
  std::memset(memory.data(), 0, memory.size());
  Rates rates{.disk = kOrdinaryDiskRate, .fresh_memory = memory.size() / touching.seconds()};
  if (!files.empty()) {
    const uint64_t panel = plan.weights.slot_bytes > 0 ? plan.weights.slot_bytes : 2 * kMiB;
    rates.disk = reading_rate(files.front(), memory, plan.weights.readers, panel);
    if (plan.inference && plan.spills_cache())
      rates.requests = reading_rate(files.front(), memory, 1, kIoAlignment) / kIoAlignment;
  }
  if (plan.gpu) return measure_gpu(*plan.gpu, operand, memory, rates);

  // Any finite numbers will do, so the factors overlap in a buffer of zeros. The result fits in its last eighth.
  std::memset(memory.data(), 0, memory.size());
  ThreadPool pool(plan.threads);
  const Mapping scratch(plan.threads * plan.scratch_bytes_each);
  const size_t all = memory.size() / 8 * 7 / (kWidth * dtype_bytes(stored));
  const auto elements_per_second = [&](size_t rows, size_t columns) {
    const Matrix x{memory.data(), operand, rows, kWidth, padded_stride(kWidth, operand)};
    const Matrix w{memory.data(), stored, columns, kWidth, kWidth * dtype_bytes(stored)};
    const size_t stride = columns * sizeof(float);
    const Matrix y{memory.data() + memory.size() - rows * stride, DType::kF32, rows, columns, stride};
    return columns * kWidth *
           frequency_of([&] { cpu::multiply(x, w, y, {pool, scratch.data(), plan.scratch_bytes_each}); });
  };
  rates.operations = 2 * kRows * elements_per_second(kRows, std::min(all / 2, 256 * plan.threads));
  rates.memory = dtype_bytes(stored) * elements_per_second(1, all);
  return rates;
}

/// What a pass of `rows` probably needs of the experts, if all of them are chosen equally often.
struct ExpertLoad {
  double operations = 0;
  double bytes_used = 0;
  double bytes_read = 0;
};

ExpertLoad expert_load(const Graph& graph, const ExpertPlan& plan, double rows, double output_rows) {
  ExpertLoad load;
  for (const Node& node : graph.nodes) {
    const ExpertSet* experts = node.op.traits().experts;
    if (experts == nullptr) continue;
    const ExpertSet& set = *experts;
    const double count = node.rows == Rows::kOutputs ? output_rows : rows;
    const double used = 1 - std::pow(1 - static_cast<double>(set.chosen) / set.count, count);
    load.operations += 2 * count * set.chosen * set.elements();
    for (const ExpertMatmul& matmul : set.matmuls) {
      load.bytes_used += used * matmul.weights.size() * graph.weights[matmul.weights.front()].bytes();
    }
  }
  load.bytes_read = load.bytes_used * (1 - plan.resident_fraction());
  return load;
}

/// The elements of experts that an op multiplies each row by.
uint64_t expert_elements(const Op& any) {
  const ExpertSet* set = any.traits().experts;
  return set != nullptr ? set->chosen * set->elements() : 0;
}

}  // namespace

size_t Workload::add(size_t source, size_t prompt, size_t most_new_tokens) {
  const size_t before = likely_tokens();
  ++tasks;
  prompt_tokens += prompt;
  source_tokens += source;
  longest_source = std::max(longest_source, source);
  // A translation or a summary is seldom much longer than its source.
  new_tokens += std::min({most_new_tokens, kLikelyAnswerTokens, source > 0 ? source + 8 : SIZE_MAX});
  longest_prompt = std::max(longest_prompt, prompt);
  longest_sequence = std::max(longest_sequence, prompt + most_new_tokens);
  return likely_tokens() - before;
}

JobPlan report_plan(ModelFiles& files, const Resources& resources, const Graph& graph, const Plan& plan,
                    uint64_t download_bytes, std::string_view work, FunctionRef<double(const Rates&)> seconds) {
  const std::vector<File> opened =
      download_bytes == 0 ? files.checkpoint().open(resources.scratch) : std::vector<File>();
  files.end_setup();
  const Rates rates = measure_rates(graph, plan, opened);
  JobPlan report = resources.report(plan.ledger, plan.smallest);
  report.download_bytes = download_bytes;
  report.estimated_seconds = seconds(rates);
  report.estimate_basis = std::format("{} on {}, with the disk {} {:.1f} GB/s", work, resources.device_name(),
                                      opened.empty() ? "taken as" : "at", rates.disk / 1e9);
  return report;
}

double estimate_seconds(const Graph& graph, const Plan& plan, const Workload& work, const Rates& rates) {
  if (work.tasks == 0) return 0;
  const InferencePlan& pools = *plan.inference;
  const double mean_source = static_cast<double>(work.source_tokens) / work.tasks;
  const double mean_position = (work.prompt_tokens + work.new_tokens / 2.0) / work.tasks;
  std::map<Rows, double> operations;
  std::map<Rows, double> weight_bytes;
  for (const Node& node : graph.nodes) {
    const OpTraits traits = node.op.traits();
    const bool is_causal = traits.kv_layer && traits.kv_layer->is_causal;
    const double keys = is_causal ? std::min<double>(mean_position / 2, traits.kv_layer->shape.window) : mean_source;
    operations[node.rows] += traits.flops + keys * traits.flops_per_key;
    if (!node.is_matmul()) continue;
    const Weight& weight = graph.weights[*node.weight];
    weight_bytes[node.rows] += weight.bytes();
    operations[node.rows] += 2.0 * weight.rows * weight.columns;
  }
  const auto pass_seconds = [&](double computed, double visited, double streamed, double sent, double pages) {
    const double cache_bytes = pages * pools.cache.page_bytes();
    const double spilled = std::max(0.0, cache_bytes - pools.cache.resident_pages * pools.cache.page_bytes());
    const double busy = std::max(computed / rates.operations, visited / rates.memory) + cache_bytes / rates.memory;
    const double waiting = std::max(streamed / rates.disk, sent / rates.link);
    // A ring of two slots has one being read or one being used for much of the time, rather than both.
    const double unhidden = std::min(busy, waiting) * 2 / std::max<size_t>(plan.weights.ring_slots, 2);
    if (spilled == 0) return std::max(busy, waiting) + unhidden;
    if (plan.gpu) return std::max(busy, waiting) + unhidden + spilled / rates.link;
    // Pages come back a layer and a few frames at a time, and each sequence's newest are written.
    const double requests = spilled / pools.cache.frame_bytes / std::clamp<size_t>(pools.cache.frames, 1, 8) +
                            2.0 * pools.cache.layers() * pools.sequences * spilled / cache_bytes;
    return std::max(busy, waiting) + unhidden + spilled / rates.disk + requests / rates.requests;
  };
  const auto decoder_seconds = [&](double tokens, double rows, double pages) {
    const double outputs = std::min<double>(rows, pools.rows.outputs);
    const double computed = rows * operations[Rows::kAll] + outputs * operations[Rows::kOutputs];
    const double dense = pass_seconds(computed, weight_bytes[Rows::kAll] + weight_bytes[Rows::kOutputs],
                                      plan.weights.streamed_bytes, plan.gpu ? plan.gpu->streamed_bytes : 0, pages);
    // Nothing else can hide the reading of experts, which starts only once they are chosen.
    const ExpertLoad experts = expert_load(graph, plan.weights.experts, rows, outputs);
    const double kept = plan.gpu && plan.gpu->experts > 0 ? 1.0 * plan.gpu->expert_slots / plan.gpu->experts : 0;
    return tokens / rows *
           (dense + pass_seconds(experts.operations, experts.bytes_used, experts.bytes_read * (1 - kept),
                                 experts.bytes_used * (1 - kept), 0));
  };
  const double running = std::min(pools.sequences, work.tasks * work.width);
  // A pass reads and writes all of each sequence's recurrent state.
  const double state_bytes = running * pools.cache.states.slot_bytes;
  const double state_seconds =
      2 * (state_bytes / rates.memory + std::max(0.0, state_bytes - pools.cache.states.resident_bytes) / rates.disk);
  const double pages = running * pools.cache.pages_for(mean_position + mean_source / work.width, 1);
  double decoding = decoder_seconds(work.new_tokens * work.width, running, pages);
  // The self-draft proposes as many tokens as pays. Building it costs about as much as a pass of this many rows.
  constexpr double kMakingRows = 64;
  const double draft_seconds =
      std::max(pools.draft.bytes / rates.memory, running * operations[Rows::kAll] / rates.operations);
  double kept_each_pass = 1;
  for (size_t depth = 1; pools.draft.bytes > 0 && depth * running <= pools.draft_tokens; ++depth) {
    kept_each_pass += std::pow(pools.draft.agreement, depth);
    const double passes = std::ceil(work.new_tokens * work.width / running / kept_each_pass);
    const double rows = (depth + 1) * running;
    decoding = std::min(decoding, decoder_seconds(passes * rows, rows, pages) + passes * depth * draft_seconds +
                                      decoder_seconds(kMakingRows, kMakingRows, 0));
  }
  const double encodings = pools.rows.source == 0 ? 0 : ceil_div(work.source_tokens, pools.rows.source);
  double others = 0;
  for (const auto& [rows, count] : work.other_rows) others += count * operations[rows] / rates.operations;
  // The first pass also reads the weights that stay.
  const double kept = weight_bytes[Rows::kAll] + weight_bytes[Rows::kOutputs] + weight_bytes[Rows::kSource] -
                      plan.weights.streamed_bytes - plan.weights.streamed_encoder_bytes;
  return std::max(0.0, kept) / std::min(rates.disk, rates.fresh_memory) + pools.draft.bytes / rates.fresh_memory +
         work.new_tokens * work.width / running * state_seconds +
         encodings * pass_seconds(pools.rows.source * operations[Rows::kSource], weight_bytes[Rows::kSource],
                                  plan.weights.streamed_encoder_bytes, plan.gpu ? plan.gpu->streamed_encoder_bytes : 0,
                                  0) +
         decoder_seconds(work.prompt_tokens, pools.rows.all, pools.cache.pages_for(mean_position / 2, 1)) + decoding +
         others;
}

double estimate_seconds(const TrainingGraph& graph, const Plan& plan, const RowCounts& tokens, size_t steps,
                        const Rates& rates) {
  double elements = 0;
  for (const Graph* program : {&graph.training, &graph.graph}) {
    const bool trains = program == &graph.training;
    if (!trains && !graph.needs_reference()) continue;
    for (const Node& node : program->nodes) {
      const double count = tokens.of(node.rows);
      elements += count * expert_elements(node.op);
      if (node.is_matmul()) {
        const Weight& weight = graph.graph.weights[*node.weight];
        const bool goes_both_ways = trains && node.op.is<op::CrossEntropy>();
        elements += count * weight.rows * weight.columns * ((goes_both_ways ? 2 : 1) + (node.parameter ? 0.5 : 0));
      }
      for (const auto* operands : {&node.inputs, &node.outputs}) {
        for (const ValueId id : *operands) {
          if (id == kNoValue || !program->values[id].parameter) continue;
          elements += count * program->values[id].height(tokens) * program->values[id].width;
        }
      }
    }
  }
  const TrainingPlan& pools = *plan.training;
  const RegionPlan& saved = pools.regions[kSavedRegion];
  const double by_size = std::max(static_cast<double>(tokens.all) / pools.rows.all,
                                  pools.rows.source == 0 ? 0 : static_cast<double>(tokens.source) / pools.rows.source);
  const double passes = std::max<double>(by_size, steps);
  // Weights are read in the forward and the backward pass; what spills is written and read.
  const uint64_t each_pass = plan.ledger.peak(Tier::kCheckpoint) + pools.spilled_bytes() - saved.spilled_bytes();
  const double moved = 2 * (passes * each_pass + by_size * saved.spilled_bytes());
  const uint64_t streamed = plan.gpu ? plan.gpu->streamed_bytes + plan.gpu->streamed_encoder_bytes : 0;
  const double sent = 2 * passes * streamed + by_size * saved.bytes;
  return std::max({2 * elements / rates.operations, moved / rates.disk, sent / rates.link});
}

}  // namespace pintpot
