#include "train/training_job.h"

#include "checkpoint/adapter/frozen.h"
#include "checkpoint/content_hash.h"
#include "os/paths.h"
#include "setup/estimate.h"
#include "setup/ranks/agreement.h"
#include "train/training_run.h"
#include "train/training_setup.h"

namespace pintpot {
namespace {

class PreviewJob final : public Job {
 public:
  PreviewJob(std::unique_ptr<TrainingSetup> setup, RowSource& rows, TrainingListener& listener)
      : setup_(std::move(setup)), rows_(rows, *setup_->options.preview), listener_(listener) {
    setup_->files.text().lend_templates(rows, setup_->inference, true);
  }

  JobPlan plan() const override { throw InputError("give --plan or --preview, not both"); }

  JobSummary run() override {
    JobSummary summary;
    const RowSizes largest = setup_->encoder.read_all(rows_, setup_->resources, [&](const Row& row) {
      const std::vector<Example> sides = setup_->maker.make(row);
      for (size_t i = 0; i < sides.size(); ++i) {
        const char* side = sides.size() == 1 ? "" : i == 0 ? ", chosen" : ", rejected";
        listener_.on_preview(setup_->maker.preview(sides[i], row.origin + side,
                                                   row.input_ids ? nullptr : setup_->files.text().tokenizer()));
      }
      summary.rows += setup_->resources.ranks->is_first() ? 1 : 0;
    });
    if (largest.has_unread()) {
      Ledger ledger = setup_->resources.reserved;
      setup_->files.reserve(ledger);
      setup_->encoder.reserve(ledger, largest);
      ledger.require(setup_->resources.budget);
    }
    setup_->maker.report("--data", setup_->files.progress());
    return setup_->resources.close(summary, setup_->resources.stopwatch);
  }

 private:
  const std::unique_ptr<TrainingSetup> setup_;
  FirstRows rows_;
  TrainingListener& listener_;
};

class TrainingJob final : public Job {
 public:
  TrainingJob(std::unique_ptr<TrainingSetup> setup, RowSource& rows, RowSource* eval_rows, TrainingListener& listener)
      : setup_(std::move(setup)), listener_(listener), data_(options_, settings_, resources_) {
    if (ranks_.is_first() && !options_.output_dir.empty()) folder_.emplace(options_, inputs(rows, eval_rows));
    keep_the_checkpoints_steps();
    for (RowSource* source : {&rows, eval_rows}) {
      if (source != nullptr) files_.text().lend_templates(*source, setup_->inference, true);
    }
    const RowSizes largest = data_.read(rows, eval_rows, setup_->encoder, setup_->maker, resources_, files_.progress());
    record_ = setup_->apply_findings(rows.format(), largest.has_unread());
    graph_ = make_training_graph(std::move(setup_->model.graph), adapter_.tuning(), resources_.arithmetic());
    adapter_.check_initial(graph_.parameters);

    plan_ = plan_for_all(reservations(largest));

    schedule_.emplace(options_, settings_, data_.training_rows());
    plan_.ledger.reserve("the adapter and its checkpoints", output_bytes(0), Phase::kAlways, Tier::kDisk);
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
    const RowCounts tokens = data_.tokens_in(schedule_->rows_until(schedule_->total_steps));
    const size_t ranks = ranks_.size();
    const RowCounts own{tokens.all / ranks, tokens.outputs / ranks, tokens.source / ranks};
    const size_t steps = schedule_->total_steps;
    return report_plan(files_, resources_, graph_.graph, plan_, setup_->weights.missing_bytes(),
                       std::format("{} steps of {} tokens in all", steps, tokens.all + tokens.source),
                       [&](const Rates& rates) { return estimate_seconds(graph_, plan_, own, steps, rates); });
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
    std::vector<File> files = setup_->weights.open(resources_, plan_.spare_setup_bytes());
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
      summary = TrainingRun({options_, settings_, *schedule_, data_, adapter_, graph_.parameters, identity,
                             setup_->start.version(), trainer, ranks_, folder_ ? &*folder_ : nullptr, listener_,
                             files_.progress()},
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
    return resources_.close(summary, resources_.stopwatch);
  }

 private:
  /// Only the first rank has the folder.
  std::optional<Path> resumed_checkpoint() const { return folder_ ? folder_->resumed_checkpoint() : std::nullopt; }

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
    setup_->weights.reserve(transient);
    setup_->encoder.reserve(transient, largest);
    // Hashing reuses the memory that reading the rows and deriving the weights have freed.
    transient.top_up("hashing the weights", kContentHashBytes, Phase::kSetup);
    Ledger ledger = resources_.reserved;
    files_.reserve(ledger);
    ledger.add(transient);
    adapter_.reserve(ledger);
    data_.reserve(ledger);
    setup_->taught.reserve(ledger);
    ledger.reserve("buffers for saving the adapter", parameter_file_bytes(graph_.parameters), Phase::kRun);
    return ledger;
  }

  /// The ranks must agree on which shard holds a weight, so all of them make the plan of the one with the least room.
  Plan plan_for_all(Ledger reserved) const {
    const auto most = [&](uint64_t own) { return std::ranges::max(ranks_.gather(own)); };
    const auto least = [&](uint64_t own) { return std::ranges::min(ranks_.gather(own)); };
    for (const Phase phase : {Phase::kAlways, Phase::kSetup, Phase::kRun}) {
      reserved.top_up("extra that the largest process needs", most(reserved.bytes_in(phase)), phase);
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
                           .file_bytes = most(setup_->weights.file_bytes()),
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
    guard.add_options(setup_->inference.options());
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
                       ranks_.neighbours().size() * plan_.training->spilled_bytes() + setup_->weights.scratch_bytes(),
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

  /// What must not change for a run to be resumed. At a constant rate it may be made longer.
  Json identity() {
    if (!weight_hashes_) weight_hashes_ = setup_->hash_weights();
    Json all = choices();
    all.update(
        {{"the steps that --epochs or --max-steps make", schedule_->decays() ? Json(schedule_->total_steps) : Json()},
         {"the hash of the rows' tokens", hexadecimal(data_.hash())}});
    all.update(*weight_hashes_);
    return all;
  }

  const std::unique_ptr<TrainingSetup> setup_;
  ModelFiles& files_ = setup_->files;
  const TrainingOptions& options_ = setup_->options;
  TrainingSettings& settings_ = setup_->settings;
  const Resources& resources_ = setup_->resources;
  Ranks& ranks_ = *resources_.ranks;
  NewAdapter& adapter_ = setup_->adapter;
  TrainingListener& listener_;
  TrainingGraph graph_;
  TrainingData data_;
  std::optional<RunFolder> folder_;
  std::optional<Schedule> schedule_;
  TuneRecord record_;
  Plan plan_;
  std::optional<Json> weight_hashes_;
};

}  // namespace

std::unique_ptr<Job> make_training_job(ModelFiles& files, RowSource& rows, RowSource* eval_rows,
                                       const TrainingOptions& options, const InferenceOptions& inference,
                                       const Resources& resources, TrainingListener& listener) {
  auto setup = std::make_unique<TrainingSetup>(files, options, inference, resources);
  if (options.preview) return std::make_unique<PreviewJob>(std::move(setup), rows, listener);
  return std::make_unique<TrainingJob>(std::move(setup), rows, eval_rows, listener);
}

}  // namespace pintpot
