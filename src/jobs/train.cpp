#include <algorithm>
#include <numeric>

#include "checkpoint/adapter/frozen.h"
#include "checkpoint/content_hash.h"
#include "graph/passes.h"
#include "jobs/option_values.h"
#include "jobs/ranks/ranked_job.h"
#include "os/paths.h"
#include "pintpot/model.h"
#include "setup/estimate.h"
#include "setup/ranks/agreement.h"
#include "setup/weights/job_weights.h"
#include "train/loss_plot.h"
#include "train/model_card.h"
#include "train/starting_point.h"
#include "train/training_run.h"
#include "util/random.h"

namespace pintpot {
namespace {

/// What training and previewing share: the options, the model, and the way from rows to examples.
class TuningJob : public Job {
 protected:
  TuningJob(ModelFiles& files, TrainingOptions options, InferenceOptions inference, const ResourceOptions& resources,
            TrainingListener& listener)
      : files_(files),
        ranks_(files.ranks()),
        options_(std::move(options)),
        inference_(std::move(inference)),
        settings_(options_, ranks_.size()),
        resources_(resources, Resources::Work::kOnDevice),
        listener_(listener),
        start_(files, options_),
        weights_(files),
        model_(weights_.describe()),
        adapter_(files, model_, start_.adapter(), options_, settings_),
        encoder_(files, inference_, model_.facts),
        taught_(files, encoder_, model_.facts, settings_.objective, start_.version() > 1),
        maker_(encoder_, taught_, model_.facts, options_, settings_, context()) {
    fit_to_context(model_.graph, std::min<size_t>(options_.max_length.value_or(0), context()));
    for (const char* key : {"router_jitter_noise", "output_router_logits"}) {
      if (!model_.facts.settings.is_set(key)) continue;
      files.progress().note(std::format("{} has no effect: routers get no noise and no balancing loss", key));
    }
  }

  const Stopwatch stopwatch_;
  ModelFiles& files_;
  Ranks& ranks_;
  const TrainingOptions options_;
  const InferenceOptions inference_;
  TrainingSettings settings_;
  const Resources resources_;
  TrainingListener& listener_;
  const StartingPoint start_;
  JobWeights weights_;
  Architecture model_;
  NewAdapter adapter_;
  RowEncoder encoder_;
  TaughtTokens taught_;
  ExampleMaker maker_;

 private:
  size_t context() const {
    check_range("--max-context", inference_.max_context, 2, INT32_MAX);
    return std::min<size_t>(inference_.max_context.value_or(INT32_MAX), model_.facts.longest_context);
  }
};

class PreviewJob final : public TuningJob {
 public:
  PreviewJob(ModelFiles& files, RowSource& rows, const TrainingOptions& options, const InferenceOptions& inference,
             const ResourceOptions& resources, TrainingListener& listener)
      : TuningJob(files, options, inference, resources, listener), rows_(rows, *options.preview) {
    files.lend_templates(rows, inference_, true);
  }

  JobPlan plan() const override { throw InputError("give --plan or --preview, not both"); }

  JobSummary run() override {
    JobSummary summary;
    const RowSizes largest = encoder_.read_all(rows_, resources_.budget, [&](const Row& row) {
      const std::vector<Example> sides = maker_.make(row);
      for (size_t i = 0; i < sides.size(); ++i) {
        const char* side = sides.size() == 1 ? "" : i == 0 ? ", chosen" : ", rejected";
        listener_.on_preview(maker_.preview(sides[i], row.origin + side, row.input_ids ? nullptr : files_.tokenizer()));
      }
      summary.rows += ranks_.is_first() ? 1 : 0;
    });
    if (largest.has_unread()) {
      Ledger ledger;
      files_.reserve(ledger);
      encoder_.reserve(ledger, largest);
      ledger.require(resources_.budget);
    }
    maker_.report("--data", files_.progress());
    return resources_.close(summary, stopwatch_);
  }

