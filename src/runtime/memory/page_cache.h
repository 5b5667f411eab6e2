#pragma once

#include <queue>
#include <vector>

#include "backends/shapes.h"
#include "ops/step.h"
#include "plan/cache.h"
#include "runtime/memory/state_cache.h"

namespace pintpot {

/// The KV cache for paged attention. Pages are reference-counted. The lowest are resident, and the rest overflow.
class PageCache final : public SequenceCache {
 public:
  PageCache(const CachePlan& plan, MemorySpace& memory);

  const CachePlan& plan() const { return plan_; }
  StateCache& states() { return states_; }

  /// The lowest free page, so that resident ones are used first.
  PageId allocate();
  void retain(PageId page) { ++references_[page]; }
  void release(PageId page);
  size_t in_use() const { return references_.size() - freed_.size(); }
  /// Copy on write: gives up a reference, and returns a page with the same contents that no one else holds.
  PageId unshare(PageId page, size_t band);

  /// Shows the pages of one layer that the segments can see, in as many groups as the frames require, and saves those
  /// that the segments add to afterwards. A segment has at most one span in a group.
  void visit(size_t layer_index, const AttentionShape& shape, std::span<const Segment> segments,
             SpansUser use) override;
  void visit_states(size_t layer, std::span<const Segment> segments, Advance advance) override {
    states_.visit(layer, segments, advance);
  }

  uint64_t bytes_read() const { return bytes_read_ + states_.bytes_read(); }

 private:
  using Layer = CachePlan::Layer;

  struct Frame {
    PageId page;
    bool needs_reading;
    bool needs_writing;
  };

  PageId page_of(const Layer& layer, const Segment& segment, size_t index) const {
    return segment.pages[index * plan_.windows.size() + layer.band];
  }
  bool is_spilled(PageId page) const { return page >= plan_.resident_pages; }
  std::byte* resident_address(const Layer& layer, PageId page) const;
  std::byte* bring_in(const Layer& layer, const Segment& segment, size_t index);
  uint64_t file_offset(const Layer& layer, PageId page) const { return plan_.overflow_offset(page, layer.part); }
  void transfer(const Layer& layer, bool Frame::* needed);

  const CachePlan& plan_;
  MemorySpace& memory_;
  std::byte* const resident_;
  std::byte* const frame_memory_;
  StateCache states_{plan_.states, memory_};
  std::vector<uint32_t> references_;
  std::priority_queue<PageId, std::vector<PageId>, std::greater<>> freed_;
  uint64_t bytes_read_ = 0;

  // The group of pages that visit() is gathering.
  std::vector<Frame> frames_;
  std::vector<std::byte*> addresses_;
  std::vector<AttentionSpan> spans_;
};

}  // namespace pintpot
