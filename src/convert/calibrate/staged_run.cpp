#include "convert/calibrate/staged_run.h"

#include <algorithm>

#include "runtime/memory/sequence.h"

namespace pintpot {
namespace {

std::vector<ValueId> last_readers(const Graph& graph) {
  std::vector<ValueId> last(graph.values.size());
  for (ValueId id = 0; id < graph.nodes.size(); ++id) {
    for (const ValueId input : graph.nodes[id].inputs) last[input] = id;
  }
  return last;
}

uint64_t row_bytes(const ValueInfo& value) { return value.width * dtype_bytes(value.dtype); }

}  // namespace

StagedRun::Needs StagedRun::needs(const Graph& graph, std::span<const ValueId> stops) {
  const std::vector<ValueId> last = last_readers(graph);
  Needs most;
  ValueId start = 0;
  for (const ValueId stop : stops) {
    Needs stretch;
    for (ValueId id = 0; id < stop; ++id) {
      if (last[graph.nodes[id].result()] < (id < start ? start : stop)) continue;
      stretch.bytes_per_token += row_bytes(graph.result(graph.nodes[id]));
      stretch.buffer_bytes += SavedRows::spilled_memory_bytes(row_bytes(graph.result(graph.nodes[id])));
    }
    most = {std::max(most.bytes_per_token, stretch.bytes_per_token), std::max(most.buffer_bytes, stretch.buffer_bytes)};
    start = stop;
  }
  return most;
}

StagedRun::StagedRun(const Graph& graph, Runtime& engine, const CalibrationText& text, const Resources& resources,
                     uint64_t room)
    : graph_(graph),
      engine_(engine),
      text_(text),
      resources_(resources),
      room_(room),
      last_reader_(last_readers(graph)) {}

void StagedRun::keep(ValueId id) {
  const ValueInfo& value = graph_.values[id];
  const size_t count = value.rows == Rows::kOne ? 1 : text_.token_count;
  uint64_t resident = count * row_bytes(value);
  for (const auto& [_, rows] : saved_) resident += rows.resident_bytes();
  saved_.try_emplace(id, value.dtype, count, value.width,
                     resident <= room_ ? std::nullopt : std::optional(resources_.scratch_file()));
}

void StagedRun::advance(ValueId stop, FunctionRef<void()> after_batch) {
  for (size_t at = next_; at < stop; ++at) {
    if (const ValueId id = graph_.nodes[at].result(); last_reader_[id] >= stop) keep(id);
  }
  const InferencePlan& plan = engine_.plan();
  std::deque<PageTable> tables;
  auto length = text_.lengths.begin();
  size_t position = 0;
  for (size_t done = 0; done < text_.token_count;) {
    Batch batch;
    auto& segments = batch.sequences.segments;
    size_t rows = 0;
    while (rows < plan.rows.all && segments.size() < plan.sequences && length != text_.lengths.end()) {
      const size_t count = std::min(plan.rows.all - rows, *length - position);
      if (position == 0) tables.emplace_back();
      tables.back().prepare(engine_.pages(), position, position + count);
      segments.push_back(tables.back().segment(rows, position, position + count));
      rows += count;
      position = (position + count) % *length;
      if (position == 0) ++length;
    }
    batch.sequences.tokens.assign(text_.tokens.begin() + done, text_.tokens.begin() + done + rows);
    run_batch(batch, done, stop);
    while (tables.size() > (position == 0 ? 0 : 1)) tables.pop_front();
    done += rows;
    after_batch();
  }
  std::erase_if(saved_, [&](const auto& entry) { return last_reader_[entry.first] < stop; });
  next_ = stop;
}

void StagedRun::run_batch(const Batch& batch, size_t first_token, ValueId stop) {
  const auto is_read = [&](ValueId id) {
    return std::any_of(&graph_.nodes[next_], &graph_.nodes[stop],
                       [&](const Node& node) { return std::ranges::count(node.inputs, id) > 0; });
  };
  const auto is_constant = [&](ValueId id) { return graph_.values[id].rows == Rows::kOne; };
  const auto is_made = [&](ValueId id) { return graph_.producer(id) >= &graph_.nodes[next_]; };
  for (const auto& [id, saved] : saved_) {
    if (is_made(id) || !is_read(id)) continue;
    const Matrix value = engine_.value(batch, id);
    saved.read(is_constant(id) ? 0 : first_token, value.rows, [&](size_t place, const Matrix& rows) {
      for (size_t r = 0; r < rows.rows; ++r) std::copy_n(rows.row(r), rows.stride, value.row(place + r));
    });
  }
  engine_.run(Program::kInference, batch, {.first = next_, .end = stop});
  for (auto& [id, saved] : saved_) {
    if (is_made(id) && (first_token == 0 || !is_constant(id))) saved.append(engine_.value(batch, id));
  }
}

}  // namespace pintpot
