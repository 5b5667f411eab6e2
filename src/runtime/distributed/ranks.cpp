#include "runtime/distributed/ranks.h"

#include <algorithm>

#include "os/mpi/neighbours.h"
#include "pintpot/error.h"
#include "runtime/distributed/heartbeat.h"
#include "runtime/distributed/transfers.h"
#include "util/thread_pool.h"

namespace pintpot {
namespace {

/// The first byte of a rank's message at a barrier. A failure is followed by the smallest budget and the error's text.
enum class RankStatus : char { kOk, kEnding, kBudgetTooSmall, kFailed, kBadInput };

struct RankFailure {
  RankStatus status = RankStatus::kOk;
  uint64_t minimum_bytes = 0;
  /// Message::encoded(), and the error's fields.
  std::string text;
  ErrorFields fields;

  bool operator==(const RankFailure&) const = default;
};

RankFailure failure_of(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const BudgetError& error) {
    return {RankStatus::kBudgetTooSmall, error.minimum_memory_bytes, error.message.encoded(), error.fields};
  } catch (const InputError& error) {
    return {RankStatus::kBadInput, 0, error.message.encoded(), error.fields};
  } catch (const Error& error) {
    return {RankStatus::kFailed, 0, error.message.encoded(), error.fields};
  } catch (const std::exception& error) {
    return {RankStatus::kFailed, 0, error.what()};
  } catch (...) {
    return {RankStatus::kFailed, 0, "it was stopped"};
  }
}

std::string packed_failure(const RankFailure& failure) {
  const auto& [kind, option, path] = failure.fields;
  return packed(failure.status, failure.minimum_bytes, failure.text, kind, option, path);
}

RankFailure failure_in(std::string_view message) {
  RankFailure failure;
  unpack(message, failure.status);
  auto& [kind, option, path] = failure.fields;
  if (failure.status != RankStatus::kOk) unpack(message, failure.minimum_bytes, failure.text, kind, option, path);
  return failure;
}

}  // namespace

Ranks& Ranks::alone() {
  static Ranks one;
  return one;
}

Ranks::Ranks(std::unique_ptr<Links> links)
    : links_(std::move(links)), rank_(links_->rank()), size_(links_->size()), neighbours_(), on_same_cores_(0) {
  const std::vector<std::string> machines = gather(machine_identity()), cores = gather(allowed_cores());
  for (size_t other = 0; other < size_; ++other) {
    if (machines[other] != machines[rank_]) continue;
    neighbours_.push_back(other);
    on_same_cores_ += cores[other] == cores[rank_] ? 1 : 0;
  }
}

Ranks::~Ranks() {
  if (!links_ || !links_->is_ours()) return;
  // Ranks that go on to another job get this error at each of that job's barriers.
  const std::string ending = packed_failure({RankStatus::kEnding, 0, "it has ended, but the others go on"});
  for (size_t ended = 0; ended < size_;) {
    ended = std::ranges::count(gather_from_all(*links_, kBarrierChannel, ending), ending);
  }
}

uint64_t Ranks::memory_bytes() const { return links_ ? links_->memory_bytes(neighbours_.size()) + kThreadBytes : 0; }

std::vector<std::string> Ranks::barrier_with(std::string message, const std::exception_ptr& failure) {
  if (size_ == 1) return {std::move(message)};
  const RankFailure own = failure ? failure_of(failure) : RankFailure();
  message.insert(0, failure ? packed_failure(own) : packed(own.status));
  std::vector<std::string> messages = gather_from_all(*links_, kBarrierChannel, message);

  std::vector<RankFailure> failures;
  failures.reserve(size_);
  for (std::string& received : messages) {
    failures.push_back(failure_in(received));
    received.erase(0, 1);
  }
  // Of several budget errors the largest wins, so that the budget it names works for every rank.
  const auto worst = std::ranges::max_element(
      failures, {}, [](const RankFailure& one) { return std::pair(one.status, one.minimum_bytes); });
  has_failed_ = worst->status != RankStatus::kOk;
  if (!has_failed_) return messages;

  if (*worst == own) std::rethrow_exception(failure);
  const size_t source = worst - failures.begin();
  const std::string text = source == 0 ? worst->text : std::format("rank {}: {}", source, worst->text);
  if (worst->status == RankStatus::kBudgetTooSmall) throw BudgetError(worst->minimum_bytes, "{}", text);
  if (worst->status == RankStatus::kBadInput) throw InputError(worst->fields, "{}", text);
  throw Error(worst->fields, "{}", text);
}

void Ranks::run_with_barrier(FunctionRef<void()> body) {
  try {
    body();
  } catch (...) {
    if (has_failed_) throw;
    barrier_with("", std::current_exception());
  }
  barrier();
}

void Ranks::together(FunctionRef<void()> body) {
  if (size_ == 1) return body();
  const std::scoped_lock lock(job_mutex_);
  if (is_together_) return run_with_barrier(body);
  has_failed_ = false;
  // A rank may have other work between jobs, so the heartbeat starts only once all ranks are here.
  barrier();
  const Heartbeat heartbeat(*links_);
  is_together_ = true;
  try {
    run_with_barrier(body);
  } catch (...) {
    is_together_ = false;
    throw;
  }
  is_together_ = false;
}

}  // namespace pintpot
