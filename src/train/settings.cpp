#include "train/settings.h"

#include <cmath>
#include <numbers>

#include "util/size.h"

namespace pintpot {

TrainingSettings::TrainingSettings(const TrainingOptions& options, size_t ranks)
    : task(options.task.get()),
      objective(task == "sft"      ? Objective::kSft
                : task == "reward" ? Objective::kReward
                                   : Objective::kDpo),
      beta(options.beta.get()),
      learning_rate(options.learning_rate.value_or(task == "sft"      ? 2e-4
                                                   : task == "reward" ? 1e-4
                                                                      : 1e-5)),
      scheduler(options.lr_scheduler_type.get()),
      weight_decay(options.weight_decay.get()),
      max_grad_norm(options.max_grad_norm.get()),
      adam_beta1(options.adam_beta1.get()),
      adam_beta2(options.adam_beta2.get()),
      adam_epsilon(options.adam_epsilon.get()),
      rows_per_process(static_cast<size_t>(options.batch_size.get()) * options.gradient_accumulation_steps.get()),
      rows_per_step(rows_per_process * ranks),
      may_shard_weights(options.sharding.get() == "auto"),
      seed(options.seed.get()),
      logging_steps(options.logging_steps.get()),
      checkpoints_kept(options.save_total_limit.get()) {
  if (options.beta && objective != Objective::kDpo) throw InputError("--beta is for --task dpo");
  if (options.assistant_only_loss && has_pairs()) throw InputError("--assistant-only-loss is for --task sft");
  if (options.warmup_steps > 0 && options.warmup_ratio > 0) {
    throw InputError("give --warmup-steps or --warmup-ratio, not both");
  }
  if (options.val_size >= 1 && *options.val_size != std::floor(*options.val_size)) {
    throw InputError("--val-size is a share below 1 or a count of rows, not {}", *options.val_size);
  }
  if (options.resume && options.overwrite) throw InputError("give --resume or --overwrite, not both");
}

Schedule::Schedule(const TrainingOptions& options, const TrainingSettings& settings, size_t rows)
    : steps_per_epoch(ceil_div(rows, settings.rows_per_step)), settings_(settings), rows_(rows) {
  const double steps = options.max_steps ? *options.max_steps : std::ceil(options.epochs.get() * steps_per_epoch);
  if (steps > INT32_MAX) throw InputError("--epochs makes {} steps, and the limit is {}", steps, INT32_MAX);
  total_steps = steps;
  const double warmup = options.warmup_steps.get();
  warmup_steps = warmup >= 1 ? warmup : std::ceil(std::max(warmup, options.warmup_ratio.get()) * steps);
}

double Schedule::rate(size_t step) const {
  const auto done = static_cast<double>(step - 1);
  if (step <= warmup_steps) return settings_.learning_rate * (done / warmup_steps);
  if (!decays()) return settings_.learning_rate;
  const double length = total_steps - warmup_steps;
  if (settings_.scheduler == "linear") return settings_.learning_rate * ((total_steps - done) / length);
  return settings_.learning_rate * (0.5 * (1 + std::cos(std::numbers::pi * (done - warmup_steps) / length)));
}

uint64_t Schedule::rows_until(size_t steps) const {
  return steps / steps_per_epoch * rows_ + steps % steps_per_epoch * settings_.rows_per_step;
}

}  // namespace pintpot
