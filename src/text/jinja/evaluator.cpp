#include <algorithm>

#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/loop.h"
#include "text/jinja/print.h"
#include "text/jinja/syntax.h"

namespace pintpot::jinja {
namespace {

enum class Flow { kNext, kBreak, kContinue };

/// The activation record of a macro call, or of the template itself.
struct Activation {
  Values slots;
  uint32_t id = 0;
  uint32_t level = 0;
  /// The activation in which the macro was defined.
  Activation* outer = nullptr;
  /// The calling activation.
  Activation* previous = nullptr;
};

/// Gives a variable another value until the end of a C++ scope.
template <class T>
class Override {
 public:
  Override(T& variable, T value) : variable_(variable), saved_(std::exchange(variable, value)) {}
  Override(const Override&) = delete;
  ~Override() { variable_ = saved_; }

 private:
  T& variable_;
  T saved_;
};

// The rarer and bulkier cases are kept out of line, so that a level of recursion takes little stack.
class Evaluator {
 public:
  explicit Evaluator(const Program& program) : program_(program) {}

  uint32_t line() const { return line_; }

  Text render(const Dict& inputs) {
    Activation root{Values(program_.scopes[program_.root.scope].slot_count)};
    for (const auto& [name, index] : program_.inputs) {
      if (const Value* input = inputs.find(Value::borrowed(name))) {
        root.slots[index] = *input;
      } else if (const Builtin global = find_global(name)) {
        root.slots[index] = Value::function(global);
      }
    }
    const Override current(current_, &root), newest(newest_, &root);
    return capture(program_.root);
  }

 private:
  Value& at(Slot slot) {
    Activation* activation = current_;
    while (activation->level != slot.level) activation = activation->outer;
    return activation->slots[slot.index];
  }

  void enter(const Node& scope) {
    const auto& variables = program_.scopes[scope.scope].variables;
    Meter::step(variables.size());
    for (const Scope::Variable& variable : variables) {
      at(variable.slot) = variable.inherits ? at(variable.outer) : Value();
    }
  }

  Text capture(const Node& statement) {
    Text text;
    const Override out(out_, &text);
    run(statement);
    return text;
  }

  Flow run(const Node& node) {
    if (node.syntax < Syntax::kBlock) {
      print(*out_, evaluate(node));
      return Flow::kNext;
    }
    const Meter::Level nesting;
    Meter::step();
    const auto& children = node.children;
    switch (node.syntax) {
      case Syntax::kScope:
        enter(node);
        [[fallthrough]];
      case Syntax::kBlock:
        for (const Node& child : children) {
          if (const Flow flow = run(child); flow != Flow::kNext) return flow;
        }
        return Flow::kNext;
      case Syntax::kIf:
        for (size_t i = 0; i < children.size(); i += 2) {
          if (evaluate(children[i]).truth()) return run(children[i + 1]);
        }
        return Flow::kNext;
      case Syntax::kFor:
        return run_loop(node);
      case Syntax::kSet:
        assign(children[0], evaluate(children[1]));
        return Flow::kNext;
      case Syntax::kWith:
        enter_with(children[1], evaluate(children[0]));
        return run(children[1].children[1]);
      default:
        return node.syntax == Syntax::kBreak ? Flow::kBreak : Flow::kContinue;
    }
  }

  /// Enters a scope whose first child is a target.
  void enter_with(const Node& scope, Value value) {
    enter(scope);
    assign(scope.children[0], std::move(value));
  }

  [[gnu::noinline]] Flow run_loop(const Node& node) {
    const Node &each = node.children[1], &filter = node.children[2];
    // A macro that is handed the loop may look ahead, which tests items in the loop's own activation.
    const auto passes = [&, home = current_](const Value& item) {
      const Override current(current_, home);
      enter_with(filter, item);
      return evaluate(filter.children[1]).truth();
    };
    const Value iterable = evaluate(node.children[0]);
    line_ = node.children[0].line;
    const Value variable(Kind::kLoop, new Loop(iterable, filter.children.empty() ? Loop::Condition() : passes));
    Loop& loop = variable.object<Loop>();
    // Jinja runs the else block unless some iteration reaches the end of the body.
    bool completed_a_pass = false;
    while (std::optional<Value> item = loop.advance()) {
      enter_with(each, std::move(*item));
      at(each.children[1].slot) = variable;
      const Flow flow = run(each.children[2]);
      if (flow == Flow::kBreak) break;
      completed_a_pass |= flow == Flow::kNext;
    }
    loop.finish();
    return completed_a_pass ? Flow::kNext : run(node.children[3]);
  }

