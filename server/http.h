#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "pintpot/strings.h"
#include "spool.h"

// The subset of HTTP that the server needs. Only the files in http/ include Boost.
namespace pintpot::server {

struct HttpRequest {
  /// `name` is in lower case.
  std::optional<std::string_view> header(std::string_view name) const;

  std::string method;
  /// Decoded, and without its query.
  std::string path;
  /// Each header is a line break, its name in lower case, a colon and its value.
  std::string headers;
};

struct HttpResponse {
  int status = 200;
  std::string type = "application/json";
  std::string body;
  std::vector<std::pair<std::string, std::string>> headers;
};

/// Buffers a response as it is written, and never blocks on the client.
class HttpOutput {
 public:
  virtual ~HttpOutput() = default;
  /// Sends `head` now, and streams whatever is written afterwards. Without this call, the response is JSON that is sent
  /// once it is complete.
  virtual void begin_stream(HttpResponse head) = 0;
  virtual void write(std::string_view text) = 0;
};

/// A response that is produced over time. It is destroyed early if the client disconnects.
class HttpExchange {
 public:
  enum class State { kBusy, kWaiting, kDone };

  virtual ~HttpExchange() = default;
  /// Writes more without blocking. It is called again at once if it is busy, and otherwise after `wake` is called.
  virtual State advance(HttpOutput& output) = 0;
};

/// Exceptions from its methods or from an exchange go to refuse().
class HttpHandler {
 public:
  virtual ~HttpHandler() = default;
  /// Runs in the event loop, so it must be quick. Returns nothing if the request's body should go to accept().
  virtual std::optional<HttpResponse> respond(const HttpRequest& request) = 0;
  /// Runs on the reader thread, one call at a time. Any thread may call `wake` while the exchange lives.
  virtual std::unique_ptr<HttpExchange> accept(const HttpRequest& request, std::string_view body,
                                               std::function<void()> wake) = 0;
  /// May run on any thread.
  virtual HttpResponse refuse(const std::exception& error) const = 0;
  /// Runs in the event loop for each response. 499 means that the client left before its response began.
  virtual void count(int status) = 0;
};

struct HttpLimits {
  /// At this limit, a new connection evicts the one that the server has waited for longest.
  size_t connections;
  uint64_t body_bytes;
};

/// One event loop reads and writes every connection, so no client can hold up another.
class HttpServer {
 public:
  /// A bound on a connection's buffers and headers, with the first block of its spools.
  static constexpr uint64_t kConnectionBytes = 32 * kKiB;

  HttpServer(HttpHandler& handler, const HttpLimits& limits, Spool::Room& room);
  /// Waits briefly for responses in progress to be sent.
  ~HttpServer();

  /// Returns the bound port. Port 0 asks for any free one. Throws InputError.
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
