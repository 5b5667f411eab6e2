#include "train/settings.h"

#include <cmath>
#include <numbers>

#include "jobs/option_checks.h"
#include "util/size.h"

namespace pintpot {
namespace {

constexpr int64_t kMostSteps = INT32_MAX;
constexpr int64_t kMostRowsInStep = 1 << 24;

/// transformers spells "none" as -1.
std::optional<int64_t> step_limit(const TrainingOptions& options) {
  return options.max_steps == -1 ? std::nullopt : options.max_steps;
}

void check_ranges(const TrainingOptions& options) {
  constexpr double kTiny = 1e-30, kHuge = 1e30, kAlmostOne = 0.999999;
  check_range("--beta", options.beta, kTiny, kHuge);
  check_range("--lora-r", options.lora_r, 1, 65536);
  check_range("--lora-alpha", options.lora_alpha, kTiny, kHuge);
  check_range("--lora-dropout", options.lora_dropout, 0, 0.99);
  check_range("--learning-rate", options.learning_rate, 0, 1e38);
  check_range("--warmup-steps", options.warmup_steps, 0, kMostSteps);
  check_range("--warmup-ratio", options.warmup_ratio, 0, 1);
  check_range("--weight-decay", options.weight_decay, 0, kHuge);
  check_range("--max-grad-norm", options.max_grad_norm, 0, kHuge);
  check_range("--adam-beta1", options.adam_beta1, 0, kAlmostOne);
  check_range("--adam-beta2", options.adam_beta2, 0, kAlmostOne);
  check_range("--adam-epsilon", options.adam_epsilon, kTiny, 1);
  check_range("--batch-size", options.batch_size, 1, kMostRowsInStep);
  check_range("--gradient-accumulation-steps", options.gradient_accumulation_steps, 1, kMostRowsInStep);
  check_range("--epochs", options.epochs, kTiny, kMostSteps);
  check_range("--max-steps", step_limit(options), 1, kMostSteps);
  check_range("--max-length", options.max_length, 2, INT32_MAX);
  check_range("--max-target-length", options.max_target_length, 1, INT32_MAX);
  check_range("--max-samples", options.max_samples, 1, INT64_MAX);
  check_range("--val-size", options.val_size, 0, 1e15);
  check_range("--preview", options.preview, 1, 1000);
  check_range("--logging-steps", options.logging_steps, 1, kMostSteps);
  check_range("--eval-steps", options.eval_steps, 1, kMostSteps);
  check_range("--save-steps", options.save_steps, 0, kMostSteps);
  check_range("--save-total-limit", options.save_total_limit, 1, kMostSteps);
}

}  // namespace

TrainingSettings::TrainingSettings(const TrainingOptions& options, size_t ranks)
    : task(check_choice("--task", options.task, {"sft", "reward", "dpo"})),
      objective(task == "sft"      ? Objective::kSft
                : task == "reward" ? Objective::kReward
                                   : Objective::kDpo),
      beta(options.beta.value_or(0.1)),
      learning_rate(options.learning_rate.value_or(task == "sft"      ? 2e-4
                                                   : task == "reward" ? 1e-4
                                                                      : 1e-5)),
      scheduler(check_choice("--lr-scheduler-type", options.lr_scheduler_type,
                             {"linear", "cosine", "constant", "constant_with_warmup"})),
      weight_decay(options.weight_decay.value_or(0)),
      max_grad_norm(options.max_grad_norm.value_or(1)),
      adam_beta1(options.adam_beta1.value_or(0.9)),
      adam_beta2(options.adam_beta2.value_or(0.999)),
      adam_epsilon(options.adam_epsilon.value_or(1e-8)),
      rows_per_process(static_cast<size_t>(options.batch_size.value_or(8)) *
                       options.gradient_accumulation_steps.value_or(1)),
      rows_per_step(rows_per_process * ranks),
      may_shard_weights(check_choice("--sharding", options.sharding, {"auto", "off"}) == "auto"),
      seed(options.seed.value_or(42)),
      logging_steps(options.logging_steps.value_or(1)),
      checkpoints_kept(options.save_total_limit.value_or(2)) {
  check_ranges(options);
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
  const double steps =
      step_limit(options) ? *options.max_steps : std::ceil(options.epochs.value_or(3) * steps_per_epoch);
  if (steps > kMostSteps) throw InputError("--epochs makes {} steps, and the limit is {}", steps, kMostSteps);
  total_steps = steps;
  const double warmup = options.warmup_steps.value_or(0);
  warmup_steps = warmup >= 1 ? warmup : std::ceil(std::max(warmup, options.warmup_ratio.value_or(0)) * steps);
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
