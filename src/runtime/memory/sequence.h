#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "runtime/memory/page_cache.h"

namespace pintpot {

/// The pages that hold a sequence's keys and values, and its recurrent states. Copies share them, until one writes.
class PageTable {
 public:
  PageTable() = default;
  PageTable(const PageTable& other);
  PageTable(PageTable&& other) noexcept = default;
  PageTable& operator=(PageTable other) noexcept;
  ~PageTable() { truncate(0); }

  /// Makes positions [first, end) this table's own to write, and releases the pages that have left their window.
  /// The window before `prefix_checkpoint` stays, since the next prompt or turn is likely to resume there.
  void prepare(PageCache& cache, size_t first, size_t end, size_t prefix_checkpoint = 0);
  /// The last start of a page, up to `position`, from which a copy can go on.
  size_t last_resumable(size_t position) const;
  PageTable resumed_at(size_t position) const;
  /// Says that another sequence has the same tokens up to `position`, so that it is worth making resumable.
  void expect_fork(size_t position, size_t prefix_checkpoint) { states_.expect_fork(position, prefix_checkpoint); }
  /// A table with recurrent states can go on afterwards only if the removed positions were not committed.
  void truncate(size_t positions);
  std::span<const PageId> pages() const { return pages_; }
  /// The segment for the positions that were last prepared.
  Segment segment(size_t first_row, size_t first, size_t end) const {
    return {first_row, end - first, first, pages_, 0, SIZE_MAX, states_.moves()};
  }

 private:
  static constexpr PageId kReleased = UINT32_MAX;

  size_t bands() const { return cache_->plan().windows.size(); }
  void release(PageId& page);

  PageCache* cache_ = nullptr;
  std::vector<PageId> pages_;
  StateTable states_;
};

/// An encoder's input. Once the encoder has run, the pages hold the keys and values that each layer of the decoder
/// attends to.
struct Source {
  /// Takes pages, and adds the tokens to a pass's sources.
  void add_to(PackedTokens& rows, PageCache& pages, uint32_t adapter_id = 0);

  std::vector<int32_t> tokens;
  PageTable cache;
};

struct Sequence {
  /// `source` is empty for a model with no encoder.
  static Sequence start(std::vector<int32_t> tokens, std::vector<int32_t> source);

  void forget_from(size_t position) {
    computed = std::min(computed, position);
    cache.truncate(computed);
  }

  std::vector<int32_t> tokens;
  /// How many of the tokens have been through the model.
  size_t computed = 0;
  /// How many tokens the sequence began with.
  size_t given = 0;
  /// What is computed from this position on may yet be taken back.
  size_t committed = SIZE_MAX;
  PageTable cache;
  std::shared_ptr<Source> source;
  /// See Segment::adapter_id.
  uint32_t adapter_id = 0;
};

}  // namespace pintpot
