#pragma once

#include <forward_list>

#include "text/jinja/operators.h"
#include "text/jinja/value.h"

namespace pintpot::jinja {

/// Each comment lists the node's children.
enum class Syntax : uint8_t {
  kConstant,
  kVariable,
  kList,         // items
  kTuple,        // items
  kDict,         // key, value, key, value...
  kAttribute,    // object
  kItem,         // object, key
  kSlice,        // object, start, stop, step
  kCall,         // callee, arguments...
  kFilter,       // subject, arguments...
  kTest,         // subject, arguments...
  kNamed,        // value; an argument with a name
  kSpread,       // value; *arguments
  kSpreadNamed,  // value; **arguments
  kNot,          // operand
  kAnd,          // left, right
  kOr,           // left, right
  kBinary,       // left, right
  kComparison,   // first operand, then a kBinary with the right operand alone for each link of the chain
  kConditional,  // condition, value, alternative
  kCapture,      // scope; the text that it writes
  kMacro,        // scope of [parameters..., body]; a kSpread, kSpreadNamed or kNamed is varargs, kwargs or caller
  kParameter,    // variable, and its default if it has one

  kBlock,  // statements; an expression among them is printed
  kScope,  // statements, with variables of their own
  kIf,     // condition, block, condition, block...
  kFor,   // iterable, scope of [target, loop, body], scope of [target, condition] or of nothing, scope of the else part
  kSet,   // target, value
  kWith,  // tuple of values, scope of [tuple of targets, body]
  kBreak,
  kContinue,
};

/// Where a variable lives: in the running call of the macro that is nested `level` deep, 0 being the template itself.
struct Slot {
  uint32_t level : 8 = 0;
  uint32_t index : 24 = 0;
};

struct Node {
  std::string_view name() const { return value.as_text(); }

  Syntax syntax = Syntax::kBlock;
  uint16_t height = 0;
  uint32_t line = 0;
  /// A constant, or the name of a variable, attribute, filter, test, argument or macro. It is never reference-counted,
  /// so threads can share a tree.
  Value value;
  Vector<Node> children;
  union {
    Builtin builtin = nullptr;  // of a filter or test; null if there is none of that name
    Operator binary;
    Slot slot;       // of a variable
    uint32_t scope;  // of a scope: its place in Program::scopes
  };
};

/// What to do on entering a scope.
struct Scope {
  struct Variable {
    Slot slot;
    /// Whether it starts with the value of `outer`, which it hides, or undefined.
    bool inherits;
    Slot outer;
  };

  Vector<Variable> variables;
  /// The slots that a call needs, if this is the scope of a macro or of the template.
  uint32_t slot_count = 0;
};

struct Program {
  /// A name that the template may take from its caller.
  struct Input {
    std::string_view name;
    uint32_t index;
  };

  /// What the nodes' strings point into.
  std::forward_list<Text, Metered<Text>> texts;
  Node root;
  Vector<Scope> scopes;
  Vector<Input> inputs;
};

/// An error in the source, with its place.
struct FailureAt : Failure {
  FailureAt(const Failure& failure, uint32_t at) : Failure(failure), line(at) {}
  uint32_t line;
};

/// For a filter or test whose `builtin` is null.
Failure unknown_builtin(const Node& node);

/// Builds the tree. `source` must be one of the program's texts.
void parse(std::string_view source, Program& program);

/// Gives each variable its slot.
void resolve_names(Program& program);

/// Renders the template, with `inputs` as its variables.
Text evaluate(const Program& program, const Dict& inputs);

}  // namespace pintpot::jinja
