#pragma once

#include <optional>
#include <string>

#include "api_error.h"
#include "pintpot/json.h"

namespace pintpot::server {

/// A request's JSON, parsed within limits that keep memory and time proportional to `most_bytes`. Throws ApiError.
Json parse_body(std::string_view text, std::string_view source, uint64_t most_bytes);

/// A JSON object in a request. Each field is removed as it is read, so that unknown ones can be refused. Null counts as
/// absent. All methods throw ApiError, naming the field.
class Fields {
 public:
  /// `path` is the object's own name, such as "messages[2]".
  Fields(Json object, std::string path);

  /// Null if absent.
  Json take(std::string_view name);
  std::optional<std::string> text(std::string_view name);
  std::string required_text(std::string_view name);
  std::optional<bool> flag(std::string_view name);
  std::optional<double> number(std::string_view name);
  std::optional<int64_t> integer(std::string_view name, int64_t low = INT64_MIN, int64_t high = INT64_MAX);
  /// Empty if absent.
  Json list(std::string_view name);
  Fields object(std::string_view name);
  Fields item(Json element, std::string_view list_name, size_t index) const;

  /// For a feature that is not implemented: the field may only have the value that turns it off.
  void only(std::string_view name, const Json& value);
  void refuse_the_rest() const;
  [[noreturn]] void refuse(std::string_view name, std::string_view reason, const char* code = "invalid_value") const;

 private:
  std::string path_of(std::string_view name) const;
  Json take_if(std::string_view name, bool (Json::*is_right)() const noexcept, std::string_view kind);

  Json object_;
  std::string path_;
};

}  // namespace pintpot::server