  [[gnu::noinline]] void assign(const Node& target, Value value) {
    line_ = target.line;
    if (target.syntax == Syntax::kVariable) {
      at(target.slot) = std::move(value);
    } else if (target.syntax == Syntax::kAttribute) {
      Namespace::assign(evaluate(target.children[0]), target.value, std::move(value));
    } else {
      const Items parts(value);
      if (parts.size() != target.children.size()) {
        fail("cannot unpack ", std::to_string(parts.size()), " values into ", std::to_string(target.children.size()));
      }
      for (size_t i = 0; i < parts.size(); ++i) assign(target.children[i], parts[i]);
    }
  }

  Value evaluate(const Node& node) {
    Meter::step();
    if (node.syntax == Syntax::kConstant) return node.value;
    if (node.syntax != Syntax::kVariable) return evaluate_compound(node);
    const Value& value = at(node.slot);
    return value.is_defined() ? value : Value::undefined(node.name());
  }

  [[gnu::noinline]] Value evaluate_compound(const Node& node) {
    const Meter::Level nesting;
    const auto& children = node.children;
    line_ = node.line;
    switch (node.syntax) {
      case Syntax::kList:
      case Syntax::kTuple:
        return make_list(node);
      case Syntax::kDict:
        return make_dict(node);
      case Syntax::kCall:
        return call(node);
      case Syntax::kCapture:
        return Value::string(capture(children[0]));
      case Syntax::kMacro:
        return Value::macro(node, current_->id);
      default:
        return operate(node, evaluate(children[0]));
    }
  }

  /// The expressions that start by evaluating their first child.
  Value operate(const Node& node, Value first) {
    const auto& children = node.children;
    switch (node.syntax) {
      case Syntax::kAttribute:
        return get_attribute(first, node.name());
      case Syntax::kItem:
        return get_item(first, evaluate(children[1]));
      case Syntax::kSlice:
        return slice(node, first);
      case Syntax::kFilter:
      case Syntax::kTest:
        if (!node.builtin) throw unknown_builtin(node);
        if (children.size() == 1) return node.builtin(first, {});
        return with_arguments(node, [&](const Arguments& arguments) { return node.builtin(first, arguments); });
      case Syntax::kNot:
        return Value::boolean(!first.truth());
      case Syntax::kAnd:
        return first.truth() ? evaluate(children[1]) : std::move(first);
      case Syntax::kOr:
        return first.truth() ? std::move(first) : evaluate(children[1]);
      case Syntax::kConditional:
        return evaluate(children[first.truth() ? 1 : 2]);
      case Syntax::kComparison:
        for (const Node& link : std::span(children).subspan(1)) {
          Value next = evaluate(link.children[0]);
          if (!link.binary(first, next).truth()) return Value::boolean(false);
          first = std::move(next);
        }
        return Value::boolean(true);
      default:
        return node.binary(first, evaluate(children[1]));
    }
  }

  [[gnu::noinline]] Value slice(const Node& node, const Value& object) {
    const std::array bounds{evaluate(node.children[1]), evaluate(node.children[2]), evaluate(node.children[3])};
    return get_slice(object, bounds[0], bounds[1], bounds[2]);
  }

  [[gnu::noinline]] Value make_list(const Node& node) {
    Values items;
    items.reserve(node.children.size());
    for (const Node& child : node.children) items.push_back(evaluate(child));
    return Value::list(std::move(items), node.syntax == Syntax::kList ? Kind::kList : Kind::kTuple);
  }

  [[gnu::noinline]] Value make_dict(const Node& node) {
    Value dict = Value::empty_dict();
    dict.object<Dict>().reserve(node.children.size() / 2);
    for (size_t i = 0; i < node.children.size(); i += 2) {
      const Value key = evaluate(node.children[i]);
      dict.object<Dict>().set(key, evaluate(node.children[i + 1]));
    }
    return dict;
  }

