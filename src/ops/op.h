#pragma once

#include <any>
#include <optional>
#include <stdexcept>
#include <string>

#include "ops/step.h"

namespace pintpot {

struct ExpertSet;
class Tape;

/// How an op reads its weight, which decides where the weight can live.
enum class WeightUse {
  kNone,
  /// A few rows, fetched on demand.
  kRows,
  /// All rows, a panel at a time, so it can stream.
  kPanels,
  /// All at once. For vectors, which are always resident.
  kWhole,
};

/// The facts about an op that passes, the planner and the executor go by.
struct OpTraits {
  std::string_view name;
  /// Those that its runner may launch.
  KernelSet kernels;
  WeightUse weight = WeightUse::kNone;
  /// A row of the result depends only on that row of the inputs.
  bool row_wise = false;
  /// The result may overwrite the input `overwritten_input`, if the node has it.
  bool in_place = false;
  /// The result can be written straight in the type that a matmul wants.
  bool narrows = false;
  size_t overwritten_input = 0;
  /// A matmul that also takes f32, and rounds it as it goes.
  bool rounds_input = false;
  /// The result's rows are so short that they lie end to end, unpadded.
  bool is_dense = false;
  /// The result comes from the batch and no other value, so the host computes it on every backend.
  bool is_source = false;
  /// The host reads the result, to decide what to run next.
  bool is_fetched = false;
  /// The result is a view of the input's columns from this one on.
  std::optional<size_t> view_from;
  /// The weight's panels start at multiples of this row.
  size_t panel_grain = 16;

  /// The floats of workspace for each row, or for all rows together if it is shared.
  size_t workspace_width = 0;
  bool shares_workspace = false;

  /// The layer of the KV cache that it works on.
  struct KvLayer {
    size_t index;
    AttentionShape shape;
    bool is_causal;
  };
  std::optional<KvLayer> kv_layer;
  /// The layer of the recurrent state that it works on, which grows with each position that can be taken back.
  struct StateLayer {
    size_t index;
    uint64_t fixed_bytes;
    uint64_t bytes_per_uncommitted;
  };
  std::optional<StateLayer> state_layer;
  /// The experts whose weights it reads.
  const ExpertSet* experts = nullptr;

  /// The operations for each row besides the matmuls with weights, and more for each key that the row attends to.
  double flops = 0;
  double flops_per_key = 0;
};

/// The widths of a node's operands, for an op's fits(). One that the node lacks is 0.
struct Widths {
  std::array<size_t, 7> in;
  size_t out;
  size_t weight_rows, weight_columns;

  /// Whether the result and the first `inputs` are all as wide.
  bool are_equal(size_t inputs) const {
    return std::all_of(in.begin(), in.begin() + inputs, [&](size_t width) { return width == out; });
  }
};

/// Any op, forward or backward. An op is a struct of its parameters in namespace `op`, with these members:
///
///   OpTraits traits() const
///   void run(const Step&) const        launches its kernels, on any backend
///   bool fits(const Widths&) const     its shape check, unless only gradient rules make it
///   void differentiate(Tape&) const    its gradient rule, if it has one
///
/// Its comment lists "inputs -> outputs", where `prior` is the gradient so far, if any, to which it adds. Every value
/// is a matrix with a row for each token or pixel of a pass. A forward op's inputs are f32, except a matmul's first.
class Op {
 public:
  template <class T>
    requires(!std::is_same_v<T, Op> && requires { &T::traits; })
  Op(T op) : op_(std::move(op)), methods_(&kMethods<T>) {}

  /// Null if it is another op.
  template <class T>
  const T* as() const {
    return std::any_cast<T>(&op_);
  }
  template <class T>
  T* as() {
    return std::any_cast<T>(&op_);
  }
  template <class T>
  bool is() const {
    return as<T>() != nullptr;
  }

  OpTraits traits() const { return methods_->traits(op_); }
  bool fits(const Widths& widths) const { return methods_->fits(op_, widths); }
  /// False if it has no gradient rule.
  bool differentiate(Tape& tape) const { return methods_->differentiate(op_, tape); }
  void run(const Step& step) const {
    methods_->run(op_, step);
    const OpTraits own = traits();
    if ((step.launched & ~own.kernels).any()) {
      throw std::logic_error(std::string(own.name) + " launches a kernel that its traits do not list");
    }
  }

 private:
  struct Methods {
    OpTraits (*traits)(const std::any&);
    void (*run)(const std::any&, const Step&);
    bool (*fits)(const std::any&, const Widths&);
    bool (*differentiate)(const std::any&, Tape&);
  };
  template <class T>
  static constexpr Methods kMethods{[](const std::any& op) { return std::any_cast<const T&>(op).traits(); },
                                    [](const std::any& op, const Step& step) { std::any_cast<const T&>(op).run(step); },
                                    [](const std::any& op, const Widths& widths) {
                                      if constexpr (requires { &T::fits; })
                                        return std::any_cast<const T&>(op).fits(widths);
                                      return true;
                                    },
                                    [](const std::any& op, Tape& tape) {
                                      if constexpr (requires { &T::differentiate; })
                                        std::any_cast<const T&>(op).differentiate(tape);
                                      return requires { &T::differentiate; };
                                    }};

  std::any op_;
  const Methods* methods_;
};

}  // namespace pintpot
