#pragma once

#include "graph/adapters.h"
#include "setup/weights/source_model.h"

namespace pintpot {

/// The weights that a job computes with: the base's, quantized if that was asked, under whatever adapters there are.
class JobWeights {
 public:
  explicit JobWeights(ModelFiles& files);

  /// The family's graph, with the adapters in it. Call it once, before the rest.
  Architecture describe(ModelKind kind = ModelKind::kLanguageModel);

  /// The files that the graph's weights point into, downloaded or derived first. Deriving takes what reserve() counts,
  /// and up to `spare_bytes` more. Among ranks, it is a barrier.
  std::vector<File> open(const Resources& resources, uint64_t spare_bytes) const;

  /// All those files, what is still to download of them, and what goes to scratch.
  uint64_t file_bytes() const;
  uint64_t missing_bytes() const;
  uint64_t scratch_bytes() const;

  /// Reserves what the ModelFiles do not.
  void reserve(Ledger& ledger) const;

 private:
  std::vector<File> open_alone(const Resources& resources, uint64_t spare_bytes) const;

  ModelFiles& files_;
  /// Nothing if the checkpoint serves as it is.
  std::optional<SourceModel> model_;
  std::vector<DerivedWeight> derived_;
  ScratchLayout derived_file_;
};

}  // namespace pintpot
