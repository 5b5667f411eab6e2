#include "checkpoint/hub/connection.h"

#include <charconv>
#include <thread>

#include "os/memory.h"
#include "os/shared_library.h"
#include "pintpot/error.h"
#include "pintpot/interruption.h"
#include "pintpot/version.h"
#include "util/strings.h"

namespace pintpot {
namespace {

using namespace std::chrono_literals;

constexpr int kMaxRedirects = 10;
constexpr int kMetadataRetries = 3;
// The retries take half a minute in all. The count restarts whenever bytes arrive.
constexpr int kTransferRetries = 7;
constexpr std::chrono::milliseconds kFirstPause = 250ms;
constexpr std::chrono::seconds kQuickTimeout = 2s;
constexpr uint64_t kLongestPauseSeconds = 300;
constexpr uint64_t kMaxDocumentBytes = kMiB;
// The Hub's CDN refuses to send more than 50 GB at once.
constexpr uint64_t kLongestRange = 2 * kGiB;
constexpr long kTooManyRequests = 429;

/// The scheme, the host and the port.
std::string_view origin(std::string_view url) { return url.substr(0, url.find('/', url.find("://") + 3)); }

/// The seconds that a server asks for, by Retry-After or by the Hub's `RateLimit: "api";r=0;t=55`.
std::optional<uint64_t> requested_pause(const HttpResponse& response) {
  if (const auto seconds = leading_number(response.header("retry-after"))) return seconds;
  const std::string limit = response.header("ratelimit");
  const size_t reset = limit.find(";t=");
  if (response.status != kTooManyRequests || reset == std::string::npos) return std::nullopt;
  // The Hub rounds the time down.
  return leading_number(limit.substr(reset + 3)).value_or(0) + 1;
}

bool is_denial(const HttpResponse& response) { return response.status == 401 || response.status == 403; }

/// A pause can last minutes, so it polls for Ctrl-C.
void pause_for(std::chrono::milliseconds pause) {
  for (; pause > 0ms; pause -= kFirstPause) {
    Interruptible::poll();
    std::this_thread::sleep_for(std::min(pause, kFirstPause));
  }
}

/// Where in the file the body starts. A server that ignores Range sends all of it.
uint64_t body_offset(const HttpResponse& response) {
  if (response.status != 206) return 0;
  const std::string range = response.header("content-range");
  return leading_number(range.substr(range.find(' ') + 1)).value_or(UINT64_MAX);
}

}  // namespace

HttpResponse HubConnection::send(const HttpRequest& request, HttpBodySink sink) {
  if (settings_.token.empty() || goes_without_token_ || origin(request.url) != origin(settings_.endpoint)) {
    return client_->send(request, sink);
  }
  HttpRequest with_token = request;
  with_token.headers.push_back("Authorization: Bearer " + settings_.token);
  HttpResponse response = client_->send(with_token, sink);
  if (!is_denial(response)) return response;

  // A 403, in contrast, means that a valid token lacks permission.
  if (response.status == 401) token_refusal_ = describe_failure(response);
  HttpResponse anonymous = client_->send(request, sink);
  if (is_denial(anonymous) && !anonymous.headers.contains("x-error-code")) return response;
  if (!is_denial(anonymous) && !is_transient_failure(anonymous)) {
    goes_without_token_ = true;
    progress_.note(
        std::format("the Hub refuses the token in {}: {}. Continuing without it; `hf auth login` gets a new one",
                    settings_.token_source, describe_failure(response)));
  }
  return anonymous;
}

std::string HubConnection::token_advice() const {
  if (settings_.token.empty()) return "set HF_TOKEN or run `hf auth login`";
  std::string advice = "check that your token may read it";
  if (token_refusal_.empty()) return advice;
  return std::format("{}. The token in {} may be wrong or have expired, since {}; `hf auth login` gets a new one",
                     advice, settings_.token_source, token_refusal_);
}

HttpResponse HubConnection::follow(HttpRequest request, HttpBodySink sink, std::string_view wanted) {
  if (!client_) client_.emplace();
  request.headers.emplace_back("Accept-Encoding: identity");
  request.headers.push_back(std::format("User-Agent: pintpot/{}", version()));
  HttpResponse previous;
  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    HttpResponse response = send(request, sink);
    for (const char* name : {"x-repo-commit", "x-linked-etag"}) {
      if (previous.headers.contains(name)) response.headers[name] = previous.header(name);
    }
    if (response.redirect.empty() || response.headers.contains(wanted)) return response;
    request.url = response.redirect;
    previous = std::move(response);
  }
  return {.failure = "too many redirects"};
}

