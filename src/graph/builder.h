#pragma once

#include <set>
#include <string>
#include <string_view>

#include "checkpoint/tensor.h"
#include "graph/graph.h"

// The words that a model family is written in. Each checks its tensors against the checkpoint as it is called.
namespace pintpot {

class GraphBuilder;

struct Value {
  GraphBuilder* builder;
  ValueId id;
  size_t width;
};

/// A module's name in the checkpoint, such as "model.layers.3.mlp".
struct Scope {
  GraphBuilder* builder;
  std::string name;

  Scope operator/(std::string_view part) const;
  Scope operator/(size_t index) const { return *this / std::to_string(index); }
  bool has(std::string_view tensor) const;
};

class GraphBuilder {
 public:
  /// `source` names the checkpoint in messages.
  GraphBuilder(const TensorMap& tensors, std::string source) : tensors_(tensors), source_(std::move(source)) {}

  Scope root() { return {this, ""}; }
  bool has(const std::string& tensor) const { return tensors_.contains(tensor); }
  /// Throws InputError if the tensor is missing, or has another shape or a type that kernels cannot read.
  WeightId weight(const std::string& tensor, const Shape& shape);
  Value add(Node node);
  size_t next_cache_layer() { return cache_layers_++; }

  /// Declares that tensors whose names end so have no bearing on the result.
  void ignore(std::string_view suffix);
  /// Throws InputError if a tensor was neither used nor ignored.
  Graph finish();

 private:
  const TensorMap& tensors_;
  std::string source_;
  Graph graph_;
  std::map<std::string, WeightId> used_;
  std::set<std::string> ignored_suffixes_;
  size_t cache_layers_ = 0;
};

enum class Bias : bool { kNo, kYes };

/// Looks tokens up in the weight of `owner`, which is `module` unless that is tied.
Value embed(const Scope& module, const Scope& owner, size_t vocabulary, size_t width);
Value linear(Value x, const Scope& module, size_t width, Bias bias = Bias::kNo);
/// A linear `module` that uses the weight of `owner`.
Value tied_linear(Value x, const Scope& module, const Scope& owner, size_t width);
Value rms_norm(Value x, const Scope& module, float epsilon);
Value operator+(Value a, Value b);
Value swiglu(Value gate, Value up);
Value rotary_angles(const Scope& model, op::RotaryAngles rope);
Value rotate(Value x, Value angles);
Value causal_attention(Value queries, Value keys, Value values, size_t head_dim, size_t window);

}  // namespace pintpot
