#pragma once

#include <span>

#include "checkpoint/adapter/adapter.h"
#include "checkpoint/adapter/orientation.h"

namespace pintpot {

/// A base model with its adapters applied in order, as a recipe for each tensor. A merge evaluates the recipes, and
/// inference turns them into graph nodes. Constructing one reads only headers and settings.
class AdaptedModel {
 public:
  struct Layer {
    const Adapter* adapter;
    /// The size of the adapter's tokenizer if it is larger than the base's, and otherwise 0.
    uint64_t tokens;
  };

  /// Borrows `base` and the adapters. Throws InputError if an adapter does not fit.
  AdaptedModel(const Checkpoint& base, const Config& config, const ModuleFacts& modules, std::span<const Layer> layers,
               uint64_t pad_to_multiple_of = 1, Orientation orientation = Orientation::kAsStored);

  /// Their `file` fields index the result of open().
  const RecipeMap& tensors() const { return tensors_; }
  RecipeMap& tensors() { return tensors_; }
  /// The base's config, updated for the adapters' vocabulary size, tied weights and head.
  const Config& config() const { return config_; }
  /// 0 if the embedding cannot be identified by its name and shape.
  uint64_t vocabulary() const { return vocabulary_; }
  bool has_tied_head() const { return has_tied_head_; }
  /// Warnings for the user.
  const std::vector<std::string>& notes() const { return notes_; }

  /// Rounds every f32, f16 and bf16 tensor to `dtype` instead of to its own type.
  void set_dtype(DType dtype);

  /// The base's files, each adapter's, and then a scratch file if some factors must be transposed.
  std::vector<File> open(const std::optional<std::string>& scratch) const;
  size_t file_count() const { return stored_files_ + (views_.empty() ? 0 : 1); }
  /// What open() would download, and what it would write to scratch.
  uint64_t missing_bytes() const;
  uint64_t scratch_bytes() const { return view_bytes_; }

  /// The heap that this holds, and what open() takes besides. The same on every run.
  uint64_t memory_bytes() const;
  uint64_t opening_bytes() const { return views_.empty() ? 0 : row_major_working_bytes(); }

 private:
  friend class AdapterBinder;

  /// Schedules a row-major copy of a strided view of `tensor`, and returns its place in the scratch file.
  StoredTensor reordered(StoredTensor tensor, Shape shape, Shape strides);

  std::vector<const Checkpoint*> checkpoints_;
  uint32_t stored_files_ = 0;
  RecipeMap tensors_;
  Config config_;
  ModuleFacts modules_;
  uint64_t vocabulary_ = 0;
  bool has_tied_head_ = false;
  std::vector<std::string> notes_;
  std::vector<StridedView> views_;
  uint64_t view_bytes_ = 0;
};

}  // namespace pintpot
