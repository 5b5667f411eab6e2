// A small graph for each op, beside the plain formula that it must compute. ops_test.cpp checks them all.
#pragma once

#include <cmath>
#include <numbers>
#include <ostream>
#include <random>

#include "graph/experts.h"
#include "graph/images.h"
#include "graph/recurrent.h"
#include "graph/training.h"
#include "ops/columns.h"
#include "ops/copy.h"
#include "ops/image.h"
#include "ops/lora.h"
#include "ops/select.h"

namespace pintpot::op_cases {

/// Past one block of attention, and no multiple of any tile.
constexpr size_t kRows = 70;
constexpr size_t kWidth = 24;
constexpr Grid kImage{9, 7};

using Formula = std::function<double(size_t row, size_t column)>;

/// A value of the graph, and the numbers that it should hold.
struct Term : Value {
  Formula at;
};

double sum(size_t count, const auto& term) {
  double total = 0;
  for (size_t i = 0; i < count; ++i) total += term(i);
  return total;
}

inline double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

/// Makes up random tensors as a case asks for them. The sequence under test has the tokens 0, 1, 2 and so on.
struct Maker {
  /// The formula takes the tensor as a matrix with shape[0] rows, or a vector as one row.
  Formula tensor(const std::string& name, const Shape& shape, float deviation = 0.3F, float mean = 0) {
    const size_t first = numbers.size();
    const size_t count = element_count(shape);
    tensors[name] = {DType::kF32, shape, 0, first * sizeof(float), count * sizeof(float)};
    while (numbers.size() < first + count) numbers.push_back(std::normal_distribution(mean, deviation)(random));
    const size_t columns = shape.size() > 1 ? count / shape[0] : 0;
    return [=, this](size_t row, size_t column) { return numbers[first + row * columns + column]; };
  }

  /// An operand. It is an embedding that is trained whole, so that its gradient can be read.
  Term operand(size_t width = kWidth, float deviation = 1, float mean = 0, Rows rows = Rows::kAll) {
    const std::string name = "x" + std::to_string(tensors.size());
    const Formula at = tensor(name + ".weight", {kRows, width}, deviation, mean);
    tuning.whole_modules.push_back(name);
    return {embed(root / name, root / name, kRows, width, rows), at};
  }

  Term linear_of(const Term& x, const std::string& name, size_t width) {
    const Formula w = tensor(name + ".weight", {width, x.width});
    return {linear(x, root / name, width),
            [=](size_t r, size_t c) { return sum(x.width, [&](size_t k) { return x.at(r, k) * w(c, k); }); }};
  }

  Term image() {
    for (size_t i = 0; i < 3 * kImage.pixels(); ++i) rgb.push_back(random());
    for (size_t i = 0; i < 3 * levels[0].size(); ++i) levels[i % 3][i / 3] = i / 300.0F - 1;
    return {pixels(root), [this](size_t r, size_t c) { return levels[c][rgb[3 * r + c]]; }};
  }

