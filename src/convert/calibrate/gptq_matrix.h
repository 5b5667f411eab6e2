#pragma once

#include <nlohmann/json_fwd.hpp>
#include <span>

#include "checkpoint/recipe.h"
#include "pintpot/options.h"

namespace pintpot {

/// GptqOptions, checked, with the defaults filled in.
struct GptqSettings {
  explicit GptqSettings(const GptqOptions& options);

  /// config.json's quantization_config.
  nlohmann::ordered_json json() const;

  size_t bits;
  /// -1 for one group.
  int64_t group_size;
  double damping;
};

/// Where the four tensors of a symmetric GPTQ matrix lie, one after another, in GPTQ's v1 format.
class GptqMatrix {
 public:
  /// `shape` is [outputs, inputs]. Throws InputError if the codes would not fill whole words.
  GptqMatrix(const GptqSettings& settings, const Shape& shape, uint32_t file, uint64_t offset);

  size_t rows() const { return rows_; }
  size_t columns() const { return columns_; }
  size_t bits() const { return bits_; }
  size_t group_columns() const { return group_columns_; }
  size_t groups() const { return scales_.shape[0]; }
  uint64_t offset() const { return codes_.offset; }
  /// The size, rounded up to whole pages.
  uint64_t bytes() const;

  /// Describes it as one matrix that decodes to `dtype`, or as the tensors of `module`.
  StoredTensor as_weight(DType dtype) const;
  void add_tensors(std::string_view module, RecipeMap& tensors) const;

  // These fill an image of the matrix's bytes.
  /// Writes the zero points and each column's group index.
  void put_constants(std::byte* image) const;
  void put_scales(size_t group, size_t first_row, std::span<float> scales, std::byte* image) const;
  /// Column c's code is codes[places[c]].
  void put_codes(size_t row, const uint8_t* codes, std::span<const uint32_t> places, std::byte* image) const;

 private:
  template <class T>
  T* in_image(const StoredTensor& tensor, std::byte* image) const {
    return reinterpret_cast<T*>(image + (tensor.offset - offset()));
  }

  size_t rows_, columns_, bits_, group_columns_;
  StoredTensor codes_, zeros_, column_groups_, scales_;
};

}  // namespace pintpot
