// The training engine on small random models: gradients against finite differences, and bits against every plan.
#include "runtime/trainer.h"

#include <gtest/gtest.h>

#include <cmath>
#include <cstdio>
#include <numeric>
#include <random>

#include "graph/passes.h"
#include "models/family.h"
#include "pintpot/error.h"
#include "runtime/memory/sequence.h"
#include "util/json.h"
#include "util/random.h"

namespace pintpot {
namespace {

constexpr size_t kTrainedVocabulary = 203;
constexpr size_t kWidth = 40;

/// Random weights in f32. It learns which tensors the family wants from the family's complaints.
class RandomModel {
 public:
  explicit RandomModel(const Json& config, float head_gain = 2, const std::vector<std::string>& optional_tensors = {})
      : config_(config, "test"), head_gain_(head_gain) {
    for (const std::string& name : optional_tensors) tensors_[name] = {DType::kF32};
    for (bool is_complete = false; !is_complete;) {
      try {
        graph();
        is_complete = true;
      } catch (const InputError& error) {
        if (!supply(error.what())) throw;
      }
    }
  }

  Graph graph() const { return find_family(config_).describe(config_, tensors_, "test").graph; }
  bool has_encoder() const { return config_.has("d_model"); }
  uint64_t file_bytes() const { return round_up(values_.size() * sizeof(float), kIoAlignment); }

  Runtime::Files files() const {
    const Path path = Path(testing::TempDir()) / std::format("pintpot-trainer-{}", getpid());
    File::create(path).write(0, std::as_bytes(std::span(values_)));
    std::vector<File> files;
    files.push_back(File::open(path, File::Caching::kUncached));
    std::filesystem::remove(path);
    const auto scratch = [] { return File::temporary(testing::TempDir(), File::Caching::kUncached); };
    return {std::move(files), scratch(), scratch()};
  }

 private:
  bool supply(const char* complaint) {
    char name[200] = {};
    char rows[20] = {};
    char columns[20] = {};
    if (std::sscanf(complaint, "test: the tensor %199s is missing", name) == 1) {
      return tensors_.emplace(name, StoredTensor{DType::kF32}).second;
    }
    const int found = std::sscanf(
        complaint, "test: %199s has the shape [], but config.json calls for [%19[0-9], %19[0-9]", name, rows, columns);
    if (found < 2) return false;
    add(name, found == 2 ? Shape{std::stoul(rows)} : Shape{std::stoul(rows), std::stoul(columns)});
    return true;
  }

  void add(const std::string& name, const Shape& shape) {
    const size_t count = element_count(shape);
    tensors_[name] = {DType::kF32, shape, 0, values_.size() * sizeof(float), count * sizeof(float)};
    const bool is_table = name.ends_with("embed_tokens.weight") || name.ends_with("shared.weight");
    float gain = name == "lm_head.weight" ? head_gain_ : (is_table ? 3 : 0.8F);
    if (name.ends_with(".q.weight")) gain /= 4;  // T5 does not scale its scores.
    const bool is_vector = shape.size() == 1;
    std::normal_distribution<float> normal(is_vector && name.ends_with("weight") ? 1 : 0,
                                           is_vector ? 0.2 : gain / std::sqrt(shape[1]));
    for (size_t i = 0; i < count; ++i) values_.push_back(normal(random_));
  }

