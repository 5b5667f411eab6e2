#pragma once

#include <optional>

#include "checkpoint/hub/settings.h"
#include "os/http.h"
#include "pintpot/progress.h"

namespace pintpot {

/// Sends requests to the Hub. It adds the token, follows redirects and retries transient failures.
class HubConnection {
 public:
  enum class Patience { kOneQuickTry, kRetry };

  HubConnection(HubSettings settings, Progress& progress) : settings_(std::move(settings)), progress_(progress) {}

  /// Follows redirects until a response has the header `wanted`. The Hub's x- headers carry over from earlier ones.
  HttpResponse head(const std::string& url, std::string_view wanted, Patience patience = Patience::kRetry);
  /// Fetches a small document.
  HttpResponse get(const std::string& url, std::string& body);
  /// Gives `sink` each byte of [begin, end) once, in order, however often the connection breaks.
  HttpResponse get_range(const std::string& url, uint64_t begin, uint64_t end,
                         FunctionRef<void(std::string_view)> sink);

  /// What to do about the token when the Hub denies access, for the end of a message.
  std::string token_advice() const;

  /// Frees the memory of the connection and of its libraries.
  void close();

 private:
  /// Sends one request, following no redirect. If the Hub refuses the token, it retries without one, since a public
  /// repository needs none.
  HttpResponse send(const HttpRequest& request, HttpBodySink sink);
  HttpResponse follow(HttpRequest request, HttpBodySink sink, std::string_view wanted = "");
  /// Waits and returns true if the response is worth another try.
  bool back_off(const HttpResponse& response, int failures, int allowed);

  HubSettings settings_;
  Progress& progress_;
  std::optional<HttpClient> client_;
  /// Why the Hub does not accept the token; empty while it does.
  std::string token_refusal_;
  bool goes_without_token_ = false;
};

/// Whether the same request may succeed later.
bool is_transient_failure(const HttpResponse& response);
/// What went wrong, in a few words.
std::string describe_failure(const HttpResponse& response);

/// The whole number at the start of `text`.
std::optional<uint64_t> leading_number(std::string_view text);

}  // namespace pintpot
