#include "http/request_parser.h"

#include <format>

#include "api_error.h"
#include "pintpot/strings.h"

namespace pintpot::server {

std::optional<std::string_view> HttpRequest::header(std::string_view name) const {
  const size_t line = headers.find(std::format("\n{}:", name));
  if (line == std::string::npos) return std::nullopt;
  const std::string_view rest = std::string_view(headers).substr(line + name.size() + 2);
  return rest.substr(0, rest.find('\n'));
}

RequestParser::RequestParser(uint64_t most_body_bytes, Spool::Room& room)
    : body(room), most_body_bytes_(most_body_bytes) {
  header_limit(kMostHeadBytes);
  // The size is checked here, after the handler has authenticated the request.
  body_limit(UINT64_MAX);
}

size_t RequestParser::feed(std::string_view bytes) {
  Failure failure;
  const size_t used = put(boost::asio::const_buffer(bytes.data(), bytes.size()), failure);
  const bool needs_more = failure == boost::beast::http::error::need_more;
  if (failure == boost::beast::http::error::header_limit || (needs_more && bytes.size() - used >= kMostHeadBytes) ||
      request.path.size() + request.headers.size() > kMostHeadBytes) {
    throw ApiError(400, std::format("the request's address and headers are over {} bytes", kMostHeadBytes));
  }
  if (failure && !needs_more) throw ApiError(400, "the request is not well-formed HTTP: " + failure.message());
  return used;
}

void RequestParser::check_size(uint64_t bytes) const {
  if (bytes <= most_body_bytes_) return;
  throw ApiError(413, std::format("the request is over the limit of {} bytes", most_body_bytes_), "",
                 "request_too_large");
}

void RequestParser::check_body() const {
  if (ascii_lower(std::string(request.header("content-encoding").value_or("identity"))) != "identity") {
    throw ApiError(415, "the body must not be compressed", "", "unsupported_media_type");
  }
  check_size(content_length().value_or(0));
}

void RequestParser::on_request_impl(boost::beast::http::verb, Text method, Text target, int version, Failure&) {
  request.method = std::string_view(method);
  request.path = percent_decode(target.substr(0, target.find('?')));
  is_http_1_0 = version == 10;
}

void RequestParser::on_field_impl(Field, Text name, Text value, Failure&) {
  constexpr size_t kLongestHeader = 2 * kKiB;
  if (name.size() + value.size() > kLongestHeader) {
    throw ApiError(400, std::format("a header is over {} bytes", kLongestHeader));
  }
  request.headers += std::format("\n{}:{}", ascii_lower(name), std::string_view(value));
}

size_t RequestParser::on_body_impl(Text part, Failure&) {
  check_size(body.size() + part.size());
  body.append(part);
  return part.size();
}

}  // namespace pintpot::server
