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

  const Location& location() const { return location_; }
  Repository& repository() const { return *location_.repository; }
  /// File names in the repository. If some tensors are not stored row-major, the last entry is the scratch file that
  /// open() copies them to.
  const std::vector<std::string>& files() const { return files_; }
  /// files(), without the scratch file.
  std::span<const std::string> stored_files() const { return std::span(files_).first(guesses_.size()); }
  const TensorMap& tensors() const { return tensors_; }
  /// Null if absent.
  const StoredTensor* find(std::string_view name) const;
  const Quantization& quantization() const { return quantization_; }

  /// The size of all files(), each in whole pages.
  uint64_t file_bytes() const;
  /// The bytes that open() would still download.
  uint64_t missing_bytes() const;
  /// Opens each of files() uncached. Missing files are downloaded, after a check of the disk space. `scratch` is the
  /// user's scratch folder.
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
