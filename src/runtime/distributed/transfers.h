#pragma once

#include <deque>
#include <string>
#include <vector>

#include "os/links.h"
#include "util/function_ref.h"

namespace pintpot {

/// Message tags. Exchanges that can overlap in time use different ones.
enum Channel : int {
  kBarrierChannel,
  kHeartbeatChannel,
  kParameterChannel,
  kResultChannel,
  kRequestChannel,
  /// This channel and all above it carry requested weights.
  kFirstReplyChannel,
};

/// Polls `is_done`, and sleeps in between: MPI's own waits spin, which takes the core from the very
/// thread or rank that is waited for.
void poll_until(FunctionRef<bool()> is_done);

template <class Value>
std::span<std::byte> bytes_of(Value& value) {
  return std::as_writable_bytes(std::span(&value, 1));
}

/// Transfers that are under way. The destructor waits for them, so their buffers must outlive it.
class Transfers {
 public:
  explicit Transfers(Links& links) : links_(links) {}
  Transfers(const Transfers&) = delete;
  ~Transfers() { wait(); }

  Transfers& send(size_t to, int channel, std::span<const std::byte> bytes) {
    open_.push_back(links_.begin_send(to, channel, bytes));
    return *this;
  }
  Transfers& receive(size_t from, int channel, std::span<std::byte> buffer) {
    open_.push_back(links_.begin_receive(from, channel, buffer));
    return *this;
  }

  bool have_ended();
  void wait() {
    poll_until([&] { return have_ended(); });
  }

 private:
  Links& links_;
  std::deque<Links::Transfer> open_;
};

/// Every rank's `own`, in the order of the ranks.
std::vector<std::string> gather_from_all(Links& links, Channel channel, std::string_view own);

}  // namespace pintpot