  [[gnu::noinline]] Value with_arguments(const Node& node, FunctionRef<Value(const Arguments&)> callee) {
    const Meter::Level nesting;
    Values positional;
    Vector<Dict::Entry> named;
    positional.reserve(node.children.size() - 1);
    for (const Node& child : std::span(node.children).subspan(1)) {
      if (child.syntax == Syntax::kNamed) {
        named.push_back({child.value, evaluate(child.children[0])});
      } else if (child.syntax == Syntax::kSpread) {
        for (Value item : Items(evaluate(child.children[0]))) positional.push_back(std::move(item));
      } else if (child.syntax == Syntax::kSpreadNamed) {
        const Value dict = evaluate(child.children[0]);
        std::ranges::copy(dict.as_dict().entries(), std::back_inserter(named));
      } else {
        positional.push_back(evaluate(child));
      }
    }
    line_ = node.line;
    return callee({positional, named});
  }

  [[gnu::noinline]] Value call(const Node& node) {
    const Node& callee = node.children[0];
    const bool is_attribute = callee.syntax == Syntax::kAttribute;
    Value target = evaluate(is_attribute ? callee.children[0] : callee);
    const Builtin method = is_attribute ? find_method(target.kind(), callee.name()) : nullptr;
    if (is_attribute && !method) {
      Value attribute = get_attribute(target, callee.name());
      if (!attribute.is_defined()) {
        fail("no method named '", callee.name(), "' is implemented for ", target.type_name());
      }
      target = std::move(attribute);
    }
    return with_arguments(node, [&](const Arguments& arguments) {
      if (method) return method(target, arguments);
      if (target.is(Kind::kMacro)) return call_macro(target, arguments);
      if (!target.is(Kind::kFunction)) target.reject("something to call");
      return target.call_function(arguments);
    });
  }

  Value call_macro(const Value& macro, const Arguments& arguments) {
    const Meter::Level nesting;
    const Node& scope = macro.macro_node().children[0];
    Activation* outer = newest_;
    for (; outer && outer->id != macro.macro_activation(); outer = outer->previous) Meter::step();
    if (!outer) fail("calling a macro after the macro that defined it has ended is not implemented");
    Activation activation{Values(program_.scopes[scope.scope].slot_count), ++calls_, outer->level + 1, outer, newest_};
    const Override current(current_, &activation), newest(newest_, &activation);
    enter(scope);
    bind_parameters(macro.macro_node(), arguments);
    return Value::string(capture(scope.children.back()));
  }

  [[gnu::noinline]] void bind_parameters(const Node& macro, const Arguments& arguments) {
    const auto& children = macro.children[0].children;
    std::span<const Value> positional = arguments.positional;
    Vector<Dict::Entry> named(arguments.named.begin(), arguments.named.end());
    Vector<const Node*> defaulted;
    const Node* collector = nullptr;
    for (const Node& parameter : std::span(children).first(children.size() - 1)) {
      const Node& variable = parameter.children[0];
      const auto match =
          std::ranges::find_if(named, [&](const Dict::Entry& entry) { return equal(entry.key, variable.value); });
      if (parameter.syntax == Syntax::kSpreadNamed) {
        collector = &variable;
      } else if (parameter.syntax == Syntax::kSpread) {
        at(variable.slot) = Value::list(Values(positional.begin(), positional.end()), Kind::kTuple);
        positional = {};
      } else if (parameter.syntax == Syntax::kParameter && !positional.empty()) {
        at(variable.slot) = positional.front();
        positional = positional.subspan(1);
      } else if (match != named.end()) {
        at(variable.slot) = match->value;
        Meter::step(named.size());
        named.erase(match);
      } else if (parameter.children.size() > 1) {
        defaulted.push_back(&parameter);
      }
    }
    if (!positional.empty()) fail("the macro '", macro.name(), "' is given too many arguments");
    if (collector) {
      at(collector->slot) = find_global("dict")({}, {{}, named});
    } else if (!named.empty()) {
      fail("the macro '", macro.name(), "' takes no argument '", named[0].key.as_text(), "'");
    }
    for (const Node* parameter : defaulted) assign(parameter->children[0], evaluate(parameter->children[1]));
  }

  const Program& program_;
  Activation* current_ = nullptr;
  Activation* newest_ = nullptr;
  Text* out_ = nullptr;
  uint32_t calls_ = 0;
  uint32_t line_ = 1;
};

}  // namespace

Text evaluate(const Program& program, const Dict& inputs) {
  Namespace::Sweeper sweeper;
  Evaluator evaluator(program);
  try {
    return evaluator.render(inputs);
  } catch (const Failure& failure) {
    throw FailureAt(failure, evaluator.line());
  }
}

}  // namespace pintpot::jinja
