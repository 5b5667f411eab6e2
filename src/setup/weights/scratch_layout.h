#pragma once

#include "pintpot/progress.h"
#include "setup/resources.h"
#include "setup/weights/pipeline.h"

namespace pintpot {

/// Tensors that a job computes before it starts, in an unnamed scratch file.
class ScratchLayout {
 public:
  /// Places a tensor at `offset`, which is at least bytes(). It borrows the name and the recipe.
  const FileLayout::Piece& add(std::string_view name, const Recipe& recipe, uint64_t offset);

  size_t tensor_count() const { return layout_.pieces.size(); }
  uint64_t bytes() const { return layout_.bytes; }
  uint64_t working_bytes() const;

  /// Makes the file from `files` and adds it to them, unless it is empty. Takes working_bytes(), and up to
  /// `spare_bytes` more. `task` names the work.
  void write_after(std::vector<File>& files, std::string_view task, const Resources& resources, uint64_t spare_bytes,
                   Progress& progress) const;

 private:
  FileLayout layout_;
  EditingNeeds needs_;
};

}  // namespace pintpot
