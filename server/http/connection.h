#pragma once

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/thread_pool.hpp>
#include <mutex>

#include "http/request_parser.h"

namespace pintpot::server {

namespace asio = boost::asio;
using Clock = std::chrono::steady_clock;

/// The state that all connections share.
struct HttpContext {
  HttpHandler& handler;
  const HttpLimits limits;
  Spool::Room& room;
  /// The connections that hold memory. A closed one still does until the threads below release it.
  std::atomic<size_t> connections = 0;
  asio::io_context events{1};
  /// Reading a body and writing a long answer both take time, which the event loop cannot spare.
  asio::thread_pool writer{1};
  asio::thread_pool reader{1};
};

/// One request and its response. Its public methods are for the event loop.
class Connection final : public std::enable_shared_from_this<Connection>, private HttpOutput {
 public:
  Connection(HttpContext& context, asio::ip::tcp::socket socket);
  ~Connection() override { --context_.connections; }

  /// Starts serving the connection, until it is closed.
  void read();
  void close();

  bool is_closed() const { return is_closed_; }
  bool owes_response() const { return phase_ == Phase::kResponding; }
  /// When the server began waiting for the client to send or read. Empty while the client waits for the server.
  std::optional<Clock::time_point> awaited_since() const;
  /// Whether the server has waited too long for the client's next byte.
  bool has_stalled() const;

 private:
  enum class Phase { kHead, kBody, kResponding, kResponded };

  // In the event loop.
  void on_read(size_t size);
  void parse();
  void on_head();
  void send();
  bool fill_output();
  void on_responded();

  // On the reader's thread, and on the writer's.
  void accept();
  void advance();
  void begin_stream(HttpResponse head) override;
  void write(std::string_view text) override;

  // On any thread.
  /// The response is what has been written, unless there is a `replacement`.
  void end(std::optional<HttpResponse> replacement);
  void later(void (Connection::*step)());

  HttpContext& context_;
  asio::ip::tcp::socket socket_;
  Phase phase_ = Phase::kHead;
  std::atomic<bool> is_closed_ = false;
  Clock::time_point awaited_since_ = Clock::now();
  Clock::time_point last_transfer_ = awaited_since_;

  std::array<char, RequestParser::kMostHeadBytes> input_;
  size_t unparsed_ = 0;
  uint64_t dropped_ = 0;
  RequestParser parser_;
  bool wants_body_ = true;

  /// The bytes being written to the socket.
  std::string output_;
  bool is_sending_ = false;
  bool has_sent_head_ = false;
  bool has_sent_all_ = false;

  /// Only the writer's thread touches it.
  std::unique_ptr<HttpExchange> exchange_;

  /// Guards the response, which passes from the writer's thread to the event loop.
  std::mutex mutex_;
  HttpResponse head_;
  Spool body_;
  uint64_t sent_ = 0;
  bool streams_ = false;
  std::atomic<bool> has_ended_ = false;
};

}  // namespace pintpot::server
