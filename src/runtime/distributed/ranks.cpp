#include "runtime/distributed/ranks.h"

#include <algorithm>

#include "os/mpi/neighbours.h"
#include "pintpot/error.h"
#include "runtime/distributed/heartbeat.h"
#include "runtime/distributed/transfers.h"
#include "util/thread_pool.h"

namespace pintpot {
namespace {

/// The first byte of what a rank brings to a meeting. After a failure's come a budget and a text.
enum class Standing : char { kSound, kEnding, kBudgetTooSmall, kFailed, kBadInput };

struct RankFailure {
  Standing standing = Standing::kSound;
  uint64_t minimum_bytes = 0;
  std::string text;

  bool operator==(const RankFailure&) const = default;
};

RankFailure failure_of(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const BudgetError& error) {
    return {Standing::kBudgetTooSmall, error.minimum_memory_bytes, error.what()};
  } catch (const InputError& error) {
    return {Standing::kBadInput, 0, error.what()};
  } catch (const std::exception& error) {
    return {Standing::kFailed, 0, error.what()};
  } catch (...) {
    return {Standing::kFailed, 0, "it was stopped"};
  }
}

RankFailure failure_in(std::string_view message) {
  RankFailure failure;
  unpack(message, failure.standing);
  if (failure.standing != Standing::kSound) unpack(message, failure.minimum_bytes, failure.text);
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
  // Ranks that go on to another job are told at each of its meetings.
  const std::string ending = packed(Standing::kEnding, uint64_t{0}, std::string("it has ended, but the others go on"));
  for (size_t ended = 0; ended < size_;) {
    ended = std::ranges::count(gather_from_all(*links_, kBarrierChannel, ending), ending);
  }
}

uint64_t Ranks::memory_bytes() const { return links_ ? links_->memory_bytes(neighbours_.size()) + kThreadBytes : 0; }

std::vector<std::string> Ranks::barrier_with(std::string message, const std::exception_ptr& failure) {
  if (size_ == 1) return {std::move(message)};
  const RankFailure own = failure ? failure_of(failure) : RankFailure();
  message.insert(0, failure ? packed(own.standing, own.minimum_bytes, own.text) : packed(own.standing));
  std::vector<std::string> messages = gather_from_all(*links_, kBarrierChannel, message);

  std::vector<RankFailure> failures;
  failures.reserve(size_);
  for (std::string& brought : messages) {
    failures.push_back(failure_in(brought));
    brought.erase(0, 1);
  }
  // Of budgets the largest, so that the one that is named does work.
  const auto worst = std::ranges::max_element(
      failures, {}, [](const RankFailure& one) { return std::pair(one.standing, one.minimum_bytes); });
  has_failed_ = worst->standing != Standing::kSound;
  if (!has_failed_) return messages;

  if (*worst == own) std::rethrow_exception(failure);
  const size_t source = worst - failures.begin();
  const std::string text = source == 0 ? worst->text : std::format("rank {}: {}", source, worst->text);
  if (worst->standing == Standing::kBudgetTooSmall) throw BudgetError(worst->minimum_bytes, "{}", text);
  if (worst->standing == Standing::kBadInput) throw InputError("{}", text);
  throw Error("{}", text);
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
  const std::scoped_lock lock(turn_);
  if (is_together_) return run_with_barrier(body);
  has_failed_ = false;
  // A rank may have other work between jobs, so silence counts only once all have come.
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
