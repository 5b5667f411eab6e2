#include "backends/cuda/backend.h"

namespace pintpot::cuda {
namespace {

/// The largest, up to `useful`, that fits. Beyond two tiles of a tensor core, only if two thread groups do.
template <class Kernel>
void choose_tile(const Gpu& gpu, size_t useful, Kernel& kernel) {
  for (kernel.tile = 4 * kTile; kernel.tile > kTile; kernel.tile /= 2) {
    if (kernel.tile < 2 * useful && kernel.tile / (2 * kTile) * shared_bytes(kernel) <= gpu.spec().shared_bytes) return;
  }
}

Runs<Span> list_spans(Gpu& gpu, std::span<const AttentionSpan> spans, const auto& items_of) {
  std::vector<std::byte*> pages;
  for (const AttentionSpan& span : spans) pages.insert(pages.end(), span.pages.begin(), span.pages.end());
  std::byte* const* next_page = gpu.table(pages);
  std::vector<Span> records;
  uint32_t items = 0;
  for (const AttentionSpan& span : spans) {
    const auto small = [](size_t number) { return static_cast<uint32_t>(number); };
    records.push_back({next_page, items, small(span.first_row), small(span.rows), small(span.first_position),
                       small(span.begin()), small(span.end()), small(span.source_length)});
    next_page += span.pages.size();
    items += items_of(span);
  }
  return {gpu.table(records), static_cast<uint32_t>(records.size()), items};
}

}  // namespace

void enqueue(Gpu& gpu, const kernel::StoreKeysAndValues& k) {
  const auto& [shape, keys, values, spans] = k;
  gpu.launch(
      StoreKeysAndValues{shape, list_spans(gpu, spans, [](const auto& span) { return span.rows; }), keys, values});
}

void enqueue(Gpu& gpu, const kernel::Attend& k) {
  const auto& [shape, queries, bias, spans, state, y, dropout] = k;
  if (spans.empty()) return;
  Attend kernel{shape, 0, {}, queries, bias, state, y, DropoutMask::on(gpu, dropout)};
  const size_t group = kernel.heads.group();
  choose_tile(gpu, std::ranges::max(spans, {}, &AttentionSpan::rows).rows * group, kernel);
  kernel.spans = list_spans(gpu, spans, [&](const auto& span) { return ceil_div(span.rows * group, kernel.tile); });
  gpu.launch(kernel);
}

void enqueue(CudaBackend& gpu, const kernel::AttentionBackward& task) {
  const Matrix dots = gpu.row_floats(task.dy.rows, task.shape.heads);
  using enum AttentionBackward::By;
  gpu.launch(Dots{{}, task.dy, task.y, dots});
  for (const auto& [by, result] :
       {std::pair(kQueries, task.dq), std::pair(kKeys, task.dk), std::pair(kValues, task.dv)}) {
    AttentionBackward kernel{
        task.shape,  0,       by,        task.causal,    {},   task.queries, task.keys,
        task.values, task.dy, task.bias, task.logsumexp, dots, result,       DropoutMask::on(gpu, task.dropout)};
    choose_tile(gpu, result.rows, kernel);
    std::vector<Pair> pairs;
    uint32_t items = 0;
    for (const auto& [first_query, queries, first_key, keys] : task.pairs) {
      pairs.push_back({items, static_cast<uint32_t>(first_query), static_cast<uint32_t>(queries),
                       static_cast<uint32_t>(first_key), static_cast<uint32_t>(keys)});
      items += ceil_div<size_t>(by == kQueries ? queries : keys, kernel.tile);
    }
    kernel.pairs = {gpu.table(pairs), static_cast<uint32_t>(pairs.size()), items};
    gpu.launch(kernel);
  }
}

}  // namespace pintpot::cuda
