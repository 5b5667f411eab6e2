#pragma once

#include <vector>

#include "checkpoint/safetensors_writer.h"
#include "setup/weights/editor.h"
#include "util/thread_pool.h"

namespace pintpot {

/// The choices that trade memory for speed. None changes a byte of the output.
struct PipelineShape {
  EditingNeeds needs;
  size_t threads;
  size_t workers;
  uint64_t block_bytes;

  static PipelineShape smallest(const EditingNeeds& needs);
  /// The fastest shape that takes at most `room`, or else the smallest shape.
  static PipelineShape within(uint64_t room, const EditingNeeds& needs, size_t threads);

  size_t operand_slots() const;
  /// The space on either side of a block, for the rows that straddle its ends.
  uint64_t margin_bytes() const { return round_up(needs.row_bytes, kIoAlignment); }
  uint64_t memory_bytes() const;
};

/// Writes files of tensors from their recipes, uncached. Each worker takes the next block of the output and reads,
/// edits and writes it. There are more workers than cores, so some wait for the disk while the others compute.
class Pipeline {
 public:
  Pipeline(std::span<const File> inputs, const PipelineShape& shape);

  /// `report` is told how many bytes are done, on the calling thread.
  void write(const FileLayout& layout, const File& file, FunctionRef<void(uint64_t)> report);

  /// Runs task(0..count-1) on the workers, each with an editor and block_bytes() of memory.
  void for_each(size_t count, FunctionRef<void(size_t index, Editor&, std::byte* block)> task);
  uint64_t block_bytes() const { return shape_.block_bytes; }

  uint64_t bytes_read() const;

 private:
  struct Worker {
    Editor editor;
    Mapping buffer;
  };

  void write_block(const FileLayout& layout, uint64_t begin, Worker& worker, const File& file) const;

  PipelineShape shape_;
  SharedEditing shared_;
  std::vector<Worker> workers_;
  ThreadPool pool_;
};

}  // namespace pintpot
