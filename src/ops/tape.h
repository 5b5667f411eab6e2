#pragma once

#include <functional>

#include "ops/node.h"

namespace pintpot {

/// What gradient rules are written in. A rule is called for each node that depends on a parameter, after that node has
/// been added. Whatever its backward nodes read of the forward pass is thereby saved, and nothing else.
class Tape {
 public:
  virtual const Node& node() const = 0;
  ValueId input(size_t index) const { return index < node().inputs.size() ? node().inputs[index] : kNoValue; }
  ValueId output(size_t index = 0) const { return node().outputs[index]; }
  bool trains_weight() const { return node().parameter.has_value(); }
  virtual bool needs_gradient(ValueId x) const = 0;
  /// Throws InputError, naming the module and the op.
  [[noreturn]] virtual void refuse() const = 0;

  virtual ValueInfo shape_of(ValueId x) const = 0;
  virtual ValueId make(const ValueInfo& shape) = 0;
  /// A value with the node's rows.
  ValueId make(size_t width, DType dtype = DType::kF32) { return make({node().rows, width, dtype}); }

  /// Runs `op` in the node's place, with `more` outputs for the backward pass. Call it before adding any node.
  virtual void replace(Op op, const std::vector<ValueId>& more) = 0;
  /// Adds a node with the rows and the weight of this one, and returns its first output, if it has one.
  virtual ValueId emit(Node node) = 0;
  /// The same for an op with one result.
  virtual ValueId apply(Op op, std::vector<ValueId> inputs, const ValueInfo& result) = 0;
  /// x, or a copy of it in another type.
  virtual ValueId as(ValueId x, DType dtype) = 0;

  /// Records what to do with the gradient by the node's result. The node's op outlives the rule.
  virtual void on_backward(std::function<void(ValueId dy)> rule) = 0;
  /// Adds a value to the gradient by x, if that is needed.
  virtual void add_to_gradient(ValueId x, ValueId addend) = 0;
  /// The same for what a node computes. It gets the gradient so far as its first input, and the sum as its first
  /// output.
  virtual void add_to_gradient(ValueId x, Node node) = 0;
  /// The running sum of a parameter's gradient, which nodes add to by naming it as an output.
  virtual ValueId parameter_gradient(ValueId parameter) = 0;

  /// The whole rule of an op that is linear in its first input, and whose transpose is a forward op too.
  void use_transpose(const Op& transpose) {
    if (trains_weight()) refuse();
    on_backward(
        [=, this](ValueId dy) { add_to_gradient(input(0), apply(transpose, {dy, input(1)}, shape_of(input(0)))); });
  }

 protected:
  ~Tape() = default;
};

}  // namespace pintpot
