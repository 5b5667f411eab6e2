#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace pintpot {

/// Assigns each piece of work to the rank that has the least so far. Every rank computes the same assignment, so no
/// message is needed.
class LoadBalancer {
 public:
  explicit LoadBalancer(size_t ranks) : loads_(ranks) {}

  size_t rank_for(uint64_t work) {
    const auto least = std::ranges::min_element(loads_);
    *least += work;
    return least - loads_.begin();
  }

 private:
  std::vector<uint64_t> loads_;
};

}  // namespace pintpot
