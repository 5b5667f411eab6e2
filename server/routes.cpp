#include "routes.h"

#include <ctime>
#include <future>

#include "api_error.h"
#include "metrics.h"
#include "pintpot/json.h"
#include "responses.h"

namespace pintpot::server {
namespace {

constexpr std::string_view kChatPath = "/v1/chat/completions";
constexpr std::string_view kCompletionsPath = "/v1/completions";

/// Compares in constant time, so that timing does not reveal how much of `given` is right.
bool is_secret(std::string_view given, std::string_view secret) {
  size_t difference = given.size() ^ secret.size();
  for (size_t i = 0; i < given.size(); ++i)
    difference |= static_cast<unsigned char>(given[i] ^ secret[i % secret.size()]);
  return difference == 0;
}

std::string_view without_port(std::string_view host) {
  return host.ends_with(']') ? host : host.substr(0, host.rfind(':'));
}

}  // namespace

Routes::Routes(Session& session, const ModelNames& models, std::optional<std::string> api_key, Spool::Room& room)
    : session_(session),
      limits_(session.limits()),
      models_(models),
      api_key_(std::move(api_key)),
      started_(std::time(nullptr)),
      room_(room) {}

/// Browsers send an Origin header with any request that has effects. A page that uses DNS rebinding is same-origin, but
/// still sends its own name as the Host.
void Routes::check_caller(const HttpRequest& request) const {
  if (request.header("origin")) throw ApiError(403, "web pages may not use this server", "", "origin_not_allowed");
  if (!api_key_) {
    if (is_loopback(without_port(request.header("host").value_or("localhost")))) return;
    throw ApiError(403, "without --api-key, the server answers only as localhost", "", "host_not_allowed");
  }
  if (request.path == "/health") return;
  constexpr std::string_view kScheme = "bearer ";
  const std::string given(request.header("authorization").value_or(""));
  if (!ascii_lower(given).starts_with(kScheme) || !is_secret(given.substr(kScheme.size()), *api_key_)) {
    throw ApiError(401, "the API key is missing or wrong", "", "invalid_api_key");
  }
}

std::string Routes::describe(const ServedModel& model) const {
  return std::format(R"({{"id":{},"object":"model","created":{},"owned_by":"pintpot","parent":{},"max_model_len":{}}})",
                     dump_json(model.name), started_, model.adapter ? dump_json(models_.all().front().name) : "null",
                     limits_.context);
}

std::unique_ptr<HttpExchange> Routes::accept(const HttpRequest& request, std::string_view body,
                                             std::function<void()> wake) {
  const Endpoint endpoint = request.path == kChatPath ? Endpoint::kChat : Endpoint::kCompletions;
  const auto submit = [&] {
    auto [asked, style] = read_request(endpoint, body, models_, limits_.request_bytes);
    asked.on_news = std::move(wake);
    return respond_with(session_.submit(asked), std::move(style), session_, room_);
  };
  // JSON and templates recurse, so they run on a temporary thread whose stack is then freed.
  return std::async(std::launch::async, submit).get();
}

std::optional<HttpResponse> Routes::respond(const HttpRequest& request) {
  check_caller(request);
  const std::string& path = request.path;
  const auto is = [&](bool matches, std::string_view method) {
    if (matches && request.method != method && !(request.method == "HEAD" && method == "GET")) {
      throw ApiError(405, std::format("this path takes only {}", method), "", "method_not_allowed");
    }
    return matches;
  };
  if (is(path == kChatPath || path == kCompletionsPath, "POST")) {
    if (!ascii_lower(std::string(request.header("content-type").value_or(""))).starts_with("application/json")) {
      throw ApiError(415, "the Content-Type must be application/json", "", "unsupported_media_type");
    }
    return std::nullopt;
  }
  if (is(path == "/v1/models", "GET")) {
    std::string list;
    for (const ServedModel& model : models_.all()) list += (list.empty() ? "" : ",") + describe(model);
    return HttpResponse{.body = R"({"object":"list","data":[)" + list + "]}"};
  }
  if (constexpr std::string_view kModel = "/v1/models/"; is(path.starts_with(kModel), "GET")) {
    return HttpResponse{.body = describe(models_.find(path.substr(kModel.size())))};
  }
  if (is(path == "/health", "GET")) {
    if (!session_.status().is_running) throw ApiError(503, "the server is stopping");
    return HttpResponse{.body = R"({"status":"ok"})"};
  }
  if (is(path == "/metrics", "GET")) {
    return HttpResponse{.type = "text/plain; version=0.0.4; charset=utf-8",
                        .body = metrics_text(session_.status(), limits_, responses_)};
  }
  throw ApiError(404, "there is no such path", "", "unknown_url");
}

HttpResponse Routes::refuse(const std::exception& error) const {
  const ApiError refusal = ApiError::from(error);
  HttpResponse response{.status = refusal.status, .body = refusal.as_json()};
  if (refusal.status == 401) response.headers = {{"WWW-Authenticate", "Bearer"}};
  if (refusal.status == 429) response.headers = {{"Retry-After", "1"}};
  return response;
}

}  // namespace pintpot::server
