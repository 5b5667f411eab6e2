#pragma once

#include <deque>
#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "pintpot/job.h"
#include "pintpot/progress.h"
#include "runtime/engine.h"
#include "runtime/memory/sequence.h"

namespace pintpot {

class Speculator;

struct Guess {
  int32_t token;
  /// Over the runner-up.
  float lead;
  bool ends;
};

/// Whom some of a session's tasks work for. No client waits for another's results, or suffers from its errors.
class Client {
 public:
  virtual ~Client() = default;

  /// Once true, it stays so, and its tasks are dropped.
  virtual bool has_left() const = 0;
  /// Makes it leave.
  virtual void fail(std::exception_ptr failure) = 0;
  virtual void count_reused(size_t tokens) = 0;
};

/// One row's work: sequences to put through the model, and what to do with the results.
class Task {
 public:
  virtual ~Task() = default;

  /// The most sequences that it has at once.
  virtual size_t width() const { return 1; }
  /// The first position whose result it wants.
  virtual size_t first_output() const = 0;
  /// Where the next row or turn is likeliest to part from it.
  virtual size_t prefix_checkpoint() const { return first_output(); }
  /// Whether it wants the result at a later position too, and if it scores, of which token.
  virtual std::optional<int32_t> output_at(size_t /*position*/) const { return 0; }
  /// Takes the results of one pass, in order. It goes on by adding tokens, and ends by setting `finished`.
  virtual void accept(const Matrix& outputs) = 0;
  /// Hands on what is ready. Called only once every earlier task of its client has been published whole.
  virtual void publish() = 0;

  /// How many guesses may be added to its sequence, for accept() to keep or take back.
  virtual size_t room_for_draft_tokens() const { return 0; }
  /// What it would choose after `tokens`, if a draft's scores were the model's.
  virtual std::optional<Guess> guess(std::span<float> /*scores*/, std::span<const int32_t> /*tokens*/) const {
    return std::nullopt;
  }

  bool is_abandoned() const { return client && client->has_left(); }

  /// Null in a job, whose tasks all have one.
  std::shared_ptr<Client> client;
  std::vector<Sequence> sequences;
  bool finished = false;
  /// Its share of the job's progress.
  size_t likely_tokens = 0;
};

/// Runs tasks as one continuous batch: each pass takes the next token of every running sequence and as much of the
/// waiting prompts as fits, and a task that ends makes room for the next.
class Scheduler {
 public:
  Scheduler(Engine& engine, JobSummary& summary, Weights weights = Weights::kExact)
      : engine_(engine), summary_(summary), weights_(weights) {}

  Engine& engine() const { return engine_; }
  const Plan& plan() const { return engine_.plan(); }
  void speculate_with(Speculator* speculator) { speculator_ = speculator; }
  /// As if it had been the last to finish.
  void remember(Sequence sequence);

  /// Until `next` gives null and all is published. `after_pass` may throw to stop it.
  void run(FunctionRef<std::unique_ptr<Task>()> next, FunctionRef<void()> after_pass);
  /// The same, telling `progress` how many of the tasks' `likely_tokens` are done.
  void run(FunctionRef<std::unique_ptr<Task>()> next, Progress& progress, size_t likely_tokens);
  /// One pass of that, for a caller with a loop of its own. False if there was nothing left to do.
  bool step(FunctionRef<std::unique_ptr<Task>()> next);

  /// How many of the tasks' likely tokens are done with.
  size_t progress() const;
  /// The pages that tasks hold. Any others that are in use are the prefix cache.
  size_t running_pages() const;
  bool is_idle() const { return tasks_.empty(); }
  /// Whether the last task that it was given still waits for room.
  bool holds_back() const { return waiting_ != nullptr; }

 private:
  void admit(FunctionRef<std::unique_ptr<Task>()> next);
  void publish();
  void make_room(size_t positions, size_t fewest_remembered);
  void share_prefix(const Task& task, Sequence& sequence);
  bool add_source(Source& source, uint32_t adapter_id);
  bool add_to_batch(const Task& task, Sequence& sequence);
  void run_pass();

  Engine& engine_;
  JobSummary& summary_;
  const Weights weights_;
  Speculator* speculator_ = nullptr;
  std::deque<std::unique_ptr<Task>> tasks_;
  /// The next to be admitted.
  std::unique_ptr<Task> waiting_;
  /// The prefix cache: finished sequences that later ones may start like, the most recently useful last.
  std::list<Sequence> remembered_;
  Batch batch_;
  size_t published_tokens_ = 0;
};

}  // namespace pintpot
