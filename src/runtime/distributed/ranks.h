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
/// They fail together. A rank that fails brings its error to the others' next *meeting*, whichever that is, and all
/// throw it there. So whatever else they exchange must follow a meeting with nothing between that can fail, and must be
/// seen through even by a rank that fails meanwhile.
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
  /// What it takes to be one of them.
  uint64_t memory_bytes() const;
  /// Only if there are several.
  Links& links() const { return *links_; }

  /// Runs `body` on every rank. If it throws on any, it throws on all. Meetings happen only inside it. It may nest.
  void together(FunctionRef<void()> body);

  /// A meeting, which tells each rank what all have brought.
  template <class Value>
  std::vector<Value> gather(const Value& own) {
    std::vector<Value> all;
    all.reserve(size_);
    for (const std::string& message : barrier_with(packed(own))) all.push_back(unpacked<Value>(message));
    return all;
  }
  /// One that tells what the first has brought.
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

  /// Jobs take turns, since their messages would mingle.
  std::recursive_mutex turn_;
  bool is_together_ = false;
  /// Whether all ranks are on their way out of together() with one error.
  bool has_failed_ = false;
};

}  // namespace pintpot
