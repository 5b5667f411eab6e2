#include "runtime/distributed/heartbeat.h"

#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <mutex>

#include "runtime/distributed/transfers.h"

namespace pintpot {
namespace {

/// Counted in our own beats rather than by the clock, so that a job may be suspended as a whole.
constexpr int kMostSilentBeats = 20;
constexpr std::chrono::seconds kBeat(1);

/// Each rank sends the next one a beat every second. Its last beat says that it is leaving.
void beat(const std::stop_token& stop, Links& links) {
  const size_t next = (links.rank() + 1) % links.size();
  const size_t previous = (links.rank() + links.size() - 1) % links.size();
  bool leaves = false, has_left = false, previous_leaves = false;
  Transfers telling(links), hearing(links);
  hearing.receive(previous, kHeartbeatChannel, bytes_of(previous_leaves));
  int silent_beats = 0;
  const auto listen = [&] {
    while (!has_left && hearing.have_ended()) {
      silent_beats = 0;
      has_left = previous_leaves;
      if (!has_left) hearing.receive(previous, kHeartbeatChannel, bytes_of(previous_leaves));
    }
  };
  const auto tell = [&] {
    if (leaves || !telling.have_ended()) return;
    leaves = stop.stop_requested();
    telling.send(next, kHeartbeatChannel, bytes_of(leaves));
  };

  std::mutex mutex;
  std::condition_variable_any never;
  while (!leaves || !has_left) {
    const auto end = std::chrono::steady_clock::now() + kBeat;
    tell();
    std::unique_lock lock(mutex);
    never.wait_until(lock, stop, end, [] { return false; });
    poll_until([&] {
      listen();
      if (stop.stop_requested()) tell();
      return (leaves && has_left) || std::chrono::steady_clock::now() >= end;
    });
    if (has_left || ++silent_beats <= kMostSilentBeats) continue;
    std::fprintf(stderr, "pintpot: error: rank %zu has been silent for %d seconds, so all ranks end\n", previous,
                 kMostSilentBeats);
    links.abort();
  }
}

}  // namespace

Heartbeat::Heartbeat(Links& links) : thread_(beat, std::ref(links)) {}

}  // namespace pintpot
