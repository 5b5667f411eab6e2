// The planner and the runtime together, on a random Llama, where the sanitizers can see them.
#include "runtime/runtime.h"

#include <gtest/gtest.h>

#include <fstream>
#include <random>

#include "backends/cpu/rowwise.h"
#include "graph/passes.h"
#include "models/family.h"
#include "plan/planner.h"
#include "runtime/memory/sequence.h"
#include "util/json.h"

namespace pintpot {
namespace {

struct Sizes {
  size_t vocabulary, width, inner, layers, heads;
};

class Llama {
 public:
  explicit Llama(const Sizes& s) {
    std::filesystem::create_directories(folder_);
    std::ofstream(folder_ / "config.json")
        << Json{{"model_type", "llama"},        {"vocab_size", s.vocabulary},    {"hidden_size", s.width},
                {"intermediate_size", s.inner}, {"num_hidden_layers", s.layers}, {"num_attention_heads", s.heads}};
    add("model.embed_tokens", {s.vocabulary, s.width});
    add("lm_head", {s.vocabulary, s.width});
    add("model.norm", {s.width});
    for (size_t i = 0; i < s.layers; ++i) {
      const std::string layer = std::format("model.layers.{}.", i);
      for (const char* name : {"input_layernorm", "post_attention_layernorm"}) add(layer + name, {s.width});
      for (const char name : {'q', 'k', 'v', 'o'}) add(layer + "self_attn." + name + "_proj", {s.width, s.width});
      for (const char* name : {"mlp.gate_proj", "mlp.up_proj"}) add(layer + name, {s.inner, s.width});
      add(layer + "mlp.down_proj", {s.width, s.inner});
    }
    const Config config(folder_ / "config.json");
    graph = find_family(config).describe(config, tensors_, "test").graph;
    score_targets(graph);
    keep_only_outputs(graph);
    assign_types(graph, Precision::all(DType::kBF16));
  }
  ~Llama() { std::filesystem::remove_all(folder_); }

  Plan plan(uint64_t budget, size_t threads, size_t tokens) const {
    const InferenceLimits limits{
        .rows = tokens, .longest_sequence = tokens, .typical_sequence = tokens, .outputs_every_row = true};
    return make_plan({.inference = {{graph, limits}}, .file_bytes = round_up(bytes_, kIoAlignment)},
                     {budget, threads, 256 * kKiB});
  }

  uint64_t minimum(size_t threads, size_t tokens) const {
    return plan(1024 * kGiB, threads, tokens).smallest.smallest_budget();
  }

  void write_weights() const {
    std::mt19937 random(1);
    std::vector<uint16_t> bits(bytes_ / 2 + 1);
    for (uint16_t& value : bits) value = 0x3c00 | (random() & 0x81ff);
    File::create(folder_ / "weights").write(kFirstOffset, std::as_bytes(std::span(bits)).first(bytes_ - kFirstOffset));
  }

  /// The log-probability of token 1 at every 50th position, so that some passes want no result.
  std::vector<float> score(const Plan& plan, size_t tokens) const {
    std::vector<File> files;
    files.push_back(File::open(folder_ / "weights", File::Caching::kUncached));
    Runtime engine({&graph}, plan, {std::move(files), File::temporary(folder_, File::Caching::kUncached)});
    PageTable table;
    std::vector<float> results;
    for (size_t first = 0; first < tokens; first += plan.inference->rows.all) {
      const size_t rows = std::min(plan.inference->rows.all, tokens - first);
      table.prepare(engine.pages(), first, first + rows);
      Batch batch{.sequences = {.segments = {{0, rows, first, table.pages()}}}};
      for (size_t row = 0; row < rows; ++row) {
        batch.sequences.tokens.push_back((first + row) * 7 % 100);
        if ((first + row) % 50 == 49) batch.output_rows.push_back(row);
      }
      batch.targets.assign(batch.output_rows.size(), 1);
      const Matrix out = engine.forward(batch)[kLogProbabilities];
      for (size_t row = 0; row < out.rows; ++row) results.push_back(*out.row<float>(row));
    }
    return results;
  }

  Graph graph;

 private:
  static constexpr uint64_t kFirstOffset = 13;

