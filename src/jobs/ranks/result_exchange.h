#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "runtime/distributed/ranks.h"
#include "util/size.h"

namespace pintpot {

/// Sends each rank's results to every rank, on a thread of its own, so that a rank waits for another only when it is
/// far ahead. Make it right after a barrier.
class ResultExchange {
 public:
  /// The memory that it takes if no result is longer than `longest`.
  static uint64_t memory_bytes(size_t ranks, uint64_t longest);

  explicit ResultExchange(Ranks& ranks);
  /// Gives up, and waits until every rank has ended.
  ~ResultExchange() { give_up(); }

  void add(std::string_view result);
  /// Whether so much waits to be sent that nothing more should be added yet.
  bool is_backed_up() const;
  /// Declares that this rank will add no more results.
  void end();
  /// Ends, and also drops all results that have arrived or will.
  void give_up();

  /// That rank's next result, if it is here.
  std::optional<std::string> take(size_t rank);
  /// Whether that rank will give no further result.
  bool is_exhausted(size_t rank) const;

 private:
  struct Inbox {
    /// Each result, preceded by its length.
    std::string bytes;
    bool has_ended = false;

    bool has_result() const;
  };

  void exchange_until_all_end();

  Ranks& ranks_;
  mutable std::mutex mutex_;
  std::condition_variable ended_;
  std::string outbox_;
  std::vector<Inbox> inboxes_;
  bool drops_all_ = false;
  std::jthread thread_;
};

}  // namespace pintpot
