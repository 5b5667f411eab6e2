#pragma once

#include <boost/beast/http/basic_parser.hpp>

#include "http.h"

namespace pintpot::server {

/// Reads one request from the bytes that have arrived so far.
class RequestParser final : private boost::beast::http::basic_parser<true> {
 public:
  /// The limit on the request line and all headers together.
  static constexpr size_t kMostHeadBytes = 8 * kKiB;

  RequestParser(uint64_t most_body_bytes, Spool::Room& room);

  /// Returns how many of the bytes it has used, which is none if it needs more. It pauses at the end of the head.
  /// Throws ApiError.
  size_t feed(std::string_view bytes);
  /// Throws ApiError if the head announces a body that cannot be taken.
  void check_body() const;

  using basic_parser::is_done;
  using basic_parser::is_header_done;

  HttpRequest request;
  Spool body;
  bool is_http_1_0 = false;

 private:
  using Text = boost::beast::string_view;
  using Failure = boost::beast::error_code;
  using Field = boost::beast::http::field;

  void check_size(uint64_t bytes) const;

  void on_request_impl(boost::beast::http::verb, Text method, Text target, int version, Failure&) override;
  void on_field_impl(Field, Text name, Text value, Failure&) override;
  size_t on_body_impl(Text part, Failure&) override;
  size_t on_chunk_body_impl(uint64_t, Text part, Failure& failure) override { return on_body_impl(part, failure); }
  void on_response_impl(int, Text, int, Failure&) override {}
  void on_trailer_field_impl(Field, Text, Text, Failure&) override {}
  void on_header_impl(Failure&) override {}
  void on_body_init_impl(const boost::optional<uint64_t>&, Failure&) override {}
  void on_chunk_header_impl(uint64_t, Text, Failure&) override {}
  void on_finish_impl(Failure&) override {}

  const uint64_t most_body_bytes_;
};

}  // namespace pintpot::server
