#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "pintpot/model.h"

namespace pintpot {

/// The session's queue is full.
class BusyError : public Error {
 public:
  using Error::Error;
};

/// Throw this from an Interruptible's poll during Model::chat() to end only the current answer. The text so far stays
/// in the conversation, and on_answer() is not called.
struct AnswerStopped {};

constexpr int64_t kMostTopLogprobs = 20;

struct Request {
  /// Each gets `num_return_sequences` answers, and they are numbered in that order.
  std::vector<Row> rows;
  /// Overrides the session's defaults. The speculation options and `max_concurrency` cannot be overridden.
  GenerationOptions generation;
  /// An index into SessionOptions::adapters.
  std::optional<size_t> adapter;

  /// Asks for each token's log-probability, and for those of this many top alternatives.
  std::optional<int64_t> top_logprobs;
  /// Separates reasoning from the text, and tool calls too if a row's template variables include `tools`.
  bool parses_answers = false;
  /// Also returns a parsed answer's raw text.
  bool keeps_written_text = false;
  /// Holds back each answer's updates until the earlier answers have ended.
  bool in_order = false;
  /// For a caller that does not block in Reply::next(). It is called when an update becomes available, for as long as
  /// the Reply lives. It runs on the engine's thread, so it must be quick and must not use the Reply.
  std::function<void()> on_news;
};

struct ToolCall {
  std::string name;
  /// A JSON object.
  std::string arguments;
};

/// The model's raw log-probability, before penalties, temperature and filters.
struct TokenLogprob {
  int32_t token;
  float logprob;
};

/// The output that one answer has produced since its last update.
struct AnswerUpdate {
  size_t index = 0;
  /// Complete UTF-8 characters. Unless answers are parsed, these concatenate to the answer's `text`.
  std::string text;
  std::string reasoning;
  std::vector<ToolCall> tool_calls;
  /// With `keeps_written_text`, these concatenate to the answer's `text`, including its markers.
  std::string written;
  /// For each new token: its own entry, then the `top_logprobs` likeliest tokens.
  std::vector<TokenLogprob> logprobs;
  /// Set in the answer's last update.
  std::optional<Generation> answer;

  /// Merges the same answer's next update into this one.
  void append(AnswerUpdate later);
  /// Passes on the new `text`, and then the answer if it has ended.
  void tell(GenerationListener& listener) const;
};

struct RequestUsage {
  uint64_t prompt_tokens = 0;
  /// The prompt tokens that were found in the prefix cache.
  uint64_t reused_tokens = 0;
  uint64_t new_tokens = 0;
};

/// A request in progress. Destroying it cancels the rest. It may outlive its session, and is not thread-safe.
class Reply {
 public:
  virtual ~Reply() = default;

  virtual size_t answer_count() const = 0;
  /// Waits up to `timeout` for an update, taking the answers in turn. Throws the error that ended the request early, if
  /// any. Finished answers hold session memory until they are read, which may delay later ones.
  virtual std::optional<AnswerUpdate> next(std::chrono::milliseconds timeout) = 0;
  /// Whether next() has given the end of every answer.
  virtual bool is_done() const = 0;
  virtual RequestUsage usage() const = 0;
};

struct SessionLimits {
  uint64_t context;
  /// The most sequences that run at once, and the most requests that may be running or queued.
  uint64_t concurrency;
  uint64_t requests;
  uint64_t request_bytes;
};

struct SessionStatus {
  /// Accumulated since start().
  JobSummary totals;
  uint64_t running_requests = 0;
  uint64_t waiting_requests = 0;
  uint64_t cancelled_requests = 0;
  /// KV cache pages: held by running requests, held only by the prefix cache, and resident in memory.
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
  /// Closes the session.
  virtual ~Session() = default;

  /// Call it before start().
  virtual JobPlan plan() const = 0;
  virtual SessionLimits limits() const = 0;

  /// Downloads and prepares the weights, reporting to the model's Progress on this thread. Call it once.
  virtual void start() = 0;
  /// Checks and tokenizes on this thread. Throws InputError, or BusyError if the queue is full; the session goes on.
  virtual std::unique_ptr<Reply> submit(const Request& request) = 0;
  virtual SessionStatus status() const = 0;
  /// The bytes of a token, which may be part of a character.
  virtual std::string token_bytes(int32_t token, std::optional<size_t> adapter) const = 0;

  /// Ends every request, and frees the pools. Throws what the engine failed with, if it did.
  virtual JobSummary close() = 0;
};

}  // namespace pintpot
