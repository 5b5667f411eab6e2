#include "train/training_run.h"

#include <algorithm>
#include <cmath>

#include "pintpot/interruption.h"

namespace pintpot {
namespace {

constexpr double kSecondsBetweenSaves = 600;

}  // namespace

std::string TrainingReport::as_json() const {
  Json line = {
      {"step", step}, {"loss", loss}, {"grad_norm", grad_norm}, {"learning_rate", learning_rate}, {"epoch", epoch}};
  if (accuracy) line["accuracy"] = *accuracy;
  if (eval_loss) line["eval_loss"] = *eval_loss;
  if (eval_accuracy) line["eval_accuracy"] = *eval_accuracy;
  return dump_json(line) + '\n';
}

TrainingRun::TrainingRun(const Parts& parts, const RunState& state, std::optional<Path> checkpoint)
    : job_(parts),
      state_(state),
      first_step_(state.step),
      checkpoint_(std::move(checkpoint)),
      saved_step_(state.step) {}

JobSummary TrainingRun::finish() {
  job_.listener.on_start();
  try {
    try {
      // A run that was stopped while it evaluated still owes that report.
      report_if_due();
      while (state_.step < job_.schedule.total_steps) {
        make_step();
        report_if_due();
        if (is_save_due()) save();
      }
    } catch (const Stopped&) {
      if (saved_step_ != state_.step) save();
      throw Error("stopped after step {} of {}", state_.step, job_.schedule.total_steps);
    }
  } catch (const std::runtime_error& error) {
    const auto* own = dynamic_cast<const Error*>(&error);
    const Message cause = own != nullptr ? own->message : Message(error.what());
    if (!checkpoint_) throw Error("{}", cause);
    throw Error("{}. {} is kept: go on from it with --resume, or with other settings as --init-adapter", cause,
                checkpoint_->string());
  }
  return summary_;
}

void TrainingRun::stop_if_asked() const {
  if (job_.listener.wants_stop()) throw Stopped();
}

/// Of this run's rows alone, so that the time left is right after a resumption.
void TrainingRun::show_progress(size_t rows_of_step) const {
  const Schedule& schedule = job_.schedule;
  const uint64_t earlier = schedule.rows_until(first_step_);
  job_.progress.advance("training", schedule.rows_until(state_.step) + rows_of_step - earlier,
                        schedule.rows_until(schedule.total_steps) - earlier, Progress::Unit::kRows);
}

std::vector<Example> TrainingRun::own_shard(std::vector<Example> batch) const {
  return job_.data.shard_of(std::move(batch), job_.ranks.rank(), job_.ranks.size());
}

Loss TrainingRun::over_ranks(FunctionRef<Loss()> work) {
  std::optional<Loss> own_loss;
  try {
    const Interruptible between_ops([&] { stop_if_asked(); });
    own_loss = work();
  } catch (const Stopped&) {
    own_loss.reset();
  }
  Loss total;
  for (const std::optional<Loss>& loss : job_.ranks.gather(own_loss)) {
    if (!loss) throw Stopped();
    total = total + *loss;
  }
  return total;
}

void TrainingRun::make_step() {
  const Stopwatch stopwatch;
  const Schedule& schedule = job_.schedule;
  const TrainingSettings& settings = job_.settings;
  const size_t step = state_.step + 1;
  std::vector<Example> batch = job_.data.training_batch(
      state_.step / schedule.steps_per_epoch, state_.step % schedule.steps_per_epoch * settings.rows_per_step);

  show_progress(0);
  if (std::ranges::count(job_.ranks.gather(job_.listener.wants_stop()), true) > 0) throw Stopped();
  const size_t rows = batch.size() / job_.data.sides();
  const double weight = 1.0 / count_terms(settings.objective, batch);
  const std::vector<Example> own = own_shard(std::move(batch));
  summary_.rows += own.size() / job_.data.sides();
  for (const Example& example : own) summary_.prompt_tokens += example.tokens.size() + example.source.size();
  const auto accumulate = [&] {
    return job_.trainer.accumulate(own, weight, [&](size_t done) { show_progress(rows * done / own.size()); });
  };
  Loss loss = over_ranks(accumulate);
  double norm = job_.trainer.gradient_norm();
  while (std::isfinite(loss.mean()) && !std::isfinite(norm) && job_.trainer.scale_down()) {
    loss = over_ranks(accumulate);
    norm = job_.trainer.gradient_norm();
  }
  if (!std::isfinite(loss.mean()) || !std::isfinite(norm)) {
    throw Error("the {} of step {} is not finite: lower --learning-rate, or check the model's weights",
                std::isfinite(loss.mean()) ? "gradient" : "loss", step);
  }
  job_.trainer.update({.step = step,
                       .rate = schedule.rate(step),
                       .weight_decay = settings.weight_decay,
                       .gradient_scale = clipping_scale(norm, settings.max_grad_norm),
                       .beta1 = settings.adam_beta1,
                       .beta2 = settings.adam_beta2,
                       .epsilon = settings.adam_epsilon});
  state_ = {.step = step,
            .grad_norm = norm,
            .unreported_steps = state_.unreported_steps + 1,
            .loss_sum = state_.loss_sum + loss.mean(),
            .pairs = state_.pairs + (settings.has_pairs() ? loss.terms : 0),
            .wins = state_.wins + loss.wins};

  summary_.prefill_seconds += stopwatch.seconds();
  job_.listener.on_step(step, schedule.total_steps, loss.mean());
}

void TrainingRun::report_if_due() {
  const Schedule& schedule = job_.schedule;
  const auto is_due = [&](size_t interval) {
    return state_.step % interval == 0 || state_.step == schedule.total_steps;
  };
  const bool evaluates =
      job_.data.evaluation_rows() > 0 && is_due(job_.options.eval_steps.value_or(schedule.steps_per_epoch));
  if (state_.unreported_steps == 0 || !(evaluates || is_due(job_.settings.logging_steps))) return;

  TrainingReport report{.step = state_.step,
                        .total_steps = schedule.total_steps,
                        .epoch = static_cast<double>(state_.step) / schedule.steps_per_epoch,
                        .loss = state_.loss_sum / state_.unreported_steps,
                        .grad_norm = state_.grad_norm,
                        .learning_rate = schedule.rate(state_.step)};
  if (state_.pairs > 0) report.accuracy = static_cast<double>(state_.wins) / state_.pairs;
  if (evaluates) {
    const Loss loss = evaluate();
    if (!std::isfinite(loss.mean())) {
      throw Error("the held-out loss after step {} is not finite: lower --learning-rate", state_.step);
    }
    report.eval_loss = loss.mean();
    if (job_.settings.has_pairs()) report.eval_accuracy = static_cast<double>(loss.wins) / loss.terms;
  }
  if (job_.folder != nullptr) job_.folder->log(report.as_json());
  state_ = {.step = state_.step, .grad_norm = state_.grad_norm};
  job_.listener.on_report(report);
}

Loss TrainingRun::evaluate() {
  const size_t rows = job_.data.evaluation_rows();
  Loss total;
  for (size_t first = 0; first < rows; first += job_.settings.rows_per_step) {
    const auto after_pass = [&](size_t done) {
      // Evaluations on the way count in the training's time left.
      if (state_.step < job_.schedule.total_steps) {
        show_progress(0);
      } else {
        job_.progress.advance("evaluating", first + done / job_.data.sides(), rows, Progress::Unit::kRows);
      }
    };
    const std::vector<Example> own = own_shard(job_.data.evaluation_batch(first));
    total = total + over_ranks([&] { return job_.trainer.evaluate(own, after_pass); });
  }
  return total;
}

bool TrainingRun::is_save_due() const {
  const std::optional<int64_t> interval = job_.options.save_steps;
  if (interval == 0) return false;
  return state_.step == job_.schedule.total_steps ||
         (interval ? state_.step % *interval == 0
                   : job_.ranks.from_first(since_save_.seconds() >= kSecondsBetweenSaves));
}

void TrainingRun::save() {
  // The ranks synchronize before the checkpoint appears, in case one could not read its moments.
  const auto fill = [&](const OutputFolder& folder) {
    job_.trainer.on_first_rank([&] {
      summary_.written_bytes += job_.adapter.write(job_.trainer, job_.parameters, folder);
      summary_.written_bytes += write_run_state(job_.version, state_, job_.identity, job_.settings.rows_per_process,
                                                job_.trainer, job_.parameters, folder);
    });
  };
  if (job_.folder != nullptr) {
    checkpoint_ = job_.folder->save_checkpoint(state_.step, job_.settings.checkpoints_kept, fill);
  } else {
    job_.trainer.on_first_rank([] {});
  }
  saved_step_ = state_.step;
  since_save_ = Stopwatch();
}

}  // namespace pintpot
