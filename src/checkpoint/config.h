#pragma once

#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>

#include "os/file.h"
#include "pintpot/error.h"

namespace pintpot {

/// One object of a settings file such as config.json. A value of the wrong kind is an InputError that names its key.
class Config {
 public:
  /// With no keys.
  Config();
  explicit Config(const Path& path);
  Config(nlohmann::ordered_json object, std::string source);

  const std::string& source() const { return source_; }
  const nlohmann::ordered_json& json() const { return *object_; }

  /// A bound on the heap that the object takes.
  uint64_t memory_bytes() const;

  /// Whether the key is present, even with a null value.
  bool has(std::string_view key) const;
  /// Whether the value is anything but absent, null, false, 0 or empty.
  bool is_set(std::string_view key) const;

  /// Returns nothing if the key is absent or null. T is bool, int64_t, double, std::string, Config or a vector. A lone
  /// value is read as a vector of one.
  template <class T>
  std::optional<T> find(std::string_view key) const;

  template <class T>
  T get(std::string_view key, T fallback) const {
    return find<T>(key).value_or(std::move(fallback));
  }

  template <class T>
  T get(std::string_view key) const {
    if (auto value = find<T>(key)) return *std::move(value);
    throw error(key, "is missing");
  }

  /// A width or a number of things: from 1 to 2^31 - 1.
  size_t count(std::string_view key, std::optional<size_t> fallback = std::nullopt) const;
  double positive(std::string_view key, std::optional<double> fallback = std::nullopt) const;

  /// Reads as: config.json: "key" (value) `problem`.
  InputError error(std::string_view key, std::string_view problem) const;

 private:
  std::shared_ptr<const nlohmann::ordered_json> object_;
  std::string source_;
};

}  // namespace pintpot
