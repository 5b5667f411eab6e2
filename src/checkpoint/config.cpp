#include "checkpoint/config.h"

#include <cmath>

#include "os/memory_file.h"
#include "util/json.h"
#include "util/python_json.h"

namespace pintpot {
namespace {

bool read(const Json& value, bool& out) { return value.is_boolean() && (value.get_to(out), true); }
bool read(const Json& value, double& out) { return value.is_number() && (value.get_to(out), true); }
bool read(const Json& value, std::string& out) { return value.is_string() && (value.get_to(out), true); }

bool read(const Json& value, int64_t& out) {
  double number = 0;
  if (!read(value, number) || number != std::floor(number)) return false;
  out = static_cast<int64_t>(std::clamp(number, -0x1p53, 0x1p53));
  return true;
}

template <class T>
bool read(const Json& value, std::vector<T>& out) {
  if (!value.is_array()) return read(value, out.emplace_back());
  return std::ranges::all_of(value, [&](const Json& item) { return read(item, out.emplace_back()); });
}

template <class T>
constexpr std::string_view kExpected = "should be a list of another kind";
template <>
constexpr std::string_view kExpected<bool> = "should be true or false";
template <>
constexpr std::string_view kExpected<int64_t> = "should be a whole number";
template <>
constexpr std::string_view kExpected<double> = "should be a number";
template <>
constexpr std::string_view kExpected<std::string> = "should be text";

}  // namespace

Config::Config() : object_(std::make_shared<Json>(Json::object())) {}

Config::Config(const Path& path) : object_(std::make_shared<Json>(read_json_object(path))), source_(label_of(path)) {}

Config::Config(Json object, std::string source)
    : object_(std::make_shared<Json>(std::move(object))), source_(std::move(source)) {}

uint64_t Config::memory_bytes() const {
  // The worst case is a list of digits, in a vector that has just doubled.
  return dump_json(*object_).size() * sizeof(Json);
}

bool Config::has(std::string_view key) const { return object_->contains(key); }

bool Config::is_set(std::string_view key) const {
  const auto value = object_->find(key);
  return value != object_->end() && !value->empty() && *value != Json(false) && *value != Json(0) && *value != Json("");
}

template <class T>
std::optional<T> Config::find(std::string_view key) const {
  const auto value = object_->find(key);
  if (value == object_->end() || value->is_null()) return std::nullopt;
  T result{};
  if constexpr (std::is_same_v<T, Config>) {
    if (!value->is_object()) throw error(key, "should be an object");
    result.object_ = {object_, &*value};
    result.source_ = std::format("{}: {}", source_, key);
  } else if (!read(*value, result)) {
    throw error(key, kExpected<T>);
  }
  return result;
}

template std::optional<bool> Config::find(std::string_view) const;
template std::optional<int64_t> Config::find(std::string_view) const;
template std::optional<double> Config::find(std::string_view) const;
template std::optional<std::string> Config::find(std::string_view) const;
template std::optional<Config> Config::find(std::string_view) const;
template std::optional<std::vector<int64_t>> Config::find(std::string_view) const;
template std::optional<std::vector<std::vector<int64_t>>> Config::find(std::string_view) const;
template std::optional<std::vector<double>> Config::find(std::string_view) const;
template std::optional<std::vector<std::string>> Config::find(std::string_view) const;

size_t Config::count(std::string_view key, std::optional<size_t> fallback) const {
  if (fallback && !find<int64_t>(key)) return *fallback;
  const auto value = get<int64_t>(key);
  if (value < 1 || value > INT32_MAX) throw error(key, "should be from 1 to 2147483647");
  return value;
}

double Config::positive(std::string_view key, std::optional<double> fallback) const {
  const double value = fallback ? get(key, *fallback) : get<double>(key);
  if (value <= 0) throw error(key, "should be above 0");
  return value;
}

InputError Config::error(std::string_view key, std::string_view problem) const {
  const std::string value = has(key) ? std::format(" ({:.80})", dump_python_json(object_->at(key))) : "";
  return InputError({.path = source_}, "{}: \"{}\"{} {}", source_, key, value, problem);
}

}  // namespace pintpot
