#pragma once

#include <set>
#include <string>
#include <vector>

#include "checkpoint/adapter/orientation.h"
#include "checkpoint/config.h"
#include "util/json.h"

namespace pintpot {

/// The tensors that have a row for each token, and the ties among them. While edits are made, every use of a tied
/// matrix has a recipe of its own.
class VocabularyTensors {
 public:
  /// Adds the tied uses that the files omit to `tensors`, which must outlive this.
  VocabularyTensors(RecipeMap& tensors, const Config& config, const ModuleFacts& modules);

  /// 0 if the embedding cannot be identified by its name and shape.
  uint64_t size() const { return size_; }
  /// Needs size() > 0.
  const std::string& embedding() const { return tied_.front(); }
  bool has_row_for_each_token(const std::string& tensor) const;
  /// The names tied to `tensor`, with the stored one first. For an untied tensor, only its own name.
  std::vector<std::string> tied_with(const std::string& tensor) const;
  /// The same, with the uses that the files hold as a copy.
  std::vector<std::string> declared_with(const std::string& tensor) const;
  /// Whether the head and the embedding began as one matrix.
  bool has_tied_head() const;

  /// Truncates the tensors, or pads them with the mean row. Returns whether any tensor gained rows.
  bool resize(uint64_t size);
  /// For a model whose LM head is replaced, as by a score head.
  void remove_head();

  /// Stores tied uses once if they are still alike, and records the size and any broken tie in `config`.
  void finish(Json& config);

 private:
  void tie(const std::string& use);
  void untie(Json& config) const;

  RecipeMap& tensors_;
  bool tie_scales_output_;
  uint64_t size_ = 0;
  uint64_t original_size_ = 0;
  std::string head_;
  bool can_untie_ = true;
  std::vector<std::string> members_;
  std::vector<std::string> tied_;
  /// Uses that the files hold as a copy, which may or may not equal the embedding.
  TensorMap copies_;
  StoredTensor stored_embedding_{};
  /// Uses that the files store as aliases of the embedding's bytes.
  std::set<std::string> stored_aliases_;
};

}  // namespace pintpot
