#include "jobs/ranks/result_exchange.h"

#include <algorithm>
#include <chrono>

#include "runtime/distributed/transfers.h"
#include "util/thread_pool.h"

namespace pintpot {
namespace {

constexpr uint64_t kBytesInARound = 16 * kKiB;
constexpr uint64_t kOutboxBytes = 512 * kKiB;
constexpr std::chrono::milliseconds kBetweenRounds(25);

}  // namespace

/// Strings may have doubled. An inbox is full at one round's bytes, but the sender learns that a round late. What waits
/// in the outbox waits in this rank's own inbox too.
uint64_t ResultExchange::memory_bytes(size_t ranks, uint64_t longest) {
  return 2 * (ranks * (4 * kBytesInARound + longest) + 2 * (kOutboxBytes + longest)) + kThreadBytes;
}

ResultExchange::ResultExchange(Ranks& ranks)
    : ranks_(ranks), inboxes_(ranks.size()), thread_([this] { exchange_until_all_end(); }) {}

void ResultExchange::give_up() {
  end();
  const std::scoped_lock lock(mutex_);
  drops_all_ = true;
}

void ResultExchange::add(std::string_view result) {
  const std::scoped_lock lock(mutex_);
  for (std::string* box : {&outbox_, &inboxes_[ranks_.rank()].bytes}) {
    pack(*box, uint64_t{result.size()});
    *box += result;
  }
}

bool ResultExchange::is_backed_up() const {
  const std::scoped_lock lock(mutex_);
  return std::max(outbox_.size(), inboxes_[ranks_.rank()].bytes.size()) > kOutboxBytes;
}

void ResultExchange::end() {
  const std::scoped_lock lock(mutex_);
  inboxes_[ranks_.rank()].has_ended = true;
  ended_.notify_one();
}

bool ResultExchange::Inbox::has_result() const {
  return bytes.size() >= sizeof(uint64_t) && bytes.size() - sizeof(uint64_t) >= unpacked<uint64_t>(bytes);
}

std::optional<std::string> ResultExchange::take(size_t rank) {
  const std::scoped_lock lock(mutex_);
  Inbox& inbox = inboxes_[rank];
  if (!inbox.has_result()) return std::nullopt;
  auto result = unpacked<std::string>(inbox.bytes);
  inbox.bytes.erase(0, sizeof(uint64_t) + result.size());
  return result;
}

bool ResultExchange::is_exhausted(size_t rank) const {
  const std::scoped_lock lock(mutex_);
  return inboxes_[rank].has_ended && !inboxes_[rank].has_result();
}

/// In each round a rank sends some of its results, and says whose it has no room for.
void ResultExchange::exchange_until_all_end() {
  const size_t own = ranks_.rank();
  bool may_send = true;
  std::unique_lock lock(mutex_);
  while (true) {
    std::vector<char> is_full(inboxes_.size());
    for (size_t rank = 0; rank < inboxes_.size(); ++rank) {
      if (drops_all_) inboxes_[rank].bytes.clear();
      is_full[rank] =
          rank != own && inboxes_[rank].bytes.size() >= kBytesInARound && inboxes_[rank].has_result() ? 1 : 0;
    }
    std::string bytes = outbox_.substr(0, may_send ? kBytesInARound : 0);
    outbox_.erase(0, bytes.size());
    const bool had_ended = inboxes_[own].has_ended;
    const std::string ours = packed(had_ended && outbox_.empty(), is_full, bytes);
    lock.unlock();
    const std::vector<std::string> round = gather_from_all(ranks_.links(), kResultChannel, ours);
    lock.lock();

    may_send = true;
    bool have_all_ended = true, is_busy = false;
    for (size_t rank = 0; rank < round.size(); ++rank) {
      std::string_view message = round[rank];
      bool has_ended = false;
      unpack(message, has_ended, is_full, bytes);
      may_send &= is_full[own] == 0;
      have_all_ended &= has_ended;
      is_busy |= bytes.size() == kBytesInARound;
      if (rank == own) continue;
      inboxes_[rank].bytes += bytes;
      inboxes_[rank].has_ended = has_ended;
    }
    if (have_all_ended) return;
    if (!is_busy) ended_.wait_for(lock, kBetweenRounds, [&] { return inboxes_[own].has_ended != had_ended; });
  }
}

}  // namespace pintpot
