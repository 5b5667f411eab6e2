#pragma once

#include "graph/experts.h"
#include "models/family.h"
#include "setup/model_files.h"
#include "setup/weights/scratch_layout.h"

namespace pintpot {

/// The reservations for weights that are quantized or adapted into scratch files, one file after another.
constexpr std::string_view kDerivingBuffers = "buffers for deriving weights";
constexpr std::string_view kDerivedWeights = "derived weights";

/// A recipe for each tensor that a job starts from: the base, quantized first if `scheme` names one, and the adapters
/// on top. Making one reads only headers and settings.
class SourceModel {
 public:
  SourceModel(ModelFiles& files, const std::optional<std::string>& scheme, Orientation orientation,
              uint64_t pad_to_multiple_of = 1, ModelKind kind = ModelKind::kLanguageModel);

  /// Their file numbers count through all that open() returns.
  RecipeMap& tensors() { return adapted_.tensors(); }
  const RecipeMap& tensors() const { return adapted_.tensors(); }
  const AdaptedModel& adapted() const { return adapted_; }
  void set_dtype(DType dtype) { adapted_.set_dtype(dtype); }

  /// The family's graph over the recipes' sources.
  Architecture describe() const;
  /// The matrices that quantization applies to, as transformers chooses them: those of linear layers, but not the head,
  /// routers or experts. Throws InputError for an unknown family.
  std::vector<Weight> linear_layers() const;

  /// Takes what reserve() counts for setup, and up to `spare_bytes` more.
  std::vector<File> open(const Resources& resources, uint64_t spare_bytes) const;
  /// What open() has learnt in quantizing and is not in the files, for a process that takes those from another.
  std::vector<float> scale_offsets() const;
  void set_scale_offsets(std::span<const float> offsets) const;
  size_t file_count() const { return adapted_.file_count() + (copied_.empty() ? 0 : 1); }
  /// What open() writes to the scratch folder.
  uint64_t scratch_bytes() const { return round_up(adapted_.scratch_bytes(), kIoAlignment) + copy_.bytes(); }

  uint64_t recipe_bytes() const;
  void reserve(Ledger& ledger) const;

 private:
  void quantize(std::string_view scheme);
  void quantize_experts(std::string_view scheme, const ExpertMatmul& matmul, const std::string& name);
  bool needs_copy(std::string_view scheme, const StoredTensor& source) const;
  /// Those of the quantized copy, which are filled in as it is written.
  std::vector<Encoding*> new_encodings() const;
  /// Where the quantized copy will lie.
  StoredTensor add_copy(std::string_view scheme, const std::string& name, Recipe matrix);

  ModelFiles& files_;
  const ModelKind kind_;
  Orientation orientation_;
  AdaptedModel adapted_;
  /// The quantized copy of the base's linear layers and experts.
  RecipeMap copied_;
  ScratchLayout copy_;
};

}  // namespace pintpot
