// Jinja's scoping, worked out once so that rendering never looks a variable up by name.
//
// Assigning to a name makes a variable of the enclosing scope, which starts with the value of the one that it hides.
// A scope sees every variable of the scopes round it, even one that is assigned further down.
#include <map>

#include "text/jinja/syntax.h"

namespace pintpot::jinja {
namespace {

template <class Mapped>
using NameMap = std::map<std::string_view, Mapped, std::less<>, Metered<std::pair<const std::string_view, Mapped>>>;

/// What the whole template shares.
struct Context {
  Program& program;
  NameMap<Slot> inputs;
  uint32_t root_slots = 0;
};

class Resolver {
 public:
  /// `slots` counts the variables of the macro or template that the scope is part of.
  Resolver(Context& context, Resolver* outer, uint32_t level, uint32_t& slots)
      : context_(context), outer_(outer), level_(level), slots_(slots) {}

  /// `owner` is the kind of node that holds the scope, and the first `bound` children are targets that it fills.
  void resolve(Node& node, Syntax owner = Syntax::kBlock, size_t bound = 0) {
    is_macro_ = owner == Syntax::kMacro;
    for (size_t i = 0; i < node.children.size(); ++i) {
      Node& child = node.children[i];
      if (i < bound) assign(child, true);
      if (child.syntax == Syntax::kParameter) assign(child.children[0], true);
    }
    for (size_t i = bound; i < node.children.size(); ++i) visit(node.children[i]);
    for (const Inner& inner : inners_) {
      uint32_t macro_slots = 0;
      const bool is_macro = inner.owner == Syntax::kMacro;
      Resolver(context_, this, level_ + is_macro, is_macro ? macro_slots : slots_)
          .resolve(*inner.scope, inner.owner, inner.bound);
    }
    if (is_macro_) add_implicit_parameters(node);
    scope_.slot_count = slots_;
    node.scope = context_.program.scopes.size();
    context_.program.scopes.push_back(std::move(scope_));
  }

 private:
  struct Inner {
    Node* scope;
    Syntax owner;
    size_t bound;
  };
  struct Binding {
    Slot slot;
    bool is_own;
  };

  void visit(Node& node) {
    switch (node.syntax) {
      case Syntax::kVariable:
        node.slot = read(node.name());
        return;
      case Syntax::kSet:
        visit(node.children[1]);
        return assign(node.children[0], false);
      case Syntax::kScope:
        return inners_.push_back({&node, Syntax::kBlock, 0});
      case Syntax::kMacro:
        return defer(node, 0, 0);
      case Syntax::kWith:
        visit(node.children[0]);
        return defer(node, 1, 1);
      case Syntax::kFor:
        visit(node.children[0]);
        defer(node, 1, 2);
        defer(node, 2, 1);
        return defer(node, 3, 0);
      case Syntax::kFilter:
      case Syntax::kTest:
        // Inside a conditional, Jinja reports an unknown name only if it is reached.
        if (!node.builtin && branches_ == 0) throw FailureAt(unknown_builtin(node), node.line);
        break;
      default:
        break;
    }
    const bool branches = node.syntax == Syntax::kIf || node.syntax == Syntax::kConditional;
    branches_ += branches;
    for (Node& child : node.children) visit(child);
    branches_ -= branches;
  }

  void defer(Node& owner, size_t child, size_t bound) {
    inners_.push_back({&owner.children[child], owner.syntax, bound});
  }

  const Binding* find(std::string_view name) const {
    Meter::step();
    const auto found = bindings_.find(name);
    if (found != bindings_.end()) return &found->second;
    return outer_ ? outer_->find(name) : nullptr;
  }

  Slot read(std::string_view name) {
    if (name == "varargs" || name == "kwargs" || name == "caller") {
      Resolver* macro = this;
      while (macro && !macro->is_macro_ && !macro->bindings_.contains(name)) macro = macro->outer_;
      if (macro && !macro->bindings_.contains(name)) macro->implicit_.push_back({name, macro->declare(name, nullptr)});
    }
    if (const Binding* binding = find(name)) return binding->slot;
    return (bindings_[name] = {input(name), false}).slot;
  }

  Slot input(std::string_view name) {
    const auto [entry, is_new] = context_.inputs.try_emplace(name, Slot{0, context_.root_slots});
    if (is_new) context_.program.inputs.push_back({name, context_.root_slots++});
    return entry->second;
  }

  Slot declare(std::string_view name, const Slot* hidden) {
    const Slot slot{level_, slots_++};
    scope_.variables.push_back({slot, hidden != nullptr, hidden ? *hidden : Slot()});
    bindings_[name] = {slot, true};
    return slot;
  }

  void assign(Node& target, bool is_parameter) {
    if (target.syntax == Syntax::kAttribute) return visit(target);
    for (Node& part : target.children) assign(part, is_parameter);
    if (target.syntax != Syntax::kVariable) return;
    const std::string_view name = target.name();
    if (const auto own = bindings_.find(name); own != bindings_.end() && own->second.is_own) {
      target.slot = own->second.slot;
    } else if (!is_parameter && (branches_ > 0 || find(name))) {
      const Slot hidden = read(name);
      target.slot = declare(name, &hidden);
    } else {
      target.slot = declare(name, nullptr);
    }
  }

  /// A macro takes `varargs`, `kwargs` and `caller` only if it mentions them.
  void add_implicit_parameters(Node& scope) const {
    for (const auto& [name, slot] : implicit_) {
      const Syntax syntax = name == "varargs"  ? Syntax::kSpread
                            : name == "kwargs" ? Syntax::kSpreadNamed
                                               : Syntax::kNamed;
      Node parameter{.syntax = syntax};
      parameter.children.push_back({.syntax = Syntax::kVariable, .value = Value::borrowed(name), .slot = slot});
      scope.children.insert(scope.children.end() - 1, std::move(parameter));
    }
  }

  Context& context_;
  Resolver* outer_;
  uint32_t level_;
  uint32_t& slots_;
  bool is_macro_ = false;
  int branches_ = 0;
  NameMap<Binding> bindings_;
  Vector<std::pair<std::string_view, Slot>> implicit_;
  Vector<Inner> inners_;
  Scope scope_;
};

}  // namespace

Failure unknown_builtin(const Node& node) {
  return Failure(
      {"no ", node.syntax == Syntax::kTest ? "test" : "filter", " named '", node.name(), "' is implemented"});
}

void resolve_names(Program& program) {
  Context context{program};
  Resolver(context, nullptr, 0, context.root_slots).resolve(program.root);
}

}  // namespace pintpot::jinja