  Config config_;
  float head_gain_;
  TensorMap tensors_;
  std::vector<float> values_;
  std::mt19937 random_{1};
};

/// Grouped heads of an awkward width, and a window that ends within a tile.
RandomModel decoder(const char* changes = "{}", float head_gain = 2) {
  Json config = Json::parse(R"({
      "model_type": "mistral", "vocab_size": 203, "hidden_size": 40, "intermediate_size": 77, "num_hidden_layers": 2,
      "num_attention_heads": 4, "num_key_value_heads": 2, "sliding_window": 90, "tie_word_embeddings": false})");
  config.update(Json::parse(changes));
  return RandomModel(config, head_gain);
}

RandomModel t5() {
  return RandomModel(Json::parse(R"({
      "model_type": "t5", "vocab_size": 203, "d_model": 40, "d_kv": 16, "d_ff": 77, "num_layers": 2, "num_heads": 2,
      "feed_forward_proj": "gated-gelu"})"));
}

RandomModel bart() {
  return RandomModel(Json::parse(R"({
      "model_type": "bart", "vocab_size": 203, "d_model": 40, "max_position_embeddings": 200,
      "attention_dropout": 0.2, "activation_dropout": 0.1,
      "encoder_layers": 1, "encoder_attention_heads": 2, "encoder_ffn_dim": 77,
      "decoder_layers": 1, "decoder_attention_heads": 2, "decoder_ffn_dim": 77})"),
                     2, {"final_logits_bias"});
}

/// LoRA with dropout on every linear layer but the head, and on `more`, unless they are trained whole.
Tuning tune(const RandomModel& model, Objective objective, const std::vector<std::string>& whole = {},
            const std::vector<std::string>& more = {}) {
  Tuning tuning{.objective = objective, .beta = 0.02F, .whole_modules = whole, .base_dropout = true};
  for (const Module& module : list_modules(model.graph())) {
    const bool is_usual = module.kind == Module::Kind::kLinear && !module.is_head;
    if ((is_usual || std::ranges::count(more, module.name) > 0) && std::ranges::count(whole, module.name) == 0) {
      tuning.lora.push_back({module.name, 3 + tuning.lora.size() % 2 * 15, 0.5F, 0.1F * (tuning.lora.size() % 3)});
    }
  }
  return tuning;
}

std::vector<Example> make_examples(const RandomModel& model, Objective objective) {
  std::mt19937 random(2);
  const auto tokens = [&](size_t count) {
    std::vector<int32_t> drawn(count);
    for (int32_t& token : drawn) token = random() % kTrainedVocabulary;
    return drawn;
  };
  std::vector<Example> examples;
  for (const size_t length : {131, 5, 1, 66}) {
    Example example{tokens(length), tokens(length), tokens(model.has_encoder() ? 140 - length : 0), length};
    std::fill_n(example.targets.begin(), objective == Objective::kReward ? length - 1 : length / 3, Example::kNoTarget);
    examples.push_back(std::move(example));
  }
  return examples;
}

constexpr TrainingLimits kLimits{136, 136, 270, 4, 203, 400};

Plan plan_for(const RandomModel& model, const TrainingGraph& graph, uint64_t budget, size_t threads) {
  TrainingLimits limits = kLimits;
  if (!model.has_encoder()) limits.longest_source = limits.step_source_tokens = 0;
  return make_plan({.training = {{graph, limits}}, .file_bytes = model.file_bytes()}, {budget, threads, 512 * kKiB});
}

/// A trainer whose factors are all away from zero, so that every parameter has a gradient.
struct Session {
  Session(const RandomModel& model, const TrainingGraph& tuned, Plan chosen)
      : graph(tuned), plan(std::move(chosen)), runtime({.training = &graph}, plan, model.files()) {
    trainer.initialize(7);
    for (size_t index = 0; index < graph.parameters.size(); ++index) shift(index, 0.05F, 1);
  }

  static float sign(uint64_t direction, size_t element) { return mix(direction, element) % 2 == 0 ? 1 : -1; }

  void shift(size_t parameter, float distance, uint64_t direction) {
    trainer.write(parameter, Part::kValues, [&](size_t first, std::span<float> run) {
      for (size_t i = 0; i < run.size(); ++i) run[i] += distance * sign(direction, first + i);
    });
  }

  std::vector<float> read(size_t parameter, Part part) {
    std::vector<float> all;
    trainer.read(parameter, part,
                 [&](size_t, std::span<const float> run) { all.insert(all.end(), run.begin(), run.end()); });
    return all;
  }

