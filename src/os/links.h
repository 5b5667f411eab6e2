#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace pintpot {

/// Point-to-point messages between a job's ranks. Every collective is built on them, so that pintpot fixes the order of
/// every sum. It is thread-safe.
class Links {
 public:
  using Transfer = uintptr_t;
  /// Messages from one rank to another on one channel arrive in order.
  static constexpr int kChannels = 32768;

  virtual ~Links() = default;

  virtual size_t rank() const = 0;
  virtual size_t size() const = 0;

  /// The buffers must stay valid until the transfer ends. A message may be shorter than the receive buffer.
  virtual Transfer begin_send(size_t to, int channel, std::span<const std::byte> bytes) = 0;
  virtual Transfer begin_receive(size_t from, int channel, std::span<std::byte> room) = 0;
  /// Never waits, and makes progress on all transfers. After it returns true, the handle is no longer valid.
  virtual bool has_ended(Transfer transfer) = 0;

  /// The most memory that the transport takes, code included, if `on_machine` of the ranks share this machine.
  virtual uint64_t memory_bytes(size_t on_machine) const = 0;
  /// Whether pintpot, rather than a host program, opened the transport and must close it at exit.
  virtual bool is_ours() const = 0;
  /// Aborts every rank.
  virtual void abort() = 0;
};

}  // namespace pintpot
