#include "setup/weights/pipeline.h"

#include <algorithm>
#include <atomic>
#include <cstring>

namespace pintpot {
namespace {

constexpr uint64_t kSmallestBlockBytes = 256 * kKiB;
constexpr uint64_t kAmpleBufferBytes = 4 * kMiB;
/// Transfers in flight that keep a disk busy.
constexpr size_t kWaitingLanes = 9;
/// No disk feeds more than this.
constexpr size_t kMostComputingLanes = 16;

/// What a buffer holds beyond its block. Editor's reader takes the same.
uint64_t slack_bytes(const PipelineShape& shape) { return 2 * shape.margin_bytes() + kIoAlignment; }

}  // namespace

PipelineShape PipelineShape::smallest(const EditingNeeds& needs) {
  return {needs, 1, 1, std::max(kSmallestBlockBytes, round_up(needs.row_bytes, kIoAlignment))};
}

PipelineShape PipelineShape::within(uint64_t room, const EditingNeeds& needs, size_t threads) {
  PipelineShape shape = smallest(needs);
  shape.threads = threads;
  const auto adopt = [&](size_t lanes, uint64_t block_bytes) {
    const PipelineShape larger{needs, threads, lanes, block_bytes};
    if (larger.memory_bytes() > room) return false;
    shape = larger;
    return true;
  };
  const size_t ample_lanes = std::min(threads, kMostComputingLanes) + kWaitingLanes;
  while (shape.lanes < ample_lanes && adopt(shape.lanes + 1, shape.block_bytes)) continue;
  // A block and its margins fill whole huge pages, and one transfer.
  for (uint64_t buffer = 2 * kSmallestBlockBytes; buffer <= kAmpleBufferBytes; buffer *= 2) {
    if (buffer > shape.block_bytes + slack_bytes(shape)) adopt(shape.lanes, buffer - slack_bytes(shape));
  }
  return shape;
}

size_t PipelineShape::operand_slots() const { return ceil_div(lanes, 3); }

uint64_t PipelineShape::memory_bytes() const {
  const uint64_t lane = Editor::memory_bytes(needs, block_bytes) + block_bytes + slack_bytes(*this) + kThreadBytes;
  return lanes * lane + operand_slots() * (needs.operand_bytes + needs.tail_bytes);
}

Pipeline::Pipeline(std::span<const File> inputs, const PipelineShape& shape)
    : shape_(shape),
      shared_{{shape.operand_slots(), shape.needs.operand_bytes},
              {shape.operand_slots(), shape.needs.tail_bytes},
              std::counting_semaphore<>(shape.threads)},
      pool_(shape.lanes) {
  lanes_.reserve(shape.lanes);
  while (lanes_.size() < shape.lanes) {
    lanes_.push_back(
        {Editor(inputs, shape.needs, shape.block_bytes, shared_), Mapping(shape.block_bytes + slack_bytes(shape))});
  }
}

void Pipeline::write(const FileLayout& layout, const File& file, FunctionRef<void(uint64_t)> report) {
  file.reserve(round_up(layout.bytes, kIoAlignment));
  shared_.tails.begin(layout);
  std::atomic<bool> has_failed = false;
  pool_.run(ceil_div(layout.bytes, shape_.block_bytes), [&](size_t block, size_t lane) {
    if (has_failed) return;
    try {
      if (lane == 0) report(block * shape_.block_bytes);
      write_block(layout, block * shape_.block_bytes, lanes_[lane], file);
    } catch (...) {
      has_failed = true;
      shared_.tails.abandon();
      throw;
    }
  });
  file.resize(layout.bytes);
  report(layout.bytes);
}

void Pipeline::write_block(const FileLayout& layout, uint64_t begin, Lane& lane, const File& file) const {
  const uint64_t end = std::min(layout.bytes, begin + shape_.block_bytes);
  std::byte* block = lane.buffer.data() + shape_.margin_bytes();
  uint64_t done = std::clamp<uint64_t>(layout.header.size(), begin, end);
  if (done > begin) std::memcpy(block, layout.header.data() + begin, done - begin);

  const auto end_of = [](const FileLayout::Piece& piece) { return piece.offset + piece.recipe->bytes(); };
  auto piece = std::ranges::upper_bound(layout.pieces, begin, {}, end_of);
  for (; piece != layout.pieces.end() && piece->offset < end; ++piece) {
    const uint64_t from = std::max(begin, piece->offset);
    std::memset(block + (done - begin), 0, from - done);
    done = std::min(end, end_of(*piece));
    if (done == from) continue;
    lane.editor.make(piece->name, *piece->recipe, from - piece->offset, done - piece->offset, block + (from - begin));
  }
  const uint64_t size = round_up(end - begin, kIoAlignment);
  std::memset(block + (done - begin), 0, begin + size - done);
  file.write(begin, {block, size});
}

void Pipeline::for_each(size_t count, FunctionRef<void(size_t, Editor&, std::byte*)> task) {
  pool_.run(count, [&](size_t index, size_t lane) { task(index, lanes_[lane].editor, lanes_[lane].buffer.data()); });
}

uint64_t Pipeline::bytes_read() const {
  uint64_t total = 0;
  for (const Lane& lane : lanes_) total += lane.editor.bytes_read();
  return total;
}

}  // namespace pintpot
