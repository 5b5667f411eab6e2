#include "runtime/trainer.h"

#include <cmath>
#include <numeric>

#include "graph/autodiff.h"
#include "pintpot/error.h"

namespace pintpot {
namespace {

/// The examples from the first on that one pass holds, in whole groups. Throws Error if there are none.
size_t count_fitting(std::span<const Example> examples, size_t group, const TrainingPlan& plan) {
  RowCounts rows{};
  size_t count = 0;
  for (; count < std::min(examples.size(), plan.examples); ++count) {
    rows.all += examples[count].tokens.size();
    rows.outputs += count_terms(Objective::kSft, examples.subspan(count, 1));
    rows.source += examples[count].source.size();
    if (rows.all > plan.rows.all || rows.outputs > plan.rows.outputs || rows.source > plan.rows.source) break;
  }
  if (count < group) throw Error("an example is longer than those that training was planned for");
  // The passes are made even, since a short one at the end would visit every weight for little work.
  const size_t groups = examples.size() / group;
  return ceil_div(groups, ceil_div(groups, count / group)) * group;
}

/// Packs whole examples end to end. The batch's segments point into `pages`.
Batch pack_examples(std::span<const Example> examples, std::vector<PageId>& pages) {
  const auto pages_for = [](const std::vector<int32_t>& tokens) { return ceil_div(tokens.size(), kPageTokens); };
  for (const Example& example : examples)
    pages.resize(pages.size() + pages_for(example.tokens) + pages_for(example.source));
  std::iota(pages.begin(), pages.end(), 0);
  std::span<const PageId> free_pages = pages;

  Batch batch;
  const auto pack = [&](const std::vector<int32_t>& tokens, uint64_t key, ExampleRows& rows, PackedTokens& packed) {
    const Segment segment{packed.tokens.size(), tokens.size(), 0, free_pages.first(pages_for(tokens))};
    free_pages = free_pages.subspan(segment.pages.size());
    packed.segments.push_back(segment);
    packed.tokens.insert(packed.tokens.end(), tokens.begin(), tokens.end());
    for (size_t i = 0; i < tokens.size(); ++i) rows.dropout_keys.push_back(mix(key, i));
    rows.starts.push_back(packed.tokens.size());
    return segment;
  };
  ExampleRows& all = batch.examples[Rows::kAll];
  ExampleRows& outputs = batch.examples[Rows::kOutputs];
  for (const Example& example : examples) {
    const Segment own = pack(example.tokens, mix(example.key, 0), all, batch.sequences);
    for (size_t i = 0; i < example.targets.size(); ++i) {
      if (example.targets[i] < 0) continue;
      batch.output_rows.push_back(own.first_row + i);
      batch.targets.push_back(example.targets[i]);
      outputs.dropout_keys.push_back(all.dropout_keys[own.first_row + i]);
    }
    outputs.starts.push_back(batch.output_rows.size());
    if (example.source.empty()) continue;
    const Segment source = pack(example.source, mix(example.key, 1), batch.examples[Rows::kSource], batch.sources);
    batch.sources.source_views.push_back({source.first_row, source.rows, 0, source.pages, source.rows});
    batch.sequences.source_views.push_back({own.first_row, own.rows, 0, source.pages, source.rows});
  }
  return batch;
}

/// Each example's sum of the results in its rows.
std::vector<double> sum_by_example(std::span<const size_t> starts, const Matrix& results) {
  std::vector<double> sums(starts.size() - 1);
  for (size_t example = 0; example < sums.size(); ++example) {
    for (size_t row = starts[example]; row < starts[example + 1]; ++row) sums[example] += *results.row<float>(row);
  }
  return sums;
}

/// Adds to the loss, and turns each example's sum into the gradient by it.
void add_loss(const Tuning& tuning, std::span<const Example> examples, std::span<double> sums, Loss& loss) {
  if (tuning.objective == Objective::kSft) {
    for (double& sum : sums) loss.sum -= std::exchange(sum, -1);
    return;
  }
  const double beta = tuning.objective == Objective::kDpo ? tuning.beta : 1;
  for (size_t chosen = 0; chosen < sums.size(); chosen += 2) {
    const double lead = beta * (sums[chosen] - sums[chosen + 1]) - examples[chosen].margin;
    loss.sum += std::log1p(std::exp(-std::abs(lead))) - std::min(lead, 0.0);
    loss.wins += sums[chosen] > sums[chosen + 1] ? 1 : 0;
    sums[chosen + 1] = beta / (1 + std::exp(lead));
    sums[chosen] = -sums[chosen + 1];
  }
}

}  // namespace

size_t count_terms(Objective objective, std::span<const Example> examples) {
  if (objective != Objective::kSft) return examples.size() / 2;
  size_t targets = 0;
  for (const Example& example : examples) {
    targets += std::ranges::count_if(example.targets, [](int32_t target) { return target >= 0; });
  }
  return targets;
}

Trainer::Trainer(Runtime& runtime)
    : runtime_(runtime),
      scales_loss_(std::ranges::count(state_.graph.graph.values, DType::kF16, &ValueInfo::dtype) > 0) {}

void Trainer::together(FunctionRef<void()> body) {
  state_.ranks.together([&] {
    if (runtime_.plan_.weights.shards.held_blocks > 0) runtime_.weights_.shard_among(state_.ranks);
    body();
  });
}

void Trainer::initialize(uint64_t seed) {
  runtime_.weights_.while_in_use([&] { parameters_.initialize(seed, runtime_.weights_); });
}

Loss Trainer::accumulate(std::span<const Example> examples, double weight, FunctionRef<void(size_t)> after_pass) {
  if (scales_loss_) loss_scale_ = std::exp2(exponent_ - std::ilogb(weight));
  Loss loss;
  state_.exchange.sum_gradients_during([&] { loss = take(examples, weight * loss_scale_, after_pass); });
  return loss;
}

Loss Trainer::evaluate(std::span<const Example> examples, FunctionRef<void(size_t)> after_pass) {
  return take(examples, std::nullopt, after_pass);
}

Loss Trainer::take(std::span<const Example> examples, std::optional<double> weight,
                   FunctionRef<void(size_t)> after_pass) {
  const Objective objective = state_.graph.tuning.objective;
  Loss loss{.terms = count_terms(objective, examples)};
  for (size_t done = 0; done < examples.size(); after_pass(done)) {
    const size_t count =
        count_fitting(examples.subspan(done), objective == Objective::kSft ? 1 : 2, *runtime_.plan_.training);
    take_pass(examples.subspan(done, count), weight, done + count == examples.size(), loss);
    done += count;
  }
  return loss;
}

void Trainer::take_pass(std::span<const Example> examples, std::optional<double> weight, bool is_last, Loss& loss) {
  std::vector<PageId> pages;
  Batch batch = pack_examples(examples, pages);
  const std::vector<size_t>& starts = batch.examples[Rows::kOutputs].starts;
  std::vector<float> gradients(batch.output_rows.size());
  batch.inputs[std::string(kLossGradient)] = {reinterpret_cast<std::byte*>(gradients.data()), DType::kF32,
                                              gradients.size(), 1, sizeof(float)};
  const auto run = [&](Program program, FunctionRef<void(std::vector<double>)> use) {
    if (gradients.empty()) return use(std::vector<double>(examples.size()));
    ++passes_;
    runtime_.run(program, batch, {.finishes_gradients = program == Program::kTraining && is_last},
                 [&](const Outputs& outputs) { use(sum_by_example(starts, outputs.only())); });
  };

  std::vector<double> reference;
  if (state_.graph.needs_reference()) {
    run(Program::kReference, [&](std::vector<double> sums) { reference = std::move(sums); });
  }
  run(weight ? Program::kTraining : Program::kEvaluation, [&](std::vector<double> sums) {
    for (size_t example = 0; example < reference.size(); ++example) sums[example] -= reference[example];
    add_loss(state_.graph.tuning, examples, sums, loss);
    for (size_t example = 0; example < sums.size(); ++example) {
      std::fill(gradients.begin() + starts[example], gradients.begin() + starts[example + 1],
                sums[example] * weight.value_or(0));
    }
  });
}

bool Trainer::scale_down() {
  if (!scales_loss_) return false;
  exponent_ -= 6;
  if (exponent_ <= -24) return false;
  parameters_.clear_gradients();
  return true;
}

void Trainer::update(AdamW settings) {
  settings.gradient_scale /= loss_scale_;
  parameters_.update(settings);
  exponent_ = kFirstExponent;
  // The update has decayed only the difference from the base's rows.
  for (size_t i = 0; settings.weight_decay != 0 && i < state_.graph.parameters.size(); ++i) {
    if (state_.graph.parameters[i].role != Parameter::Role::kTokenRows) continue;
    write(i, Part::kValues,
          [&](size_t, std::span<float> rows) { add_base_rows(i, -settings.rate * settings.weight_decay, rows); });
  }
}

void Trainer::add_base_rows(size_t parameter, float factor, std::span<float> rows) {
  runtime_.weights_.while_in_use([&] { parameters_.add_base_rows(parameter, factor, runtime_.weights_, rows); });
}

}  // namespace pintpot
