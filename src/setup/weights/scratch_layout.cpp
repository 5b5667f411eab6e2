#include "setup/weights/scratch_layout.h"

#include "os/machine.h"
#include "os/paths.h"

namespace pintpot {

const FileLayout::Piece& ScratchLayout::add(std::string_view name, const Recipe& recipe, uint64_t offset) {
  needs_.add(recipe);
  layout_.bytes = round_up(offset + recipe.bytes(), kIoAlignment);
  return layout_.pieces.emplace_back(name, &recipe, offset);
}

uint64_t ScratchLayout::working_bytes() const {
  return layout_.pieces.empty() ? 0 : PipelineShape::smallest(needs_).memory_bytes();
}

void ScratchLayout::write_after(std::vector<File>& files, std::string_view task, const Resources& resources,
                                uint64_t spare_bytes, Progress& progress) const {
  if (layout_.pieces.empty()) return;
  const Path folder = scratch_folder(resources.scratch);
  require_disk_space(folder, bytes(), task, "change --scratch");
  // Blocks of a short file stay small, so that DoRA's gains, which read whole matrices, spread over the workers.
  const uint64_t room = working_bytes() + std::min(spare_bytes, std::max(24 * kMiB, bytes() / 8));
  File made = File::temporary(folder, File::Caching::kUncached);
  Pipeline(files, PipelineShape::within(room, needs_, resources.threads)).write(layout_, made, [&](uint64_t done) {
    progress.advance(task, done, bytes(), Progress::Unit::kBytes);
  });
  files.push_back(std::move(made));
}

}  // namespace pintpot
