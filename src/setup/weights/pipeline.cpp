#include "setup/weights/pipeline.h"

#include <algorithm>
#include <atomic>
#include <cstring>

namespace pintpot {
namespace {

constexpr uint64_t kSmallestBlockBytes = 256 * kKiB;
constexpr uint64_t kAmpleBufferBytes = 4 * kMiB;
/// This many transfers in flight keep a disk busy.
constexpr size_t kWaitingWorkers = 9;
/// No disk is fast enough to feed more workers than this.
constexpr size_t kMostComputingWorkers = 16;

/// What a buffer holds beyond its block. Editor's reader takes the same.
uint64_t slack_bytes(const PipelineShape& shape) { return 2 * shape.margin_bytes() + kIoAlignment; }

}  // namespace

PipelineShape PipelineShape::smallest(const EditingNeeds& needs) {
  return {needs, 1, 1, std::max(kSmallestBlockBytes, round_up(needs.row_bytes, kIoAlignment))};
}

PipelineShape PipelineShape::within(uint64_t room, const EditingNeeds& needs, size_t threads) {
  PipelineShape shape = smallest(needs);
  shape.threads = threads;
  const auto adopt = [&](size_t workers, uint64_t block_bytes) {
    const PipelineShape larger{needs, threads, workers, block_bytes};
    if (larger.memory_bytes() > room) return false;
    shape = larger;
    return true;
  };
  const size_t ample_workers = std::min(threads, kMostComputingWorkers) + kWaitingWorkers;
  while (shape.workers < ample_workers && adopt(shape.workers + 1, shape.block_bytes)) continue;
  // A block and its margins fill whole huge pages, and one transfer.
  for (uint64_t buffer = 2 * kSmallestBlockBytes; buffer <= kAmpleBufferBytes; buffer *= 2) {
    if (buffer > shape.block_bytes + slack_bytes(shape)) adopt(shape.workers, buffer - slack_bytes(shape));
  }
  return shape;
}

size_t PipelineShape::operand_slots() const { return ceil_div(workers, 3); }

uint64_t PipelineShape::memory_bytes() const {
  const uint64_t worker = Editor::memory_bytes(needs, block_bytes) + block_bytes + slack_bytes(*this) + kThreadBytes;
  return workers * worker + operand_slots() * (needs.operand_bytes + needs.tail_bytes);
}

Pipeline::Pipeline(std::span<const File> inputs, const PipelineShape& shape)
    : shape_(shape),
      shared_{{shape.operand_slots(), shape.needs.operand_bytes},
              {shape.operand_slots(), shape.needs.tail_bytes},
              std::counting_semaphore<>(shape.threads)},
      pool_(shape.workers) {
  workers_.reserve(shape.workers);
  while (workers_.size() < shape.workers) {
    workers_.push_back(
        {Editor(inputs, shape.needs, shape.block_bytes, shared_), Mapping(shape.block_bytes + slack_bytes(shape))});
  }
}

void Pipeline::write(const FileLayout& layout, const File& file, FunctionRef<void(uint64_t)> report) {
  file.reserve(round_up(layout.bytes, kIoAlignment));
  shared_.tails.begin(layout);
  std::atomic<bool> has_failed = false;
  pool_.run(ceil_div(layout.bytes, shape_.block_bytes), [&](size_t block, size_t worker) {
    if (has_failed) return;
    try {
      if (worker == 0) report(block * shape_.block_bytes);
      write_block(layout, block * shape_.block_bytes, workers_[worker], file);
    } catch (...) {
      has_failed = true;
      shared_.tails.abandon();
      throw;
    }
  });
  file.resize(layout.bytes);
  report(layout.bytes);
}

void Pipeline::write_block(const FileLayout& layout, uint64_t begin, Worker& worker, const File& file) const {
  const uint64_t end = std::min(layout.bytes, begin + shape_.block_bytes);
  std::byte* block = worker.buffer.data() + shape_.margin_bytes();
  uint64_t done = std::clamp<uint64_t>(layout.header.size(), begin, end);
  if (done > begin) std::memcpy(block, layout.header.data() + begin, done - begin);

  const auto end_of = [](const FileLayout::Piece& piece) { return piece.offset + piece.recipe->bytes(); };
  auto piece = std::ranges::upper_bound(layout.pieces, begin, {}, end_of);
  for (; piece != layout.pieces.end() && piece->offset < end; ++piece) {
    const uint64_t from = std::max(begin, piece->offset);
    std::memset(block + (done - begin), 0, from - done);
    done = std::min(end, end_of(*piece));
    if (done == from) continue;
    worker.editor.make(piece->name, *piece->recipe, from - piece->offset, done - piece->offset, block + (from - begin));
  }
  const uint64_t size = round_up(end - begin, kIoAlignment);
  std::memset(block + (done - begin), 0, begin + size - done);
  file.write(begin, {block, size});
}

void Pipeline::for_each(size_t count, FunctionRef<void(size_t, Editor&, std::byte*)> task) {
  pool_.run(count,
            [&](size_t index, size_t worker) { task(index, workers_[worker].editor, workers_[worker].buffer.data()); });
}

uint64_t Pipeline::bytes_read() const {
  uint64_t total = 0;
  for (const Worker& worker : workers_) total += worker.editor.bytes_read();
  return total;
}

}  // namespace pintpot
