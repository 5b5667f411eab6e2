#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "checkpoint/config.h"
#include "checkpoint/gguf/format.h"
#include "checkpoint/repository.h"
#include "checkpoint/tensor.h"
#include "util/function_ref.h"

namespace pintpot::gguf {

/// The metadata and tensor list of a GGUF file or of all its parts, under GGUF's names. Arrays are read on demand.
class Header {
 public:
  struct Tensor {
    uint32_t type;
    /// Slowest axis first, which is the reverse of the file's order.
    Shape shape;
    /// An index into files().
    uint32_t file;
    /// From the start of that file.
    uint64_t offset;
  };

  /// The most that is read at once.
  static constexpr uint64_t kWindowBytes = kMiB;

  /// `files` are the parts in order. Throws InputError, naming the file and the cause.
  Header(std::shared_ptr<Repository> repository, std::vector<std::string> files);

  Repository& repository() const { return *repository_; }
  const std::vector<std::string>& files() const { return files_; }
  /// Numbers, flags and text. An array, or a text too long to keep, appears as an empty list.
  const Config& values() const { return values_; }
  const std::map<std::string, Tensor>& tensors() const { return tensors_; }

  /// 0 if there is no such array.
  uint64_t length(const std::string& key) const;
  /// An absent array is empty.
  void for_each_text(const std::string& key, FunctionRef<void(std::string_view)> visit) const;
  std::vector<float> numbers(const std::string& key) const;

  /// The tensor with its place and encoding checked. Throws InputError.
  StoredTensor stored(const std::string& name) const;
  /// The values of a small F32 vector.
  std::vector<float> read_vector(const std::string& name) const;

  uint64_t memory_bytes() const { return memory_bytes_; }

 private:
  struct Array {
    ValueType type;
    uint64_t length;
    uint64_t offset;
  };
  class Reader;

  void read_part(uint32_t file);
  Config read_values(Reader& reader, uint64_t count, bool keeps_arrays);
  void read_tensors(Reader& reader, uint64_t count, uint32_t file, uint64_t alignment);

  std::shared_ptr<Repository> repository_;
  std::vector<std::string> files_;
  std::vector<uint64_t> file_sizes_;
  Config values_;
  std::map<std::string, Array> arrays_;
  std::map<std::string, Tensor> tensors_;
  uint64_t memory_bytes_ = 0;
};

}  // namespace pintpot::gguf
