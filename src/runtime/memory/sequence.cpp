#include "runtime/memory/sequence.h"

#include <algorithm>
#include <utility>

namespace pintpot {

PageTable::PageTable(const PageTable& other) : cache_(other.cache_), pages_(other.pages_), states_(other.states_) {
  for (const PageId page : pages_) {
    if (page != kReleased) cache_->retain(page);
  }
}

PageTable& PageTable::operator=(PageTable other) noexcept {
  std::swap(cache_, other.cache_);
  std::swap(pages_, other.pages_);
  std::swap(states_, other.states_);
  return *this;
}

void PageTable::release(PageId& page) {
  if (page != kReleased) cache_->release(std::exchange(page, kReleased));
}

void PageTable::prepare(PageCache& cache, size_t first, size_t end, size_t prefix_checkpoint) {
  cache_ = &cache;
  states_.prepare(cache.states(), first, end, prefix_checkpoint);
  for (size_t band = 0; band < bands(); ++band) {
    const auto first_kept = [&](size_t position) {
      return cache.plan().first_needed(band, position - std::min(position, CachePlan::kSparePositions));
    };
    const size_t checkpoint_begin = first_kept(prefix_checkpoint);
    for (size_t i = 0, old = first_kept(first); i < old; ++i) {
      if (i < checkpoint_begin || i * kPageTokens >= prefix_checkpoint) release(pages_[i * bands() + band]);
    }
  }
  for (size_t band = 0; band < bands() && first % kPageTokens != 0; ++band) {
    PageId& last = pages_[pages_.size() - bands() + band];
    last = cache.unshare(last, band);
  }
  while (pages_.size() < ceil_div(end, kPageTokens) * bands()) pages_.push_back(cache.allocate());
}

size_t PageTable::last_resumable(size_t position) const {
  size_t next = states_.last_resumable(position) / kPageTokens;
  for (size_t i = next; i-- > 0; i = std::min(i, next)) {
    for (size_t band = 0; band < bands(); ++band) {
      if (pages_[i * bands() + band] == kReleased && i >= cache_->plan().first_needed(band, next * kPageTokens))
        next = states_.last_resumable(i * kPageTokens) / kPageTokens;
    }
  }
  return next * kPageTokens;
}

PageTable PageTable::resumed_at(size_t position) const {
  PageTable copy = *this;
  copy.truncate(position);
  copy.states_ = states_.resumed_at(position);
  return copy;
}

void PageTable::truncate(size_t positions) {
  while (!pages_.empty() && pages_.size() > ceil_div(positions, kPageTokens) * bands()) {
    release(pages_.back());
    pages_.pop_back();
  }
}

void Source::add_to(PackedTokens& rows, PageCache& pages, uint32_t adapter_id) {
  cache.prepare(pages, 0, tokens.size());
  rows.segments.push_back({rows.tokens.size(), tokens.size(), 0, cache.pages()});
  rows.segments.back().adapter_id = adapter_id;
  rows.source_views.push_back({rows.tokens.size(), tokens.size(), 0, cache.pages(), tokens.size()});
  rows.tokens.insert(rows.tokens.end(), tokens.begin(), tokens.end());
}

Sequence Sequence::start(std::vector<int32_t> tokens, std::vector<int32_t> source) {
  return {.tokens = std::move(tokens),
          .source = source.empty() ? nullptr : std::make_shared<Source>(std::move(source))};
}

}  // namespace pintpot
