#include "jobs/job_weights.h"

#include "base/disk_space.h"
#include "base/machine.h"

namespace pintpot {

JobWeights::JobWeights(ModelFiles& files) : files_(files) {}

Architecture JobWeights::describe() {
  const Family& family = find_family(files_.config());
  if (files_.adapter_count() == 0) {
    return family.describe(files_.config(), files_.checkpoint().tensors(), files_.name());
  }

  adapted_ = files_.adapt();
  TensorMap sources;
  for (const auto& [name, recipe] : adapted_->tensors()) {
    sources.emplace(name, recipe.source).first->second.shape = recipe.shape;
  }
  Architecture model = family.describe(adapted_->config(), sources, files_.name());
  derived_ = add_adapters(model.graph, adapted_->tensors(), adapted_->file_count());
  for (const DerivedWeight& weight : derived_) needs_.add(weight.recipe);
  return model;
}

std::vector<File> JobWeights::open(const Resources& resources, uint64_t spare_bytes) const {
  if (!adapted_) return files_.checkpoint().open(resources.scratch);
  for (const std::string& note : adapted_->notes()) files_.progress().note(note);
  std::vector<File> opened = adapted_->open(resources.scratch);
  if (derived_.empty()) return opened;

  const Path folder = scratch_folder(resources.scratch);
  require_disk_space(folder, derived_bytes(), "applying the adapter", "change --scratch");
  FileLayout layout{.bytes = derived_bytes()};
  for (const DerivedWeight& weight : derived_) layout.pieces.push_back({weight.name, &weight.recipe, weight.offset});
  // Small blocks, so that DoRA's gains, which are short but read whole matrices, spread over the lanes.
  constexpr uint64_t kAmpleBytes = 24 * kMiB;
  const uint64_t room = PipelineShape::smallest(needs_).memory_bytes() + std::min(spare_bytes, kAmpleBytes);
  File derived = File::temporary(folder, File::Caching::kUncached);
  Pipeline(opened, PipelineShape::within(room, needs_, resources.threads)).write(layout, derived, [&](uint64_t done) {
    files_.progress().advance("applying the adapter", done, layout.bytes, Progress::Unit::kBytes);
  });
  opened.push_back(std::move(derived));
  return opened;
}

uint64_t JobWeights::derived_bytes() const {
  return derived_.empty() ? 0 : round_up(derived_.back().offset + derived_.back().recipe.bytes(), kIoAlignment);
}

uint64_t JobWeights::file_bytes() const {
  uint64_t total = files_.checkpoint().file_bytes() + scratch_bytes();
  for (size_t i = 0; i < files_.adapter_count(); ++i) total += files_.adapter(i).checkpoint().file_bytes();
  return total;
}

uint64_t JobWeights::missing_bytes() const {
  return adapted_ ? adapted_->missing_bytes() : files_.checkpoint().missing_bytes();
}

uint64_t JobWeights::scratch_bytes() const {
  return adapted_ ? round_up(adapted_->scratch_bytes(), kIoAlignment) + derived_bytes() : 0;
}

/// A derived weight repeats at most its tensor's recipe, and so does the map that the family was given.
uint64_t JobWeights::held_bytes() const { return adapted_ ? (derived_.empty() ? 2 : 3) * adapted_->memory_bytes() : 0; }

uint64_t JobWeights::setup_bytes() const {
  if (!adapted_) return 0;
  return std::max(adapted_->opening_bytes(), derived_.empty() ? 0 : PipelineShape::smallest(needs_).memory_bytes());
}

}  // namespace pintpot
