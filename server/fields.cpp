#include "fields.h"

#include <array>

#include "pintpot/error.h"

namespace pintpot::server {

Json parse_body(std::string_view text, std::string_view source, uint64_t most_bytes) {
  constexpr size_t kDeepest = 64;
  // Finding a key is linear.
  constexpr size_t kMostKeys = 1024;
  const uint64_t most_values = most_bytes / 4;
  uint64_t values = 0;
  // For each open object, the keys that it may still have.
  std::array<uint64_t, kDeepest + 1> room{};
  try {
    walk_json(text, source, [&](JsonPath path, const Json& value) {
      if (path.size() > kDeepest) throw InputError("{} nests deeper than {} levels", source, kDeepest);
      if (++values > most_values) throw InputError("{} holds more than {} values", source, most_values);
      if (!path.empty() && room[path.size() - 1]-- == 0) {
        throw InputError("{} has an object with more than {} keys", source, kMostKeys);
      }
      room[path.size()] = value.is_object() ? kMostKeys : UINT64_MAX;
    });
    return parse_json(text, source);
  } catch (const InputError& error) {
    throw ApiError(400, error.what(), "", "invalid_json");
  }
}

Fields::Fields(Json object, std::string path) : object_(std::move(object)), path_(std::move(path)) {
  if (object_.is_object()) return;
  throw ApiError(400, std::format("{} must be an object", path_.empty() ? "the request" : path_), path_,
                 "invalid_type");
}

std::string Fields::path_of(std::string_view name) const {
  return path_ + (path_.empty() ? "" : ".") + std::string(name);
}

void Fields::refuse(std::string_view name, std::string_view reason, const char* code) const {
  throw ApiError(400, path_of(name) + " " + std::string(reason), path_of(name), code);
}

Json Fields::take(std::string_view name) {
  const auto found = object_.find(name);
  return found == object_.end() ? Json() : std::exchange(*found, nullptr);
}

Json Fields::take_if(std::string_view name, bool (Json::*is_right)() const noexcept, std::string_view kind) {
  Json value = take(name);
  if (!value.is_null() && !(value.*is_right)()) refuse(name, "must be " + std::string(kind), "invalid_type");
  return value;
}

std::optional<std::string> Fields::text(std::string_view name) {
  Json value = take_if(name, &Json::is_string, "a string");
  return value.is_null() ? std::nullopt : std::optional(std::move(value.get_ref<std::string&>()));
}

std::string Fields::required_text(std::string_view name) {
  std::optional<std::string> value = text(name);
  if (!value) refuse(name, "is required", "missing_required_parameter");
  return *std::move(value);
}

std::optional<bool> Fields::flag(std::string_view name) {
  const Json value = take_if(name, &Json::is_boolean, "true or false");
  return value.is_null() ? std::nullopt : std::optional(value.get<bool>());
}

std::optional<double> Fields::number(std::string_view name) {
  const Json value = take_if(name, &Json::is_number, "a number");
  return value.is_null() ? std::nullopt : std::optional(value.get<double>());
}

std::optional<int64_t> Fields::integer(std::string_view name, int64_t low, int64_t high) {
  const Json value = take_if(name, &Json::is_number_integer, "a whole number");
  if (value.is_null()) return std::nullopt;
  const auto number = value.get<int64_t>();
  if ((value.is_number_unsigned() && number < 0) || number < low || number > high) {
    refuse(name, std::format("must be from {} to {}", low, high));
  }
  return number;
}

Json Fields::list(std::string_view name) {
  Json value = take_if(name, &Json::is_array, "a list");
  return value.is_null() ? Json::array() : std::move(value);
}

Fields Fields::object(std::string_view name) {
  Json value = take(name);
  return {value.is_null() ? Json::object() : std::move(value), path_of(name)};
}

Fields Fields::item(Json element, std::string_view list_name, size_t index) const {
  return {std::move(element), std::format("{}[{}]", path_of(list_name), index)};
}

void Fields::only(std::string_view name, const Json& value) {
  const Json given = take(name);
  if (!given.is_null() && given != value) refuse(name, "is only supported as " + dump_json(value), "unsupported_value");
}

void Fields::refuse_the_rest() const {
  for (const auto& [name, value] : object_.get_ref<const Json::object_t&>()) {
    if (!value.is_null()) refuse(name, "is not supported", "unsupported_parameter");
  }
}

}  // namespace pintpot::server