  std::vector<float> read_all(Part part) {
    std::vector<float> all;
    for (size_t index = 0; index < graph.parameters.size(); ++index) {
      std::ranges::copy(read(index, part), std::back_inserter(all));
    }
    return all;
  }

  const TrainingGraph& graph;
  const Plan plan;
  Runtime runtime;
  Trainer trainer{runtime};
};

TrainingGraph graph_of(const RandomModel& model, const Tuning& tuning, DType operands = DType::kF32) {
  Precision precision = Precision::all(operands == DType::kI8 ? DType::kBF16 : operands);
  precision.int8 = operands == DType::kI8;
  return make_training_graph(model.graph(), tuning, precision);
}

double length_of(const std::vector<float>& values) {
  return std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0));
}

/// Along a random direction for each parameter. A term left out of a gradient shifts that by about its own length.
void expect_finite_differences(const RandomModel& model, const Tuning& tuning, float step = 1e-3F) {
  const TrainingGraph graph = graph_of(model, tuning);
  Session session(model, graph, plan_for(model, graph, kGiB, 1));
  const std::vector<Example> examples = make_examples(model, tuning.objective);
  const double loss = session.trainer.accumulate(examples, 1).sum;
  EXPECT_NEAR(session.trainer.gradient_norm() / length_of(session.read_all(Part::kGradients)), 1, 1e-5);
  for (size_t index = 0; index < graph.parameters.size(); ++index) {
    const std::vector<float> gradient = session.read(index, Part::kGradients);
    double slope = 0;
    for (size_t i = 0; i < gradient.size(); ++i) slope += gradient[i] * Session::sign(2 + index, i);
    const auto loss_after = [&](float distance) {
      session.shift(index, distance, 2 + index);
      return session.trainer.accumulate(examples, 0).sum;
    };
    const double ahead = loss_after(step);
    const double behind = loss_after(-2 * step);
    session.shift(index, step, 2 + index);
    EXPECT_GT(length_of(gradient), 0) << graph.parameters[index].name;
    EXPECT_NEAR(slope, (ahead - behind) / (2 * step), 0.01 * length_of(gradient) + 4e-8 * (loss + 10) / step)
        << graph.parameters[index].name;
  }
}

TEST(Gradients, OfADecoderWithEveryKindOfParameter) {
  const RandomModel model = decoder();
  expect_finite_differences(model, tune(model, Objective::kSft,
                                        {"model.embed_tokens", "lm_head", "model.norm", "model.layers.0.mlp.up_proj",
                                         "model.layers.0.input_layernorm"}));
  expect_finite_differences(model, tune(model, Objective::kSft, {}, {"model.embed_tokens", "lm_head"}));
}

TEST(Gradients, OfSoftCapsSlicesNormsOfHeadsAndAHeadsBias) {
  const auto check = [](const char* config, const std::vector<std::string>& whole,
                        const std::vector<std::string>& more) {
    SCOPED_TRACE(config);
    const RandomModel model = decoder(config);
    expect_finite_differences(model, tune(model, Objective::kSft, whole, more));
  };
  const char* gemma = R"({"model_type": "gemma2", "head_dim": 16, "query_pre_attn_scalar": 16,
                          "attn_logit_softcapping": 3, "final_logit_softcapping": 4})";
  check(gemma, {"lm_head", "model.layers.0.input_layernorm"}, {});
  check(gemma, {}, {"lm_head"});
  check(R"({"model_type": "qwen3", "head_dim": 16})", {"model.layers.0.self_attn.k_norm"}, {});
  check(R"({"model_type": "phi3", "partial_rotary_factor": 0.6, "resid_pdrop": 0.1})", {}, {});
  check(R"({"model_type": "phi", "partial_rotary_factor": 0.4, "attention_dropout": 0.1})", {"lm_head"}, {});
}

TEST(Gradients, OfLogitsFarEnoughApartToMoveTheSoftmaxsReference) {
  const RandomModel model = decoder("{}", 70);
  expect_finite_differences(model, {.lora = {{"model.layers.1.mlp.down_proj", 4, 1}}}, 2e-4F);
}