  TensorMap tensors;
  std::vector<float> numbers;
  GraphBuilder builder{tensors, "the case"};
  const Scope root = builder.root();
  std::mt19937 random{1};
  /// What the gradient check trains. A case with nothing to train has no gradient.
  Tuning tuning;
  std::vector<uint8_t> rgb;
  PassImage::Levels levels = {};
  /// If set, the result is logits, and the formula gives the log-probability of each row's target. True fuses the head.
  std::optional<bool> scores;
};

inline size_t target_of(size_t token) { return token * 7 % kRows; }

/// The value of the pixel under a tap of a 3 x 3 window with a stride of 2, or `outside`.
inline double under_tap(const Term& image, size_t row, size_t tap, size_t channel, double outside) {
  const size_t y = row / kImage.strided(2).width * 2 + tap / 3 - 1;
  const size_t x = row % kImage.strided(2).width * 2 + tap % 3 - 1;
  return y < kImage.height && x < kImage.width ? image.at(y * kImage.width + x, channel) : outside;
}

inline Formula normalized(const Term& x, const Norm& norm) {
  return [=](size_t r, size_t c) {
    const auto of_run = [&](size_t i) { return x.at(r, c - c % norm.width + i); };
    const double mean = norm.centers ? sum(norm.width, of_run) / norm.width : 0;
    const double squares = sum(norm.width, [&](size_t i) { return std::pow(of_run(i) - mean, 2); });
    return (x.at(r, c) - mean) / std::sqrt(squares / norm.width + norm.epsilon);
  };
}

/// Four query heads of 6, on two heads of keys and values. `more` is added to a head's score for a distance.
inline Term attention(Maker& m, AttentionSettings settings, Rows source, const Formula& more, const Formula& sinks) {
  const Term q = m.operand(24), k = m.operand(12, 1, 0, source), v = m.operand(12, 1, 0, source);
  settings.head_dim = 6;
  return {attend(q, k, v, settings), [=](size_t r, size_t c) {
            const size_t head = c / 6;
            double total = sinks ? std::exp(sinks(0, head)) : 0, weighted = 0;
            for (size_t key = 0; key < kRows; ++key) {
              if (source == Rows::kAll && (key > r || r - key >= settings.window)) continue;
              double score = sum(6, [&](size_t i) { return q.at(r, head * 6 + i) * k.at(key, head / 2 * 6 + i); });
              score = (score + (more ? more(r - key, head) : 0)) / std::sqrt(6);
              if (settings.soft_cap != 0) score = settings.soft_cap * std::tanh(score / settings.soft_cap);
              total += std::exp(score);
              weighted += std::exp(score) * v.at(key, head / 2 * 6 + c % 6);
            }
            return weighted / total;
          }};
}

inline Term routed(const Term& logits, size_t chosen, bool normalizes) {
  return {route(logits, chosen, normalizes), [=](size_t r, size_t c) {
            const auto is_chosen = [&](size_t e) {
              return sum(logits.width, [&](size_t i) { return logits.at(r, i) > logits.at(r, e); }) < chosen;
            };
            const double total = sum(
                logits.width, [&](size_t e) { return !normalizes || is_chosen(e) ? std::exp(logits.at(r, e)) : 0; });
            return is_chosen(c) ? std::exp(logits.at(r, c)) / total : 0;
          }};
}

/// A router's logits, too far apart for a finite difference to change its choice.
inline Term spaced_logits(Maker& m, size_t experts) {
  Term logits = m.operand(experts);
  for (auto row = m.numbers.end() - kRows * experts; row != m.numbers.end(); row += experts) {
    for (size_t e = 0; e < experts; ++e) row[e] = 0.3F * e;
    std::shuffle(row, row + experts, m.random);
  }
  return logits;
}

/// The log-probabilities under a head with a bias and a soft cap.
inline Term head(Maker& m, bool fuses) {
  const Term y = m.linear_of(m.operand(), "lm_head", kRows);
  const Formula bias = m.tensor("lm_head.bias", {kRows});
  m.scores = fuses;
  return {soft_capped(add_bias(y, m.root / "lm_head"), 3), [=](size_t r, size_t) {
            const auto logit = [&](size_t c) { return 3 * std::tanh((y.at(r, c) + bias(0, c)) / 3); };
            return logit(target_of(r)) - std::log(sum(kRows, [&](size_t c) { return std::exp(logit(c)); }));
          }};
}

inline Term activation(Maker& m, Activation kind, double (*function)(double)) {
  const Term x = m.operand(), up = m.operand();
  return {activate(kind, x, up), [=](size_t r, size_t c) { return function(x.at(r, c)) * up.at(r, c); }};
}

struct Case {
  std::string name;
  Term (*build)(Maker& m);

