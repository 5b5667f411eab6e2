#pragma once

#include <span>
#include <string>
#include <string_view>

#include "checkpoint/gguf/format.h"
#include "util/function_ref.h"

namespace pintpot::gguf {

/// Serializes keys and values into a GGUF header.
class Metadata {
 public:
  void add_text(std::string_view key, std::string_view text);
  void add_flag(std::string_view key, bool value) { add(key, ValueType::kBool, value); }
  void add_count(std::string_view key, uint32_t value) { add(key, ValueType::kU32, value); }
  void add_real(std::string_view key, double value) { add(key, ValueType::kF32, static_cast<float>(value)); }

  template <class T>
  void add(std::string_view key, ValueType type, T value) {
    begin(key, type);
    put(value);
  }

  void add_texts(std::string_view key, size_t count, FunctionRef<std::string(size_t)> text_at);

  template <class T>
  void add_array(std::string_view key, ValueType type, std::span<const T> values) {
    begin_array(key, type, values.size());
    for (const T value : values) put(value);
  }

  /// Describes a tensor. These come after all keys. `offset` counts from the end of the header.
  void add_tensor(std::string_view name, std::span<const uint64_t> shape, const TensorType& type, uint64_t offset);

  /// The whole header, padded, and then `data`.
  std::string finish(std::string_view data) &&;

 private:
  static constexpr size_t kStartBytes = 24;

  template <class T>
  void put(T value) {
    bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
  }
  void put_text(std::string_view text);
  void begin(std::string_view key, ValueType type);
  void begin_array(std::string_view key, ValueType type, uint64_t count);

  std::string bytes_ = std::string(kStartBytes, '\0');
  uint64_t keys_ = 0;
  uint64_t tensors_ = 0;
};

}  // namespace pintpot::gguf