bool HubConnection::back_off(const HttpResponse& response, int failures, int allowed) {
  // A rate limit lasts longer than a transient server error.
  if (allowed > 0 && response.status == kTooManyRequests) allowed = kTransferRetries;
  if (!is_transient_failure(response) || failures >= allowed) return false;
  std::chrono::milliseconds pause = kFirstPause * (1 << failures);
  if (const auto seconds = requested_pause(response)) {
    pause = std::chrono::seconds(std::min(*seconds, kLongestPauseSeconds));
  }
  if (pause >= 4s) progress_.note(std::format("{}; trying again in {} s", describe_failure(response), pause / 1s));
  pause_for(pause);
  return true;
}

HttpResponse HubConnection::head(const std::string& url, std::string_view wanted, Patience patience) {
  const bool quick = patience == Patience::kOneQuickTry;
  const auto timeout = quick ? std::min(kQuickTimeout, settings_.metadata_timeout) : settings_.metadata_timeout;
  const auto no_body = [](const HttpResponse&, std::string_view) { return false; };
  for (int failures = 0;; ++failures) {
    HttpResponse response = follow({.url = url, .head_only = true, .timeout = timeout}, no_body, wanted);
    if (!back_off(response, failures, quick ? 0 : kMetadataRetries)) return response;
  }
}

HttpResponse HubConnection::get(const std::string& url, std::string& body) {
  const auto collect = [&](const HttpResponse&, std::string_view bytes) {
    if (body.size() + bytes.size() > kMaxDocumentBytes) {
      throw Error("the answer from {} is over the limit of {}", url, format_size(kMaxDocumentBytes));
    }
    body += bytes;
    return true;
  };
  for (int failures = 0;; ++failures) {
    body.clear();
    HttpResponse response = follow({.url = url, .timeout = settings_.metadata_timeout}, collect);
    if (!back_off(response, failures, kMetadataRetries)) return response;
  }
}

HttpResponse HubConnection::get_range(const std::string& url, uint64_t begin, uint64_t end,
                                      FunctionRef<void(std::string_view)> sink) {
  for (int failures = 0; begin < end; ++failures) {
    std::optional<uint64_t> position;
    const auto pass_on = [&](const HttpResponse& response, std::string_view bytes) {
      if (!position) position = body_offset(response);
      if (*position > begin) throw Error("{} sent another range than the one asked for", url);
      const uint64_t known = std::min<uint64_t>(begin - *position, bytes.size());
      *position += bytes.size();
      if (const std::string_view fresh = bytes.substr(known, end - begin); !fresh.empty()) {
        sink(fresh);
        begin += fresh.size();
        failures = 0;
      }
      return *position <= end;
    };
    const uint64_t range_end = std::min(end, begin + kLongestRange);
    const std::string range = std::format("Range: bytes={}-{}", begin, range_end - 1);
    HttpResponse response = follow({.url = url, .headers = {range}, .timeout = settings_.download_timeout}, pass_on);
    if (begin >= range_end) continue;
    if (response.ok()) response.failure = "the server sent too few bytes";
    if (!back_off(response, failures, kTransferRetries)) return response;
  }
  return {.status = 206};
}

void HubConnection::close() {
  client_.reset();
  SharedLibrary::release_pages();
  release_freed_memory();
}

bool is_transient_failure(const HttpResponse& response) {
  return !response.failure.empty() || response.status == 408 || response.status == kTooManyRequests ||
         response.status >= 500;
}

std::string describe_failure(const HttpResponse& response) {
  if (!response.failure.empty()) return response.failure;
  std::string message = excerpt(response.header("x-error-message"));
  if (message.empty() && response.status == kTooManyRequests) message = "too many requests; HF_TOKEN raises the limit";
  return std::format("the server answered {}{}", response.status, message.empty() ? "" : " (" + message + ")");
}

std::optional<uint64_t> leading_number(std::string_view text) {
  uint64_t number = 0;
  const bool found = std::from_chars(text.data(), text.data() + text.size(), number).ec == std::errc();
  return found ? std::optional(number) : std::nullopt;
}

}  // namespace pintpot