  void add(const std::string& module, const Shape& shape) {
    const uint64_t bytes = 2 * shape[0] * (shape.size() > 1 ? shape[1] : 1);
    tensors_[module + ".weight"] = {DType::kBF16, shape, 0, bytes_, bytes};
    bytes_ += bytes;
  }

  const Path folder_ = Path(testing::TempDir()) / std::format("pintpot-engine-{}", getpid());
  TensorMap tensors_;
  uint64_t bytes_ = kFirstOffset;
};

TEST(Planner, StaysInEveryBudgetAndStreamsLessWithMore) {
  const Llama model({128256, 4096, 14336, 32, 32});
  const uint64_t minimum = model.minimum(8, 4096);
  EXPECT_LT(minimum, 16 * kMiB);
  EXPECT_THROW(model.plan(minimum - 1, 8, 4096), BudgetError);
  uint64_t streamed = UINT64_MAX;
  for (uint64_t budget = minimum; budget < 64 * kGiB; budget *= 2) {
    const Plan plan = model.plan(budget, 8, 4096);
    EXPECT_LE(plan.ledger.peak(), budget);
    EXPECT_EQ(plan.smallest.smallest_budget(), minimum);
    // Working space and the probable pages, 2 GiB here, come before weights.
    if (budget < 4 * kGiB) continue;
    EXPECT_TRUE(plan.weights.streamed_bytes + budget / 4 < streamed || plan.weights.streamed_bytes == 0) << budget;
    streamed = plan.weights.streamed_bytes;
  }
  EXPECT_EQ(streamed, 0U);
}

TEST(Planner, TakesNoWorkingSpaceAwayWithMore) {
  const Llama model({49152, 960, 2560, 4, 15});
  const uint64_t minimum = model.minimum(2, 2000);
  Plan less = model.plan(minimum, 2, 2000);
  for (uint64_t spare = 256 * kKiB; spare < 48 * kMiB; spare += spare / 8) {
    const Plan more = model.plan(minimum + spare, 2, 2000);
    EXPECT_GE(more.inference->rows.all, less.inference->rows.all) << spare;
    EXPECT_GE(more.weights.ring_slots, less.weights.ring_slots) << spare;
    EXPECT_GE(more.scratch_bytes_each, less.scratch_bytes_each) << spare;
    less = more;
  }
}

TEST(Planner, SpreadsResidentWeightsAlongThePass) {
  const Llama model({32000, 4096, 11008, 32, 32});
  const Plan plan = model.plan(4 * kGiB, 2, 16);
  std::vector<double> layers(32);
  for (size_t id = 0; id < model.graph.weights.size(); ++id) {
    const Weight& weight = model.graph.weights[id];
    if (!weight.name.starts_with("model.layers.")) continue;
    layers[std::stoi(weight.name.substr(13))] += plan.weights.homes[id].resident_fraction(weight) * weight.bytes();
  }
  EXPECT_GT(std::ranges::min(layers), 0.75 * std::ranges::max(layers));
  EXPECT_GT(plan.weights.resident_bytes, 3.9 * kGiB);
}

TEST(Runtime, GivesTheSameBitsStreamedSpilledResidentAndMapped) {
  constexpr size_t kTokens = 150;
  const Llama model({3000, 120, 2500, 2, 3});
  model.write_weights();
  const Plan ample = model.plan(kGiB, 1, kTokens);
  ASSERT_TRUE(ample.weights.mapped);
  const std::vector<float> expected = model.score(ample, kTokens);
  ASSERT_EQ(expected.size(), 3U);
  ASSERT_NE(expected[0], expected[1]);

  Plan smallest = model.plan(model.minimum(2, kTokens), 2, kTokens);
  ASSERT_GT(smallest.weights.streamed_bytes, 0U);
  smallest.inference->cache.resident_pages = 1;
  smallest.inference->cache.frames = kBlockPages;
  EXPECT_EQ(model.score(smallest, kTokens), expected);

  Plan copied = ample;
  copied.weights.mapped = false;
  copied.weights.resident_bytes *= 2;
  EXPECT_EQ(model.score(copied, kTokens), expected);
}

}  // namespace
}  // namespace pintpot
