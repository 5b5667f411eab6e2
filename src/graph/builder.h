#pragma once

#include <set>
#include <string>
#include <string_view>

#include "checkpoint/tensor.h"
#include "graph/graph.h"
#include "ops/rope.h"
#include "util/function_ref.h"

// The functions that a model family is written with. Each checks its tensors against the checkpoint as it is called.
namespace pintpot {

class GraphBuilder;

struct Value {
  GraphBuilder* builder;
  ValueId id;
  size_t width;
  Rows rows;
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
  /// Throws InputError if it is missing.
  const StoredTensor& tensor(const std::string& name) const;
  /// Throws InputError if the tensor is missing, or has another shape or a type that kernels cannot read.
  WeightId weight(const std::string& tensor, const Shape& shape);
  /// The same for a matrix that is stored as [columns, rows], unless an encoding has turned it already.
  WeightId transposed_weight(const std::string& tensor, size_t rows, size_t columns);
  /// The same for a convolution's, with a row for each filter.
  WeightId filters(const std::string& tensor, const Shape& shape);
  /// Unless `rows` says otherwise, a node with inputs has the rows of the first.
  Value add(NodeSpec node, std::optional<Rows> rows = std::nullopt);
  Value add_input(std::string_view name, const ValueInfo& value);
  void add_output(std::string_view name, Value x) { graph_.outputs.emplace(name, x.id); }
  void set_dropout(Value x, float rate) { graph_.values[x.id].dropout_rate = rate; }
  void set_large(Value x) { graph_.values[x.id].exceeds_f16 = true; }
  /// Attentions to the same keys share a layer of the cache. A sequence's own pages and its source's are alike, so
  /// each kind counts layers from 0.
  size_t cache_layer(Value keys);
  size_t new_state_layer() { return state_layers_++; }

  /// Declares that tensors whose names end so have no bearing on the result.
  void ignore(std::string_view suffix);
  /// The same for all of a module's tensors.
  void ignore(const Scope& module) { ignored_prefixes_.insert(module.name + '.'); }
  /// Throws InputError if a tensor was neither used nor ignored.
  Graph finish();

 private:
  const TensorMap& tensors_;
  std::string source_;
  Graph graph_;
  std::map<std::string, WeightId> used_;
  std::set<std::string> ignored_suffixes_;
  std::set<std::string> ignored_prefixes_;
  std::map<Rows, std::map<ValueId, size_t>> cache_layers_;
  size_t state_layers_ = 0;
};

enum class Bias : bool { kNo, kYes };

/// A matrix that each pass gives under this name, in Batch::inputs. It is ids in kI32, which only embed() can read, or
/// floats in kF32.
Value input(const Scope& model, std::string_view name, DType dtype, size_t width, Rows rows = Rows::kAll);
/// Makes x a result of the graph. A family that predicts tokens names its result kLogits.
inline void output(std::string_view name, Value x) { x.builder->add_output(name, x); }

/// Looks an input of ids up in the module's weight.
Value embed(Value ids, const Scope& module, size_t count, size_t width);
/// Looks tokens up in the weight of `owner`, which is `module` unless that is tied.
Value embed(const Scope& module, const Scope& owner, size_t vocabulary, size_t width, Rows rows = Rows::kAll);
Value embed_positions(const Scope& module, size_t positions, size_t offset, size_t width, Rows rows);
Value linear(Value x, const Scope& module, size_t width, Bias bias = Bias::kNo);
/// A linear `module` that uses the weight of `owner`.
Value tied_linear(Value x, const Scope& module, const Scope& owner, size_t width);
/// Says that x can exceed the range of f16.
Value beyond_f16(Value x);
/// GPT-2's linear layer, which has a bias and stores its weight as [inputs, outputs].
Value conv1d(Value x, const Scope& module, size_t width);
Value add_bias(Value x, const Scope& module);
/// A view, which costs nothing.
Value columns(Value x, size_t first, size_t count);
Value normalize(Value x, const Scope& module, const Norm& norm);
/// An RMS norm with no weight, over each run of `width` columns.
Value normalize_to_unit(Value x, size_t width, float epsilon);
Value rms_norm(Value x, const Scope& module, float epsilon);
Value layer_norm(Value x, const Scope& module, float epsilon, std::string_view gain = "weight",
                 std::string_view bias = "bias");
/// Adds a tensor of the shape [1, width].
Value add_row(Value x, const Scope& tensor);
/// A tensor of the shape [width], as one row.
Value stored_vector(const Scope& tensor, size_t width);
Value operator+(Value a, Value b);
/// Declares that training drops this share of x, for all who read it. Of attend(), it drops probabilities.
inline Value dropout(Value x, float rate) {
  x.builder->set_dropout(x, rate);
  return x;
}
Value scaled(Value x, float factor);
/// By a tensor of the shape [1].
Value scaled(Value x, const Scope& tensor);
/// cap * tanh(x / cap), or x if the cap is 0.
Value soft_capped(Value x, float cap);
Value activate(Activation activation, Value x, std::optional<Value> times = std::nullopt);
Value sinusoids(const Scope& model, op::Sinusoids waves, Rows rows = Rows::kAll);
Value rotate(Value x, Value angles, const RopeLayout& rotation);
/// `bucket_of` takes a key's position minus the query's, and is constant beyond `reach` either way.
Value relative_bias(const Scope& table, size_t buckets, size_t heads, size_t reach,
                    FunctionRef<size_t(int64_t)> bucket_of);

struct AttentionSettings {
  size_t head_dim;
  size_t window = SIZE_MAX;
  /// By default 1 / sqrt(head_dim).
  std::optional<float> scale;
  std::optional<Value> bias;
  /// 0 for none.
  float soft_cap = 0;
  /// A stored_vector with a logit for each head, which joins the softmax and has no value. Not with a bias.
  std::optional<Value> sinks;
  /// The whole sequence comes in the same pass as its source: each query sees every key, and none is needed later.
  bool is_one_pass = false;
};

/// Causal, unless the keys and values are the encoder's: then each query sees all of its source.
Value attend(Value queries, Value keys, Value values, const AttentionSettings& settings);

}  // namespace pintpot
