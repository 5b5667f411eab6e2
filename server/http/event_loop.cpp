#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/steady_timer.hpp>

#include "http/connection.h"
#include "pintpot/error.h"

namespace pintpot::server {

class HttpServer::Loop {
 public:
  Loop(HttpHandler& handler, const HttpLimits& limits, Spool::Room& room) : context_{handler, limits, room} {}

  ~Loop() {
    constexpr std::chrono::seconds kLastChance(1);
    boost::system::error_code ignored;
    std::ignore = acceptor_.close(ignored);
    for (const auto deadline = Clock::now() + kLastChance; !open_.empty() && Clock::now() < deadline;) {
      context_.events.run_for(std::chrono::milliseconds(10));
      close_each([](const Connection& connection) { return !connection.owes_response(); });
    }
    close_each([](const Connection&) { return true; });
    context_.reader.join();
    context_.writer.join();
  }

  int listen(const std::string& host, int port) {
    using asio::ip::tcp;
    boost::system::error_code failure;
    for (const auto& address :
         tcp::resolver(context_.events).resolve(host, std::to_string(port), tcp::resolver::numeric_service, failure)) {
      try {
        acceptor_ = tcp::acceptor(context_.events, address.endpoint());
        accept();
        return acceptor_.local_endpoint().port();
      } catch (const boost::system::system_error& error) {
        // Trying the name's other addresses would hide that another server is already running.
        failure = error.code();
        if (failure == asio::error::address_in_use) break;
      }
    }
    throw InputError("cannot listen on {} port {}: {}. Change --host or --port", host, port, failure.message());
  }

  void run_for(std::chrono::milliseconds time) {
    context_.events.run_for(time);
    close_each([](const Connection& connection) { return connection.has_stalled(); });
  }

 private:
  void close_each(const std::function<bool(const Connection&)>& should_close) {
    for (const auto& connection : open_) {
      if (should_close(*connection)) connection->close();
    }
    std::erase_if(open_, std::mem_fn(&Connection::is_closed));
  }

  /// Closes the connection that the server has waited for longest, unless all are too recent to count as slow.
  void make_way() {
    constexpr std::chrono::milliseconds kGrace(500);
    Clock::time_point earliest = Clock::now() - kGrace;
    const Connection* slowest = nullptr;
    for (const auto& connection : open_) {
      const auto since = connection->awaited_since();
      if (since && *since < earliest) std::tie(earliest, slowest) = std::pair(*since, connection.get());
    }
    close_each([&](const Connection& connection) { return &connection == slowest; });
  }

  void accept() {
    if (!acceptor_.is_open()) return;
    std::erase_if(open_, std::mem_fn(&Connection::is_closed));
    if (open_.size() >= context_.limits.connections) make_way();
    if (context_.connections >= context_.limits.connections) return accept_soon();
    acceptor_.async_accept([this](auto failure, asio::ip::tcp::socket socket) {
      if (!acceptor_.is_open()) return;
      if (failure) {
        // The process may have run out of descriptors.
        make_way();
        return accept_soon();
      }
      const auto connection = std::make_shared<Connection>(context_, std::move(socket));
      open_.push_back(connection);
      connection->read();
      accept();
    });
  }

  void accept_soon() {
    pause_.expires_after(std::chrono::milliseconds(1));
    pause_.async_wait([this](auto) { accept(); });
  }

  HttpContext context_;
  /// Keeps the loop from stopping while it waits only for the other threads.
  asio::executor_work_guard<asio::io_context::executor_type> work_{context_.events.get_executor()};
  asio::ip::tcp::acceptor acceptor_{context_.events};
  asio::steady_timer pause_{context_.events};
  std::vector<std::shared_ptr<Connection>> open_;
};

HttpServer::HttpServer(HttpHandler& handler, const HttpLimits& limits, Spool::Room& room)
    : loop_(std::make_unique<Loop>(handler, limits, room)) {}

HttpServer::~HttpServer() = default;

int HttpServer::listen(const std::string& host, int port) { return loop_->listen(host, port); }

void HttpServer::run_for(std::chrono::milliseconds time) { loop_->run_for(time); }

bool is_loopback(std::string_view host) {
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  boost::system::error_code failure;
  const asio::ip::address address = asio::ip::make_address(std::string(host), failure);
  return failure ? ascii_lower(std::string(host)) == "localhost" : address.is_loopback();
}

}  // namespace pintpot::server
