// The recurrent layers' state on the engine, in a random Qwen3.5, against the same tokens in one pass.
#include <gtest/gtest.h>
#include <unistd.h>

#include <random>

#include "graph/passes.h"
#include "models/family.h"
#include "plan/planner.h"
#include "runtime/memory/sequence.h"
#include "runtime/runtime.h"
#include "util/json.h"

namespace pintpot {
namespace {

constexpr size_t kVocabulary = 50;
constexpr size_t kLongest = 300;
constexpr size_t kMostUncommitted = 64;

using Logits = std::vector<std::vector<float>>;

/// The parameter is the share of the states that is resident.
class Recurrent : public testing::TestWithParam<double> {
 protected:
  Recurrent() {
    describe();
    std::vector<float> weights(bytes_ / sizeof(float));
    for (float& weight : weights) weight = std::normal_distribution<float>(0, 0.3F)(random_);
    // Slow decay, so that a mistake is not soon forgotten.
    for (const auto& [name, tensor] : tensors_) {
      if (name.ends_with("A_log")) std::fill_n(&weights[tensor.offset / sizeof(float)], tensor.shape[0], -5.0F);
    }
    const File file = File::temporary(testing::TempDir());
    file.write(0, std::as_bytes(std::span(weights)));
    std::vector<File> files;
    files.push_back(file.reopen(File::Caching::kCached));

    const InferenceLimits limits{.rows = kLongest,
                                 .sequences = 4,
                                 .longest_sequence = kLongest,
                                 .outputs_every_row = true,
                                 .most_uncommitted = kMostUncommitted};
    plan_ = make_plan({.inference = {{graph_, limits}}, .file_bytes = round_up(bytes_, kIoAlignment)},
                      {kGiB, 2, 256 * kKiB});
    plan_.inference->cache.states.resident_bytes = GetParam() * plan_.inference->cache.states.all_bytes();
    engine_.emplace(Runtime::Graphs{&graph_}, plan_,
                    Runtime::Files{std::move(files), File::temporary(testing::TempDir(), File::Caching::kUncached)});
  }

  size_t below(size_t limit) { return random_() % limit; }

  void extend(Sequence& sequence, size_t count) {
    for (size_t i = 0; i < count; ++i) sequence.tokens.push_back(below(kVocabulary));
  }

  /// Puts the sequence's new tokens in the next pass.
  void add(Sequence& sequence, size_t committed = SIZE_MAX, size_t prefix_checkpoint = 0) {
    PackedTokens& rows = batch_.sequences;
    const size_t first = std::exchange(sequence.computed, sequence.tokens.size());
    sequence.cache.prepare(engine_->pages(), first, sequence.computed, prefix_checkpoint);
    rows.segments.push_back(sequence.cache.segment(rows.tokens.size(), first, sequence.computed));
    rows.segments.back().committed = committed;
    for (const int32_t token : std::span(sequence.tokens).subspan(first)) {
      batch_.output_rows.push_back(rows.tokens.size());
      rows.tokens.push_back(token);
    }
  }

  Logits pass() {
    const Matrix out = engine_->forward(std::exchange(batch_, {}))[kLogits];
    Logits logits;
    for (size_t r = 0; r < out.rows; ++r) logits.emplace_back(out.row<float>(r), out.row<float>(r) + out.columns);
    return logits;
  }

  /// For each sequence in turn, its last rows as one pass over all its tokens gives them.
  Logits from_the_start(std::initializer_list<std::pair<const Sequence*, size_t>> last_rows) {
    Logits all;
    for (const auto& [sequence, count] : last_rows) {
      Sequence fresh{sequence->tokens};
      add(fresh);
      const Logits logits = pass();
      all.insert(all.end(), logits.end() - count, logits.end());
    }
    return all;
  }

 private:
  void describe() {
    constexpr size_t kWidth = 16;
    constexpr size_t kHeads = 4;
    constexpr size_t kValues = kHeads * 72;
    constexpr size_t kChannels = 2 * 2 * 12 + kValues;
    const auto add = [&](const std::string& name, const Shape& shape) {
      tensors_["model." + name] = {DType::kF32, shape, 0, bytes_, element_count(shape) * sizeof(float)};
      bytes_ += element_count(shape) * sizeof(float);
    };
    add("embed_tokens.weight", {kVocabulary, kWidth});
    add("norm.weight", {kWidth});
    for (const std::string layer : {"layers.0.", "layers.1.", "layers.2."}) {
      for (const char* name : {"input", "post_attention"}) add(layer + name + "_layernorm.weight", {kWidth});
      for (const char* name : {"mlp.gate", "mlp.up", "mlp.down"}) add(layer + name + "_proj.weight", {kWidth, kWidth});
    }
    for (const std::string module : {"layers.0.linear_attn.", "layers.2.linear_attn."}) {
      add(module + "in_proj_qkv.weight", {kChannels, kWidth});
      add(module + "in_proj_z.weight", {kValues, kWidth});
      for (const char* name : {"in_proj_a.weight", "in_proj_b.weight"}) add(module + name, {kHeads, kWidth});
      for (const char* name : {"A_log", "dt_bias"}) add(module + name, {kHeads});
      add(module + "conv1d.weight", {kChannels, 1, 4});
      add(module + "norm.weight", {kValues / kHeads});
      add(module + "out_proj.weight", {kWidth, kValues});
    }
    const std::string attention = "layers.1.self_attn.";
    add(attention + "q_proj.weight", {2 * kWidth, kWidth});
    for (const char name : {'k', 'v', 'o'}) add(attention + name + "_proj.weight", {kWidth, kWidth});
    for (const char name : {'q', 'k'}) add(attention + name + "_norm.weight", {kWidth});

    const Config config(Json::parse(R"({
        "model_type": "qwen3_5_text", "vocab_size": 50, "hidden_size": 16, "intermediate_size": 16, "head_dim": 16,
        "num_hidden_layers": 3, "full_attention_interval": 2, "num_attention_heads": 1, "num_key_value_heads": 1,
        "linear_num_key_heads": 2, "linear_key_head_dim": 12, "linear_num_value_heads": 4,
        "linear_value_head_dim": 72, "tie_word_embeddings": true})"),
                        "test");
    graph_ = find_family(config).describe(config, tensors_, "test").graph;
    keep_only_outputs(graph_);
    assign_types(graph_, Precision());
  }