 private:
  FirstRows rows_;
};

class TrainingJob final : public TuningJob {
 public:
  TrainingJob(ModelFiles& files, RowSource& rows, RowSource* eval_rows, const TrainingOptions& options,
              const InferenceOptions& inference, const ResourceOptions& resources, TrainingListener& listener)
      : TuningJob(files, options, inference, resources, listener), data_(options_, settings_, resources_) {
    if (ranks_.is_first() && !options_.output_dir.empty()) folder_.emplace(options_, inputs(rows, eval_rows));
    keep_the_checkpoints_steps();
    for (RowSource* source : {&rows, eval_rows}) {
      if (source != nullptr) files.lend_templates(*source, inference_, true);
    }
    const RowSizes largest = data_.read(rows, eval_rows, encoder_, maker_, resources_.budget, files_.progress());
    const TaughtTokens::Findings findings = taught_.findings();
    record_findings(findings, rows.format());
    adapter_.choose_token_rows(model_, tokens_to_train(findings, largest.has_unread()));
    graph_ = make_training_graph(std::move(model_.graph), adapter_.tuning(),
                                 [&](DType stored) { return resources_.operand_type(stored); });
    adapter_.check_initial(graph_.parameters);

    plan_ = plan_for_all(reservations(largest));

    schedule_.emplace(options_, settings_, data_.training_rows());
    require_same(ranks_, {{"the data's training rows", data_.training_rows()},
                          {"the data's held-out rows", data_.evaluation_rows()},
                          {"the data's hash", hexadecimal(data_.hash())},
                          {"the adapter's targets", graph_.parameters.size()}});
    if (adapter_.initial() != nullptr && ranks_.size() > 1) {
      require_same(ranks_,
                   {{"the weights of --init-adapter", hexadecimal(fingerprint(adapter_.initial()->checkpoint()))}});
    }
  }

  JobPlan plan() const override {
    Ledger ledger = plan_.ledger;
    ledger.reserve("the adapter and its checkpoints", output_bytes(0), Phase::kAlways, Tier::kDisk);
    JobPlan report = resources_.report(ledger, plan_.smallest, ranks_.neighbours().size());
    report.download_bytes = weights_.missing_bytes();
    const std::vector<File> files =
        report.download_bytes == 0 ? files_.checkpoint().open(resources_.scratch) : std::vector<File>();
    files_.end_setup();
    const Rates rates = measure_rates(graph_.graph, plan_, files);
    const RowCounts tokens = data_.tokens_in(schedule_->rows_until(schedule_->total_steps));
    const size_t ranks = ranks_.size();
    report.estimated_seconds =
        estimate_seconds({tokens.all / ranks, tokens.outputs / ranks, tokens.source / ranks}, rates);
    report.estimate_basis = std::format("{} steps of {} tokens in all on {}, with the disk {} {:.1f} GB/s",
                                        schedule_->total_steps, tokens.all + tokens.source, resources_.device_name(),
                                        files.empty() ? "taken as" : "at", rates.disk / 1e9);
    return report;
  }

  JobSummary run() override {
    if (options_.output_dir.empty()) throw InputError("name the adapter's folder with -o");
    const std::optional<Path> checkpoint = resumed_checkpoint();
    const std::optional<RunState> resumed =
        ranks_.from_first(checkpoint ? std::optional(state_in(*checkpoint)) : std::nullopt);
    if (options_.resume && !resumed) files_.progress().note("there is no checkpoint yet, so the run starts afresh");
    std::optional<File> scratch = scratch_file();
    ranks_.barrier();  // The folder is made only once no rank can refuse the job.
    if (folder_) folder_->begin(output_bytes(adapter_.fetch_side_files()));
    std::vector<File> files = weights_.open(resources_, plan_.spare_setup_bytes());
    const Json identity = folder_ ? this->identity() : Json();
    files_.end_setup();

    Runtime runtime({.training = &graph_}, plan_, {.weights = std::move(files), .training_scratch = std::move(scratch)},
                    ranks_);
    Trainer trainer(runtime);
    JobSummary summary;
    trainer.together([&] {
      if (resumed) {
        trainer.on_first_rank([&] { restore_trainer(*checkpoint, trainer, graph_.parameters); });
      } else {
        adapter_.initialize(trainer, graph_.parameters, resources_.scratch);
      }
      release_freed_memory();
      summary =
          TrainingRun({options_, settings_, *schedule_, data_, adapter_, graph_.parameters, identity, start_.version(),
                       trainer, ranks_, folder_ ? &*folder_ : nullptr, listener_, files_.progress()},
                      resumed.value_or(RunState()), checkpoint)
              .finish();
      // A rank that failed in the last step has sent stale values.
      ranks_.barrier();
      if (folder_) publish(trainer, summary);
    });
    summary.passes = trainer.passes();
    summary.read_bytes = runtime.bytes_read();
    summary.weight_read_bytes = runtime.weights().bytes_read();
    summary.gathered_bytes = runtime.weights().bytes_gathered();
    return resources_.close(summary, stopwatch_);
  }

