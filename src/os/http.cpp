#include "os/http.h"

#include <curl/curl.h>

#include <array>
#include <exception>
#include <filesystem>

#include "os/shared_library.h"
#include "pintpot/error.h"
#include "util/strings.h"

#undef curl_easy_setopt
#undef curl_easy_getinfo

namespace pintpot {
namespace {

// HTTP/2 buffers megabytes for each stream.
constexpr long kHttpVersion = CURL_HTTP_VERSION_1_1;
constexpr long kLongestConnectSeconds = 15;

struct Curl {
  SharedLibrary library{"pp_curl.so.4"};
  PINTPOT_IMPORT(library, curl_easy_init);
  PINTPOT_IMPORT(library, curl_easy_cleanup);
  PINTPOT_IMPORT(library, curl_easy_reset);
  PINTPOT_IMPORT(library, curl_easy_setopt);
  PINTPOT_IMPORT(library, curl_easy_getinfo);
  PINTPOT_IMPORT(library, curl_easy_perform);
  PINTPOT_IMPORT(library, curl_easy_nextheader);
  PINTPOT_IMPORT(library, curl_easy_strerror);

  // Linking touches many pages that no request needs.
  Curl() { SharedLibrary::release_pages(); }
};

const Curl& curl() {
  static const Curl functions;
  return functions;
}

struct Exchange {
  CURL* handle;
  HttpBodySink sink;
  HttpResponse response;
  bool sink_is_done = false;
  std::exception_ptr thrown;

  void read_head() {
    if (response.status != 0) return;
    curl().curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &response.status);
    for (curl_header* header = nullptr; (header = curl().curl_easy_nextheader(handle, CURLH_HEADER, -1, header));) {
      response.headers.emplace(ascii_lower(header->name), header->value);
    }
  }

  static size_t receive(char* data, size_t, size_t size, void* self) {
    auto& exchange = *static_cast<Exchange*>(self);
    try {
      exchange.read_head();
      exchange.sink_is_done = exchange.response.ok() && !exchange.sink(exchange.response, {data, size});
    } catch (...) {  // An exception must not unwind through C.
      exchange.thrown = std::current_exception();
    }
    return exchange.sink_is_done || exchange.thrown ? CURL_WRITEFUNC_ERROR : size;
  }
};

/// The bundle that the environment names; else the one beside libcurl and the system's, where a company puts its
/// authority.
void trust_certificates(CURL* handle) {
  constexpr const char* kSystemFolder = "/etc/ssl/certs";
  const auto bundle = environment_variable({"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"});
  const std::string folder = environment_variable({"SSL_CERT_DIR"}).value_or(kSystemFolder);
  const Path file = bundle ? Path(*bundle) : curl().library.folder() / "cacert.pem";
  std::error_code absent;
  const bool adds_folder = !bundle && std::filesystem::is_directory(folder, absent);
  for (const CURLoption option : {CURLOPT_CAINFO, CURLOPT_PROXY_CAINFO}) {
    curl().curl_easy_setopt(handle, option, file.c_str());
  }
  for (const CURLoption option : {CURLOPT_CAPATH, CURLOPT_PROXY_CAPATH}) {
    curl().curl_easy_setopt(handle, option, adds_folder ? folder.c_str() : nullptr);
  }
}

}  // namespace

std::string HttpResponse::header(std::string_view name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

HttpClient::HttpClient() : handle_(curl().curl_easy_init(), curl().curl_easy_cleanup) {
  if (!handle_) throw Error("cannot start libcurl");
}

HttpResponse HttpClient::send(const HttpRequest& request, HttpBodySink sink) {
  CURL* handle = handle_.get();
  Exchange exchange{handle, sink};
  std::array<char, CURL_ERROR_SIZE> failure{};
  std::vector<curl_slist> headers(request.headers.size());
  for (size_t i = 0; i < headers.size(); ++i) {
    headers[i] = {const_cast<char*>(request.headers[i].c_str()), i + 1 < headers.size() ? &headers[i + 1] : nullptr};
  }

  const long timeout = request.timeout.count();
  const auto set = [&](CURLoption option, auto value) { curl().curl_easy_setopt(handle, option, value); };
  set(CURLOPT_URL, request.url.c_str());
  set(CURLOPT_PROTOCOLS_STR, "http,https");
  set(CURLOPT_HTTP_VERSION, kHttpVersion);
  set(CURLOPT_HTTPHEADER, headers.data());
  set(CURLOPT_NOBODY, long{request.head_only});
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_QUICK_EXIT, 1L);  // Do not wait for a name lookup that has timed out.
  set(CURLOPT_CONNECTTIMEOUT, std::min(timeout, kLongestConnectSeconds));
  set(CURLOPT_TIMEOUT, request.head_only ? timeout : 0);
  set(CURLOPT_LOW_SPEED_TIME, timeout);
  set(CURLOPT_LOW_SPEED_LIMIT, 1L);
  set(CURLOPT_BUFFERSIZE, long{128 * kKiB});
  set(CURLOPT_ERRORBUFFER, failure.data());
  set(CURLOPT_WRITEFUNCTION, &Exchange::receive);
  set(CURLOPT_WRITEDATA, &exchange);
  trust_certificates(handle);

  const CURLcode code = curl().curl_easy_perform(handle);
  exchange.read_head();
  const char* redirect = nullptr;
  curl().curl_easy_getinfo(handle, CURLINFO_REDIRECT_URL, &redirect);
  if (redirect) exchange.response.redirect = redirect;
  curl().curl_easy_reset(handle);  // The handle must not keep pointers to this frame.

  if (exchange.thrown) std::rethrow_exception(exchange.thrown);
  if (code != CURLE_OK && !exchange.sink_is_done) {
    exchange.response.failure = failure.front() ? failure.data() : curl().curl_easy_strerror(code);
  }
  return std::move(exchange.response);
}

std::string percent_encode(std::string_view text, std::string_view keep) {
  std::string encoded;
  for (const char c : text) {
    const bool plain = is_alphanumeric({&c, 1}, "-._~") || keep.find(c) != std::string_view::npos;
    encoded += plain ? std::string(1, c) : std::format("%{:02X}", static_cast<unsigned char>(c));
  }
  return encoded;
}

}  // namespace pintpot