  std::mt19937 random_{1};
  TensorMap tensors_;
  uint64_t bytes_ = 0;
  Graph graph_;
  Plan plan_{};
  std::optional<Runtime> engine_;
  Batch batch_;
};

TEST_P(Recurrent, GivesTheSameBitsHoweverSequencesAreCutAndPacked) {
  Sequence a;
  Sequence b;
  for (const size_t rows : {1, 1, 1, 2, 3, 70, 1, 140, 17}) {
    const size_t others = 1 + below(20);
    extend(a, rows);
    extend(b, others);
    add(a);
    add(b);
    const Logits together = pass();
    ASSERT_EQ(together, from_the_start({{&a, rows}, {&b, others}})) << a.computed;
  }
}

TEST_P(Recurrent, UncommittedPositionsCanBeTakenBack) {
  Sequence sequence;
  for (size_t committed = 0, round = 0; committed + kMostUncommitted < kLongest; ++round) {
    // Runs of single rows as a draft makes them, and longer passes, some to the very limit.
    if (const size_t room = committed + kMostUncommitted - sequence.computed; room > 0) {
      const size_t rows = round % 16 == 5 ? room : (round % 4 < 3 ? 1 : 1 + below(room));
      extend(sequence, rows);
      add(sequence, committed);
      const Logits logits = pass();
      ASSERT_EQ(logits, from_the_start({{&sequence, rows}})) << round;
    }
    if (below(3) > 0) continue;
    sequence.computed = committed + below(sequence.computed - committed + 1);
    sequence.tokens.resize(sequence.computed);
    sequence.cache.truncate(sequence.computed);
    // A pass may settle earlier rows, or some of its own as well.
    if (below(2) == 0) committed += below(sequence.computed - committed + 3);
    extend(sequence, committed - std::min(committed, sequence.computed));
    if (sequence.tokens.size() == sequence.computed || committed + kMostUncommitted >= kLongest) continue;
    extend(sequence, 2);
    add(sequence, committed);
    pass();
  }
}

TEST_P(Recurrent, RefusesToTakeBackWhatIsCommittedOrToLogTooMuch) {
  Sequence sequence;
  extend(sequence, 10);
  add(sequence, 8);
  pass();
  sequence.cache.truncate(sequence.computed = 7);
  add(sequence, 8);
  EXPECT_THROW(pass(), std::logic_error);

  Sequence other;
  extend(other, kMostUncommitted + 1);
  add(other, 0);
  EXPECT_THROW(pass(), std::logic_error);
}

TEST_P(Recurrent, CopiesGoTheirOwnWays) {
  std::vector<Sequence> beams(1);
  extend(beams[0], 21);
  add(beams[0]);
  pass();
  for (size_t step = 0; step < 12; ++step) {
    beams = {beams[below(beams.size())], beams[below(beams.size())], beams[below(beams.size())]};
    for (Sequence& beam : beams) {
      extend(beam, 1);
      add(beam);
    }
    const Logits logits = pass();
    ASSERT_EQ(logits, from_the_start({{&beams.at(0), 1}, {&beams.at(1), 1}, {&beams.at(2), 1}})) << step;
  }
}

TEST_P(Recurrent, OthersGoOnFromSnapshotsInTheSamePass) {
  Sequence first;
  extend(first, 110);
  first.cache.expect_fork(50, 109);
  add(first, SIZE_MAX, 109);
  EXPECT_EQ(first.cache.last_resumable(47), 0U);
  const auto branch = [&](size_t common, size_t expected) {
    const size_t position = first.cache.last_resumable(common);
    EXPECT_EQ(position, expected);
    Sequence other{.tokens = {first.tokens.begin(), first.tokens.begin() + position},
                   .computed = position,
                   .cache = first.cache.resumed_at(position)};
    extend(other, 5);
    return other;
  };
  Sequence early = branch(95, 48);
  Sequence late = branch(110, 96);
  add(early);
  add(late);
  const Logits logits = pass();
  EXPECT_EQ(logits, from_the_start({{&first, 110}, {&early, 5}, {&late, 5}}));
}

INSTANTIATE_TEST_SUITE_P(ResidentShare, Recurrent, testing::Values(1.0, 0.13, 0.0));

}  // namespace
}  // namespace pintpot
