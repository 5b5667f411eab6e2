#pragma once

#include <exception>
#include <stdexcept>
#include <string>

namespace pintpot::server {

/// An error response in OpenAI's protocol.
struct ApiError : std::runtime_error {
  ApiError(int http_status, const std::string& message, std::string field = "", std::string kind = "")
      : std::runtime_error(message), status(http_status), param(std::move(field)), code(std::move(kind)) {}

  /// Converts any exception. Options are named as the request's fields, and `param` and `code` come from ErrorFields.
  static ApiError from(const std::exception& error);
  std::string as_json() const;

  int status;
  std::string param;
  std::string code;
};

}  // namespace pintpot::server
