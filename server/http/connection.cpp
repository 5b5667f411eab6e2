#include "http/connection.h"

#include <boost/asio/post.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/http/status.hpp>
#include <cstring>
#include <format>

namespace pintpot::server {
namespace {

/// Up to this much of a refused body is read and discarded, since clients read only after they finish sending.
constexpr uint64_t kMostDroppedBytes = 256 * kMiB;
constexpr uint64_t kMostSentAtOnce = 8 * kKiB;
constexpr std::chrono::seconds kPatience(10);
/// A complete response needs no more compute, so its client may pause for longer.
constexpr std::chrono::seconds kPatienceOnceWritten(60);

std::string head_text(const HttpResponse& head, std::string_view framing) {
  namespace http = boost::beast::http;
  const std::string_view reason = http::obsolete_reason(http::int_to_status(head.status));
  std::string text = std::format("HTTP/1.1 {} {}\r\nContent-Type: {}\r\nConnection: close\r\n{}", head.status, reason,
                                 head.type, framing);
  for (const auto& [name, value] : head.headers) text += std::format("{}: {}\r\n", name, value);
  return text + "\r\n";
}

}  // namespace

Connection::Connection(HttpContext& context, asio::ip::tcp::socket socket)
    : context_(context),
      socket_(std::move(socket)),
      parser_(context.limits.body_bytes, context.room),
      body_(context.room) {
  ++context_.connections;
  boost::system::error_code ignored;
  std::ignore = socket_.set_option(asio::ip::tcp::no_delay(true), ignored);
}

std::optional<Clock::time_point> Connection::awaited_since() const {
  return owes_response() && !is_sending_ ? std::nullopt : std::optional(awaited_since_);
}

bool Connection::has_stalled() const {
  return awaited_since() &&
         Clock::now() - last_transfer_ > (is_sending_ && has_ended_ ? kPatienceOnceWritten : kPatience);
}

void Connection::close() {
  if (is_closed_.exchange(true)) return;
  if (owes_response() && !has_sent_head_) context_.handler.count(499);
  boost::system::error_code ignored;
  std::ignore = socket_.close(ignored);
  asio::post(context_.writer, [self = shared_from_this()] { self->exchange_.reset(); });
}

void Connection::later(void (Connection::*step)()) {
  asio::post(context_.events, std::bind_front(step, shared_from_this()));
}

// Reading continues after the request, to detect a client that disconnects.
void Connection::read() {
  socket_.async_read_some(asio::buffer(input_) + unparsed_, [self = shared_from_this()](auto failure, size_t size) {
    if (!failure) return self->on_read(size);
    // A client that has only stopped sending still gets a response that is ready.
    if (failure != asio::error::eof || !self->owes_response() || !self->has_ended_) self->close();
  });
}

void Connection::on_read(size_t size) {
  if (is_closed_) return;
  if (!owes_response()) last_transfer_ = Clock::now();
  if (phase_ >= Phase::kResponding) {
    dropped_ += size;
    return dropped_ > kMostDroppedBytes ? close() : read();
  }
  unparsed_ += size;
  try {
    parse();
  } catch (const std::exception& error) {
    phase_ = Phase::kResponding;
    parser_.body.clear();
    end(context_.handler.refuse(error));
  }
  if (owes_response()) dropped_ = std::exchange(unparsed_, 0);
  read();
}

void Connection::parse() {
  std::string_view rest(input_.data(), unparsed_);
  while (!rest.empty() && !owes_response()) {
    const size_t used = parser_.feed(rest);
    rest.remove_prefix(used);
    if (phase_ == Phase::kHead && parser_.is_header_done()) on_head();
    if (phase_ == Phase::kBody && parser_.is_done()) {
      phase_ = Phase::kResponding;
      asio::post(context_.reader, std::bind_front(&Connection::accept, shared_from_this()));
    }
    if (used == 0) break;
  }
  std::memmove(input_.data(), rest.data(), rest.size());
  unparsed_ = rest.size();
}

void Connection::on_head() {
  const HttpRequest& request = parser_.request;
  wants_body_ = request.method != "HEAD";
  if (auto response = context_.handler.respond(request)) {
    phase_ = Phase::kResponding;
    return end(std::move(response));
  }
  parser_.check_body();
  phase_ = Phase::kBody;
  if (!parser_.is_http_1_0 && ascii_lower(std::string(request.header("expect").value_or(""))) == "100-continue") {
    output_ = "HTTP/1.1 100 Continue\r\n\r\n";
    send();
  }
}

void Connection::accept() {
  if (is_closed_) return;
  // The caller of `wake` must not become the connection's last owner, or it would destroy the exchange that called it.
  const auto wake = [&writer = context_.writer, weak = weak_from_this()] {
    asio::post(writer, [weak] {
      if (const auto self = weak.lock()) self->advance();
    });
  };
  try {
    std::string text;
    text.reserve(parser_.body.size());
    parser_.body.read(0, parser_.body.size(), [&](std::string_view part) { text += part; });
    parser_.body.clear();
    const HttpRequest request = std::move(parser_.request);
    auto exchange = context_.handler.accept(request, text, wake);
    asio::post(context_.writer, [self = shared_from_this(), exchange = std::move(exchange)]() mutable {
      if (!self->is_closed_) self->exchange_ = std::move(exchange);
      self->advance();
    });
  } catch (const std::exception& error) {
    end(context_.handler.refuse(error));
  }
}

void Connection::advance() {
  if (!exchange_) return;
  using enum HttpExchange::State;
  try {
    const HttpExchange::State state = exchange_->advance(*this);
    if (state == kBusy) asio::post(context_.writer, std::bind_front(&Connection::advance, shared_from_this()));
    if (state != kDone) return;
    exchange_.reset();
    end(std::nullopt);
  } catch (const std::exception& error) {
    exchange_.reset();
    // A stream has already sent its status, so it can signal a failure only by ending early.
    if (streams_) return later(&Connection::close);
    end(context_.handler.refuse(error));
  }
}

void Connection::begin_stream(HttpResponse head) {
  const std::scoped_lock lock(mutex_);
  head_ = std::move(head);
  streams_ = true;
  later(&Connection::send);
}

void Connection::write(std::string_view text) {
  const std::scoped_lock lock(mutex_);
  // Otherwise earlier text is still queued, and the event loop will send this with it.
  if (streams_ && body_.size() == 0) later(&Connection::send);
  body_.append(text);
}

void Connection::end(std::optional<HttpResponse> replacement) {
  const std::scoped_lock lock(mutex_);
  if (replacement) {
    head_ = *std::move(replacement);
    body_.clear();
  }
  has_ended_ = true;
  later(&Connection::send);
}

/// False if there is nothing to send just now.
bool Connection::fill_output() {
  const std::scoped_lock lock(mutex_);
  if (!streams_ && !has_ended_) return false;
  const bool has_chunks = streams_ && !parser_.is_http_1_0;
  if (!std::exchange(has_sent_head_, true)) {
    context_.handler.count(head_.status);
    const std::string length = std::format("Content-Length: {}\r\n", head_.body.size() + body_.size());
    output_ = head_text(head_, has_chunks ? "Transfer-Encoding: chunked\r\n" : streams_ ? "" : length);
    if (wants_body_) output_ += std::exchange(head_.body, {});
  }
  if (const uint64_t size = std::min(body_.size() - sent_, kMostSentAtOnce); size > 0) {
    constexpr size_t kFramingBytes = 16;
    output_.reserve(output_.size() + size + kFramingBytes);
    if (has_chunks) output_ += std::format("{:x}\r\n", size);
    body_.read(sent_, size, [&](std::string_view part) { output_ += part; });
    if (has_chunks) output_ += "\r\n";
    sent_ += size;
  }
  if (sent_ == body_.size()) {
    body_.clear();
    sent_ = 0;
    if (has_ended_ && !std::exchange(has_sent_all_, true) && has_chunks) output_ += "0\r\n\r\n";
  }
  return !output_.empty();
}

void Connection::send() {
  if (is_closed_ || is_sending_ || phase_ == Phase::kResponded) return;
  try {
    if (output_.empty() && !fill_output()) return has_sent_all_ ? on_responded() : void();
  } catch (const std::exception&) {
    return close();
  }
  is_sending_ = true;
  awaited_since_ = last_transfer_ = Clock::now();
  asio::async_write(socket_, asio::buffer(output_), [self = shared_from_this()](auto failure, size_t) {
    if (failure) return self->close();
    self->is_sending_ = false;
    self->output_ = std::string();
    self->send();
  });
}

/// Closing a socket with bytes still to come resets it, and the client may then lose the response.
void Connection::on_responded() {
  phase_ = Phase::kResponded;
  boost::system::error_code failure;
  std::ignore = socket_.shutdown(asio::socket_base::shutdown_send, failure);
  if (failure || (parser_.is_done() && dropped_ == 0)) close();
}

}  // namespace pintpot::server
