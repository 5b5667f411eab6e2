#include "plan/cache.h"

#include <algorithm>
#include <map>

namespace pintpot {
namespace {

/// The overflow keeps each layer of this many pages together, so that neighbours come back in one read.
constexpr size_t kGroupPages = 16;

struct LayerNeeds {
  uint64_t bytes = 0;
  size_t window = 0;
};

/// The pages of two windows, each widened to start at an attention block and to end at a page.
size_t kept_pages(size_t window) {
  return 2 * (ceil_div(window + CachePlan::kSparePositions, kPageTokens) + kBlockPages + 1);
}

bool saves_pages(size_t window, size_t tokens) { return window < tokens && kept_pages(window) < tokens / kPageTokens; }

}  // namespace

CachePlan::Layer CachePlan::layer(size_t index) const {
  if (!banded_layers.empty()) return banded_layers[index];
  return {0, index, layer_offsets[index], layer_offsets[index + 1] - layer_offsets[index]};
}

uint64_t CachePlan::overflow_offset(size_t page, size_t part) const {
  const size_t spilled = page - resident_pages;
  return states.all_bytes() - states.skipped_bytes() +
         ((spilled / kGroupPages * parts + part) * kGroupPages + spilled % kGroupPages) * frame_bytes;
}

uint64_t CachePlan::overflow_extent() const {
  return spills() ? overflow_offset(resident_pages + round_up(pages - resident_pages, kGroupPages), 0) : 0;
}

size_t CachePlan::first_needed(size_t band, size_t position) const {
  return AttentionShape{.window = windows[band]}.first_visible(position) / kBlockTokens * kBlockPages;
}

size_t CachePlan::pages_for(size_t tokens, size_t rows) const {
  const size_t all = ceil_div(tokens, kPageTokens);
  size_t total = 0;
  for (const size_t window : windows) {
    total += window < tokens ? std::min(all, kept_pages(window) + ceil_div(rows, kPageTokens)) : all;
  }
  return total;
}

CachePlan describe_pages(const Graph& graph, size_t longest_sequence) {
  std::map<size_t, LayerNeeds> layers;
  for (const Node& node : graph.nodes) {
    const auto attention = node.op.traits().kv_layer;
    if (!attention) continue;
    const size_t window = attention->shape.window;
    LayerNeeds& needs = layers[attention->index];
    needs = {std::max(needs.bytes, attention->shape.page_bytes()),
             std::max(needs.window, saves_pages(window, longest_sequence) ? window : SIZE_MAX)};
  }

  // All pages have one size. So the window whose layers take the fewest bytes makes one band, and other windows
  // several.
  std::map<size_t, uint64_t> bytes_by_window;
  for (const auto& [layer, needs] : layers) bytes_by_window[needs.window] += needs.bytes;
  uint64_t room = UINT64_MAX;
  for (const auto& [window, bytes] : bytes_by_window) room = std::min(room, bytes);
  for (const auto& [layer, needs] : layers) room = std::max(room, needs.bytes);

  CachePlan cache;
  std::vector<size_t> windows;
  // For each band, where its next layer would go.
  std::vector<CachePlan::Layer> ends;
  for (const auto& [layer, needs] : layers) {
    size_t band = 0;
    while (band < ends.size() && (windows[band] != needs.window || ends[band].offset + needs.bytes > room)) ++band;
    if (band == ends.size()) {
      windows.push_back(needs.window);
      ends.push_back({band});
    }
    cache.banded_layers.push_back({band, ends[band].part++, ends[band].offset, needs.bytes});
    ends[band].offset += needs.bytes;
    cache.parts = std::max(cache.parts, ends[band].part);
    cache.band_bytes = std::max(cache.band_bytes, ends[band].offset);
    cache.layer_offsets.push_back(cache.layer_offsets.back() + needs.bytes);
    cache.frame_bytes = std::max(cache.frame_bytes, round_up(needs.bytes, kIoAlignment));
  }
  if (!windows.empty()) cache.windows = std::move(windows);
  if (ends.size() == 1) cache.banded_layers.clear();
  return cache;
}

StatePlan describe_states(const Graph& graph, size_t most_uncommitted) {
  StatePlan states{.most_uncommitted = most_uncommitted};
  for (const Node& node : graph.nodes) {
    const auto layer = node.op.traits().state_layer;
    if (!layer) continue;
    const uint64_t bytes = round_up(layer->fixed_bytes + most_uncommitted * layer->bytes_per_uncommitted, kIoAlignment);
    states.layers.resize(std::max(states.layers.size(), layer->index + 1));
    states.layers[layer->index] = {states.slot_bytes, bytes};
    states.slot_bytes += bytes;
    states.frame_bytes = std::max(states.frame_bytes, bytes);
  }
  return states;
}

}  // namespace pintpot