TEST(Gradients, OfEncoderDecodersUnderTheirOwnDropout) {
  expect_finite_differences(t5(), tune(t5(), Objective::kSft, {}, {"encoder.embed_tokens"}));
  expect_finite_differences(bart(), tune(bart(), Objective::kSft,
                                         {"model.encoder.embed_positions", "model.decoder.layernorm_embedding",
                                          "model.decoder.layers.0.fc1", "lm_head"}));
}

TEST(Gradients, OfTheObjectivesOnPairs) {
  const RandomModel model = decoder();
  expect_finite_differences(model, tune(model, Objective::kReward), 3e-3F);
  expect_finite_differences(model, tune(model, Objective::kDpo, {"model.norm"}), 3e-3F);
}

TEST(Gradients, InBf16AndInt8AreNearThoseInF32) {
  for (const RandomModel& model : {decoder(R"({"intermediate_size": 1100})"), t5()}) {
    const auto gradients_in = [&](DType operands) {
      const TrainingGraph graph = graph_of(model, tune(model, Objective::kSft, {"lm_head"}), operands);
      Session session(model, graph, plan_for(model, graph, kGiB, 2));
      session.trainer.accumulate(make_examples(model, Objective::kSft), 1);
      return session.read_all(Part::kGradients);
    };
    const std::vector<float> exact = gradients_in(DType::kF32);
    const auto error_in = [&](DType operands) {
      std::vector<float> errors = gradients_in(operands);
      std::ranges::transform(exact, errors, errors.begin(), std::minus());
      return length_of(errors) / length_of(exact);
    };
    const double in_bf16 = error_in(DType::kBF16);
    const double in_int8 = error_in(DType::kI8);
    EXPECT_TRUE(in_bf16 > 0 && in_bf16 < 0.04) << in_bf16;
    EXPECT_TRUE(in_int8 > in_bf16 && in_int8 < 0.1) << in_int8;
  }
}

TEST(Trainer, GivesTheSameBitsUnderEveryPlanAndDivisionOfAStep) {
  const RandomModel wide = decoder(R"({"vocab_size": 4001, "intermediate_size": 3500, "num_hidden_layers": 1})", 70);
  const std::vector<std::pair<RandomModel, Tuning>> jobs = {
      {wide, tune(wide, Objective::kSft, {"model.embed_tokens", "model.norm"})},
      {wide, tune(wide, Objective::kDpo, {"lm_head"})},
      {t5(), tune(t5(), Objective::kSft)}};
  for (const auto& [model, tuning] : jobs) {
    for (const DType operands : {DType::kF32, DType::kBF16, DType::kI8}) {
      const TrainingGraph graph = graph_of(model, tuning, operands);
      const std::vector<Example> examples = make_examples(model, tuning.objective);
      const auto train = [&](const Plan& plan, size_t cut) {
        Session session(model, graph, plan);
        for (const size_t step : {1, 2}) {
          session.trainer.accumulate(std::span(examples).first(cut), 0.01);
          session.trainer.accumulate(std::span(examples).subspan(cut), 0.01);
          session.trainer.update({step, 1e-2, 0.1, clipping_scale(session.trainer.gradient_norm(), 1e-3)});
        }
        std::vector<float> outcome = session.read_all(Part::kValues);
        outcome.push_back(session.trainer.evaluate(examples).sum);
        return outcome;
      };
      const Plan ample = plan_for(model, graph, kGiB, 1);
      ASSERT_EQ(ample.training->spilled_bytes(), 0U);
      const std::vector<float> expected = train(ample, 0);

      const uint64_t minimum = plan_for(model, graph, kGiB, 3).smallest.smallest_budget();
      EXPECT_THROW(plan_for(model, graph, minimum - 1, 3), BudgetError);
      ASSERT_GT(plan_for(model, graph, minimum, 3).training->regions[kSavedRegion].spilled_bytes(), 0U);
      for (const uint64_t budget : {minimum, minimum + 4 * kMiB}) {
        const Plan plan = plan_for(model, graph, budget, 3);
        EXPECT_LE(plan.ledger.peak(), budget);
        EXPECT_TRUE(train(plan, budget == minimum ? 2 : 0) == expected) << budget;
      }
    }
  }
}

