// Each op's gradient. To give an op one, add an overload of lower(): it emits the forward instructions, and says what
// to do with the gradient by their result. Whatever a rule reads of the forward pass is saved for it, and nothing else.
#include <cxxabi.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <typeinfo>

#include "graph/experts.h"
#include "graph/lowering.h"
#include "pintpot/error.h"

namespace pintpot {
namespace {

[[noreturn]] void refuse(const std::type_info& op, const Node& node) {
  const std::unique_ptr<char, void (*)(void*)> type(abi::__cxa_demangle(op.name(), nullptr, nullptr, nullptr),
                                                    std::free);
  const std::string_view name = type.get();
  throw InputError("cannot train {}: pintpot has no gradient for the op {}",
                   node.module.empty() ? "this model" : node.module, name.substr(name.rfind(':') + 1));
}

template <class Other>
BufferId lower(const Other& /*op*/, Lowering& l) {
  if (l.needs_gradients()) refuse(typeid(Other), l.node());
  return l.forward();
}

/// For an op that is linear in its first input, and whose transpose is a forward op too.
BufferId lower_linear_map(Lowering& l, const Op& transpose) {
  return l.with_gradient(l.forward(), [=, &l](BufferId dy) {
    l.add_to_gradient(l.input(0), l.apply(transpose, {dy, l.input(1)}, l.shape_of(dy)));
  });
}

BufferId lower(const op::Scale& op, Lowering& l) { return lower_linear_map(l, op); }

BufferId lower(const op::Gain& op, Lowering& l) {
  if (l.trains_weight()) refuse(typeid(op), l.node());
  return lower_linear_map(l, op);
}

BufferId lower(op::Rope op, Lowering& l) {
  op.backwards = !op.backwards;
  return lower_linear_map(l, op);
}

BufferId lower(const op::Convert& /*op*/, Lowering& l) {
  return l.with_gradient(l.forward(), [&l](BufferId dy) { l.add_to_gradient(l.input(0), dy); });
}

BufferId lower(const op::Add& op, Lowering& l) {
  return l.with_gradient(l.forward(), [=, &l](BufferId dy) {
    l.add_to_gradient(l.input(0), dy);
    if (op.scale == 1) return l.add_to_gradient(l.input(1), dy);
    l.add_to_gradient(l.input(1), {op::Combine{op.scale}, {dy}});
  });
}

BufferId lower(const op::AddBias& /*op*/, Lowering& l) {
  return l.with_gradient(l.forward(), [&l](BufferId dy) {
    if (l.trains_weight()) l.emit({op::AddColumnSums{}, {dy}});
    l.add_to_gradient(l.input(0), dy);
  });
}

BufferId lower(const op::Columns& op, Lowering& l) {
  const BufferId y = l.emit({op::TakeColumns{op.first}, {l.input(0)}, {l.make(l.result().width)}});
  return l.with_gradient(y,
                         [=, &l](BufferId dy) { l.add_to_gradient(l.input(0), {op::AddToColumns{op.first}, {dy}}); });
}

BufferId lower(op::PickColumns op, Lowering& l) {
  op.backwards = true;
  return l.with_gradient(l.forward(), [=, &l](BufferId dy) {
    l.add_to_gradient(l.input(0), l.apply(op, {dy}, {l.node().rows, l.shape_of(l.input(0)).width}));
  });
}

BufferId lower(const op::SelectOutputs& /*op*/, Lowering& l) {
  return l.with_gradient(l.forward(),
                         [&l](BufferId dy) { l.add_to_gradient(l.input(0), {op::AddToOutputRows{}, {dy}}); });
}

BufferId lower(const op::Embed& /*op*/, Lowering& l) {
  return l.with_gradient(l.forward(), [&l](BufferId dy) { l.emit({op::AddToTableRows{}, {dy}}); });
}

BufferId lower(const op::EmbedPositions& op, Lowering& l) {
  return l.with_gradient(l.forward(), [=, &l](BufferId dy) { l.emit({op::AddToTableRows{op.offset}, {dy}}); });
}

/// Only a head's bias is ever trained in this form, and the head adds to its gradient.
BufferId lower(const op::Vector& /*op*/, Lowering& l) {
  return l.with_gradient(l.forward(), [](BufferId) {});
}

BufferId lower_norm(const Norm& norm, Lowering& l) {
  return l.with_gradient(l.forward(), [=, &l](BufferId dy) {
    const BufferId x = l.input(0);
    if (l.trains_weight()) {
      op::NormalizeToUnit unit{norm};
      unit.offset = 1;
      l.emit({op::AddColumnSums{}, {dy, l.apply(unit, {x}, l.shape_of(dy))}});
    }
    l.add_to_gradient(x,
                      {l.node().weight ? Op(op::NormalizeBackward{norm}) : op::NormalizeToUnitBackward{norm}, {dy, x}});
  });
}

BufferId lower(const op::Normalize& op, Lowering& l) { return lower_norm(op, l); }
BufferId lower(const op::NormalizeToUnit& op, Lowering& l) { return lower_norm(op, l); }

BufferId lower(const op::Linear& op, Lowering& l) {
  return l.with_gradient(l.forward(), [=, &l](BufferId wide) {
    const BufferId x = l.input(0);
    const BufferId dy = l.as(wide, l.shape_of(x).dtype);
    if (l.trains_weight()) l.emit({op::AddOuterProducts{}, {dy, x}});
    const BufferId staging = op.int8 ? l.make(int8_staging_width(l.result().width)) : kNoBuffer;
    l.add_to_gradient(x, {.op = op::MatmulBackward{}, .inputs = {dy}, .outputs = {staging}});
  });
}

BufferId lower(const op::SoftCap& op, Lowering& l) {
  const BufferId y = l.forward();
  return l.with_gradient(
      y, [=, &l](BufferId dy) { l.add_to_gradient(l.input(0), {op::SoftCapBackward{op.cap}, {dy, y}}); });
}

/// The slopes are saved in place of the inputs: they take no more room, and leave the backward pass one matmul each.
BufferId lower(const op::Activate& op, Lowering& l) {
  if (!l.needs_gradients()) return l.forward();
  const auto like_result = [&] { return l.make(l.result().width, l.result().dtype); };
  const BufferId by_x = like_result();
  const BufferId by_up = l.needs_gradient(l.input(1)) ? like_result() : kNoBuffer;
  const BufferId y =
      l.emit({op::ActivateWithSlopes{op.activation}, {l.input(0), l.input(1)}, {like_result(), by_x, by_up}});
  return l.with_gradient(y, [=, &l](BufferId dy) {
    l.add_to_gradient(l.input(1), {op::Combine{}, {dy, by_up}});
    l.add_to_gradient(l.input(0), {op::Combine{}, {dy, by_x}});
  });
}

BufferId lower(op::Attention op, Lowering& l) {
  using enum op::Attention::Role;
  const AttentionShape shape = op.shape;
  // A pass holds whole sequences, so no layer's keys outlive it and all layers use the same pages.
  op.layer = 0;
  if (op.role == kWriteSource) {
    l.source_keys_and_values = {l.input(0), l.input(1)};
    return l.apply(op, {l.input(0), l.input(1)}, {l.node().rows, 0});
  }
  const bool causal = op.role == kCausal;
  const BufferId q = l.input(0);
  const BufferId k = causal ? l.input(1) : l.source_keys_and_values[0];
  const BufferId v = causal ? l.input(2) : l.source_keys_and_values[1];
  const BufferId bias = l.input(causal ? 3 : 1);
  const BufferId state = l.make(Op(op).workspace_width());
  const BufferId y = l.emit(
      {op, {q, l.input(1), l.input(2), l.input(3)}, {l.make(l.result().width, l.result().dtype), state}, l.dropout()});
  if (!l.needs_gradient(q) && !l.needs_gradient(k) && !l.needs_gradient(v)) return y;

  const BufferId totals = l.emit({op::AttentionLogsumexp{shape}, {state}, {l.make(shape.heads)}});
  const std::array saved = {l.as(q, shape.dtype), l.as(k, shape.dtype), l.as(v, shape.dtype)};
  l.on_backward(y, [=, &l](BufferId dy) {
    const Buffer by_head{l.shape_of(k).rows, l.result().width};
    const std::vector parts = {l.make(l.result().width), l.make(by_head), l.make(by_head)};
    l.emit({op::AttentionBackward{shape, causal},
            {l.as(dy, shape.dtype), saved[0], saved[1], saved[2], bias, y, totals},
            parts,
            l.dropout()});
    l.add_to_gradient(q, parts[0]);
    for (const auto& [x, part] : {std::pair(k, parts[1]), std::pair(v, parts[2])}) {
      const bool is_grouped = shape.heads > shape.kv_heads;
      l.add_to_gradient(x, is_grouped ? l.emit({op::SumGroups{shape}, {part}, {l.make(l.shape_of(x))}}) : part);
    }
  });
  return y;
}

BufferId lower(const op::Route& op, Lowering& l) {
  const BufferId y = l.forward();
  return l.with_gradient(
      y, [=, &l](BufferId dy) { l.add_to_gradient(l.input(0), {op::RouteBackward{op}, {dy, l.input(0), y}}); });
}

/// The experts are frozen. Their gates and ups are saved, so that the way back reads each matrix once.
BufferId lower(const op::Experts& op, Lowering& l) {
  if (!l.needs_gradients()) return l.forward();
  const BufferId shares = l.input(1);
  const BufferId saved = l.make(op.set->chosen * 2 * op.set->width);
  const BufferId y = l.emit({op::ExpertsWithGates{op},
                             {l.input(0), shares},
                             {l.make(l.result().width), l.make(Op(op).workspace_width()), saved}});
  return l.with_gradient(y, [=, &l](BufferId dy) {
    const BufferId by_shares = l.make(op.set->count);
    const BufferId workspace = l.make(op.set->backward_width());
    if (l.needs_gradient(l.input(0))) {
      l.add_to_gradient(l.input(0), {op::ExpertsBackward{op}, {dy, shares, saved}, {by_shares, workspace}});
    } else {
      l.emit(
          {op::ExpertsBackward{op}, {kNoBuffer, dy, shares, saved}, {l.make(l.result().width), by_shares, workspace}});
    }
    l.add_to_gradient(shares, by_shares);
  });
}

BufferId lower(const op::GateRows& op, Lowering& l) {
  return l.with_gradient(l.forward(), [=, &l](BufferId dy) {
    l.add_to_gradient(l.input(1), {op::GateRowsBackward{}, {dy, l.input(0), l.input(1)}});
    l.add_to_gradient(l.input(0), l.apply(op, {dy, l.input(1)}, l.shape_of(dy)));
  });
}

BufferId lower(op::Convolve op, Lowering& l) {
  if (l.trains_weight()) refuse(typeid(op), l.node());
  op.backwards = true;
  return lower_linear_map(l, op);
}

BufferId lower(const op::LogDecay& /*op*/, Lowering& l) {
  return l.with_gradient(l.forward(), [&l](BufferId dy) {
    const BufferId slopes = l.apply(op::LogDecay{.gives_slope = true}, {l.input(0)}, l.shape_of(dy));
    l.add_to_gradient(l.input(0), {op::Combine{}, {dy, slopes}});
  });
}

BufferId lower(const op::DeltaRule& op, Lowering& l) {
  return l.with_gradient(l.forward(), [=, &l](BufferId dy) {
    constexpr size_t kInputs = 4;
    Instruction back{op::DeltaRuleBackward{op.shape}};
    for (size_t i = 0; i < kInputs; ++i) {
      back.inputs.push_back(l.input(i));
      back.outputs.push_back(l.make(l.shape_of(l.input(i))));
    }
    back.inputs.push_back(dy);
    back.outputs.push_back(l.make(2 * l.result().width));
    l.emit(back);
    for (size_t i = 0; i < kInputs; ++i) l.add_to_gradient(l.input(i), back.outputs[i]);
  });
}

/// `added` has a column for each of the op's tokens.
BufferId lower_cross_entropy(const op::CrossEntropy& op, Lowering& l, BufferId added) {
  const BufferId x = l.input(0);
  const Buffer operand = l.shape_of(x);
  const auto room = [&l](DType dtype) { return l.make(op::TargetLogProbability::kColumnsAtOnce, dtype); };
  std::vector outputs = {l.make(2), room(DType::kF32)};
  if (l.needs_gradient(x)) {
    outputs.insert(outputs.end(), {room(operand.dtype), l.make(operand.width), l.make(operand.width)});
  }
  outputs.resize(5, kNoBuffer);
  const BufferId by_x = outputs.back();
  const BufferId logits = outputs.emplace_back(l.needs_gradient(added) ? l.make(op.tokens.size()) : kNoBuffer);
  const BufferId y = l.emit({.op = op, .inputs = {x, l.input(1), added}, .outputs = outputs});
  if (!l.needs_gradients() && logits == kNoBuffer) return y;
  l.on_backward(y, [=, &l](BufferId seeds) {
    if (logits != kNoBuffer) {
      l.add_to_gradient(
          added, l.emit({op::TokenLogitsBackward{op}, {logits, l.input(1), y, seeds}, {l.make(op.tokens.size())}}));
    }
    if (l.trains_weight()) {
      l.emit({op::HeadGradient{op.soft_cap, l.needs_gradient(l.input(1))},
              {x, l.input(1), y, seeds},
              {room(DType::kF32), room(operand.dtype)}});
    }
    l.add_to_gradient(x, {op::Combine{}, {by_x, seeds}});
  });
  return y;
}

BufferId lower(const op::TargetLogProbability& op, Lowering& l) {
  return lower_cross_entropy({op.soft_cap}, l, kNoBuffer);
}

BufferId lower(const op::PickLogProbability& /*op*/, Lowering& l) {
  const BufferId y = l.forward();
  return l.with_gradient(y, [=, &l](BufferId seeds) {
    const BufferId logits = l.input(0);
    l.add_to_gradient(
        logits,
        l.emit({.op = op::SoftmaxBackward{}, .inputs = {logits, y, seeds}, .outputs = {l.make(l.shape_of(logits))}}));
  });
}

BufferId dropped(Lowering& l, BufferId x, DropoutSite dropout) {
  return dropout.rate == 0 ? x : l.emit({op::Combine{}, {kNoBuffer, x}, {l.make(l.shape_of(x))}, dropout});
}

BufferId embed_with_token_rows(Lowering& l, const TokenRows& rows, std::optional<int32_t> padding_token) {
  const auto match = [&l](const std::vector<int32_t>& tokens) {
    return l.emit({op::MatchTokens{tokens}, {}, {l.make(tokens.size())}});
  };
  const BufferId y = l.forward();
  const BufferId sum =
      l.emit({.op = op::LoraUp{}, .inputs = {y, match(rows.tokens), rows.values}, .outputs = {l.make(l.shape_of(y))}});
  l.on_backward(sum, [=, &l](BufferId dy) {
    std::vector<int32_t> learning = rows.tokens;
    if (padding_token) std::ranges::replace(learning, *padding_token, -1);
    l.emit({op::AddOuterProducts{}, {match(learning), dy}, {rows.gradient}});
  });
  return sum;
}

/// What the changed rows add to their tokens' logits.
BufferId added_logits(Lowering& l, const TokenRows& rows) {
  const BufferId x = l.input(0);
  const BufferId added = l.emit({op::LoraDown{1}, {x, rows.values}, {l.make(rows.tokens.size(), l.shape_of(x).dtype)}});
  l.on_backward(added, [=, &l](BufferId wide) {
    const BufferId dy = l.as(wide, l.shape_of(x).dtype);
    l.emit({op::AddOuterProducts{}, {dy, x}, {rows.gradient}});
    l.add_to_gradient(x, {op::LoraUp{}, {dy, rows.values}});
  });
  return added;
}

/// For a head that makes whole rows of logits.
BufferId add_to_logits(Lowering& l, BufferId logits, BufferId added, const std::vector<int32_t>& tokens) {
  const auto column = [&l](BufferId x, size_t index) { return l.emit({op::TakeColumns{index}, {x}, {l.make(1)}}); };
  BufferId sum = logits;
  for (size_t i = 0; i < tokens.size(); ++i) {
    sum = l.emit({.op = op::AddToColumns{static_cast<size_t>(tokens[i])},
                  .inputs = {sum, column(added, i)},
                  .outputs = {l.make(l.shape_of(logits))}});
  }
  l.on_backward(sum, [=, &l](BufferId dy) {
    for (size_t i = 0; i < tokens.size(); ++i) l.add_to_gradient(added, {op::AddToColumns{i}, {column(dy, tokens[i])}});
    l.add_to_gradient(logits, dy);
  });
  return sum;
}

}  // namespace

BufferId lower_with_token_rows(Lowering& l, const TokenRows& rows, std::optional<int32_t> padding_token) {
  if (l.node().op.is<op::Embed>()) return embed_with_token_rows(l, rows, padding_token);
  const BufferId added = added_logits(l, rows);
  const auto* fused = l.node().op.as<op::TargetLogProbability>();
  return fused != nullptr ? lower_cross_entropy({fused->soft_cap, rows.tokens}, l, added)
                          : add_to_logits(l, lower_node(l), added, rows.tokens);
}

BufferId lower_node(Lowering& l) {
  return std::visit([&](const auto& op) { return lower(op, l); }, l.node().op);
}

BufferId lower_dropout(Lowering& l, BufferId x, DropoutSite dropout) {
  const BufferId y = dropped(l, x, dropout);
  if (y != x && l.needs_gradient(x)) {
    l.on_backward(y, [=, &l](BufferId dy) { l.add_to_gradient(x, {op::Combine{}, {dy}, {}, dropout}); });
  }
  return y;
}

BufferId lower_lora(Lowering& l, BufferId x, BufferId y, const Factors& factors, float scale, DropoutSite dropout) {
  const bool embeds = x == kNoBuffer;
  const Buffer thin{l.node().rows, l.shape_of(factors.a).factor->rank, l.shape_of(embeds ? y : x).dtype};
  const BufferId t = embeds ? l.emit({op::GatherColumns{scale}, {factors.a}, {l.make(thin)}})
                            : l.emit({op::LoraDown{scale}, {dropped(l, x, dropout), factors.a}, {l.make(thin)}});
  const BufferId sum = l.emit({.op = op::LoraUp{}, .inputs = {y, t, factors.b}, .outputs = {l.make(l.shape_of(y))}});
  l.on_backward(sum, [=, &l](BufferId wide) {
    l.add_to_gradient(y, wide);
    const BufferId dy = l.as(wide, thin.dtype);
    const BufferId dt = l.emit({op::LoraDown{scale}, {dy, factors.b}, {l.make(thin)}});
    l.emit({op::AddOuterProducts{}, {t, dy}, {factors.b_gradient}});
    if (embeds) {
      l.emit({op::AddToTokenColumns{}, {dt}, {factors.a_gradient}});
      return;
    }
    // Modules share their input, so dropping it again costs less than saving a copy for each.
    l.emit({op::AddOuterProducts{}, {dt, dropped(l, x, dropout)}, {factors.a_gradient}});
    if (dropout.rate == 0 || !l.needs_gradient(x)) return l.add_to_gradient(x, {op::LoraUp{}, {dt, factors.a}});
    const BufferId undropped = l.emit({op::LoraUp{}, {kNoBuffer, dt, factors.a}, {l.make(l.shape_of(x).width)}});
    l.add_to_gradient(x, {op::Combine{}, {undropped}, {}, dropout});
  });
  return sum;
}

}  // namespace pintpot
