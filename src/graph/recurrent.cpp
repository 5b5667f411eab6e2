#include "graph/recurrent.h"

#include <cmath>

#include "ops/arithmetic.h"
#include "ops/columns.h"
#include "ops/norm.h"
#include "ops/recurrent.h"

namespace pintpot {
namespace {

Value with_bare_vector(Op op, Value x, const Scope& tensor) {
  return x.builder->add({std::move(op), {x.id}, x.width, x.builder->weight(tensor.name, {x.width}), tensor.name});
}

}  // namespace

Value convolve(Value x, const Scope& module, size_t taps) {
  const WeightId weight = x.builder->weight((module / "weight").name, {x.width, 1, taps});
  return x.builder->add(
      {op::CausalConv1d{{x.width, taps}, x.builder->new_state_layer()}, {x.id}, x.width, weight, module.name});
}

Value normalize_to_length_one(Value x, size_t width, float epsilon) {
  const auto count = static_cast<float>(width);
  const Norm norm{.width = width, .epsilon = epsilon / count, .offset = 1 / std::sqrt(count)};
  return x.builder->add({op::NormalizeToUnit{norm}, {x.id}, x.width});
}

Value log_decays(Value x, const Scope& bias, const Scope& log_rates) {
  return with_bare_vector(op::LogDecay{}, with_bare_vector(op::AddBias{}, x, bias), log_rates);
}

Value delta_rule(const DeltaShape& shape, Value queries_and_keys, Value values, Value strengths, Value log_decays) {
  GraphBuilder& builder = *values.builder;
  return builder.add({op::DeltaRule{shape, builder.new_state_layer()},
                      {queries_and_keys.id, values.id, strengths.id, log_decays.id},
                      values.width});
}

Value regroup(Value x, size_t groups, std::initializer_list<op::PickColumns::Run> parts) {
  op::PickColumns pick;
  size_t width = 0;
  for (const auto [first, count] : parts) {
    for (size_t group = 0; group < groups; ++group) pick.runs.push_back({group * (x.width / groups) + first, count});
    width += groups * count;
  }
  return x.builder->add({std::move(pick), {x.id}, width});
}

}  // namespace pintpot