TEST(Trainer, StartsDpoExactlyAtItsReference) {
  const RandomModel model = decoder();
  const TrainingGraph graph = graph_of(model, tune(model, Objective::kDpo, {"lm_head"}), DType::kBF16);
  const Plan plan = plan_for(model, graph, kGiB, 2);
  Runtime runtime({.training = &graph}, plan, model.files());
  Trainer trainer(runtime);
  trainer.initialize(1);
  EXPECT_DOUBLE_EQ(trainer.accumulate(make_examples(model, Objective::kDpo), 1).mean(), std::log(2));
}

TEST(Trainer, TakesAdamWStepsAndSparesNormsTheDecay) {
  const RandomModel model = decoder();
  const TrainingGraph graph = graph_of(model, {.lora = {{"lm_head", 2, 1}}, .whole_modules = {"model.norm"}});
  Session session(model, graph, plan_for(model, graph, kGiB, 2));
  const std::vector<float> before = session.read_all(Part::kValues);
  for (const size_t step : {1, 2}) {
    for (size_t index = 0; index < graph.parameters.size(); ++index) {
      session.trainer.write(index, Part::kGradients, [&](size_t, std::span<float> run) {
        for (float& gradient : run) gradient += step == 1 ? 4 : -2;
      });
    }
    session.trainer.update({.step = step, .rate = 0.1, .weight_decay = 0.5, .gradient_scale = 0.5});
  }
  const double second_move = 0.1 * ((0.09 * 2 - 0.1) / 0.19) / std::sqrt((0.000999 * 4 + 0.001) / 0.001999);
  const std::vector<float> after = session.read_all(Part::kValues);
  for (size_t i = 0; i < after.size(); ++i) {
    const double decay = i < after.size() - kWidth ? 0.95 : 1;
    ASSERT_NEAR(after[i], (before[i] * decay - 0.1) * decay - second_move, 1e-6) << i;
  }
}

TEST(Trainer, DropsTheStatedShareAndOnlyInTraining) {
  const RandomModel model = t5();
  const std::vector<Example> examples = make_examples(model, Objective::kSft);
  const auto losses = [&](bool base_dropout) {
    const TrainingGraph graph = graph_of(model, {.lora = {{"lm_head", 1, 1, 0.25F}}, .base_dropout = base_dropout});
    Session session(model, graph, plan_for(model, graph, kGiB, 1));
    size_t dropped = 0;
    // With one target, A's gradient is zero just where its input was dropped.
    for (uint64_t key = 0; key < 100 && !base_dropout; ++key) {
      session.trainer.accumulate(std::vector{Example{{3}, {4}, {5}, key}}, 1);
      dropped += std::ranges::count(session.read(0, Part::kGradients), 0);
      session.trainer.update({.step = 1, .rate = 0});
    }
    EXPECT_NEAR(dropped / (100.0 * kWidth), base_dropout ? 0 : 0.25, 0.02);
    return std::pair(session.trainer.accumulate(examples, 1).sum, session.trainer.evaluate(examples).sum);
  };
  const auto [with, evaluated_with] = losses(true);
  const auto [without, evaluated_without] = losses(false);
  EXPECT_NE(with, without);
  EXPECT_EQ(evaluated_with, evaluated_without);
}

