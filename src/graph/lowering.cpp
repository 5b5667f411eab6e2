#include "graph/lowering.h"

#include <algorithm>
#include <ranges>

namespace pintpot {

void Lowering::begin(const Node& node, const ValueInfo& result, std::vector<BufferId> inputs,
                     std::optional<size_t> parameter, DropoutSite dropout) {
  context_ = {&node, &result, std::move(inputs), parameter, dropout};
}

bool Lowering::needs_gradients() const {
  return trains_weight() || std::ranges::any_of(context_.inputs, [&](BufferId x) { return needs_gradient(x); });
}

BufferId Lowering::make(const Buffer& shape) {
  program_.buffers.push_back(shape);
  varies_.push_back(false);
  return program_.buffers.size() - 1;
}

BufferId Lowering::emit(Instruction instruction) {
  instruction.rows = node().rows;
  instruction.weight = node().weight.value_or(0);
  instruction.parameter = context_.parameter;
  const auto& outputs = program_.instructions.emplace_back(std::move(instruction)).outputs;
  return outputs.empty() ? kNoBuffer : outputs.front();
}

BufferId Lowering::apply(const Op& op, std::vector<BufferId> inputs, const Buffer& result) {
  const size_t workspace = op.workspace_width();
  return emit(
      {.op = op, .inputs = std::move(inputs), .outputs = {make(result), workspace > 0 ? make(workspace) : kNoBuffer}});
}

BufferId Lowering::as(BufferId x, DType dtype) {
  const Buffer shape = shape_of(x);
  if (shape.dtype == dtype) return x;
  if (!copies_.contains(x)) {
    copies_[x] = emit({op::Combine{}, {kNoBuffer, x}, {make({shape.rows, shape.width, dtype})}});
  }
  return copies_[x];
}

void Lowering::on_backward(BufferId y, std::function<void(BufferId)> rule) {
  if (!makes_gradients_) return;
  varies_[y] = true;
  tape_.push_back({context_, y, std::move(rule)});
}

BufferId Lowering::with_gradient(BufferId y, std::function<void(BufferId)> rule) {
  if (needs_gradients()) on_backward(y, std::move(rule));
  return y;
}

void Lowering::add_to_gradient(BufferId x, BufferId addend) {
  if (!gradients_.emplace(x, addend).second) add_to_gradient(x, {op::Combine{}, {addend}});
}

void Lowering::add_to_gradient(BufferId x, Instruction instruction) {
  if (!needs_gradient(x)) return;
  BufferId& gradient = gradients_.emplace(x, kNoBuffer).first->second;
  instruction.inputs.insert(instruction.inputs.begin(), gradient);
  instruction.outputs.insert(instruction.outputs.begin(), make({shape_of(x).rows, shape_of(x).width}));
  gradient = emit(std::move(instruction));
}

Program Lowering::finish(BufferId result) {
  gradients_[result] = emit({op::Loss{}, {result}, {make(1)}});
  for (Entry& entry : std::views::reverse(tape_)) {
    context_ = std::move(entry.context);
    if (const auto found = gradients_.find(entry.result); found != gradients_.end()) entry.rule(found->second);
  }
  drop_needless_copies();
  program_.turn =
      std::ranges::find_if(program_.instructions, [](const Instruction& any) { return any.op.is<op::Loss>(); }) -
      program_.instructions.begin();
  return std::move(program_);
}

/// A buffer that is read only to be narrowed is written narrow in the first place, if its writer can.
void Lowering::drop_needless_copies() {
  std::vector<size_t> readers(program_.buffers.size());
  for (const Instruction& instruction : program_.instructions) {
    for (const BufferId input : instruction.inputs) {
      if (input != kNoBuffer) ++readers[input];
    }
  }
  std::vector<bool> is_written(program_.buffers.size());
  std::vector<Instruction> kept;
  for (Instruction& instruction : program_.instructions) {
    if (!instruction.outputs.empty()) {
      BufferId& output = instruction.outputs.front();
      if (is_written[output]) continue;
      if (instruction.op.traits().narrows && readers[output] == 1 && copies_.contains(output)) {
        output = copies_[output];
        is_written[output] = true;
      }
    }
    kept.push_back(std::move(instruction));
  }
  program_.instructions = std::move(kept);
}

}  // namespace pintpot
