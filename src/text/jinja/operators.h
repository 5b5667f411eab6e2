#pragma once

#include "text/jinja/value.h"

// Python's operators.
namespace pintpot::jinja {

using Operator = Value (*)(const Value& left, const Value& right);

/// A binary operator by its spelling, such as `//` or `not in`; not `and` or `or`.
Operator find_operator(std::string_view spelling);

Value add(const Value& left, const Value& right);
Value multiply(const Value& left, const Value& right);
Value negate(const Value& number);
bool less(const Value& left, const Value& right);

/// Fails if the number does not fit.
int64_t truncate(double number);

}  // namespace pintpot::jinja
