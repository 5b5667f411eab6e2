#pragma once

#include "checkpoint/adapter/adapted_model.h"
#include "checkpoint/adapter/names.h"
#include "checkpoint/adapter/vocabulary.h"

namespace pintpot {

/// Turns one adapter's tensors into edits of a model's recipes.
class AdapterBinder {
 public:
  /// `first_file` is the number, in the model, of the adapter's first file.
  AdapterBinder(AdaptedModel& model, VocabularyTensors& vocabulary, Json& config, const Adapter& adapter,
                uint32_t first_file);

  /// Also grows the vocabulary to `tokens`. Throws InputError for unmatched tensors or a wrong shape.
  void bind(uint64_t tokens);

 private:
  using Factors = Adapter::Factors;

  /// The same tensor, with its file index translated to the model's.
  StoredTensor placed(StoredTensor tensor) const;
  /// The tensors that an edit of `tensor` applies to. If tied uses share the edit, only the first is edited.
  std::vector<std::string> claim(const std::string& tensor, bool is_shared);
  std::vector<std::string> claim(std::vector<std::string> uses);
  void add_edit(const std::string& tensor, uint64_t columns, const Edit& edit);
  [[noreturn]] void fail_shape(const std::string& what, const Shape& found, const std::string& tensor) const;

  void replace_tensors();
  void replace(const std::string& name, const StoredTensor& stored, const std::string& tensor);
  bool add_score_head(const std::string& name, const StoredTensor& stored);
  void set_token_rows();

  // In factors.cpp.
  void bind_factors(const std::string& module, const std::vector<Factors>& pairs);
  void bind_matrix(const std::string& module, const Factors& pair, const std::string& tensor);
  bool is_input_major(const std::string& module, const Factors& pair, const Shape& shape) const;
  void check_rank(const std::string& name, const Factors& pair, uint64_t rank) const;
  /// The one tensor that holds a parameter's experts, or else each expert's parts in order.
  std::vector<std::string> find_stack(const std::string& module, const std::string& parameter) const;
  void bind_stack(const std::string& name, const Factors& pair, const std::vector<std::string>& tensors);
  bool is_stack_input_major(const std::string& name, const Recipe& base) const;
  edit::LowRank product(const Factors& pair, uint64_t matrices, bool input_major, float scale);

  AdaptedModel& model_;
  RecipeMap& tensors_;
  VocabularyTensors& vocabulary_;
  Json& config_;
  const Adapter& adapter_;
  const AdapterSettings& settings_;
  const uint32_t first_file_;
  const bool keeps_ties_;
  NameIndex names_;
  std::set<std::string> claimed_;
  std::vector<std::string> unmatched_;
  /// The rows of the embedding or head that the adapter holds, if it does.
  uint64_t saved_rows_ = 0;
};

}  // namespace pintpot
