#include "setup/weights/source_model.h"

#include <algorithm>

#include "ops/linear.h"
#include "setup/weights/bitsandbytes.h"
#include "tensor/encoding.h"

namespace pintpot {

SourceModel::SourceModel(ModelFiles& files, const std::optional<std::string>& scheme, Orientation orientation,
                         uint64_t pad_to_multiple_of, ModelKind kind)
    : files_(files), kind_(kind), orientation_(orientation), adapted_(files.adapt(pad_to_multiple_of, orientation)) {
  if (scheme) quantize(*scheme);
}

Architecture SourceModel::describe() const {
  TensorMap sources;
  for (const auto& [name, recipe] : tensors()) {
    sources.emplace(name, recipe.source).first->second.shape = recipe.transposes ? recipe.source.shape : recipe.shape;
  }
  return find_family(files_.config(), kind_).describe(adapted_.config(), sources, files_.name());
}

std::vector<Weight> SourceModel::linear_layers() const {
  const Graph graph = describe().graph;
  std::vector<bool> is_kept(graph.weights.size());
  if (const Node* head = graph.head()) is_kept[*head->weight] = true;
  for (const Node& node : graph.nodes) {
    // T5's `wo` overflows in f16, so transformers leaves it alone.
    if (node.weight && (!node.op.is<op::Linear>() || node.module.ends_with(".wo") ||
                        node.module == graph.weights[*node.weight].name)) {
      is_kept[*node.weight] = true;
    }
  }
  for (const WeightId id : expert_weights(graph, true)) is_kept[id] = true;
  std::vector<Weight> layers;
  for (WeightId id = 0; id < graph.weights.size(); ++id) {
    if (is_kept[id]) continue;
    const Weight& layer = layers.emplace_back(graph.weights[id]);
    if (quantizes_layers(orientation_) && layer.encoding != tensors().at(layer.name).source.encoding) {
      throw InputError("the adapter replaces the Conv1D {}, which cannot be quantized then: merge it first",
                       layer.name);
    }
  }
  return layers;
}

void SourceModel::quantize(std::string_view scheme) {
  for (const Weight& layer : linear_layers()) {
    Recipe& recipe = tensors().at(layer.name);
    StoredTensor& source = recipe.source;
    if (!needs_copy(scheme, source)) continue;
    // The graph has turned a plain Conv1D, so the recipe must turn it back.
    recipe.transposes |= layer.encoding != source.encoding;
    source.shape = {layer.rows, layer.columns};
    source.encoding = layer.encoding;
    if (recipe.edits.empty()) recipe.columns = recipe.shape.back();
    source = add_copy(scheme, layer.name, Recipe(source));
  }
  const Graph graph = describe().graph;
  for (const Node& node : graph.nodes) {
    const ExpertSet* experts = node.op.traits().experts;
    if (experts == nullptr) continue;
    for (const ExpertMatmul& matmul : experts->matmuls) {
      for (const WeightId id : matmul.weights) quantize_experts(scheme, matmul, graph.weights[id].name);
    }
  }
}

void SourceModel::quantize_experts(std::string_view scheme, const ExpertMatmul& matmul, const std::string& name) {
  Recipe& recipe = tensors().at(name);
  // An adapter's factors are already bound to an input-major stack, so that stays as it is.
  if (!needs_copy(scheme, recipe.source) || (matmul.transposed && !recipe.edits.empty())) return;
  Recipe matrix(recipe.source);
  if (matmul.transposed) {
    if (!matrix.source.encoding) matrix.source.encoding = std::make_shared<Encoding>();
    matrix.transposes = recipe.transposes = true;
    std::swap(matrix.shape[1], matrix.shape[2]);
  }
  recipe.source = add_copy(scheme, name, std::move(matrix));
  recipe.columns = recipe.shape.back();
}

/// What an adapter has replaced is not the base's.
bool SourceModel::needs_copy(std::string_view scheme, const StoredTensor& source) const {
  return source.file < files_.checkpoint().files().size() && (!source.encoding || source.encoding->name != scheme);
}

StoredTensor SourceModel::add_copy(std::string_view scheme, const std::string& name, Recipe matrix) {
  const auto& [key, copy] = *copied_.emplace(name, std::move(matrix)).first;
  bitsandbytes::encode(scheme, copied_, key, files_.tune_record());
  return bitsandbytes::written_tensor(copy_.add(key, copy, copy_.bytes()), adapted_.file_count());
}

std::vector<File> SourceModel::open(const Resources& resources, uint64_t spare_bytes) const {
  for (const std::string& note : adapted_.notes()) files_.progress().note(note);
  std::vector<File> opened = adapted_.open(resources.scratch);
  copy_.write_after(opened, "quantizing", resources, spare_bytes, files_.progress());
  return opened;
}

std::vector<Encoding*> SourceModel::new_encodings() const {
  std::vector<Encoding*> encodings;
  for (const auto& [_, recipe] : tensors()) {
    if (recipe.source.encoding && recipe.source.file == adapted_.file_count()) {
      encodings.push_back(std::const_pointer_cast<Encoding>(recipe.source.encoding).get());
    }
  }
  return encodings;
}

std::vector<float> SourceModel::scale_offsets() const {
  std::vector<float> offsets;
  for (const Encoding* encoding : new_encodings()) offsets.push_back(encoding->scale_offset);
  return offsets;
}

void SourceModel::set_scale_offsets(std::span<const float> offsets) const {
  for (size_t i = 0; Encoding* encoding : new_encodings()) encoding->scale_offset = offsets[i++];
}

/// The tensor map that the family is given takes no more than the recipes do.
uint64_t SourceModel::recipe_bytes() const {
  return 2 * adapted_.memory_bytes() + copy_.tensor_count() * bitsandbytes::kBytesPerMatrix;
}

void SourceModel::reserve(Ledger& ledger) const {
  ledger.reserve("tensor recipes", recipe_bytes());
  ledger.reserve_shared(kDerivingBuffers, std::max(adapted_.opening_bytes(), copy_.working_bytes()), Phase::kSetup);
  ledger.reserve(kDerivedWeights, scratch_bytes(), Phase::kAlways, Tier::kDisk);
}

}  // namespace pintpot
