#include "text/tokenizer/prefix_tree.h"

#include <algorithm>
#include <numeric>

namespace pintpot::tokenizing {

PrefixTree::PrefixTree(uint32_t count, FunctionRef<std::string_view(uint32_t)> key) {
  std::vector<uint32_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, key);

  size_t nodes = 1;
  std::string_view previous;
  for (const uint32_t number : order) {
    const std::string_view text = key(number);
    nodes += text.end() - std::ranges::mismatch(text, previous).in1;
    previous = text;
  }
  labels_.reserve(nodes);
  keys_.reserve(nodes);
  first_children_.clear();
  first_children_.reserve(nodes + 1);

  // A node stands for a run of the sorted keys.
  struct Run {
    uint32_t begin, end;
  };
  std::vector<Run> level{{0, count}};
  std::vector<Run> below;
  level.reserve(count);
  below.reserve(count);
  for (size_t depth = 0; !level.empty(); ++depth) {
    for (auto [at, end] : level) {
      const size_t node = first_children_.size();
      first_children_.push_back(labels_.size());
      for (; at < end && key(order[at]).size() == depth; ++at) keys_[node] = order[at];
      while (at < end) {
        const uint32_t begin = at;
        const char label = key(order[at])[depth];
        while (at < end && key(order[at])[depth] == label) ++at;
        labels_.push_back(label);
        keys_.push_back(kNoKey);
        below.push_back({begin, at});
      }
    }
    level.swap(below);
    below.clear();
  }
  first_children_.push_back(labels_.size());
}

}  // namespace pintpot::tokenizing
