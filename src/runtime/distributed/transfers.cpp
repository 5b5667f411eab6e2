#include "runtime/distributed/transfers.h"

#include <algorithm>
#include <chrono>
#include <thread>

#include "util/stopwatch.h"

namespace pintpot {

void poll_until(FunctionRef<bool()> is_done) {
  // MPI moves only a piece of a long message each time it is polled.
  constexpr int kPollsInARow = 8;
  for (const Stopwatch waited;;) {
    for (int polls = 0; polls < kPollsInARow; ++polls) {
      if (is_done()) return;
    }
    std::this_thread::sleep_for(std::chrono::duration<double>(std::clamp(waited.seconds() / 8, 20e-6, 2e-3)));
  }
}

bool Transfers::have_ended() {
  while (!open_.empty() && links_.has_ended(open_.front())) open_.pop_front();
  return open_.empty();
}

std::vector<std::string> gather_from_all(Links& links, Channel channel, std::string_view own) {
  std::vector<std::string> all(links.size());
  std::vector<uint64_t> sizes(links.size(), own.size());
  const auto exchange = [&](std::span<const std::byte> out, const auto& buffer_for) {
    Transfers transfers(links);
    for (size_t other = 0; other < links.size(); ++other) {
      if (other != links.rank()) transfers.receive(other, channel, buffer_for(other)).send(other, channel, out);
    }
  };
  exchange(bytes_of(sizes[links.rank()]), [&](size_t other) { return bytes_of(sizes[other]); });
  exchange(std::as_bytes(std::span(own)), [&](size_t other) {
    all[other].resize(sizes[other]);
    return std::as_writable_bytes(std::span(all[other]));
  });
  all[links.rank()] = own;
  return all;
}

}  // namespace pintpot
