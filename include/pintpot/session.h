#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "pintpot/model.h"

namespace pintpot {

/// A session has no room for another request just now.
class BusyError : public Error {
 public:
  using Error::Error;
};

/// Thrown from an Interruptible's poll while Model::chat() answers, it ends only that answer. The text so far stays in
/// the conversation, and the listener hears no on_answer().
struct AnswerStopped {};

struct SessionOptions {
  /// Adapters that a request may choose, each over the model as it is.
  std::vector<std::string> adapters;
  std::optional<int64_t> max_queue;
  std::optional<std::string> max_request_size;
  /// Refuses a model that cannot chat at once, rather than at each request.
  bool only_chats = false;
  /// start() takes the memory of the usual requests' caches, so that the first of them do not wait for the kernel.
  bool warms_up = false;
  /// The usual prompt and answer, if the caller knows them. They decide only what stays in memory.
  std::optional<uint64_t> usual_prompt_tokens;
  std::optional<uint64_t> usual_new_tokens;

  /// What the caller itself holds, for the budget: for each request that may be under way, and in all for each byte of
  /// the largest request.
  uint64_t callers_bytes_per_request = 0;
  uint64_t callers_bytes_per_byte = 0;
  uint64_t callers_bytes = 0;

  void declare(auto&& option) {
    option("max_queue", max_queue, "The most requests that wait for their turn (default: 64)");
    option("max_request_size", max_request_size, "The largest request (default: 32KiB and 8 bytes a token of context)");
  }
};

struct Request {
  /// Each gets `num_return_sequences` answers, and they are numbered in that order.
  std::vector<Row> rows;
  /// Over the session's. Those of speculation and `max_concurrency` are the session's alone.
  GenerationOptions generation;
  /// One of SessionOptions::adapters, by its place.
  std::optional<size_t> adapter;

  /// Taken from the score of a token that is in the answer: once, and for each time.
  double presence_penalty = 0;
  double frequency_penalty = 0;
  /// Added to tokens' scores.
  std::vector<std::pair<int32_t, float>> logit_bias;
  /// Asks for each token's log-probability, and for those of this many of the likeliest.
  std::optional<int64_t> top_logprobs;
  /// Takes reasoning out of the text, and calls of the `tools` among a row's template variables.
  bool parses_answers = false;
  /// Also gives a parsed answer as it was written.
  bool keeps_written_text = false;
  /// For a caller that does not wait in Reply::next(): called when that has news again after having had none, for as
  /// long as the Reply lives. It runs on the engine's thread, so it must be quick and must not use the Reply.
  std::function<void()> on_news;
};

struct ToolCall {
  std::string name;
  /// A JSON object.
  std::string arguments;
};

/// By the model alone: before penalties, temperature and filters.
struct TokenLogprob {
  int32_t token;
  float logprob;
};

/// What one answer has gained.
struct AnswerUpdate {
  size_t index = 0;
  /// Whole UTF-8. Unless answers are parsed, these join to the answer's `text`.
  std::string text;
  std::string reasoning;
  std::vector<ToolCall> tool_calls;
  /// With `keeps_written_text`, these join to the answer's `text`, marks and all.
  std::string written;
  /// For each new token, itself and then the `top_logprobs` likeliest.
  std::vector<TokenLogprob> logprobs;
  /// Set in its last update.
  std::optional<Generation> answer;

  /// Makes one update of this and the same answer's next.
  void append(AnswerUpdate later);
};

struct RequestUsage {
  uint64_t prompt_tokens = 0;
  /// Those of them that were in the prefix cache.
  uint64_t reused_tokens = 0;
  uint64_t new_tokens = 0;
};

/// A request under way. Destroying it cancels what is left. It may outlive its session, and is for one thread at a
/// time.
class Reply {
 public:
  virtual ~Reply() = default;

  virtual size_t answer_count() const = 0;
  /// Waits for news, for no longer than `patience`. Answers take turns. Throws whatever ended the request early.
  /// Answers that have ended hold the session's memory until they are taken, so further ones may wait for that.
  virtual std::optional<AnswerUpdate> next(std::chrono::milliseconds patience) = 0;
  /// Whether next() has given the end of every answer.
  virtual bool is_done() const = 0;
  virtual RequestUsage usage() const = 0;
};

struct SessionLimits {
  uint64_t context;
  /// Sequences that run at once, and requests that may be under way, running or waiting.
  uint64_t concurrency;
  uint64_t requests;
  uint64_t request_bytes;
};

struct SessionStatus {
  /// So far.
  JobSummary totals;
  uint64_t running_requests = 0;
  uint64_t waiting_requests = 0;
  uint64_t cancelled_requests = 0;
  /// Of the KV cache: those that running requests hold, those that only the prefix cache does, and those in memory.
  uint64_t running_pages = 0;
  uint64_t cached_pages = 0;
  uint64_t resident_pages = 0;
  /// False before start(), after close(), and once the engine has failed, as on a full disk.
  bool is_running = false;
};

/// A model that stays ready, with its resident weights and a cache of recent prompts. Requests share one continuous
/// batch, on a thread of its own, and each gets the tokens that Model::generate() would give it.
///
/// It is planned once, for any request within its limits. `max_concurrency` says how many sequences to plan for; unset,
/// it is planned for the speed of one, and runs up to 16. It borrows its Model, whose other jobs may run only while no
/// request is under way, and have budgets of their own. After start(), any thread may call it.
class Session {
 public:
  /// Closes it.
  virtual ~Session() = default;

  /// Before start().
  virtual JobPlan plan() const = 0;
  virtual SessionLimits limits() const = 0;

  /// Downloads or derives what the weights need, telling the model's Progress on this thread. Once.
  virtual void start() = 0;
  /// Checks and tokenizes on this thread. Throws InputError, or BusyError if the queue is full; the session goes on.
  virtual std::unique_ptr<Reply> submit(const Request& request) = 0;
  virtual SessionStatus status() const = 0;
  /// What a token stands for, which may be part of a character.
  virtual std::string token_bytes(int32_t token, std::optional<size_t> adapter) const = 0;

  /// Ends every request, and frees the pools. Throws what the engine failed with, if it did.
  virtual JobSummary close() = 0;
};

}  // namespace pintpot
