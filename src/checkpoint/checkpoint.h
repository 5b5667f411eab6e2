#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/pytorch/zip.h"
#include "checkpoint/quantized/quantization.h"
#include "checkpoint/repository.h"
#include "checkpoint/strided_view.h"
#include "checkpoint/tensor.h"

namespace pintpot {

/// The tensors of a model or an adapter, known from headers alone: no weight is read or downloaded until open().
class Checkpoint {
 public:
  enum class Kind { kModel, kAdapter };

  /// Finds the weights files and checks their headers. Throws InputError, naming the file and the cause.
  explicit Checkpoint(Location location, Kind kind = Kind::kModel);

  Repository& repository() const { return *location_.repository; }
  /// Names in the repository. If some tensors are not stored row-major, a last entry stands for the scratch file
  /// that open() copies them to.
  const std::vector<std::string>& files() const { return files_; }
  /// The tensors of a quantized module count as one, which has an encoding.
  /// files(), less the scratch file.
  std::span<const std::string> stored_files() const { return std::span(files_).first(guesses_.size()); }
  const TensorMap& tensors() const { return tensors_; }
  /// Null if absent.
  const StoredTensor* find(std::string_view name) const;
  const Quantization& quantization() const { return quantization_; }

  /// The size of all files(), each in whole pages.
  uint64_t file_bytes() const;
  /// What open() would still download.
  uint64_t missing_bytes() const;
  /// Each of files(), uncached, downloaded first if need be. Checks the disk space before it starts.
  /// `scratch` is the folder that the user chose for scratch files.
  std::vector<File> open(const std::optional<std::string>& scratch = std::nullopt) const;

  /// The heap that this object holds or takes while reading headers and in open(). The same on every run.
  uint64_t memory_bytes() const { return memory_bytes_; }

 private:
  void move_to_scratch(StoredTensor& tensor, const Shape& strides);

  Location location_;
  std::vector<std::string> files_;
  TensorMap tensors_;
  Quantization quantization_;
  /// For each stored file.
  std::vector<std::vector<ZipGuess>> guesses_;
  std::vector<StridedView> views_;
  uint64_t scratch_bytes_ = 0;
  uint64_t memory_bytes_ = 0;
};

}  // namespace pintpot
