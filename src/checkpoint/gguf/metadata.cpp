#include "checkpoint/gguf/metadata.h"

#include <cstring>
#include <ranges>

#include "util/size.h"

namespace pintpot::gguf {

void Metadata::put_text(std::string_view text) {
  put<uint64_t>(text.size());
  bytes_ += text;
}

void Metadata::begin(std::string_view key, ValueType type) {
  ++keys_;
  put_text(key);
  put(static_cast<uint32_t>(type));
}

void Metadata::begin_array(std::string_view key, ValueType type, uint64_t count) {
  add(key, ValueType::kArray, static_cast<uint32_t>(type));
  put(count);
}

void Metadata::add_text(std::string_view key, std::string_view text) {
  begin(key, ValueType::kString);
  put_text(text);
}

void Metadata::add_texts(std::string_view key, size_t count, FunctionRef<std::string(size_t)> text_at) {
  begin_array(key, ValueType::kString, count);
  for (size_t i = 0; i < count; ++i) put_text(text_at(i));
}

void Metadata::add_tensor(std::string_view name, std::span<const uint64_t> shape, const TensorType& type,
                          uint64_t offset) {
  ++tensors_;
  put_text(name);
  put<uint32_t>(shape.size());
  for (const uint64_t extent : std::views::reverse(shape)) put(extent);
  put(type.id);
  put(offset);
}

std::string Metadata::finish(std::string_view data) && {
  kMagic.copy(bytes_.data(), kMagic.size());
  std::memcpy(&bytes_[4], &kVersion, sizeof kVersion);
  std::memcpy(&bytes_[8], &tensors_, sizeof tensors_);
  std::memcpy(&bytes_[16], &keys_, sizeof keys_);
  bytes_.resize(round_up(bytes_.size(), kDefaultAlignment));
  bytes_.append(data).shrink_to_fit();
  return std::move(bytes_);
}

}  // namespace pintpot::gguf
