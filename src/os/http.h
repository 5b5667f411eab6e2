#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "util/function_ref.h"

namespace pintpot {

struct HttpRequest {
  std::string url;
  /// Such as "Range: bytes=0-7".
  std::vector<std::string> headers;
  bool head_only = false;
  /// How long the server may stay silent.
  std::chrono::seconds timeout{10};
};

struct HttpResponse {
  /// Why the exchange broke off; empty if it did not.
  std::string failure;
  long status = 0;
  /// Names are in lower case.
  std::map<std::string, std::string, std::less<>> headers;
  /// The absolute address that a redirect points to.
  std::string redirect;

  bool ok() const { return failure.empty() && status / 100 == 2; }
  /// Empty if absent.
  std::string header(std::string_view name) const;
};

/// Receives the body of a 2xx response piece by piece, and returns whether it wants more. It may throw.
using HttpBodySink = FunctionRef<bool(const HttpResponse&, std::string_view)>;

/// Keeps connections open between requests, and follows no redirect. Creating the first one loads libcurl.
class HttpClient {
 public:
  HttpClient();

  HttpResponse send(const HttpRequest& request, HttpBodySink sink);

 private:
  std::unique_ptr<void, void (*)(void*)> handle_;
};

/// Escapes all but letters, digits, `-._~` and the characters in `keep`.
std::string percent_encode(std::string_view text, std::string_view keep = "");

}  // namespace pintpot
