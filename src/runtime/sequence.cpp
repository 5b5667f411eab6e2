#include "runtime/sequence.h"

namespace pintpot {

PageTable::PageTable(const PageTable& other) : cache_(other.cache_), pages_(other.pages_) {
  for (const PageId page : pages_) cache_->retain(page);
}

PageTable& PageTable::operator=(PageTable other) noexcept {
  std::swap(cache_, other.cache_);
  std::swap(pages_, other.pages_);
  return *this;
}

void PageTable::prepare(PageCache& cache, size_t first, size_t end) {
  cache_ = &cache;
  if (first % cpu::kPageTokens != 0) pages_.back() = cache.unshare(pages_.back());
  while (pages_.size() * cpu::kPageTokens < end) pages_.push_back(cache.allocate());
}

void PageTable::truncate(size_t positions) {
  for (; pages_.size() > ceil_div(positions, cpu::kPageTokens); pages_.pop_back()) cache_->release(pages_.back());
}

Sequence Sequence::start(std::vector<int32_t> tokens, std::vector<int32_t> source) {
  return {.tokens = std::move(tokens),
          .source = source.empty() ? nullptr : std::make_shared<Source>(std::move(source))};
}

}  // namespace pintpot
