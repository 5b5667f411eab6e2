#include "checkpoint/gguf/header.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>

#include "os/memory.h"
#include "util/json.h"
#include "util/strings.h"

namespace pintpot::gguf {
namespace {

constexpr uint64_t kMaxHeaderBytes = 256 * kMiB;
constexpr uint64_t kMaxKeys = 4096;
constexpr uint64_t kMaxTensors = 65536;
constexpr uint64_t kMaxArrayLength = 1 << 22;
constexpr uint64_t kMaxNameBytes = 256;
constexpr uint64_t kMaxKeptTextBytes = 4 * kMiB;
constexpr uint64_t kMaxRank = 4;
constexpr uint64_t kMaxVectorLength = 1 << 16;

/// 0 for text and arrays.
size_t width_of(ValueType type) {
  constexpr auto kWidths = std::to_array<uint8_t>({1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8});
  return kWidths[static_cast<size_t>(type)];
}

/// The shortest decimal that gives the float, so that 1e-5 comes back as it was written.
double widen(float value) {
  std::array<char, 32> text{};
  double wide = value;
  std::from_chars(text.data(), std::to_chars(text.data(), text.data() + text.size(), value).ptr, wide);
  return wide;
}

}  // namespace

/// Reads a file's fields in order, through a buffered window.
class Header::Reader {
 public:
  Reader(Repository& repository, const std::string& name, uint64_t offset)
      : repository_(repository), name_(name), size_(repository.size(name)), start_(offset), offset_(offset) {}

  uint64_t offset() const { return offset_; }

  template <class... Args>
  InputError error(std::format_string<Args...> message, Args&&... args) const {
    return InputError("{} {}", repository_.describe(name_), std::format(message, std::forward<Args>(args)...));
  }

  void skip(uint64_t count) {
    if (count > size_ - offset_) throw error("is cut short or damaged: it ends within its header. Download it again");
    offset_ += count;
    if (offset_ > kMaxHeaderBytes) throw error("has a header past the limit of {}", format_size(kMaxHeaderBytes));
  }

  /// The result lasts until the next call.
  std::string_view bytes(uint64_t count) {
    const uint64_t first = offset_;
    skip(count);
    if (offset_ > start_ + window_.size()) {
      std::string().swap(window_);
      start_ = first;
      window_ = repository_.read(name_, first, kWindowBytes);
      if (window_.size() < count) throw error("changed while it was read");
    }
    return std::string_view(window_).substr(first - start_, count);
  }

  template <class T>
  T take() {
    T value;
    const std::string_view stored = bytes(sizeof value);
    std::memcpy(&value, stored.data(), stored.size());
    return value;
  }

  uint64_t count(uint64_t limit, std::string_view things) {
    const auto value = take<uint64_t>();
    if (value > limit) throw error("claims {} {}, and the limit is {}", value, things, limit);
    return value;
  }

  std::string name() { return excerpt(bytes(count(kMaxNameBytes, "bytes in a name"))); }

  ValueType type() {
    const auto id = take<uint32_t>();
    if (id > static_cast<uint32_t>(ValueType::kF64)) throw error("is damaged: a value has the unknown type {}", id);
    return static_cast<ValueType>(id);
  }

  Json scalar(ValueType type) {
    using enum ValueType;
    if (type == kF32) return widen(take<float>());
    if (type == kF64) return take<double>();
    uint64_t bits = 0;
    const size_t width = width_of(type);
    std::memcpy(&bits, bytes(width).data(), width);
    if (type == kBool) return bits != 0;
    const size_t spare = 64 - 8 * width;
    const bool is_signed = type == kI8 || type == kI16 || type == kI32 || type == kI64;
    return is_signed ? Json(static_cast<int64_t>(bits << spare) >> spare) : Json(bits);
  }

  Array skip_array() {
    const Array array{type(), count(kMaxArrayLength, "items in an array"), offset_};
    if (array.type == ValueType::kArray) throw error("holds an array of arrays, which is not implemented");
    for (uint64_t i = 0; array.type == ValueType::kString && i < array.length; ++i) skip(take<uint64_t>());
    skip(array.length * width_of(array.type));
    return array;
  }

