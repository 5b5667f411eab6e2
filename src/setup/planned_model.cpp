#include "setup/planned_model.h"

#include <cmath>

#include "backends/cpu/instruction_set.h"
#include "graph/passes.h"
#include "jobs/option_checks.h"
#include "os/paths.h"
#include "setup/gpu_report.h"

namespace pintpot {
namespace {

size_t context_of(const InferenceOptions& options, const ModelFacts& facts) {
  check_range("--max-context", options.max_context, 1, INT32_MAX);
  return options.max_context ? std::min<size_t>(*options.max_context, facts.longest_context) : facts.context;
}

Architecture build(AdapterWeights& weights, const InferenceOptions& options, const Resources& resources, bool scores) {
  Architecture model = weights.describe();
  fit_to_context(model.graph, context_of(options, model.facts));
  if (scores) score_targets(model.graph);
  keep_only_outputs(model.graph);
  assign_types(model.graph, [&](DType stored) { return resources.operand_type(stored); });
  return model;
}

}  // namespace

PlannedModel::PlannedModel(ModelFiles& files, InferenceOptions options, const ResourceOptions& resources, Output output,
                           std::span<const ModelOptions> adapters)
    : files_(files),
      options_(std::move(options)),
      resources_(resources, Resources::Work::kOnDevice),
      output_(output),
      weights_(files, adapters),
      architecture_(build(weights_, options_, resources_, output == Output::kLogProbabilities)),
      context_(context_of(options_, facts())),
      encoder_(files, options_, facts()) {}

void PlannedModel::check_length(const Row& row, size_t tokens, size_t more) const {
  if (tokens + more <= context_) return;
  naming(row.origin, [&] {
    throw InputError("{} tokens {} the context of {}{}", tokens,
                     tokens > context_ ? "are more than" : "leave no room for an answer in", context_,
                     tokens + more <= facts().longest_context ? ": raise --max-context" : "");
  });
}

Workload PlannedModel::with_unread(Workload work, const RowSizes& rows, size_t new_tokens) const {
  if (!rows.has_unread()) return work;
  const size_t tokens = std::min<size_t>(rows.longest_unread, context_);
  // More rows than these do not raise the smallest budget.
  for (size_t i = 0; i < kTasksPerSequence; ++i) {
    work.add(facts().decoder_start ? tokens : 0, tokens, std::min(new_tokens, context_ - tokens));
  }
  return work;
}

void PlannedModel::fit(const Workload& work, uint64_t held_bytes, uint64_t setup_bytes) {
  declare(work, held_bytes, setup_bytes);
  fit_within(budgets());
}

void PlannedModel::declare(const Workload& work, uint64_t held_bytes, uint64_t setup_bytes) {
  // A sequence's tokens, scores and text, in buffers that may have doubled.
  constexpr uint64_t kBytesPerToken = 24;
  work_ = work;
  const size_t sequences = std::max<size_t>(work.tasks, 1) * work.width;
  const uint64_t task_bytes = kKiB + (work.longest_sequence + work.longest_source) * kBytesPerToken;
  limits_ = {
      .rows = std::max<size_t>(work.prompt_tokens, 1),
      .source_rows = work.source_tokens,
      .sequences = std::clamp<size_t>(work.tasks, 1, work.most_at_once) * work.width,
      .fewest_sequences = work.width,
      .cached_sequences = work.cached_sequences,
      .usual_sequences = work.usual_at_once * work.width,
      .remembered_sequences = work.remembered_sequences,
      .longest_sequence = std::max<size_t>(work.longest_sequence, 1),
      .typical_sequence = std::max<size_t>((work.prompt_tokens + work.new_tokens) * work.width / sequences, 1),
      .longest_source = work.longest_source,
      .typical_source = work.source_tokens * work.width / sequences,
      .outputs_every_row = output_ != Output::kLogits,
      .most_uncommitted = work.most_uncommitted,
      .speculation = work.speculation,
      .new_tokens = work.new_tokens,
      .held_bytes = files_.held_bytes() + weights_.held_bytes() + held_bytes + task_bytes,
      .bytes_per_sequence = task_bytes * std::min(kTasksPerSequence, work.tasks) + work.bytes_per_sequence,
      .setup_bytes = files_.peak_bytes() + weights_.held_bytes() + weights_.setup_bytes() + held_bytes + setup_bytes};
}

Plan PlannedModel::plan_within(const Budgets& budgets) const {
  Machine machine{budgets.memory, resources_.threads, cpu::ample_scratch_bytes(), weights_.file_bytes(),
                  resources_.gpu};
  if (machine.gpu) machine.gpu->bytes = budgets.gpu;
  return make_plan(architecture_.graph, limits_, machine);
}

JobPlan PlannedModel::plan() const {
  const WeightPlan& weights = plan_.weights;
  const CachePlan& cache = plan_.cache;
  const std::string experts = weights.mapped ? "tables of the experts"
                                             : std::format("cache for {:.0f}% of the experts",
                                                           std::floor(100 * weights.experts.resident_share()));
  const char* working = working_home(plan_.gpu);
  JobPlan report{.items = {{"program, tokenizer and threads", plan_.overhead_bytes, "memory"},
                           {"resident weights", weights.resident_bytes - weights.experts.bytes(), "memory"},
                           {experts, weights.experts.bytes(), "memory"},
                           {std::format("draft of {:.3g} bits", plan_.draft.mean_bits), plan_.draft.bytes, working},
                           {"ring for streamed weights", weights.ring_bytes(), "memory"},
                           {std::format("activations of {} tokens a pass", std::max(plan_.rows.all, plan_.rows.source)),
                            plan_.arena.bytes, working},
                           {std::format("KV cache of {} at once", plan_.sequences), cache.memory_bytes(), working},
                           {"weights read in every pass", weights.streamed_bytes, "disk"},
                           {"weights read to encode", weights.streamed_encoder_bytes, "disk"},
                           {"KV cache at its longest", plan_.scratch_file_bytes(cache.pages), "disk"},
                           {"weights derived from the adapter", weights_.scratch_bytes(), "disk"}},
                 .budget_bytes = resources_.budget,
                 .minimum_memory_bytes = plan_.minimum_bytes,
                 .planned_memory_bytes = plan_.planned_bytes,
                 .download_bytes = weights_.missing_bytes(),
                 .disk_bytes = files_.ranks().neighbours().size() * plan_.scratch_file_bytes(cache.pages) +
                               weights_.scratch_bytes()};
  std::vector<File> files =
      report.download_bytes == 0 ? files_.checkpoint().open(resources_.scratch) : std::vector<File>();
  files_.end_setup();
  const Rates rates = measure_rates(architecture_.graph, plan_, files);
  report.estimated_seconds = estimate_seconds(architecture_.graph, plan_, work_, rates);
  report.estimate_basis = std::format("{} prompt tokens and {} new ones on {}, with the disk {} {:.1f} GB/s",
                                      work_.prompt_tokens + work_.source_tokens, work_.new_tokens,
                                      device_name(plan_.gpu), files.empty() ? "taken as" : "at", rates.disk / 1e9);
  report_gpu(plan_.gpu, report);
  return report;
}

void PlannedModel::start() {
  if (engine_) return;
  std::optional<File> scratch;
  if (plan_.needs_scratch_file()) {
    scratch = resources_.scratch_file();
    // The most it could take is often far more than it will, so ask for the longest prompt or a typical batch.
    const size_t batch_tokens = work_.likely_tokens() / std::max<size_t>(work_.tasks, 1) * plan_.sequences;
    const size_t tokens = std::max(work_.longest_prompt + work_.longest_source, batch_tokens);
    const uint64_t needed =
        plan_.scratch_file_bytes(std::min(plan_.cache.pages, plan_.cache.pages_for(tokens, plan_.rows.all)));
    require_disk_space(scratch->path().parent_path(), needed, "the KV cache", "change --scratch or raise --memory");
  }
  std::vector<File> files =
      weights_.open(resources_, plan_.planned_bytes - std::min(plan_.planned_bytes, plan_.minimum_bytes));
  files_.end_setup();
  engine_.emplace(architecture_.graph, plan_, std::move(files), std::move(scratch));
}

void PlannedModel::run(JobSummary& summary, FunctionRef<void(Engine&)> body, Afterwards afterwards) {
  const uint64_t earlier_bytes = engine_ ? engine_->bytes_read() : 0;
  start();
  const uint64_t earlier_uses = engine_->experts().uses();
  const uint64_t earlier_misses = engine_->experts().misses();
  body(*engine_);
  summary.read_bytes -= std::min(summary.read_bytes, earlier_bytes);
  summary.expert_uses = engine_->experts().uses() - earlier_uses;
  summary.expert_misses = engine_->experts().misses() - earlier_misses;
  summary = resources_.close(summary, stopwatch);
  if (afterwards == Afterwards::kStop) stop();
}

}  // namespace pintpot
