// Each op's gradient rule. To give an op one, add an overload of differentiate().
#include <cxxabi.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <typeinfo>

#include "graph/autodiff.h"
#include "graph/experts.h"
#include "pintpot/error.h"

namespace pintpot {
namespace {

template <class Other>
[[noreturn]] void refuse(const Node& node) {
  const std::unique_ptr<char, void (*)(void*)> type(
      abi::__cxa_demangle(typeid(Other).name(), nullptr, nullptr, nullptr), std::free);
  const std::string_view name = type.get();
  throw InputError("cannot train {}: pintpot has no gradient for the op {}",
                   node.module.empty() ? "this model" : node.module, name.substr(name.rfind(':') + 1));
}

template <class Other>
void differentiate(const Other& /*op*/, Tape& t) {
  refuse<Other>(t.node());
}

/// For an op that is linear in its first input, and whose transpose is a forward op too.
void differentiate_linear_map(Tape& t, const Op& transpose) {
  t.on_backward(
      [=, &t](ValueId dy) { t.add_to_gradient(t.input(0), t.apply(transpose, {dy, t.input(1)}, t.shape_of(dy))); });
}

void differentiate(const op::Scale& op, Tape& t) { differentiate_linear_map(t, op); }

void differentiate(const op::Gain& op, Tape& t) {
  if (t.trains_weight()) refuse<op::Gain>(t.node());
  differentiate_linear_map(t, op);
}

void differentiate(op::Rope op, Tape& t) {
  op.backwards = !op.backwards;
  differentiate_linear_map(t, op);
}

void differentiate(const op::Convert& /*op*/, Tape& t) {
  t.on_backward([&t](ValueId dy) { t.add_to_gradient(t.input(0), dy); });
}

/// In a forward graph, this op is dropout.
void differentiate(const op::Combine& op, Tape& t) {
  t.on_backward([=, &t](ValueId dy) { t.add_to_gradient(t.input(1), {op, {dy}, {}, t.node().dropout}); });
}

void differentiate(const op::Add& op, Tape& t) {
  t.on_backward([=, &t](ValueId dy) {
    t.add_to_gradient(t.input(0), dy);
    if (op.scale == 1) return t.add_to_gradient(t.input(1), dy);
    t.add_to_gradient(t.input(1), {op::Combine{op.scale}, {dy}});
  });
}

void differentiate(const op::AddBias& /*op*/, Tape& t) {
  t.on_backward([&t](ValueId dy) {
    if (t.trains_weight()) t.emit({op::AddColumnSums{}, {dy}});
    t.add_to_gradient(t.input(0), dy);
  });
}

void differentiate(const op::TakeColumns& op, Tape& t) {
  t.on_backward([=, &t](ValueId dy) { t.add_to_gradient(t.input(0), {op::AddToColumns{op.first}, {dy}}); });
}

/// The view becomes a copy, since saving a view would save all that it looks into.
void differentiate(const op::Columns& op, Tape& t) {
  t.replace(op::TakeColumns{op.first});
  differentiate(op::TakeColumns{op.first}, t);
}

void differentiate(const op::AddToColumns& op, Tape& t) {
  t.on_backward([=, &t](ValueId dy) {
    t.add_to_gradient(t.input(1), t.apply(op::TakeColumns{op.first}, {dy}, t.shape_of(t.input(1))));
    t.add_to_gradient(t.input(0), dy);
  });
}

void differentiate(op::PickColumns op, Tape& t) {
  op.backwards = true;
  t.on_backward([=, &t](ValueId dy) {
    t.add_to_gradient(t.input(0), t.apply(op, {dy}, {t.node().rows, t.shape_of(t.input(0)).width}));
  });
}

void differentiate(const op::SelectOutputs& /*op*/, Tape& t) {
  t.on_backward([&t](ValueId dy) { t.add_to_gradient(t.input(0), {op::AddToOutputRows{}, {dy}}); });
}

void differentiate(const op::Embed& op, Tape& t) {
  t.on_backward([=, &t](ValueId dy) { t.emit({op::AddToTableRows{.padding_token = op.padding_token}, {dy}}); });
}

void differentiate(const op::EmbedPositions& op, Tape& t) {
  t.on_backward([=, &t](ValueId dy) { t.emit({op::AddToTableRows{op.offset}, {dy}}); });
}

/// Only a head's bias is ever trained in this form, and the head adds to its gradient.
void differentiate(const op::Vector& /*op*/, Tape& /*t*/) {}

void differentiate_norm(const Norm& norm, const Op& backward, Tape& t) {
  t.on_backward([=, &t](ValueId dy) {
    const ValueId x = t.input(0);
    if (t.trains_weight()) {
      op::NormalizeToUnit unit{norm};
      unit.offset = 1;
      t.emit({op::AddColumnSums{}, {dy, t.apply(unit, {x}, t.shape_of(dy))}});
    }
    t.add_to_gradient(x, {backward, {dy, x}});
  });
}

void differentiate(const op::Normalize& op, Tape& t) { differentiate_norm(op, op::NormalizeBackward{op}, t); }
void differentiate(const op::NormalizeToUnit& op, Tape& t) {
  differentiate_norm(op, op::NormalizeToUnitBackward{op}, t);
}

void differentiate(const op::Linear& op, Tape& t) {
  t.on_backward([=, &t](ValueId wide) {
    const ValueId x = t.input(0);
    const ValueId dy = t.as(wide, t.shape_of(x).dtype);
    if (t.trains_weight()) t.emit({op::AddOuterProducts{}, {dy, x}});
    const ValueId staging = op.int8 ? t.make(int8_staging_width(t.shape_of(dy).width)) : kNoValue;
    t.add_to_gradient(x, {op::MatmulBackward{}, {dy}, {staging}});
  });
}

/// LoraUp's rule has applied the scale to the gradient by this op's result.
void differentiate(const op::LoraDown& /*op*/, Tape& t) {
  t.on_backward([&t](ValueId wide) {
    const ValueId x = t.input(0);
    const ValueId dy = t.as(wide, t.shape_of(x).dtype);
    t.emit({op::AddOuterProducts{}, {dy, x}, {t.parameter_gradient(t.input(1))}});
    t.add_to_gradient(x, {op::LoraUp{}, {dy, t.input(1)}});
  });
}

void differentiate(const op::GatherColumns& op, Tape& t) {
  t.on_backward([=, &t](ValueId dy) {
    t.emit({op::AddToTokenColumns{op.padding_token}, {dy}, {t.parameter_gradient(t.input(0))}});
  });
}

void differentiate(const op::LoraUp& op, Tape& t) {
  t.on_backward([=, &t](ValueId wide) {
    const ValueId low_rank = t.input(1);
    const ValueId factor = t.input(2);
    t.add_to_gradient(t.input(0), wide);
    const ValueId dy = t.as(wide, t.shape_of(low_rank).dtype);
    if (t.needs_gradient(low_rank)) {
      t.add_to_gradient(low_rank, t.apply(op::LoraDown{op.down_scale}, {dy, factor}, t.shape_of(low_rank)));
    }
    const ValueId learning = t.input(3) != kNoValue ? t.input(3) : low_rank;
    t.emit({op::AddOuterProducts{}, {learning, dy}, {t.parameter_gradient(factor)}});
  });
}

void differentiate(const op::SoftCap& op, Tape& t) {
  t.on_backward(
      [=, &t](ValueId dy) { t.add_to_gradient(t.input(0), {op::SoftCapBackward{op.cap}, {dy, t.output()}}); });
}

/// The slopes are saved in place of the inputs: they take no more room, and leave the backward pass one multiply each.
void differentiate(const op::Activate& op, Tape& t) {
  const ValueId by_x = t.make(t.shape_of(t.output()));
  const ValueId by_up = t.needs_gradient(t.input(1)) ? t.make(t.shape_of(t.output())) : kNoValue;
  t.replace(op::ActivateWithSlopes{op.activation}, {by_x, by_up});
  t.on_backward([=, &t](ValueId dy) {
    t.add_to_gradient(t.input(1), {op::Combine{}, {dy, by_up}});
    t.add_to_gradient(t.input(0), {op::Combine{}, {dy, by_x}});
  });
}

void differentiate(const op::Attention& op, Tape& t) {
  using enum op::Attention::Role;
  if (op.role == kWriteSource) return;
  const AttentionShape shape = op.shape;
  const bool causal = op.role == kCausal;
  const ValueId q = t.input(0);
  const ValueId k = t.input(causal ? 1 : 2);
  const ValueId v = t.input(causal ? 2 : 3);
  const ValueId bias = t.input(causal ? 3 : 1);
  const ValueId logsumexp = t.emit({op::AttentionLogsumexp{shape}, {t.output(1)}, {t.make(shape.heads)}});
  const std::array saved = {t.as(q, shape.dtype), t.as(k, shape.dtype), t.as(v, shape.dtype)};
  t.on_backward([=, &t](ValueId dy) {
    const ValueInfo by_head{t.shape_of(k).rows, t.shape_of(dy).width};
    const std::vector parts = {t.make(by_head.width), t.make(by_head), t.make(by_head)};
    t.emit({op::AttentionBackward{shape, causal},
            {t.as(dy, shape.dtype), saved[0], saved[1], saved[2], bias, t.output(), logsumexp},
            parts,
            t.node().dropout});
    t.add_to_gradient(q, parts[0]);
    for (const auto& [x, part] : {std::pair(k, parts[1]), std::pair(v, parts[2])}) {
      const bool is_grouped = shape.heads > shape.kv_heads;
      t.add_to_gradient(x, is_grouped ? t.apply(op::SumGroups{shape}, {part}, t.shape_of(x)) : part);
    }
  });
}

void differentiate(const op::Route& op, Tape& t) {
  t.on_backward(
      [=, &t](ValueId dy) { t.add_to_gradient(t.input(0), {op::RouteBackward{op}, {dy, t.input(0), t.output()}}); });
}

/// The experts are frozen. Their gates and ups are saved, so that the backward pass reads each matrix once.
void differentiate(const op::Experts& op, Tape& t) {
  const ValueId shares = t.input(1);
  const ValueId saved = t.make(op.set->chosen * 2 * op.set->width);
  t.replace(op::ExpertsWithGates{op}, {saved});
  t.on_backward([=, &t](ValueId dy) {
    const ValueId by_shares = t.make(op.set->count);
    const ValueId workspace = t.make(op.set->backward_width());
    if (t.needs_gradient(t.input(0))) {
      t.add_to_gradient(t.input(0), {op::ExpertsBackward{op}, {dy, shares, saved}, {by_shares, workspace}});
    } else {
      t.emit({op::ExpertsBackward{op}, {kNoValue, dy, shares, saved}, {t.make(t.shape_of(dy)), by_shares, workspace}});
    }
    t.add_to_gradient(shares, by_shares);
  });
}

void differentiate(const op::GateRows& op, Tape& t) {
  t.on_backward([=, &t](ValueId dy) {
    t.add_to_gradient(t.input(1), {op::GateRowsBackward{}, {dy, t.input(0), t.input(1)}});
    t.add_to_gradient(t.input(0), t.apply(op, {dy, t.input(1)}, t.shape_of(dy)));
  });
}

void differentiate(op::Convolve op, Tape& t) {
  if (t.trains_weight()) refuse<op::Convolve>(t.node());
  op.backwards = true;
  differentiate_linear_map(t, op);
}

void differentiate(const op::LogDecay& /*op*/, Tape& t) {
  t.on_backward([&t](ValueId dy) {
    const ValueId slopes = t.apply(op::LogDecay{.gives_slope = true}, {t.input(0)}, t.shape_of(dy));
    t.add_to_gradient(t.input(0), {op::Combine{}, {dy, slopes}});
  });
}

void differentiate(const op::DeltaRule& op, Tape& t) {
  t.on_backward([=, &t](ValueId dy) {
    constexpr size_t kInputs = 4;
    Node back{op::DeltaRuleBackward{op.shape}};
    for (size_t i = 0; i < kInputs; ++i) {
      back.inputs.push_back(t.input(i));
      back.outputs.push_back(t.make(t.shape_of(t.input(i))));
    }
    back.inputs.push_back(dy);
    back.outputs.push_back(t.make(2 * t.shape_of(dy).width));
    t.emit(back);
    for (size_t i = 0; i < kInputs; ++i) t.add_to_gradient(t.input(i), back.outputs[i]);
  });
}

void differentiate(const op::CrossEntropy& op, Tape& t) {
  const ValueId x = t.input(0);
  const ValueId bias = t.input(1);
  const ValueId added = t.input(2);
  const ValueInfo operand = t.shape_of(x);
  const auto room = [&t](DType dtype) { return t.make(op::TargetLogProbability::kColumnsAtOnce, dtype); };
  std::vector<ValueId> more(3, kNoValue);
  if (t.needs_gradient(x)) more = {room(operand.dtype), t.make(operand.width), t.make(operand.width)};
  const ValueId by_x = more.back();
  const ValueId logits = more.emplace_back(t.needs_gradient(added) ? t.make(op.tokens.size()) : kNoValue);
  t.replace(op, more);
  t.on_backward([=, &t](ValueId dy) {
    if (logits != kNoValue) {
      t.add_to_gradient(
          added, t.emit({op::TokenLogitsBackward{op}, {logits, bias, t.output(), dy}, {t.make(op.tokens.size())}}));
    }
    if (t.trains_weight()) {
      t.emit({op::HeadGradient{op.soft_cap, t.needs_gradient(bias)},
              {x, bias, t.output(), dy},
              {room(DType::kF32), room(operand.dtype)}});
    }
    t.add_to_gradient(x, {op::Combine{}, {by_x, dy}});
  });
}

void differentiate(const op::PickLogProbability& /*op*/, Tape& t) {
  t.on_backward([&t](ValueId dy) {
    const ValueId logits = t.input(0);
    t.add_to_gradient(logits, t.apply(op::SoftmaxBackward{}, {logits, t.output(), dy}, t.shape_of(logits)));
  });
}

}  // namespace

void differentiate_node(Tape& tape) {
  std::visit([&](const auto& op) { differentiate(op, tape); }, tape.node().op);
}

}  // namespace pintpot
