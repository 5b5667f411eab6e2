#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "spool.h"

// As much of HTTP as the server needs. Only the files in http/ see the library.
namespace pintpot::server {

struct HttpRequest {
  /// `name` is in lower case.
  std::optional<std::string_view> header(std::string_view name) const;

  std::string method;
  /// Decoded, and without its query.
  std::string path;
  /// Each is a line break, its name in lower case, a colon and its value.
  std::string headers;
};

struct HttpResponse {
  int status = 200;
  std::string type = "application/json";
  std::string body;
  std::vector<std::pair<std::string, std::string>> headers;
};

/// Takes a response as it is written, and never waits for the client.
class HttpOutput {
 public:
  virtual ~HttpOutput() = default;
  /// Sends `head` now, and from then on whatever is written. Without this, the response is JSON that goes once it is
  /// whole.
  virtual void begin_stream(HttpResponse head) = 0;
  virtual void write(std::string_view text) = 0;
};

/// A response that takes time. It is destroyed early if the client leaves.
class HttpExchange {
 public:
  enum class State { kBusy, kWaiting, kDone };

  virtual ~HttpExchange() = default;
  /// Writes a little more, without waiting. It is called again at once if it is busy, and otherwise after a wake.
  virtual State advance(HttpOutput& output) = 0;
};

/// What a method or an exchange throws goes to refuse().
class HttpHandler {
 public:
  virtual ~HttpHandler() = default;
  /// In the event loop, so it must be quick. Nothing for a request whose body should go to accept().
  virtual std::optional<HttpResponse> respond(const HttpRequest& request) = 0;
  /// One at a time, on a thread of its own. Any thread may call `wake` for as long as the exchange lives.
  virtual std::unique_ptr<HttpExchange> accept(const HttpRequest& request, std::string_view body,
                                               std::function<void()> wake) = 0;
  /// On any thread.
  virtual HttpResponse refuse(const std::exception& error) const = 0;
  /// In the event loop, for each response. 499 stands for a client that left before its response began.
  virtual void count(int status) = 0;
};

struct HttpLimits {
  /// At this many, the one that has kept the server waiting for longest makes way for the next.
  size_t connections;
  uint64_t body_bytes;
};

/// One event loop reads and writes every connection, so no client can hold up another.
class HttpServer {
 public:
  /// A bound on a connection's buffers and headers, with the first block of its spools.
  static constexpr uint64_t kConnectionBytes = 32 * kKiB;

  HttpServer(HttpHandler& handler, const HttpLimits& limits, Spool::Room& room);
  /// Gives the responses under way a moment to go out.
  ~HttpServer();

  /// Returns the port, of which 0 asks for any. Throws InputError.
  int listen(const std::string& host, int port);
  /// Runs the event loop on this thread.
  void run_for(std::chrono::milliseconds time);

 private:
  class Loop;
  std::unique_ptr<Loop> loop_;
};

/// Whether a name or address, perhaps in brackets, can only mean this machine.
bool is_loopback(std::string_view host);

}  // namespace pintpot::server
