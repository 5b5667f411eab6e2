#include "runtime/memory/page_cache.h"

#include <algorithm>
#include <ranges>
#include <stdexcept>

namespace pintpot {

PageCache::PageCache(const CachePlan& plan, MemorySpace& memory)
    : plan_(plan),
      memory_(memory),
      resident_(memory.allocate(plan.resident_pages * plan.page_bytes())),
      frame_memory_(memory.allocate(plan.frames * plan.frame_bytes)) {
  addresses_.reserve(plan.pages);  // Spans point into it.
}

PageId PageCache::allocate() {
  if (freed_.empty()) {
    if (references_.size() == plan_.pages) throw std::logic_error("a job took more pages than it declared");
    references_.push_back(1);
    return references_.size() - 1;
  }
  const PageId page = freed_.top();
  freed_.pop();
  references_[page] = 1;
  return page;
}

void PageCache::release(PageId page) {
  if (--references_[page] == 0) freed_.push(page);
}

PageId PageCache::unshare(PageId page, size_t band) {
  if (references_[page] == 1) return page;
  const PageId copy = allocate();
  const std::span frame(frame_memory_, plan_.frame_bytes);
  for (size_t i = 0; i < plan_.layers(); ++i) {
    const Layer layer = plan_.layer(i);
    if (layer.band != band) continue;
    if (is_spilled(page)) memory_.read(file_offset(layer, page), frame);
    const std::byte* from = is_spilled(page) ? frame.data() : resident_address(layer, page);
    std::byte* to = is_spilled(copy) ? frame.data() : resident_address(layer, copy);
    if (to != from) memory_.copy(to, from, layer.bytes);
    if (is_spilled(copy)) memory_.write(file_offset(layer, copy), frame);
  }
  release(page);
  return copy;
}

std::byte* PageCache::resident_address(const Layer& layer, PageId page) const {
  return resident_ + page * plan_.page_bytes() + layer.offset;
}

void PageCache::visit(size_t layer_index, const AttentionShape& shape, std::span<const Segment> segments,
                      FunctionRef<void(std::span<const AttentionSpan>)> use) {
  const Layer layer = plan_.layer(layer_index);
  const auto finish_group = [&] {
    transfer(layer, &Frame::needs_reading);
    use(spans_);
    transfer(layer, &Frame::needs_writing);
    frames_.clear();
    addresses_.clear();
    spans_.clear();
  };
  for (const Segment& segment : segments) {
    const size_t end = segment.pages.size() / plan_.windows.size();
    size_t first = shape.first_visible(segment.first_position) / kBlockTokens * kBlockPages;
    for (; first < end; first += kBlockPages) {
      const auto block = std::views::iota(first, std::min(first + kBlockPages, end));
      const size_t spilled =
          std::ranges::count_if(block, [&](size_t i) { return is_spilled(page_of(layer, segment, i)); });
      if (frames_.size() + spilled > plan_.frames) finish_group();
      if (spans_.empty() || spans_.back().first_row != segment.first_row) {
        spans_.push_back({segment.first_row, segment.rows, segment.first_position, first, std::span(addresses_).last(0),
                          segment.source_length});
      }
      for (const size_t i : block) addresses_.push_back(bring_in(layer, segment, i));
      spans_.back().pages = std::span(addresses_).last(spans_.back().pages.size() + block.size());
    }
  }
  finish_group();
}

std::byte* PageCache::bring_in(const Layer& layer, const Segment& segment, size_t index) {
  const PageId page = page_of(layer, segment, index);
  if (!is_spilled(page)) return resident_address(layer, page);
  // A shared page takes one frame, so that all its readers see what its owner writes in this group.
  const size_t frame = std::ranges::find(frames_, page, &Frame::page) - frames_.begin();
  if (frame == frames_.size()) {
    const size_t stored = segment.source_length > 0 ? SIZE_MAX : segment.first_position;
    const bool has_content = index * kPageTokens < stored;
    const bool gains_content = index >= stored / kPageTokens;
    frames_.push_back({page, has_content, gains_content});
  }
  return frame_memory_ + frame * plan_.frame_bytes;
}

void PageCache::transfer(const Layer& layer, bool Frame::* needed) {
  for (size_t first = 0, end = 0; first < frames_.size(); first = end) {
    end = first + 1;
    if (!(frames_[first].*needed)) continue;
    const uint64_t offset = file_offset(layer, frames_[first].page);
    while (end < frames_.size() && frames_[end].*needed &&
           file_offset(layer, frames_[end].page) == offset + (end - first) * plan_.frame_bytes) {
      ++end;
    }
    const std::span bytes(frame_memory_ + first * plan_.frame_bytes, (end - first) * plan_.frame_bytes);
    if (needed == &Frame::needs_writing) {
      memory_.write(offset, bytes);
    } else {
      memory_.read(offset, bytes);
      bytes_read_ += bytes.size();
    }
  }
}

}  // namespace pintpot
