// Checks each case of op_cases.h through the planner and the runtime: its values, its gradient, and that a row's result
// does not depend on the other rows. unit_tests runs this on the CPU, and gpu_tests on the GPU.
#include <gtest/gtest.h>

#include <numeric>

#include "graph/passes.h"
#include "op_cases.h"
#include "plan/planner.h"
#include "runtime/memory/sequence.h"
#include "runtime/trainer.h"

namespace pintpot::op_cases {
namespace {

using Tokens = std::vector<int32_t>;
using Table = std::vector<std::vector<float>>;

Tokens run_of(int32_t first, size_t count) {
  Tokens tokens(count);
  std::iota(tokens.begin(), tokens.end(), first);
  return tokens;
}

Machine machine() {
  Machine machine{4 * kGiB, 2, 512 * kKiB};
#ifdef PINTPOT_TEST_ON_GPU
  machine.gpu = {GpuSpec(0), 2 * kGiB};
#endif
  return machine;
}

class Ops : public testing::TestWithParam<Case> {
 protected:
  /// A Python test compares these names with the ops in the source.
  static void record_ops(const Graph& graph) {
    for (const Node& node : graph.nodes) RecordProperty("op_" + std::string(node.op.traits().name), 1);
  }

  Runtime::Files files() const {
    const Path path = Path(testing::TempDir()) / std::format("pintpot-ops-{}", getpid());
    File::create(path).write(0, std::as_bytes(std::span(maker_.numbers)));
    Runtime::Files files;
    files.weights.push_back(File::open(path, File::Caching::kUncached));
    std::filesystem::remove(path);
    return files;
  }

  Graph finish(Value logits) {
    output(kLogits, logits);
    return maker_.builder.finish();
  }

  static size_t source_length(const Graph& graph) {
    return std::ranges::count(graph.nodes, Rows::kSource, &Node::rows) > 0 ? kRows : 0;
  }

  Graph inference_graph(DType operands) {
    Graph graph = finish(term_);
    if (maker_.scores) score_targets(graph, *maker_.scores);
    if (maker_.rgb.empty()) keep_only_outputs(graph);
    assign_types(graph, Precision::all(operands));
    record_ops(graph);
    return graph;
  }

  /// Runs the sequences in one pass, and returns the rows of the last, which uses adapter 1.
  Table forward(const Graph& graph, const std::vector<Tokens>& sequences) const {
    const size_t source = source_length(graph);
    const InferenceLimits limits{.rows = 2 * kRows,
                                 .source_rows = 2 * source,
                                 .sequences = 2,
                                 .fewest_sequences = 2,
                                 .longest_sequence = kRows,
                                 .typical_sequence = kRows,
                                 .longest_source = source,
                                 .typical_source = source,
                                 .outputs_every_row = true,
                                 .fewest_rows = 2 * kRows,
                                 .other_rows = count_pixels(kImage)};
    const Plan plan = make_plan({.inference = {{graph, limits}}}, machine());
    Runtime runtime({&graph}, plan, files());
    Batch batch{.image = {maker_.rgb.data(), kImage, &maker_.levels}};
    std::vector<PageTable> tables(sequences.size());
    std::vector<Source> sources(sequences.size(), {run_of(0, source)});
    for (size_t i = 0; i < sequences.size(); ++i) {
      PackedTokens& packed = batch.sequences;
      const size_t first_row = packed.tokens.size();
      tables[i].prepare(runtime.pages(), 0, sequences[i].size());
      packed.segments.push_back(tables[i].segment(first_row, 0, sequences[i].size()));
      packed.segments.back().adapter_id = i + 1 == sequences.size() ? 1 : 0;
      if (source > 0) {
        sources[i].add_to(batch.sources, runtime.pages());
        packed.source_views.push_back({first_row, sequences[i].size(), 0, sources[i].cache.pages(), source});
      }
      for (const int32_t token : sequences[i]) {
        batch.output_rows.push_back(packed.tokens.size());
        batch.targets.push_back(target_of(token));
        packed.tokens.push_back(token);
      }
    }
    const Matrix y = runtime.forward(batch).only();
    Table rows;
    for (size_t r = maker_.rgb.empty() ? y.rows - sequences.back().size() : 0; r < y.rows; ++r) {
      rows.emplace_back(y.row<float>(r), y.row<float>(r) + y.columns);
    }
    return rows;
  }

