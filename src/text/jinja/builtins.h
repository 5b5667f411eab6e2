#pragma once

#include <span>
#include <string_view>

#include "text/jinja/arguments.h"

namespace pintpot::jinja {

struct NamedBuiltin {
  std::string_view name;
  Builtin builtin;
};

// Each of these gives null for a name that it does not know.
inline Builtin find_in(std::span<const NamedBuiltin> table, std::string_view name) {
  Meter::step(table.size() / 8);
  for (const NamedBuiltin& entry : table) {
    if (entry.name == name) return entry.builtin;
  }
  return nullptr;
}

Builtin find_global(std::string_view name);
Builtin find_test(std::string_view name);
Builtin find_filter(std::string_view name);
Builtin find_sequence_filter(std::string_view name);
Builtin find_method(Kind kind, std::string_view name);
Builtin find_string_method(std::string_view name);

/// Stands for the methods that would change a list or a dict, which transformers' sandbox forbids.
Value forbidden_method(const Value& self, const Arguments& arguments);

/// A dict's (key, value) tuples.
Values pairs_of(const Dict& dict);

}  // namespace pintpot::jinja