 private:
  /// Only the first rank has the folder.
  std::optional<Path> resumed_checkpoint() const { return folder_ ? folder_->resumed_checkpoint() : std::nullopt; }

  /// Makes the adapter carry all that later jobs need in order to use it as it was taught.
  void record_findings(const TaughtTokens::Findings& findings, const RowFormat& format) {
    record_ = encoder_.prompting();
    record_.quantize = files_.quantize();
    // --raw says nothing of rows that had no prompts, and a decoder with no chat template learns as if it were given.
    if (inference_.raw || (!model_.facts.decoder_start && !record_.raw)) record_.raw = findings.has_only_bare_prompts;
    if (findings.system) record_.system = findings.system;
    if (findings.stop_text) record_.stop = findings.stop_text;
    if (format.prompt) record_.prompt = format.prompt;
    if (format.prompt || format.completion) record_.completion = format.completion;
    adapter_.set_file(kTuneRecordFile, record_.text());
    if (inference_.chat_template) adapter_.set_file("chat_template.jinja", encoder_.chat_template().text());
    if (!findings.stop_tokens.empty()) adapter_.add_stop_tokens(findings.stop_tokens);
  }

  std::vector<TokenId> tokens_to_train(const TaughtTokens::Findings& findings, bool has_unread_rows) const {
    if (start_.version() == 1 || settings_.objective != Objective::kSft) return {};
    if (!has_unread_rows || model_.facts.decoder_start) return findings.untrained;
    // The job is about to be refused, and the budget that it names must allow for what those rows may hold.
    constexpr size_t kGenerousCount = 32;
    std::vector<TokenId> any(std::min(findings.untrained.size() + kGenerousCount, model_.facts.vocabulary));
    std::iota(any.begin(), any.end(), 0);
    return any;
  }

  void keep_the_checkpoints_steps() {
    const std::optional<Path> checkpoint = resumed_checkpoint();
    const std::optional<size_t> rows =
        ranks_.from_first(checkpoint ? rows_per_step_of(*checkpoint, settings_.rows_per_process) : std::nullopt);
    if (!rows || rows == settings_.rows_per_step) return;
    settings_.rows_per_step = *rows;
    files_.progress().note(
        std::format("the run began with another number of processes, and keeps its {} rows a step", *rows));
  }

  RunState state_in(const Path& checkpoint) {
    const RunState state = read_run_state(checkpoint, identity());
    if (state.step > schedule_->total_steps) {
      throw InputError("--resume: {} is beyond this run's {} steps", checkpoint.string(), schedule_->total_steps);
    }
    return state;
  }

  /// What the job holds outside the planner's pools.
  Ledger reservations(const RowSizes& largest) const {
    Ledger transient;
    weights_.reserve(transient);
    encoder_.reserve(transient, largest);
    // Hashing reuses the memory that reading the rows and deriving the weights have freed.
    transient.top_up("hashing the weights", kContentHashBytes, Phase::kSetup);
    Ledger ledger;
    files_.reserve(ledger);
    ledger.add(transient);
    adapter_.reserve(ledger);
    data_.reserve(ledger);
    taught_.reserve(ledger);
    ledger.reserve("buffers for saving the adapter", parameter_file_bytes(graph_.parameters), Phase::kRun);
    return ledger;
  }