/// Greedy decoding through the KV cache.
std::vector<int32_t> generate(Runtime& runtime, std::vector<int32_t> tokens, size_t length) {
  PageTable table;
  for (size_t done = 0; tokens.size() < length;) {
    table.prepare(runtime.pages(), done, tokens.size());
    const Batch batch{.sequences = {{tokens.begin() + done, tokens.end()}, {table.segment(0, done, tokens.size())}},
                      .output_rows = {static_cast<uint32_t>(tokens.size() - done - 1)}};
    const float* logits = runtime.forward(batch)[kLogits].row<float>(0);
    done = tokens.size();
    tokens.push_back(std::max_element(logits, logits + kTrainedVocabulary) - logits);
  }
  return tokens;
}

TEST(Runtime, GeneratesAndTrainsOverTheSameWeightsInOneBudget) {
  // The embedding is tied, so that its rows come from the resident head and nothing is read on demand.
  const RandomModel model = decoder(R"({"tie_word_embeddings": true, "intermediate_size": 3500})");
  const Tuning tuning = tune(model, Objective::kSft, {"model.norm"});
  const TrainingGraph training = graph_of(model, tuning);
  Graph inference = model.graph();
  keep_only_outputs(inference);
  assign_types(inference, Precision());
  add_parameters(inference, tuning);

  const std::vector<int32_t> lesson = {5, 9, 120, 33, 7, 64};
  const std::vector<int32_t> prompt(lesson.begin(), lesson.begin() + 2);
  const PlanRequest request{.inference = {{inference, {.rows = 2, .longest_sequence = 6, .typical_sequence = 6}}},
                            .training = {{training, {5, 4, 0, 1, 5}}}};
  const auto plan_within = [&](uint64_t budget) { return make_plan(request, {budget, 2, 256 * kKiB}); };
  const uint64_t smallest = plan_within(kGiB).smallest.smallest_budget();
  EXPECT_THROW(plan_within(smallest - 1), BudgetError);

  std::vector<double> last_losses;
  for (const uint64_t budget : {smallest + 64 * kMiB, smallest}) {
    const Plan plan = plan_within(budget);
    EXPECT_LE(plan.ledger.peak(), budget);
    ASSERT_EQ(plan.streams(), budget == smallest);
    ASSERT_EQ(plan.training->regions[0].spilled_bytes() > 0, budget == smallest);
    Runtime runtime({&inference, &training}, plan, model.files());
    Trainer trainer(runtime);
    trainer.initialize(1);
    EXPECT_NE(generate(runtime, prompt, lesson.size()), lesson);

    Example example{{lesson.begin(), lesson.end() - 1}, {lesson.begin() + 1, lesson.end()}};
    example.targets[0] = Example::kNoTarget;
    for (size_t step = 1; step <= 12; ++step) {
      example.key = step;
      trainer.accumulate({&example, 1}, 0.25);
      trainer.update({step, 2e-2});
    }
    EXPECT_EQ(generate(runtime, prompt, lesson.size()), lesson);
    last_losses.push_back(trainer.evaluate({&example, 1}).sum);
    if (plan.streams()) continue;
    // Every weight was read once, and so were the prompt's two embeddings, which came before the head.
    uint64_t bytes = prompt.size() * kWidth * sizeof(float);
    for (const Weight& weight : inference.weights) bytes += weight.bytes();
    EXPECT_EQ(runtime.bytes_read(), bytes);
  }
  EXPECT_EQ(last_losses[0], last_losses[1]);
}

TEST(Trainer, NamesWhatItCannotTrain) {
  const auto message = [](const Tuning& tuning) {
    try {
      graph_of(t5(), tuning);
    } catch (const InputError& error) {
      return std::string(error.what());
    }
    return std::string();
  };
  const std::string table = "encoder.block.0.layer.0.SelfAttention.relative_attention_bias";
  EXPECT_EQ(message({.whole_modules = {table}}),
            "cannot train " + table + ": pintpot has no gradient for the op RelativeBias");
  EXPECT_TRUE(message({.lora = {{"encoder.final_layer_norm", 4, 1}}}).starts_with("cannot put LoRA on encoder.final"));
  EXPECT_TRUE(message({.whole_modules = {"absent"}}).ends_with("no such module"));
}

}  // namespace
}  // namespace pintpot
