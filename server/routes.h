#pragma once

#include <map>

#include "http.h"
#include "requests.h"

namespace pintpot::server {

/// Authenticates and routes requests.
class Routes final : public HttpHandler {
 public:
  /// The memory that parsing and copying a body takes, per byte of it.
  static constexpr uint64_t kBytesPerByte = 38;

  Routes(Session& session, const ModelNames& models, std::optional<std::string> api_key, Spool::Room& room);

  std::optional<HttpResponse> respond(const HttpRequest& request) override;
  std::unique_ptr<HttpExchange> accept(const HttpRequest& request, std::string_view body,
                                       std::function<void()> wake) override;
  HttpResponse refuse(const std::exception& error) const override;
  void count(int status) override { ++responses_[status]; }

 private:
  void check_caller(const HttpRequest& request) const;
  std::string describe(const ServedModel& model) const;

  Session& session_;
  const SessionLimits limits_;
  const ModelNames& models_;
  const std::optional<std::string> api_key_;
  const int64_t started_;
  Spool::Room& room_;
  std::map<int, uint64_t> responses_;
};

}  // namespace pintpot::server
