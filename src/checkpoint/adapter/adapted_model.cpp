#include "checkpoint/adapter/adapted_model.h"

#include "checkpoint/adapter/binder.h"
#include "os/machine.h"
#include "os/memory.h"
#include "os/paths.h"

namespace pintpot {

AdaptedModel::AdaptedModel(const Checkpoint& base, const Config& config, const ModuleFacts& modules,
                           std::span<const Layer> layers, uint64_t pad_to_multiple_of, Orientation orientation)
    : checkpoints_{&base}, config_(config), modules_(modules) {
  for (const Layer& layer : layers) checkpoints_.push_back(&layer.adapter->checkpoint());
  for (const Checkpoint* checkpoint : checkpoints_) stored_files_ += checkpoint->files().size();
  for (const auto& [name, stored] : base.tensors())
    tensors_.emplace(name, oriented(name, stored, modules, orientation));

  Json settings = config.json();
  VocabularyTensors vocabulary(tensors_, config, modules);
  uint32_t first_file = base.files().size();
  for (const Layer& layer : layers) {
    AdapterBinder(*this, vocabulary, settings, *layer.adapter, first_file).bind(layer.tokens);
    first_file += layer.adapter->checkpoint().files().size();
  }
  if (pad_to_multiple_of > 1) {
    if (vocabulary.size() == 0) throw config.error("vocab_size", "matches no known embedding, so none can be padded");
    vocabulary.resize(round_up(vocabulary.size(), pad_to_multiple_of));
  }
  vocabulary.finish(settings);
  config_ = Config(std::move(settings), config.source());
  vocabulary_ = vocabulary.size();
  has_tied_head_ = vocabulary.has_tied_head() && config_.get("tie_word_embeddings", true);
}

StoredTensor AdaptedModel::reordered(StoredTensor tensor, Shape shape, Shape strides) {
  tensor.shape = std::move(shape);
  views_.push_back({tensor, std::move(strides)});
  tensor.file = stored_files_;
  tensor.offset = view_bytes_;
  view_bytes_ += tensor.bytes;
  return tensor;
}

void AdaptedModel::set_dtype(DType dtype) {
  for (auto& [_, recipe] : tensors_) {
    if (is_plain_float(recipe.dtype)) recipe.dtype = dtype;
  }
}

std::vector<File> AdaptedModel::open(const std::optional<std::string>& scratch) const {
  std::vector<File> files;
  for (const Checkpoint* checkpoint : checkpoints_) {
    std::ranges::move(checkpoint->open(scratch), std::back_inserter(files));
    checkpoint->repository().disconnect();
  }
  release_freed_memory();
  if (!views_.empty()) {
    const Path folder = scratch_folder(scratch);
    require_disk_space(folder, view_bytes_, "transposing the adapter", "change --scratch");
    files.push_back(copy_row_major(views_, files, folder));
  }
  return files;
}

uint64_t AdaptedModel::missing_bytes() const {
  uint64_t total = 0;
  for (const Checkpoint* checkpoint : checkpoints_) total += checkpoint->missing_bytes();
  return total;
}

uint64_t AdaptedModel::memory_bytes() const {
  constexpr uint64_t kShapeBytes = heap_bytes(4 * sizeof(uint64_t));
  // A vector's capacity may be twice its size.
  uint64_t total = 2 * config_.memory_bytes() + views_.size() * 2 * (sizeof(StridedView) + kShapeBytes);
  for (const auto& [name, recipe] : tensors_) {
    // The recipe, and its two names in the index that binding uses.
    total += 2 * map_node_bytes<RecipeMap>() + 3 * heap_bytes(name.size() + 1) + 2 * kShapeBytes;
    for (const Edit& any : recipe.edits) {
      const auto* tokens = std::get_if<edit::SetRows>(&any);
      total += 2 * (sizeof(Edit) + kShapeBytes) + (tokens == nullptr ? 0 : tokens->rows.size() * sizeof(int64_t));
    }
  }
  return total;
}

}  // namespace pintpot