 private:
  Repository& repository_;
  const std::string& name_;
  uint64_t size_;
  uint64_t start_;
  uint64_t offset_;
  std::string window_;
};

Header::Header(std::shared_ptr<Repository> repository, std::vector<std::string> files)
    : repository_(std::move(repository)), files_(std::move(files)) {
  for (uint32_t file = 0; file < files_.size(); ++file) read_part(file);
  if (const auto count = values_.find<int64_t>("split.tensors.count"); count && *count != std::ssize(tensors_)) {
    throw values_.error("split.tensors.count", std::format("disagrees with the {} in its parts", tensors_.size()));
  }
}

void Header::read_part(uint32_t file) {
  Reader reader(*repository_, files_[file], 0);
  file_sizes_.push_back(repository_->size(files_[file]));
  if (const std::string_view magic = reader.bytes(kMagic.size()); magic != kMagic) {
    if (magic == "vers") throw reader.error("is a Git LFS pointer, not the weights. Run `git lfs pull` in its folder");
    throw reader.error("is not a GGUF file: it does not start with {}", kMagic);
  }
  const auto version = reader.take<uint32_t>();
  if (version == __builtin_bswap32(kVersion)) throw reader.error("is big-endian, which is not implemented");
  if (version != 2 && version != kVersion) throw reader.error("has GGUF version {}; pintpot reads 2 and 3", version);
  const uint64_t tensor_count = reader.count(kMaxTensors - tensors_.size(), "tensors");
  const Config values = read_values(reader, reader.count(kMaxKeys, "keys"), file == 0);
  if (file == 0) values_ = values;

  const int64_t parts = std::max<int64_t>(1, values.get<int64_t>("split.count", 1));
  const auto part = values.get<int64_t>("split.no", 0);
  if (parts != std::ssize(files_) || part != file) {
    throw reader.error("is part {} of {}, but is not named so: the parts end in -00001-of-{:05}.gguf and so on",
                       part + 1, parts, parts);
  }
  const uint64_t alignment = values.count("general.alignment", kDefaultAlignment);
  if (!std::has_single_bit(alignment)) throw values.error("general.alignment", "should be a power of two");
  read_tensors(reader, tensor_count, file, alignment);
}

Config Header::read_values(Reader& reader, uint64_t count, bool keeps_arrays) {
  Json values = Json::object();
  uint64_t text_bytes = 0;
  for (uint64_t i = 0; i < count; ++i) {
    const std::string key = reader.name();
    if (values.contains(key)) throw reader.error("has the key {} twice", key);
    Json& value = values[key] = Json::array();
    const ValueType type = reader.type();
    if (type == ValueType::kArray) {
      const Array array = reader.skip_array();
      if (keeps_arrays) arrays_.emplace(key, array);
    } else if (type != ValueType::kString) {
      value = reader.scalar(type);
    } else if (const auto size = reader.take<uint64_t>(); size > kWindowBytes) {
      reader.skip(size);
    } else {
      text_bytes += size;
      if (text_bytes > kMaxKeptTextBytes)
        throw reader.error("has more than {} of text", format_size(kMaxKeptTextBytes));
      value = reader.bytes(size);
    }
  }
  // A growing object copies its values.
  memory_bytes_ += 2 * text_bytes + count * (4 * kMaxNameBytes);
  return {std::move(values), repository_->describe(files_.front())};
}

void Header::read_tensors(Reader& reader, uint64_t count, uint32_t file, uint64_t alignment) {
  std::vector<Tensor*> added;
  for (uint64_t i = 0; i < count; ++i) {
    const auto [entry, is_new] = tensors_.try_emplace(reader.name());
    auto& [name, tensor] = *entry;
    if (!is_new) throw reader.error("lists tensor {} twice", name);
    const auto rank = reader.take<uint32_t>();
    if (rank == 0 || rank > kMaxRank) throw reader.error("gives tensor {} {} axes, not 1 to {}", name, rank, kMaxRank);
    tensor.shape.resize(rank);
    for (size_t axis = rank; axis-- > 0;) tensor.shape[axis] = reader.count(INT32_MAX, "elements along an axis");
    tensor.type = reader.take<uint32_t>();
    tensor.file = file;
    tensor.offset = reader.count(INT64_MAX, "bytes before a tensor");
    if (tensor.offset % alignment != 0) throw reader.error("is damaged: tensor {} is not aligned", name);
    added.push_back(&tensor);
    memory_bytes_ += map_node_bytes<decltype(tensors_)>() + heap_bytes(name.size() + 1) + 2 * heap_bytes(8 * kMaxRank);
  }
  for (Tensor* tensor : added) tensor->offset += round_up(reader.offset(), alignment);
}

uint64_t Header::length(const std::string& key) const {
  const auto array = arrays_.find(key);
  if (array == arrays_.end() && values_.has(key)) throw values_.error(key, "should be an array");
  return array == arrays_.end() ? 0 : array->second.length;
}

void Header::for_each_text(const std::string& key, FunctionRef<void(std::string_view)> visit) const {
  if (length(key) == 0) return;
  const Array& array = arrays_.at(key);
  if (array.type != ValueType::kString) throw values_.error(key, "should hold text");
  Reader reader(*repository_, files_.front(), array.offset);
  for (uint64_t i = 0; i < array.length; ++i) visit(reader.bytes(reader.count(16 * kKiB, "bytes in a token or merge")));
}

std::vector<float> Header::numbers(const std::string& key) const {
  std::vector<float> numbers(length(key));
  if (numbers.empty()) return numbers;
  const Array& array = arrays_.at(key);
  if (array.type == ValueType::kString) throw values_.error(key, "should hold numbers");
  Reader reader(*repository_, files_.front(), array.offset);
  for (float& number : numbers) {
    if (array.type == ValueType::kF32) {
      number = reader.take<float>();
    } else {
      const Json value = reader.scalar(array.type);
      number = value.is_boolean() ? static_cast<float>(value.get<bool>()) : value.get<float>();
    }
    if (std::isnan(number)) throw values_.error(key, "holds a NaN");
  }
  return numbers;
}

StoredTensor Header::stored(const std::string& name) const {
  const Tensor& tensor = tensors_.at(name);
  return naming(std::format("{}: tensor {}", repository_->describe(files_[tensor.file]), name), [&] {
    const TensorType& type = tensor_type(tensor.type);
    const BlockSize block = type.block();
    if (!tensor_bytes(DType::kF32, tensor.shape) || element_count(tensor.shape) == 0 ||
        tensor.shape.back() % block.weights != 0) {
      throw InputError("the shape {} is impossible for {}", format_shape(tensor.shape), type.name);
    }
    StoredTensor result{type.dtype, tensor.shape, tensor.file, tensor.offset,
                        element_count(tensor.shape) / block.weights * block.bytes};
    if (result.offset + result.bytes > file_sizes_[tensor.file]) {
      throw InputError("the file is cut short: it has {} bytes, and the tensor ends at {}. Download it again",
                       file_sizes_[tensor.file], result.offset + result.bytes);
    }
    if (type.layout == Layout::kPlain) return result;
    if (tensor.shape.size() == 1) throw InputError("a vector cannot be {}", type.name);
    result.encoding = std::make_shared<Encoding>(Encoding{.name = std::string(type.name), .layout = type.layout});
    return result;
  });
}

std::vector<float> Header::read_vector(const std::string& name) const {
  const StoredTensor tensor = stored(name);
  const std::string& file = files_[tensor.file];
  if (tensor.dtype != DType::kF32 || tensor.shape.size() != 1 || tensor.shape[0] > kMaxVectorLength) {
    throw InputError("{}: tensor {} should be at most {} F32 values", repository_->describe(file), name,
                     kMaxVectorLength);
  }
  const std::string bytes = repository_->read(file, tensor.offset, tensor.bytes);
  if (bytes.size() != tensor.bytes) throw InputError("{} changed while it was read", repository_->describe(file));
  std::vector<float> values(tensor.shape[0]);
  std::memcpy(values.data(), bytes.data(), bytes.size());
  return values;
}

}  // namespace pintpot::gguf