  void expect_formula(DType operands, double tolerance) {
    const Table rows = forward(inference_graph(operands), {run_of(0, kRows)});
    ASSERT_GT(rows.size(), 10);
    for (size_t r = 0; r < rows.size(); ++r) {
      for (size_t c = 0; c < rows[r].size(); ++c) {
        const double expected = term_.at(r, c);
        ASSERT_NEAR(rows[r][c], expected, tolerance * (1 + std::abs(expected))) << "row " << r << ", column " << c;
      }
    }
  }

  static DType narrow_type() { return machine().gpu && !machine().gpu->spec.has_bf16() ? DType::kF16 : DType::kBF16; }

  Maker maker_;
  const Term term_ = GetParam().build(maker_);
};

TEST_P(Ops, FollowsItsFormulaInF32) { expect_formula(DType::kF32, 2e-5); }

TEST_P(Ops, FollowsItsFormulaIn16Bits) { expect_formula(narrow_type(), 0.04); }

TEST_P(Ops, GivesARowTheSameBitsAmongAnyOthers) {
  const Graph graph = inference_graph(narrow_type());
  const Table alone = forward(graph, {run_of(0, kRows)});
  EXPECT_TRUE(forward(graph, {run_of(9, 13), run_of(0, kRows)}) == alone);
  EXPECT_TRUE(forward(graph, {run_of(0, 1)}).front() == alone.front());
}

/// A random head turns the result into a loss. Each parameter moves along a random direction, where a term that is
/// missing from its gradient would change the slope by about that term's length.
TEST_P(Ops, HasTheGradientOfFiniteDifferences) {
  const Tuning& tuning = maker_.tuning;
  if (tuning.whole_modules.empty() && tuning.lora.empty() && tuning.token_rows.empty()) GTEST_SKIP();
  const Graph forward = finish(maker_.scores ? term_ : maker_.linear_of(term_, "lm_head", kRows));
  const TrainingGraph graph = make_training_graph(forward, tuning, Precision());
  record_ops(graph.training);
  const size_t source = source_length(forward);
  const Plan plan = make_plan({.training = {{graph, {kRows, kRows, source, 2, 2 * kRows, 2 * source}}}}, machine());
  Runtime runtime({.training = &graph}, plan, files());
  Trainer trainer(runtime);
  trainer.initialize(1);

  std::vector<Example> examples = {{run_of(9, 13), {}, run_of(5, source / 2), 1},
                                   {run_of(0, kRows), {}, run_of(0, source), 2}};
  for (Example& example : examples) {
    for (const int32_t token : example.tokens)
      example.targets.push_back(token % 5 == 4 ? Example::kNoTarget : static_cast<int32_t>(target_of(token)));
  }
  const auto sign = [](size_t direction, size_t element) { return mix(direction, element) % 2 == 0 ? 1.0F : -1.0F; };
  const auto shift = [&](size_t parameter, float distance, size_t direction) {
    trainer.write(parameter, Part::kValues, [&](size_t first, std::span<float> run) {
      for (size_t i = 0; i < run.size(); ++i) run[i] += distance * sign(direction, first + i);
    });
  };
  // LoRA's B starts at zero, which would leave A no gradient.
  for (size_t index = 0; index < graph.parameters.size(); ++index) shift(index, 0.05F, 0);
  trainer.accumulate(examples, 1);
  for (size_t index = 0; index < graph.parameters.size(); ++index) {
    constexpr float kStep = 2e-3F;
    double slope = 0, squares = 0;
    trainer.read(index, Part::kGradients, [&](size_t first, std::span<const float> run) {
      slope += sum(run.size(), [&](size_t i) { return run[i] * sign(index + 1, first + i); });
      squares += sum(run.size(), [&](size_t i) { return run[i] * run[i]; });
    });
    shift(index, kStep, index + 1);
    const double ahead = trainer.accumulate(examples, 0).sum;
    shift(index, -2 * kStep, index + 1);
    const double behind = trainer.accumulate(examples, 0).sum;
    shift(index, kStep, index + 1);
    EXPECT_GT(squares, 0) << graph.parameters[index].name;
    EXPECT_NEAR(slope, (ahead - behind) / (2 * kStep), 0.02 * std::sqrt(squares)) << graph.parameters[index].name;
  }
}

INSTANTIATE_TEST_SUITE_P(, Ops, testing::ValuesIn(kCases), testing::PrintToStringParamName());

}  // namespace
}  // namespace pintpot::op_cases