  /// The ranks must agree on which shard holds a weight, so all of them make the plan of the one with the least room.
  Plan plan_for_all(Ledger reserved) const {
    const auto most = [&](uint64_t own) { return std::ranges::max(ranks_.gather(own)); };
    const auto least = [&](uint64_t own) { return std::ranges::min(ranks_.gather(own)); };
    for (const Phase phase : {Phase::kAlways, Phase::kSetup, Phase::kRun}) {
      reserved.top_up("what the largest process needs besides", most(reserved.bytes_in(phase)), phase);
    }
    Machine machine = resources_.machine();
    machine.budget = least(machine.budget);
    machine.threads = most(machine.threads);
    machine.ample_scratch_bytes = most(machine.ample_scratch_bytes);
    if (std::optional<GpuBudget>& gpu = machine.gpu) {
      gpu->bytes = least(gpu->bytes);
      gpu->spec.cache_bytes = least(gpu->spec.cache_bytes);
      gpu->spec.resident_threads = most(gpu->spec.resident_threads);
    }
    Plan plan = make_plan({.training = {{graph_, data_.limits(ranks_.size())}},
                           .file_bytes = most(weights_.file_bytes()),
                           .reserved = std::move(reserved)},
                          machine);
    plan.threads = resources_.threads;
    return plan;
  }

  void publish(Trainer& trainer, JobSummary& summary) {
    const auto fill = [&](const OutputFolder& results) {
      summary.written_bytes += adapter_.write(trainer, graph_.parameters, results);
      results.write(kLossPlotFile, plot_losses(folder_->log_path(), schedule_->total_steps));
    };
    summary.written_files = folder_->publish(
        fill, model_card(adapter_.config(), record_, adapter_.stop_tokens(), files_.adapter_count(), public_facts()),
        files_.progress());
  }

  JobFiles inputs(const RowSource& rows, const RowSource* eval_rows) const {
    JobFiles guard;
    guard.add_options(options_.options());
    guard.add_options(inference_.options());
    for (const auto& paths : {files_.local_paths(), adapter_.local_paths()}) {
      for (const Path& path : paths) guard.add_input(path);
    }
    for (const std::string& path : options_.other_inputs) guard.add_input(path);
    for (const RowSource* source : {&rows, eval_rows}) {
      if (source != nullptr && source->local_path()) guard.add_input(*source->local_path());
    }
    return guard;
  }

  std::optional<File> scratch_file() const {
    if (plan_.training->spilled_bytes() == 0) return std::nullopt;
    File file = resources_.scratch_file();
    require_disk_space(file.path().parent_path(),
                       ranks_.neighbours().size() * plan_.training->spilled_bytes() + weights_.scratch_bytes(),
                       "what does not fit in memory", "change --scratch or raise --memory");
    return file;
  }

  /// The most at any time. `side_files` is the size of what each adapter carries beside its weights.
  uint64_t output_bytes(uint64_t side_files) const {
    uint64_t weights = 0;
    for (const Parameter& parameter : graph_.parameters) weights += parameter.elements() * sizeof(float) + 256;
    const size_t steps = schedule_->total_steps;
    const size_t saves = options_.save_steps > 0 ? ceil_div<size_t>(steps, *options_.save_steps)
                         : options_.save_steps   ? 1
                                                 : steps;
    const uint64_t log = 256 * ceil_div(steps, settings_.logging_steps);
    // An old checkpoint goes only once the new one is whole.
    return std::min(saves, settings_.checkpoints_kept + 1) * (3 * weights + side_files + log) + weights + side_files +
           log;
  }

  double estimate_seconds(const RowCounts& tokens, const Rates& rates) const {
    const TrainingPlan& pools = *plan_.training;
    const RegionPlan& saved = pools.regions[kSavedRegion];
    const double by_size =
        std::max(static_cast<double>(tokens.all) / pools.rows.all,
                 pools.rows.source == 0 ? 0 : static_cast<double>(tokens.source) / pools.rows.source);
    const double passes = std::max<double>(by_size, schedule_->total_steps);
    // Weights are read in the forward and the backward pass; what spills is written and read.
    const uint64_t each_pass = plan_.ledger.peak(Tier::kCheckpoint) + pools.spilled_bytes() - saved.spilled_bytes();
    const double moved = 2 * (passes * each_pass + by_size * saved.spilled_bytes());
    const uint64_t streamed = plan_.gpu ? plan_.gpu->streamed_bytes + plan_.gpu->streamed_encoder_bytes : 0;
    const double sent = 2 * passes * streamed + by_size * saved.bytes;
    return std::max({training_operations(graph_, tokens) / rates.operations, moved / rates.disk, sent / rates.link});
  }

