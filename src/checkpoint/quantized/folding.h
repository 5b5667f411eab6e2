#pragma once

#include <cstring>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/config.h"
#include "checkpoint/quantized/quantization.h"
#include "tensor/encoding.h"

namespace pintpot {

/// A checkpoint's tensors during folding, which replaces each quantized module's parts with one encoded tensor.
class Folding {
 public:
  using Types = std::initializer_list<DType>;
  static constexpr Types kFloats = {DType::kF16, DType::kBF16, DType::kF32};

  Folding(Repository& repository, std::span<const std::string> files, TensorMap& tensors, Config config)
      : repository_(repository), files_(files), tensors_(tensors), config_(std::move(config)) {}

  /// The model's config.json.
  const Config& config() const { return config_; }

  /// What comes before `suffix` in each name that ends with it.
  std::vector<std::string> stems(std::string_view suffix) const;
  /// Null if absent.
  const StoredTensor* find(const std::string& name) const;

  /// Removes and returns a tensor. It must exist, be non-empty, and have one of `types` unless that is empty.
  StoredTensor take(const std::string& name, Types types);
  /// It must also have this shape, which `reason` calls for.
  StoredTensor take(const std::string& name, Types types, const Shape& shape, std::string_view reason);
  /// It must have two axes, or if `may_be_stack` more.
  StoredTensor take_matrix(const std::string& name, Types types, bool may_be_stack = false);
  /// Removes the scales for quantizing activations and the KV cache, which pintpot does not use.
  void drop_activation_scales();
  void note_rounded_activations() { result_.rounds_activations = true; }

  /// The bytes of a small tensor, valid until the next call. On the Hub each call may be a request, so make few.
  std::string_view read(const std::string& name, const StoredTensor& tensor);
  /// Like read(), for a tensor that every module has and that gives its shape. Before the download, one module's bytes
  /// stand in for all with the same role and `traits`, so the caller must check the real bytes later.
  std::string_view read_alike(const std::string& name, const StoredTensor& tensor, std::string_view traits);
  /// Calls `check` with the tensor's bytes after the download, before any result is computed.
  void check_later(std::string name, StoredTensor tensor, std::function<void(std::string_view)> check);
  void expect_zeros(std::string name, StoredTensor tensor, std::string_view otherwise);

  /// Adds the logical tensor. `dtype` is used if the config names none. A later check may complete the returned
  /// encoding, so share it and never copy it.
  std::shared_ptr<Encoding> add(const std::string& name, StoredTensor codes, Shape shape, DType dtype,
                                Encoding encoding);

  /// Reads as: folder: name `problem`.
  InputError error(std::string_view name, std::string_view problem) const;
  std::string describe(std::string_view name) const;

  Quantization finish() &&;

 private:
  Repository& repository_;
  std::span<const std::string> files_;
  TensorMap& tensors_;
  Config config_;
  Quantization result_;
  uint64_t largest_read_ = 0;

  /// What read_alike() found first for each kind of module.
  std::map<std::string, std::string> first_of_kind_;
  /// The last read, which often holds the next small tensor too.
  std::string window_;
  uint32_t window_file_ = 0;
  uint64_t window_offset_ = 0;
};

/// The error for a check that finds that read_alike() gave the wrong bytes.
InputError unlike_its_kind();

inline Plane plane_of(const StoredTensor& tensor) { return {tensor.dtype, tensor.file, tensor.offset}; }

/// From torch's name, such as "bfloat16". Nothing unless it is a plain float.
std::optional<DType> float_type(std::string_view name);

/// Element `index` of a tensor's bytes, which may lie at any address.
template <class T>
T element(std::string_view bytes, size_t index) {
  T value;
  std::memcpy(&value, bytes.data() + index * sizeof(T), sizeof(T));
  return value;
}

/// Refuses the layout that `key` names, in either case, unless it is one of `known`.
void require_layout(const Config& settings, std::string_view key, std::initializer_list<std::string_view> known);

/// The first of several spellings that the settings have, or else the first.
std::string_view spelling_in(const Config& settings, std::initializer_list<std::string_view> keys);

}  // namespace pintpot
