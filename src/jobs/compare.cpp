// Two models score the same tokens side by side. Each has its own engine, within one budget, and the reference
// runs a pass whenever the other has used up its logits, so no logits are copied or stored.
#include <algorithm>
#include <cmath>
#include <deque>

#include "backends/cpu/divergence.h"
#include "backends/cpu/training/rowwise_gradients.h"
#include "jobs/example_spool.h"
#include "jobs/example_task.h"
#include "jobs/ranks/spread_rows.h"
#include "pintpot/model.h"
#include "setup/planned_model.h"

namespace pintpot {
namespace {

using Logits = std::span<float>;

/// One of the two models, which gives the logits at every target of the examples that it is given.
struct Side {
  Side(ModelFiles& files, const InferenceOptions& inference, const Resources& resources)
      : model(files, inference, resources, PlannedModel::Output::kEveryLogit), examples(model.resources()) {}

  void add(const Row& row, const EncodedRow& example) {
    model.check_length(row, example.length, 0);
    examples.add(example);
  }

  /// Completes `work`, and returns what this side holds.
  Ledger end_rows(const RowSizes& largest) {
    work = model.with_unread(examples.finish(summary), largest);
    Ledger reserved;
    reserved.reserve("token spool", TokenSpool::kBytes);
    return reserved;
  }

  PlannedModel model;
  ExampleSpool examples;
  Workload work;
  JobSummary summary;
};

class ReferenceTask final : public ExampleTask {
 public:
  ReferenceTask(EncodedRow example, std::deque<Logits>& unused) : ExampleTask(std::move(example)), unused_(unused) {}
  void publish() override {}

 private:
  void take(Logits logits, TokenId /*target*/) override { unused_.push_back(logits); }

  std::deque<Logits>& unused_;
};

/// The reference's logits, a target at a time. A scheduler takes prompts in order, so both sides agree on which is
/// next.
class ReferenceLogits {
 public:
  ReferenceLogits(Side& side, Scheduler& scheduler) : side_(side), scheduler_(scheduler) {}

  Logits next() {
    while (unused_.empty()) {
      if (!scheduler_.step([&] { return side_.examples.next_task<ReferenceTask>(unused_); })) {
        throw Error("the two models disagree on the number of tokens to score");
      }
    }
    const Logits logits = unused_.front();
    unused_.pop_front();
    return logits;
  }

 private:
  Side& side_;
  Scheduler& scheduler_;
  std::deque<Logits> unused_;
};

struct Tally {
  void add(const Tally& other) {
    tokens += other.tokens;
    agreements += other.agreements;
    logprob += other.logprob;
    divergence += other.divergence;
  }

  std::optional<Divergence> mean() const {
    if (tokens == 0) return std::nullopt;
    return Divergence{divergence / tokens, static_cast<double>(agreements) / tokens};
  }

  size_t tokens = 0;
  size_t agreements = 0;
  double logprob = 0;
  double divergence = 0;
};

class CompareTask final : public ExampleTask {
 public:
  CompareTask(EncodedRow example, ReferenceLogits& reference, Tally& total, const ComparisonListener& listener)
      : ExampleTask(std::move(example)), reference_(reference), total_(total), listener_(listener) {}

  void publish() override {
    if (!finished) return;
    total_.add(tally_);
    listener_(logprobs_, tally_.mean());
  }

 private:
  void take(Logits ours, TokenId target) override {
    const Logits theirs = reference_.next();
    const size_t our_best = cpu::find_largest(ours);
    const size_t their_best = cpu::find_largest(theirs);
    const float logprob = cpu::log_probability(ours, target);
    cpu::log_softmax(ours);
    cpu::log_softmax(theirs);
    const double divergence = cpu::kl_divergence(theirs, ours);
    if (our_best == ours.size() || their_best == theirs.size() || !std::isfinite(divergence)) {
      throw Error("a logit is not finite: the weights are damaged");
    }
    logprobs_.push_back(logprob);
    // Rounding can take a tiny divergence below zero.
    tally_.add({1, our_best == their_best ? 1U : 0U, logprobs_.back(), std::max(divergence, 0.0)});
  }

  ReferenceLogits& reference_;
  Tally& total_;
  const ComparisonListener& listener_;
  Tally tally_;
  std::vector<float> logprobs_;
};

class CompareJob final : public Job {
 public:
  CompareJob(ModelFiles& files, ModelFiles& other, RowSource& rows, const InferenceOptions& inference,
             const Resources& resources, ComparisonListener listener)
      : subject_(files, inference, resources),
        reference_(other, {.max_context = inference.max_context}, resources.alone()),
        listener_(std::move(listener)) {
    naming("--against", [&] { subject_.model.require_same_vocabulary(reference_.model, false); });
    const RowSizes largest = read_rows(rows);
    Ledger ours = subject_.end_rows(largest);
    subject_.model.encoder().reserve(ours, largest);
    const Ledger theirs = reference_.end_rows(largest);
    subject_.model.fit(subject_.work, ours, {{reference_.model, reference_.work, theirs, "other"}});
  }

  JobPlan plan() const override { return subject_.model.plan(); }

  JobSummary run() override {
    Tally total;
    JobSummary& summary = subject_.summary;
    reference_.model.run(reference_.summary, [&](Runtime& reference_engine) {
      Scheduler reference_scheduler(reference_engine, reference_.summary);
      ReferenceLogits logits(reference_, reference_scheduler);
      subject_.model.run(summary, [&](Runtime& engine) {
        Scheduler(engine, summary)
            .run([&] { return subject_.examples.next_task<CompareTask>(logits, total, listener_); },
                 subject_.model.files().progress(), subject_.work.likely_tokens());
      });
    });
    summary.passes += reference_.summary.passes;
    summary.read_bytes += reference_.summary.read_bytes;
    summary.divergence = total.mean();
    if (total.tokens > 0) summary.perplexity = std::exp(-total.logprob / total.tokens);
    return summary;
  }

 private:
  /// Both get the tokens of the model's own tokenizer and template.
  RowSizes read_rows(RowSource& rows) {
    Resources beside_reference = subject_.model.resources();
    reference_.model.files().reserve(beside_reference.reserved);
    beside_reference.reserved.reserve("token spool", TokenSpool::kBytes);
    return subject_.model.encoder().read_all(rows, beside_reference, [&](const Row& row) {
      for (const Row* one = &row; one != nullptr; one = one->rejected.get()) {
        const EncodedRow example = subject_.model.encoder().example(*one);
        subject_.add(row, example);
        naming("--against", [&] { reference_.add(row, example); });
      }
    });
  }

  Side subject_;
  Side reference_;
  ComparisonListener listener_;
};

}  // namespace

std::unique_ptr<Job> Model::score_against(Model& other, RowSource& rows, const InferenceOptions& inference,
                                          const ResourceOptions& resources, ComparisonListener listener) {
  files_->text().lend_templates(rows, inference, true);
  const auto make = [&](RowSource& own_rows, const Resources& own, ComparisonListener compared) {
    return std::make_unique<CompareJob>(*files_, *other.files_, own_rows, inference, own, std::move(compared));
  };
  return spread_comparisons(*files_, *other.files_, rows, inference, resources, std::move(listener), make);
}

}  // namespace pintpot