  /// The settings that decide the result.
  Json choices() const {
    Json all = {{"--task", settings_.task},
                {"--beta", settings_.objective == Objective::kDpo ? Json(settings_.beta) : Json()},
                {"--quantize", files_.quantize() ? Json(*files_.quantize()) : Json()},
                {"--precision", resources_.precision}};
    for (const char* key : {"r", "lora_alpha", "lora_dropout", "use_rslora", "target_modules", "modules_to_save",
                            "trainable_token_indices"}) {
      all[key] = adapter_.config().json().value(key, Json());
    }
    all.update({{"--learning-rate", settings_.learning_rate},
                {"--lr-scheduler-type", settings_.scheduler},
                {"--warmup-steps", schedule_->warmup_steps},
                {"--weight-decay", settings_.weight_decay},
                {"--max-grad-norm", settings_.max_grad_norm},
                {"AdamW's betas and epsilon", {settings_.adam_beta1, settings_.adam_beta2, settings_.adam_epsilon}},
                {kStepRowsKey, settings_.rows_per_step},
                {"--no-shuffle", bool{options_.no_shuffle}},
                {"--seed", settings_.seed},
                {"training rows", data_.training_rows()},
                {"held-out rows", data_.evaluation_rows()}});
    return all;
  }

  Json public_facts() const {
    Json facts = choices();
    facts["steps"] = schedule_->total_steps;
    return facts;
  }

  Json hash_weights() const {
    const auto hash_of = [&](const Adapter& adapter) {
      return start_.version() == 1 ? fingerprint(adapter.checkpoint()) : content_hash(adapter, files_.progress());
    };
    const uint64_t base =
        start_.version() == 1 ? fingerprint(files_.checkpoint()) : content_hash(files_.checkpoint(), files_.progress());
    uint64_t frozen = 0;
    for (size_t i = 0; i < files_.adapter_count(); ++i) frozen = mix(frozen, hash_of(files_.adapter(i)));
    return {{"the hash of the model", hexadecimal(mix(base, hash_of_bytes(dump_json(files_.config().json()))))},
            {"the hash of --adapter", hexadecimal(frozen)},
            {"the hash of --init-adapter", hexadecimal(adapter_.initial() ? hash_of(*adapter_.initial()) : 0)}};
  }

  /// What must not change for a run to be resumed. At a constant rate it may be made longer.
  Json identity() {
    if (!weight_hashes_) weight_hashes_ = hash_weights();
    Json all = choices();
    all.update(
        {{"the steps that --epochs or --max-steps make", schedule_->decays() ? Json(schedule_->total_steps) : Json()},
         {"the hash of the rows' tokens", hexadecimal(data_.hash())}});
    all.update(*weight_hashes_);
    return all;
  }

  TrainingGraph graph_;
  TrainingData data_;
  std::optional<RunFolder> folder_;
  std::optional<Schedule> schedule_;
  TuneRecord record_;
  Plan plan_;
  std::optional<Json> weight_hashes_;
};

}  // namespace

std::unique_ptr<Job> Model::train(RowSource& rows, RowSource* eval_rows, const TrainingOptions& options,
                                  const InferenceOptions& inference, const ResourceOptions& resources,
                                  TrainingListener& listener) {
  const auto make_part = [&](Ranks& ranks, const ResourceOptions& own) -> std::unique_ptr<Job> {
    require_same(ranks, values_by_flag(options, inference));
    if (options.preview) return std::make_unique<PreviewJob>(*files_, rows, options, inference, own, listener);
    return std::make_unique<TrainingJob>(*files_, rows, eval_rows, options, inference, own, listener);
  };
  return job_over_ranks("train", *files_, resources, make_part);
}

}  // namespace pintpot
