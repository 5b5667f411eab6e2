#include "plan/arena.h"

#include <numeric>

#include "plan/first_fit.h"
#include "tensor/matrix.h"

namespace pintpot {

ArenaLayout lay_out_arena(const Graph& graph, const RowCounts& rows) {
  const size_t count = graph.values.size();
  std::vector<size_t> last_use(count);
  // The value whose memory a value lies in. That lives as long as any view of it.
  std::vector<ValueId> holder(count);
  std::iota(holder.begin(), holder.end(), 0);
  for (size_t at = 0; at < graph.nodes.size(); ++at) {
    const Node& node = graph.nodes[at];
    last_use[node.result()] = at;
    if (node.op.is<op::Columns>()) holder[node.result()] = holder[node.inputs[0]];
    for (const ValueId input : node.inputs) last_use[holder[input]] = at;
  }
  for (const auto& [name, value] : graph.outputs) last_use[holder[value]] = graph.nodes.size();

  ArenaLayout layout{std::vector<uint64_t>(count), std::vector<size_t>(count), std::vector<uint64_t>(count)};
  FirstFit arena;
  for (size_t at = 0; at < graph.nodes.size(); ++at) {
    const Node& node = graph.nodes[at];
    const ValueId id = node.result();
    const ValueInfo& value = graph.values[id];
    const size_t height = rows.of(node.rows);
    const OpTraits traits = node.op.traits();
    const bool may_overwrite = traits.in_place && traits.overwritten_input < node.inputs.size();
    const ValueId overwritten = may_overwrite ? node.inputs[traits.overwritten_input] : 0;
    layout.strides[id] =
        traits.is_dense ? value.width * dtype_bytes(value.dtype) : padded_stride(value.width, value.dtype);
    if (const auto* view = node.op.as<op::Columns>()) {
      layout.results[id] = layout.results[node.inputs[0]] + view->first * sizeof(float);
      layout.strides[id] = layout.strides[node.inputs[0]];
    } else if (may_overwrite && holder[overwritten] == overwritten && last_use[overwritten] == at &&
               value.dtype == DType::kF32) {
      layout.results[id] = layout.results[overwritten];
      arena.extend(layout.results[id], last_use[id]);
    } else {
      layout.results[id] = arena.place(round_up<uint64_t>(height * layout.strides[id], 64), at, last_use[id]);
    }
    if (const size_t width = node.op.workspace_width(); width > 0) {
      layout.workspaces[id] = arena.place(rows.of(node.workspace_rows()) * padded_stride(width, DType::kF32), at, at);
    }
  }
  layout.bytes = round_up<uint64_t>(arena.bytes(), 4096);
  return layout;
}

}  // namespace pintpot
