#pragma once

#include <exception>
#include <memory>
#include <mutex>
#include <vector>

#include "os/links.h"
#include "runtime/distributed/message.h"
#include "util/function_ref.h"

namespace pintpot {

/// The processes of a job, as one of them sees them.
///
/// Ranks fail together: one that fails sends its error at the others' next barrier, and all of them throw it there.
/// So any other exchange must follow a barrier with nothing in between that can fail, and a rank that fails during
/// such an exchange must still complete it.
class Ranks {
 public:
  /// This process by itself.
  static Ranks& alone();

  explicit Ranks(std::unique_ptr<Links> links);
  /// Waits until every rank is ending.
  ~Ranks();

  size_t rank() const { return rank_; }
  size_t size() const { return size_; }
  bool is_first() const { return rank_ == 0; }
  /// The ranks on this machine, in order, this one included; and how many of them have the same cores.
  const std::vector<size_t>& neighbours() const { return neighbours_; }
  size_t on_same_cores() const { return on_same_cores_; }
  /// The memory that the transport and the heartbeat take in each rank.
  uint64_t memory_bytes() const;
  /// Requires size() > 1.
  Links& links() const { return *links_; }

  /// Runs `body` on every rank. If it throws on any, it throws on all. Barriers may be used only inside it. It may
  /// nest.
  void together(FunctionRef<void()> body);

  /// All-gather: returns every rank's value. It is a barrier.
  template <class Value>
  std::vector<Value> gather(const Value& own) {
    std::vector<Value> all;
    all.reserve(size_);
    for (const std::string& message : barrier_with(packed(own))) all.push_back(unpacked<Value>(message));
    return all;
  }
  /// Broadcast: returns the first rank's value. It is a barrier.
  template <class Value>
  Value from_first(const Value& own) {
    return unpacked<Value>(barrier_with(is_first() ? packed(own) : "").front());
  }
  void barrier() { barrier_with(""); }

 private:
  Ranks() = default;

  std::vector<std::string> barrier_with(std::string message, const std::exception_ptr& failure = nullptr);
  void run_with_barrier(FunctionRef<void()> body);

  const std::unique_ptr<Links> links_;
  size_t rank_ = 0;
  size_t size_ = 1;
  std::vector<size_t> neighbours_ = {0};
  size_t on_same_cores_ = 1;

  /// Lets one job communicate at a time, since the messages of two would mix.
  std::recursive_mutex job_mutex_;
  bool is_together_ = false;
  /// Whether a barrier has reported an error, which all ranks are now throwing out of together().
  bool has_failed_ = false;
};

}  // namespace pintpot
