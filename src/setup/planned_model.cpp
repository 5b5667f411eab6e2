#include "setup/planned_model.h"

#include "graph/passes.h"
#include "os/paths.h"

namespace pintpot {
namespace {

size_t context_of(const InferenceOptions& options, const ModelFacts& facts) {
  return options.max_context ? std::min<size_t>(*options.max_context, facts.longest_context) : facts.context;
}

Architecture build(AdapterWeights& weights, const InferenceOptions& options, const Resources& resources,
                   PlannedModel::Output output) {
  using enum PlannedModel::Output;
  const ModelKind kind = output == kObjects     ? ModelKind::kDetector
                         : output == kEncodings ? ModelKind::kTextEncoder
                                                : ModelKind::kLanguageModel;
  Architecture model = weights.describe(kind);
  fit_to_context(model.graph, context_of(options, model.facts));
  if (output == kTargetScores) score_targets(model.graph);
  if (kind == ModelKind::kLanguageModel) keep_only_outputs(model.graph);
  assign_types(model.graph, resources.arithmetic());
  return model;
}

/// Empty for a special token. Spaces are dropped, because decoders differ over the one that starts a text.
std::string comparable_text(const Tokenizer& tokenizer, TokenId id) {
  std::string text = tokenizer.decode({&id, 1}, true);
  std::erase(text, ' ');
  return text;
}

}  // namespace

PlannedModel::PlannedModel(ModelFiles& files, InferenceOptions options, const Resources& resources, Output output,
                           std::span<const ModelOptions> adapters)
    : stopwatch(resources.stopwatch),
      files_(files),
      options_(std::move(options)),
      resources_(resources),
      output_(output),
      weights_(files, adapters),
      architecture_(build(weights_, options_, resources_, output)),
      context_(context_of(options_, facts())),
      encoder_(files, options_, facts()) {}

void PlannedModel::check_length(const Row& row, size_t tokens, size_t more) const {
  if (tokens + more <= context_) return;
  naming(row.origin, [&] {
    throw InputError({.kind = ErrorKind::kContextLength}, "{} tokens {} the context of {}{}", tokens,
                     tokens > context_ ? "are more than" : "leave no room for an answer in", context_,
                     tokens + more <= facts().longest_context ? Message(": raise --max-context") : Message(""));
  });
}

Workload PlannedModel::with_unread(Workload work, const RowSizes& rows, size_t new_tokens) const {
  if (!rows.has_unread()) return work;
  const size_t tokens = std::min<size_t>(rows.longest_unread, context_);
  // More rows than these do not raise the smallest budget.
  for (size_t i = 0; i < kTasksPerSequence; ++i) {
    const bool is_encoder = output_ == Output::kEncodings;
    work.add(facts().decoder_start || is_encoder ? tokens : 0, is_encoder ? 0 : tokens,
             std::min(new_tokens, context_ - tokens));
  }
  return work;
}

void PlannedModel::require_same_vocabulary(PlannedModel& other, bool may_pad) {
  constexpr size_t kMostPadding = 1024;
  const auto refuse = [&](const std::string& difference) {
    throw InputError("{} and {} need the same vocabulary, but differ: {}", files_.name(), other.files_.name(),
                     difference);
  };
  const bool has_texts = files_.text().tokenizer() != nullptr && other.files_.text().tokenizer() != nullptr;
  const auto [fewer, more] = std::minmax(facts().vocabulary, other.facts().vocabulary);
  if (more - fewer > (has_texts && may_pad ? kMostPadding : 0)) {
    refuse(std::format("{} tokens and {}", facts().vocabulary, other.facts().vocabulary));
  }
  if (facts().decoder_start != other.facts().decoder_start)
    refuse("one has an encoder, or another token to start decoding");
  for (TokenId id = 0; has_texts && static_cast<size_t>(id) < fewer; ++id) {
    const std::string ours = comparable_text(*files_.text().tokenizer(), id);
    const std::string theirs = comparable_text(*other.files_.text().tokenizer(), id);
    if (!ours.empty() && !theirs.empty() && ours != theirs) {
      refuse(std::format("token {} is {} and {}", id, dump_json(ours), dump_json(theirs)));
    }
  }
}

PlanRequest PlannedModel::request(const Workload& work, const Ledger& reserved) const {
  // A sequence's tokens, scores and text, in buffers that may have doubled.
  constexpr uint64_t kBytesPerToken = 24;
  const size_t sequences = std::max<size_t>(work.tasks, 1) * work.width;
  const uint64_t task_bytes = kKiB + (work.longest_sequence + work.longest_source) * kBytesPerToken;
  const InferenceLimits limits{
      .rows = std::max<size_t>(work.prompt_tokens, 1),
      .source_rows = work.source_tokens,
      .sequences = work.most_sequences(),
      .fewest_sequences = work.width,
      .cached_sequences = work.cached_sequences,
      .usual_sequences = work.usual_at_once ? std::optional(*work.usual_at_once * work.width) : std::nullopt,
      .remembered_sequences = work.remembered_sequences,
      .longest_sequence = std::max<size_t>(work.longest_sequence, 1),
      .typical_sequence = std::max<size_t>((work.prompt_tokens + work.new_tokens) * work.width / sequences, 1),
      .longest_source = work.longest_source,
      .typical_source = work.source_tokens * work.width / sequences,
      .outputs_every_row = output_ != Output::kLastLogits,
      .most_uncommitted = work.most_uncommitted,
      .speculation = work.speculation,
      .new_tokens = work.new_tokens,
      .fewest_rows = output_ == Output::kObjects ? context_ : 1,
      .other_rows = work.other_rows,
      .bytes_per_sequence = task_bytes * std::min(kTasksPerSequence, work.tasks) + work.bytes_per_sequence};
  PlanRequest request{.inference = {{architecture_.graph, limits}}, .file_bytes = weights_.file_bytes()};
  request.reserved = resources_.reserved;
  files_.reserve(request.reserved);
  weights_.reserve(request.reserved);
  request.reserved.add(reserved);
  // The scheduler holds one more task, which waits for room.
  request.reserved.reserve("tokens and text of the sequences", task_bytes, Phase::kRun);
  return request;
}

void PlannedModel::fit(const Workload& work, const Ledger& reserved, const std::optional<Auxiliary>& auxiliary) {
  std::vector<PlanRequest> requests{request(work, reserved)};
  if (auxiliary) {
    PlanRequest& second = requests.emplace_back(auxiliary->model.request(auxiliary->work, auxiliary->reserved));
    second.label = auxiliary->label;
    second.is_draft = auxiliary->is_draft;
  }
  std::vector<Plan> plans = make_plans(requests, resources_.machine());
  work_ = work;
  plan_ = std::move(plans.front());
  auxiliary_ = auxiliary ? &auxiliary->model : nullptr;
  if (!auxiliary) return;
  auxiliary->model.work_ = auxiliary->work;
  auxiliary->model.plan_ = std::move(plans.back());
  auxiliary->model.is_draft_ = auxiliary->is_draft;
}

JobPlan PlannedModel::plan(const Workload& work) const {
  JobPlan report = report_plan(
      files_, resources_, architecture_.graph, plan_, weights_.missing_bytes(),
      std::format("{} prompt tokens and {} new ones", work.prompt_tokens + work.source_tokens, work.new_tokens),
      [&](const Rates& rates) { return estimate_seconds(architecture_.graph, plan_, work, rates); });
  if (auxiliary_ != nullptr) {
    report.download_bytes += auxiliary_->weights_.missing_bytes();
    if (!auxiliary_->is_draft_) report.estimated_seconds += auxiliary_->plan().estimated_seconds;
  }
  return report;
}

void PlannedModel::start() {
  if (engine_) return;
  std::optional<File> scratch;
  if (plan_.spills_cache()) {
    scratch = resources_.scratch_file();
    // The most it could take is often far more than it will, so ask for the longest prompt or a typical batch.
    const size_t batch_tokens = work_.likely_tokens() / std::max<size_t>(work_.tasks, 1) * fitted().sequences;
    const size_t tokens = std::max(work_.longest_prompt + work_.longest_source, batch_tokens);
    const uint64_t needed =
        plan_.spilled_cache_bytes(std::min(fitted().cache.pages, fitted().cache.pages_for(tokens, fitted().rows.all)));
    require_disk_space(scratch->path().parent_path(), needed, "the KV cache", "change --scratch or raise --memory");
  }
  std::vector<File> files = weights_.open(resources_, plan_.spare_setup_bytes());
  files_.end_setup();
  engine_.emplace(Runtime::Graphs{&architecture_.graph}, plan_, Runtime::Files{std::move(files), std::move(scratch)});
}

void PlannedModel::run(JobSummary& summary, FunctionRef<void(Runtime&)> body, Afterwards afterwards) {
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