  friend std::ostream& operator<<(std::ostream& out, const Case& each) { return out << each.name; }
};

inline const std::vector<Case> kCases = {
    {"Embed", [](Maker& m) { return m.operand(); }},
    {"EmbedPositions",
     [](Maker& m) -> Term {
       const Formula table = m.tensor("positions.weight", {kRows + 2, kWidth});
       m.tuning.whole_modules = {"positions"};
       return {embed_positions(m.root / "positions", kRows, 2, kWidth, Rows::kAll),
               [=](size_t r, size_t c) { return table(r + 2, c); }};
     }},
    {"Linear",
     [](Maker& m) {
       m.tuning.whole_modules = {"layer"};
       return m.linear_of(m.operand(), "layer", 37);
     }},
    {"Add",
     [](Maker& m) -> Term {
       const Term a = m.operand(), b = m.operand();
       return {a + b + a, [=](size_t r, size_t c) { return 2 * a.at(r, c) + b.at(r, c); }};
     }},
    {"AddBias",
     [](Maker& m) -> Term {
       const Term x = m.operand();
       const Formula bias = m.tensor("layer.bias", {kWidth});
       m.tuning.whole_modules.emplace_back("layer");
       return {add_bias(x, m.root / "layer"), [=](size_t r, size_t c) { return x.at(r, c) + bias(0, c); }};
     }},
    {"Scale",
     [](Maker& m) -> Term {
       const Term x = m.operand();
       return {scaled(x, 1.5F), [=](size_t r, size_t c) { return 1.5 * x.at(r, c); }};
     }},
    {"Gain",
     [](Maker& m) -> Term {
       const Term x = m.operand();
       const Formula gain = m.tensor("gain", {kWidth}, 1);
       return {scale_columns(x, m.root / "gain"), [=](size_t r, size_t c) { return x.at(r, c) * gain(0, c); }};
     }},
    {"SoftCap",
     [](Maker& m) -> Term {
       const Term x = m.operand();
       return {soft_capped(x, 1.5F), [=](size_t r, size_t c) { return 1.5 * std::tanh(x.at(r, c) / 1.5); }};
     }},
    {"Activate_Silu",
     [](Maker& m) { return activation(m, Activation::kSilu, [](double x) { return x * sigmoid(x); }); }},
    {"Activate_Sigmoid", [](Maker& m) { return activation(m, Activation::kSigmoid, sigmoid); }},
    {"Activate_Relu",
     [](Maker& m) { return activation(m, Activation::kRelu, [](double x) { return std::max(x, 0.0); }); }},
    {"Activate_Gelu",
     [](Maker& m) {
       return activation(m, Activation::kGelu, [](double x) { return x * std::erfc(-x / std::numbers::sqrt2) / 2; });
     }},
    {"Activate_TanhGelu",
     [](Maker& m) {
       return activation(m, Activation::kTanhGelu, [](double x) {
         return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
       });
     }},
    {"GateRows",
     [](Maker& m) -> Term {
       const Term x = m.operand(), gate = m.operand(1);
       return {gate_rows(x, gate), [=](size_t r, size_t c) { return x.at(r, c) * sigmoid(gate.at(r, 0)); }};
     }},
    {"Columns",
     [](Maker& m) -> Term {
       const Term x = m.operand();
       return {columns(x, 5, 11), [=](size_t r, size_t c) { return x.at(r, c + 5); }};
     }},
    {"PickColumns",
     [](Maker& m) -> Term {
       const Term x = m.operand();
       return {regroup(x, 3, {{5, 2}}), [=](size_t r, size_t c) { return x.at(r, c / 2 * 8 + 5 + c % 2); }};
     }},
    {"Normalize",
     [](Maker& m) -> Term {
       const Norm norm{kWidth, 0.1F, true, 1};
       const Term x = m.operand(kWidth, 1, 0.5F);
       const Formula unit = normalized(x, norm), gain = m.tensor("norm.weight", {kWidth});
       m.tuning.whole_modules.emplace_back("norm");
       return {normalize(x, m.root / "norm", norm), [=](size_t r, size_t c) { return unit(r, c) * (1 + gain(0, c)); }};
     }},
    {"NormalizeToUnit",
     [](Maker& m) -> Term {
       const Term x = m.operand();
       return {normalize_to_unit(x, 8, 0.1F), normalized(x, {8, 0.1F})};
     }},
    {"Rope",
     [](Maker& m) -> Term {
       const Term x = m.operand();
       return {rotate(x, sinusoids(m.root, {{0.5F, 0.25F, 0.125F}}), {8}), [=](size_t r, size_t c) {
                 const size_t i = c % 8;
                 const double angle = r / std::pow(2, i % 3 + 1);
                 if (i >= 6) return x.at(r, c);
                 return x.at(r, c) * std::cos(angle) + (i < 3 ? -x.at(r, c + 3) : x.at(r, c - 3)) * std::sin(angle);
               }};
     }},
    {"Attention_Window", [](Maker& m) { return attention(m, {.window = 37, .soft_cap = 2}, Rows::kAll, {}, {}); }},
    {"Attention_Sinks",
     [](Maker& m) {
       const Formula sinks = m.tensor("sinks", {4}, 1);
       return attention(m, {.sinks = stored_vector(m.root / "sinks", 4)}, Rows::kAll, {}, sinks);
     }},
    {"Attention_ToASource", [](Maker& m) { return attention(m, {}, Rows::kSource, {}, {}); }},
    {"RelativeBias",
     [](Maker& m) {
       const Formula table = m.tensor("bias.weight", {5, 4}, 1);
       const auto bucket = [](int64_t distance) { return std::min<size_t>(std::abs(distance), 4); };
       return attention(m, {.bias = relative_bias(m.root / "bias", 5, 4, 4, bucket)}, Rows::kAll,
                        [=](size_t back, size_t h) { return table(bucket(back), h); }, {});
     }},
    {"Route",
     [](Maker& m) -> Term {
       // Its gradient rule counts on a gradient of 0 for the experts that are not chosen, which squaring gives.
       const Term y = routed(spaced_logits(m, 7), 3, false);
       return {activate(Activation::kRelu, y, y), [=](size_t r, size_t c) { return y.at(r, c) * y.at(r, c); }};
     }},
    {"Experts",
     [](Maker& m) -> Term {
       const Term x = m.operand(), weights = routed(spaced_logits(m, 3), 2, true);
       std::vector<std::array<Formula, 3>> all;
       for (const std::string expert : {"experts.0.", "experts.1.", "experts.2."}) {
         all.push_back({m.tensor(expert + "w1.weight", {9, kWidth}), m.tensor(expert + "w3.weight", {9, kWidth}),
                        m.tensor(expert + "w2.weight", {kWidth, 9})});
       }
       return {mix_experts(x, weights, m.root / "experts", {3, 2, 9, Activation::kSilu}), [=](size_t r, size_t c) {
                 return sum(3, [&](size_t e) {
                   return weights.at(r, e) * sum(9, [&](size_t h) {
                            const auto by = [&](const Formula& w) {
                              return sum(kWidth, [&](size_t k) { return x.at(r, k) * w(h, k); });
                            };
                            const double gate = by(all[e][0]);
                            return gate * sigmoid(gate) * by(all[e][1]) * all[e][2](c, h);
                          });
                 });
               }};
     }},
    {"CausalConv1d",
     [](Maker& m) -> Term {
       const Term x = m.operand();
       const Formula taps = m.tensor("conv.weight", {kWidth, 1, 4});
       return {convolve(x, m.root / "conv", 4), [=](size_t r, size_t c) {
                 return sum(std::min<size_t>(4, r + 1),
                            [&](size_t back) { return taps(c, 3 - back) * x.at(r - back, c); });
               }};
     }},
    {"LogDecay",
     [](Maker& m) -> Term {
       const Term x = m.operand();
       const Formula bias = m.tensor("bias", {kWidth}), rates = m.tensor("rates", {kWidth});
       return {log_decays(x, m.root / "bias", m.root / "rates"), [=](size_t r, size_t c) {
                 return -std::exp(rates(0, c)) * std::log1p(std::exp(x.at(r, c) + bias(0, c)));
               }};
     }},
    {"DeltaRule",
     [](Maker& m) -> Term {
       const Term qk = m.operand(8, 0.5F), v = m.operand(10), strengths = m.operand(2, 0.1F, 0.5F),
                  decays = m.operand(2, 0.05F, -0.2F);
       return {delta_rule({2, 1, 4, 5}, qk, v, strengths, decays), [=](size_t r, size_t c) {
                 std::array<double, 4> state = {};
                 for (size_t t = 0; t <= r; ++t) {
                   for (double& each : state) each *= std::exp(decays.at(t, c / 5));
                   const double error = v.at(t, c) - sum(4, [&](size_t i) { return qk.at(t, 4 + i) * state[i]; });
                   for (size_t i = 0; i < 4; ++i) state[i] += strengths.at(t, c / 5) * qk.at(t, 4 + i) * error;
                 }
                 return sum(4, [&](size_t i) { return qk.at(r, i) * state[i]; }) / 2;
               }};
     }},
    {"LoraUp",
     [](Maker& m) -> Term {
       const Term t = m.operand(5), y = m.operand(90);
       const Formula factor = m.tensor("factor", {90, 5});
       return {m.builder.add({op::LoraUp{.is_frozen = true}, {t.id, y.id}, 90, m.builder.weight("factor", {90, 5})}),
               [=](size_t r, size_t c) {
                 return y.at(r, c) + sum(5, [&](size_t k) { return t.at(r, k) * factor(c, k); });
               }};
     }},
    {"LoraDown",
     [](Maker& m) {
       m.tuning.lora = {{"layer", 5, 0.5F, 0.2F}};
       return m.linear_of(m.operand(), "layer", 37);
     }},
    {"GatherColumns",
     [](Maker& m) {
       Term x = m.operand();
       m.tuning = {.lora = {{m.tuning.whole_modules[0], 5, 0.5F}}};
       return x;
     }},
    {"MatchTokens",
     [](Maker& m) {
       Term x = m.operand();
       m.tuning = {.token_rows = {{m.tuning.whole_modules, {3, 60}}}};
       return x;
     }},
    {"CrossEntropy",
     [](Maker& m) {
       m.tuning.whole_modules = {"lm_head"};
       return head(m, true);
     }},
    {"TokenLogitsBackward",
     [](Maker& m) {
       m.tuning.token_rows = {{{"lm_head"}, {7, 60}}};
       return head(m, true);
     }},
    {"PickLogProbability",
     [](Maker& m) {
       m.tuning.lora = {{"lm_head", 5, 0.5F}};
       return head(m, false);
     }},
    {"SelectAdapter",
     [](Maker& m) -> Term {
       const Term a = m.operand(), b = m.operand();
       m.tuning = {};
       return {m.builder.add({op::SelectAdapter{1}, {a.id, b.id}, kWidth}), b.at};
     }},
    {"Pixels", [](Maker& m) { return m.image(); }},
    {"MaxPool",
     [](Maker& m) -> Term {
       const Term x = m.image();
       return {max_pool(x, {3, 2}), [=](size_t r, size_t c) {
                 double largest = -INFINITY;
                 for (size_t tap = 0; tap < 9; ++tap) largest = std::max(largest, under_tap(x, r, tap, c, -INFINITY));
                 return largest;
               }};
     }},
    {"Conv2d",
     [](Maker& m) -> Term {
       const Term x = m.image();
       const Formula w = m.tensor("conv.weight", {20, 3, 3, 3}), gain = m.tensor("norm.weight", {20}, 1),
                     bias = m.tensor("norm.bias", {20}), mean = m.tensor("norm.running_mean", {20}),
                     variance = m.tensor("norm.running_var", {20}, 0.1F, 2);
       const Value norm = frozen_batch_norm(m.root / "norm", 20, 0.1F);
       return {conv2d(x, m.root / "conv", norm, {.window = {3, 2}, .rectifies = true}), [=](size_t r, size_t c) {
                 const double y = sum(27, [&](size_t k) { return w(c, k) * under_tap(x, r, k % 9, k / 9, 0); });
                 return std::max(0.0, (y - mean(0, c)) / std::sqrt(variance(0, c) + 0.1) * gain(0, c) + bias(0, c));
               }};
     }},
    {"GridSinusoids",
     [](Maker& m) -> Term {
       m.image();
       return {m.builder.add({.op = op::GridSinusoids{0, 100}, .width = 8, .rows = Rows::pixels(0)}),
               [](size_t r, size_t c) {
                 const size_t y = r / kImage.width, x = r % kImage.width;
                 const double along = c < 4 ? (y + 1.0) / kImage.height : (x + 1.0) / kImage.width;
                 const double angle = 2 * std::numbers::pi * along / (c % 4 < 2 ? 1 : 10);
                 return c % 2 == 0 ? std::sin(angle) : std::cos(angle);
               }};
     }},
};

}  // namespace pintpot::op_cases
