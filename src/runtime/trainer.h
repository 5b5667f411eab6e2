#pragma once

#include <span>
#include <vector>

#include "runtime/runtime.h"

// A job calls make_training_graph(), then make_plan(), makes a Runtime and a Trainer, and for each step:
//
//   const Loss loss = trainer.accumulate(examples, 1.0 / count_terms(objective, examples));
//   const double norm = trainer.gradient_norm();
//   trainer.update({.step = step, .rate = rate, .gradient_scale = clipping_scale(norm, 1)});
//
// With several ranks, each does that inside together(), on its own share of the step's examples but with the weight
// of all. A step is then one call of accumulate(), which also sums the ranks' gradients.
namespace pintpot {

/// For the objectives on pairs, examples come two by two, the chosen one first.
struct Example {
  static constexpr int32_t kNoTarget = -1;

  /// The decoder's input, not empty.
  std::vector<int32_t> tokens;
  /// For each token, the one that should follow it, or a negative number. A reward is read at the single position
  /// whose target is not negative.
  std::vector<int32_t> targets;
  /// The encoder's input, if there is an encoder.
  std::vector<int32_t> source;
  /// Dropout depends on nothing else, so give each visit to each example its own.
  uint64_t key = 0;
  /// Of a chosen example: the lead over the rejected one that the loss takes for granted.
  float margin = 0;
};

/// What the loss is a sum over: targets for SFT, and else pairs.
size_t count_terms(Objective objective, std::span<const Example> examples);

struct Loss {
  double sum = 0;
  size_t terms = 0;
  /// Pairs whose chosen example came out ahead.
  size_t wins = 0;

  Loss operator+(const Loss& other) const { return {sum + other.sum, terms + other.terms, wins + other.wins}; }
  double mean() const { return sum / terms; }
};

/// The factor that clips gradients of this norm to `most`, or 1 if `most` is 0.
inline double clipping_scale(double norm, double most) { return most > 0 ? std::min(1.0, most / (norm + 1e-6)) : 1; }

/// Takes optimizer steps on a runtime that was planned for training. Its results have the same bits under every plan,
/// and however a step's examples are divided among calls.
class Trainer {
 public:
  /// Every part of every parameter starts as zeros.
  explicit Trainer(Runtime& runtime);

  /// Ranks::together(), with the ranks holding their shares of the weights. Call it once.
  void together(FunctionRef<void()> body);
  /// All ranks call it, and the first runs `body`. Only there can read() and write() reach the moments of the other
  /// ranks, and what is written there holds for all.
  void on_first_rank(FunctionRef<void()> body) { state_.exchange.lead(body); }

  /// Gives the parameters peft's first values: random or zero for LoRA and a new head, else the base's.
  void initialize(uint64_t seed);

  /// Adds the gradient of `weight` * the summed loss to the gradients. `after_pass` is told how many examples are
  /// done. If it throws, the gradients are left part-way, and the values and moments as they were.
  Loss accumulate(
      std::span<const Example> examples, double weight, FunctionRef<void(size_t done)> after_pass = [](size_t) {});
  /// With no dropout and no gradients.
  Loss evaluate(std::span<const Example> examples, FunctionRef<void(size_t done)> after_pass = [](size_t) {});

  double gradient_norm() { return parameters_.gradient_norm() / loss_scale_; }
  /// For a norm that is not finite. True if that may be f16's overflow: the gradients are then cleared, and the step
  /// can be taken again with a smaller loss scale.
  bool scale_down();
  /// Also clears the gradients.
  void update(AdamW settings);

  /// Show one part of a parameter, by its index in the graph, as consecutive runs of its row-major elements. `first`
  /// counts elements. What write() shows holds the present numbers, and is kept as `change` leaves it.
  void read(size_t parameter, Part part, FunctionRef<void(size_t first, std::span<const float> run)> use) {
    parameters_.access(parameter, part, false, use);
  }
  void write(size_t parameter, Part part, FunctionRef<void(size_t first, std::span<float> run)> change) {
    parameters_.access(parameter, part, true, change);
  }
  /// Adds `factor` times the base's rows to those of a kTokenRows parameter, which read() and write() show in one run.
  void add_base_rows(size_t parameter, float factor, std::span<float> rows);

  uint64_t passes() const { return passes_; }

 private:
  /// The exponent of the loss's gradient in the first try at a step.
  static constexpr int kFirstExponent = 4;

  /// With a weight it trains, and else it evaluates.
  Loss take(std::span<const Example> examples, std::optional<double> weight, FunctionRef<void(size_t)> after_pass);
  void take_pass(std::span<const Example> examples, std::optional<double> weight, bool is_last, Loss& loss);

  Runtime& runtime_;
  Runtime::Training& state_ = *runtime_.training_;
  ParameterStore& parameters_ = state_.parameters;
  uint64_t passes_ = 0;

  /// Loss scaling keeps gradients within the range of f16, if they pass through that. The scale is a power of two, and
  /// every step starts from the same one, so a checkpoint need not keep it.
  const bool scales_loss_;
  int exponent_ = kFirstExponent;
  double loss_scale_ = 1;
};

}  // namespace pintpot
