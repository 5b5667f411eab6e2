#pragma once

#include <deque>
#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "pintpot/job.h"
#include "pintpot/progress.h"
#include "runtime/memory/sequence.h"
#include "runtime/runtime.h"

namespace pintpot {

class Speculator;

struct DraftToken {
  int32_t token;
  /// How far its score is above the runner-up's.
  float margin;
  bool ends;
};

/// The receiver of some tasks' results. An error in one of its tasks does not affect other clients.
class Client {
 public:
  virtual ~Client() = default;

  /// Tasks whose clients have the same key are published in order.
  virtual const void* ordering_key() const = 0;
  /// Once true, it stays so, and its tasks are dropped.
  virtual bool has_left() const = 0;
  /// Makes it leave.
  virtual void fail(std::exception_ptr failure) = 0;
  virtual void count_reused(size_t tokens) = 0;
};

/// The work for one prompt or example: sequences to put through the model, and what to do with the results.
class Task {
 public:
  virtual ~Task() = default;

  /// The most sequences that the task has at once.
  virtual size_t width() const { return 1; }
  /// The first position whose result the task needs.
  virtual size_t first_output() const = 0;
  /// The position at which a later prompt is likeliest to diverge from this one.
  virtual size_t prefix_checkpoint() const { return first_output(); }
  /// Nothing if the task needs no result at this position; else the token to score there, or any token if it reads
  /// logits.
  virtual std::optional<int32_t> output_at(size_t /*position*/) const { return 0; }
  /// Takes the results of one pass, in order. A task continues by adding tokens, and ends by setting `finished`.
  virtual void accept(const Matrix& outputs) = 0;
  /// Passes on the results that are ready. Called only once every earlier task with the same ordering key has finished.
  virtual void publish() = 0;

  /// How many draft tokens may be added to the sequence, for accept() to verify.
  virtual size_t room_for_draft_tokens() const { return 0; }
  /// The token that the task would choose after `tokens`, if a draft's scores were the model's.
  virtual std::optional<DraftToken> choose_draft_token(std::span<float> /*scores*/,
                                                       std::span<const int32_t> /*tokens*/) const {
    return std::nullopt;
  }

  bool is_abandoned() const { return client && client->has_left(); }

  /// Tasks without one are published in order, and their errors end the run.
  std::shared_ptr<Client> client;
  std::vector<Sequence> sequences;
  bool finished = false;
  /// The task's part of the job's progress.
  size_t likely_tokens = 0;
};

struct Chosen {
  /// Nothing to end the sequence before this position.
  std::optional<int32_t> token;
  bool is_last = false;
};

/// Calls `choose(scores, tokens so far)` on the logits of each of a sequence's last computed positions. A draft token
/// stays only if it is the token chosen; otherwise it is dropped with all that follow it.
template <class Choose>
void verify_draft(Sequence& sequence, const Matrix& logits, const Choose& choose) {
  size_t length = sequence.computed - logits.rows + 1;
  for (size_t r = 0; r < logits.rows; ++r, ++length) {
    const Chosen chosen = choose(std::span(logits.row<float>(r), logits.columns),
                                 std::span<const int32_t>(sequence.tokens).first(length));
    if (!chosen.is_last && length < sequence.tokens.size() && sequence.tokens[length] == chosen.token) continue;
    sequence.tokens.resize(length);
    sequence.forget_from(length);
    if (chosen.token) sequence.tokens.push_back(*chosen.token);
    return;
  }
}

/// Runs tasks as one continuous batch: each pass takes the next token of every running sequence and as much of the
/// waiting prompts as fits, and a task that ends makes room for the next.
class Scheduler {
 public:
  Scheduler(Runtime& engine, JobSummary& summary, Weights weights = Weights::kExact)
      : engine_(engine), summary_(summary), weights_(weights) {}

  Runtime& engine() const { return engine_; }
  const InferencePlan& plan() const { return engine_.plan(); }
  void speculate_with(Speculator* speculator) { speculator_ = speculator; }
  /// Adds a sequence to the prefix cache, as its newest entry.
  void remember(Sequence sequence);

  /// Runs passes until `next` returns null and every task is published.
  /// It tells `progress` how many of the tasks' `likely_tokens` are done.
  void run(FunctionRef<std::unique_ptr<Task>()> next, Progress& progress, size_t likely_tokens);
  /// Runs one pass. Returns false if there was nothing left to do.
  bool step(FunctionRef<std::unique_ptr<Task>()> next);

  /// How many of the tasks' likely tokens are done.
  size_t progress() const;
  /// The pages that tasks hold. Any others that are in use are the prefix cache.
  size_t running_pages() const;
  bool is_idle() const { return tasks_.empty(); }
  /// Whether the last task that the scheduler was given still waits for a slot.
  bool holds_back() const { return waiting_ != nullptr; }

 private:
  void admit(FunctionRef<std::unique_ptr<Task>()> next);
  void publish();
  void make_room(size_t positions, size_t fewest_cached);
  void share_prefix(const Task& task, Sequence& sequence);
  bool add_source(Source& source, uint32_t adapter_id);
  bool add_to_batch(const Task& task, Sequence& sequence);
  void run_pass();

  Runtime& engine_;
  JobSummary& summary_;
  const Weights weights_;
  Speculator* speculator_ = nullptr;
  std::deque<std::unique_ptr<Task>> tasks_;
  /// The next task to be admitted.
  std::unique_ptr<Task> waiting_;
  /// Finished sequences whose prefixes later ones may share, the most recently used last.
  std::list<Sequence> prefix_cache_;
  Batch batch_;
  size_t published_tokens_ = 0;
};

}  // namespace pintpot
