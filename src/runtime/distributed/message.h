#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>

// Serialization for messages between ranks, which all run the same build.
namespace pintpot {

/// Appends plain values, lists of them, and optional lists.
template <class... Values>
void pack(std::string& message, const Values&... values) {
  const auto one = [&]<class Value>(const Value& value) {
    if constexpr (std::is_trivially_copyable_v<Value>) {
      message.append(reinterpret_cast<const char*>(&value), sizeof value);
    } else if constexpr (requires { value.has_value(); }) {
      pack(message, value.has_value());
      if (value) pack(message, *value);
    } else {
      pack(message, uint64_t{value.size()});
      message.append(reinterpret_cast<const char*>(value.data()), value.size() * sizeof(*value.data()));
    }
  };
  (one(values), ...);
}

/// Reads values from the front of a message, and removes them from it.
template <class... Values>
void unpack(std::string_view& message, Values&... values) {
  const auto take = [&](void* to, size_t bytes) { message.remove_prefix(message.copy(static_cast<char*>(to), bytes)); };
  const auto one = [&]<class Value>(Value& value) {
    if constexpr (std::is_trivially_copyable_v<Value>) {
      take(&value, sizeof value);
    } else if constexpr (requires { value.has_value(); }) {
      bool has_value = false;
      unpack(message, has_value);
      typename Value::value_type held;
      if (has_value) unpack(message, held);
      value = has_value ? Value(std::move(held)) : Value();
    } else {
      uint64_t count = 0;
      unpack(message, count);
      value.resize(count);
      take(value.data(), count * sizeof(*value.data()));
    }
  };
  (one(values), ...);
}

template <class... Values>
std::string packed(const Values&... values) {
  std::string message;
  pack(message, values...);
  return message;
}

template <class Value>
Value unpacked(std::string_view message) {
  Value value{};
  unpack(message, value);
  return value;
}

}  // namespace pintpot
