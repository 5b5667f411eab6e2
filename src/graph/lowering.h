#pragma once

#include <functional>
#include <map>

#include "graph/program.h"

namespace pintpot {

/// Writes a program as the nodes are taken in order, and keeps a tape of what each wants done on the way back.
/// These are the words that gradients.cpp is written in.
class Lowering {
 public:
  explicit Lowering(bool makes_gradients) : makes_gradients_(makes_gradients) {}

  /// Instructions belong to this node from now on. `parameter` stands in for its weight.
  void begin(const Node& node, const ValueInfo& result, std::vector<BufferId> inputs, std::optional<size_t> parameter,
             DropoutSite dropout);

  const Node& node() const { return *context_.node; }
  const ValueInfo& result() const { return *context_.result; }
  BufferId input(size_t index) const { return index < context_.inputs.size() ? context_.inputs[index] : kNoBuffer; }
  /// Whether the node's weight is trained, or the gradient by any of its inputs is needed.
  bool trains_weight() const { return makes_gradients_ && context_.parameter; }
  bool needs_gradients() const;
  bool needs_gradient(BufferId x) const { return x != kNoBuffer && varies_[x]; }
  DropoutSite dropout() const { return context_.dropout; }

  Buffer shape_of(BufferId x) const { return program_.buffers[x]; }
  BufferId make(const Buffer& shape);
  /// With the node's rows.
  BufferId make(size_t width, DType dtype = DType::kF32) { return make({node().rows, width, dtype}); }
  /// Returns the first output, if there is one.
  BufferId emit(Instruction instruction);
  /// `op` as the forward pass runs it, with the node's weight.
  BufferId apply(const Op& op, std::vector<BufferId> inputs, const Buffer& result);
  /// The node itself.
  BufferId forward() { return apply(node().op, context_.inputs, {node().rows, result().width, result().dtype}); }
  /// x, or a copy in another type.
  BufferId as(BufferId x, DType dtype);

  /// Declares that y depends on a parameter, and how its gradient, in f32, is handed on.
  void on_backward(BufferId y, std::function<void(BufferId dy)> rule);
  /// The same if the node needs any gradient. Returns y.
  BufferId with_gradient(BufferId y, std::function<void(BufferId dy)> rule);

  /// Adds a buffer to the gradient by x, if that is needed.
  void add_to_gradient(BufferId x, BufferId addend);
  /// The same for what an instruction makes. It is given the prior as its first input, and the sum as its first output.
  void add_to_gradient(BufferId x, Instruction instruction);

  /// Judges `result`, and plays the tape backwards.
  Program finish(BufferId result);

  /// What was last written to the source's pages, for the attention that reads them.
  std::array<BufferId, 2> source_keys_and_values = {};

 private:
  struct Context {
    const Node* node = nullptr;
    const ValueInfo* result = nullptr;
    std::vector<BufferId> inputs;
    std::optional<size_t> parameter;
    DropoutSite dropout;
  };
  struct Entry {
    Context context;
    BufferId result;
    std::function<void(BufferId)> rule;
  };

  void drop_needless_copies();

  const bool makes_gradients_;
  Program program_;
  Context context_;
  std::vector<Entry> tape_;
  std::vector<bool> varies_;
  std::map<BufferId, BufferId> gradients_;
  std::map<BufferId, BufferId> copies_;
};

/// Lowers the current node, and returns its result. Throws InputError if it needs a gradient and its op has none.
BufferId lower_node(Lowering& lowering);

struct Factors {
  BufferId a, b, a_gradient, b_gradient;
};

/// Adds LoRA to the result y of a module whose input is x, or which has none because it embeds.
BufferId lower_lora(Lowering& lowering, BufferId x, BufferId y, const Factors& factors, float scale,
                    DropoutSite dropout);

/// The difference of some tokens' rows from the base's, as a factor.
struct TokenRows {
  std::vector<int32_t> tokens;
  BufferId values, gradient;
};

/// Lowers the current node, an embedding or the head, with those rows changed. An embedding gives `padding_token`'s
/// no gradient.
BufferId lower_with_token_rows(Lowering& lowering, const TokenRows& rows, std::optional<int32_t> padding_token);
BufferId lower_dropout(Lowering& lowering, BufferId x, DropoutSite dropout);

}  // namespace pintpot
