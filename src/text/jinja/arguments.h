#pragma once

#include <array>
#include <span>

#include "text/jinja/value.h"

namespace pintpot::jinja {

/// One parameter of a builtin, which the call may have left out.
struct Argument {
  std::string_view name;
  const Value* value = nullptr;

  const Value& operator*() const {
    if (!value) fail("the argument '", name, "' is missing");
    return *value;
  }
  const Value* operator->() const { return &**this; }

  /// Whether the argument was given and is not none.
  explicit operator bool() const { return value && !value->is(Kind::kNone); }
  bool flag() const { return value && value->truth(); }
  int64_t integer_or(int64_t fallback) const { return *this ? value->as_integer() : fallback; }
  Value value_or(const Value& fallback) const { return value ? *value : fallback; }
};

class Arguments {
 public:
  std::span<const Value> positional;
  std::span<const Dict::Entry> named;

  /// Matches the arguments to parameters of these names, as Python does.
  template <class... Names>
  std::array<Argument, sizeof...(Names)> bind(const Names&... names) const {
    std::array<Argument, sizeof...(Names)> parameters{Argument{names}...};
    match(parameters);
    return parameters;
  }

  /// All but the first `count` positional arguments, which must be there.
  Arguments after(size_t count) const;

 private:
  void match(std::span<Argument> parameters) const;
};

}  // namespace pintpot::jinja
