#pragma once

#include <optional>

#include "text/jinja/arguments.h"
#include "util/function_ref.h"

namespace pintpot::jinja {

/// The variable `loop`. As in Jinja, the loop's condition is evaluated lazily for each item.
class Loop : public Object {
 public:
  using Condition = std::optional<FunctionRef<bool(const Value& item)>>;

  Loop(const Value& iterable, Condition condition);

  /// Moves to the next item, if there is one.
  std::optional<Value> advance();
  /// Call it before the condition is destroyed, since a template can keep the variable.
  void finish() { untested_ = items_.size(); }

  Value attribute(std::string_view name);

  static Value cycle(const Value& self, const Arguments& arguments);
  static Value changed(const Value& self, const Arguments& arguments);

 private:
  /// The number of items. It may stop counting once it reaches `wanted`.
  size_t count(size_t wanted = SIZE_MAX);
  Value item(size_t index) const { return items_[condition_ ? passed_[index] : index]; }

  Items items_;
  Condition condition_;
  Vector<uint32_t> passed_;
  size_t untested_ = 0;
  /// Counts from 1.
  size_t index_ = 0;
  /// A namespace, so that a cycle through what changed() remembers is swept like any other.
  Value memory_;
};

}  // namespace pintpot::jinja
