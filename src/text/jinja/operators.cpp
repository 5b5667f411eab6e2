#include "text/jinja/operators.h"

#include <algorithm>
#include <cmath>
#include <compare>

#include "text/jinja/format.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"

namespace pintpot::jinja {
namespace {

[[noreturn]] void reject_operands(std::string_view verb, const Value& left, const Value& right) {
  if (!left.is_defined()) left.reject("a value");
  if (!right.is_defined()) right.reject("a value");
  fail("cannot ", verb, " ", left.type_name(), " and ", right.type_name());
}

[[noreturn]] void fail_overflow() { fail("an integer passes the limit of 64 bits"); }

/// Whether the result is an integer rather than a float. Fails unless both are numbers.
bool are_integers(std::string_view verb, const Value& left, const Value& right) {
  if (!left.is_number() || !right.is_number()) reject_operands(verb, left, right);
  return !left.is(Kind::kFloat) && !right.is(Kind::kFloat);
}

Value as_markup(const Value& text) {
  return text.is(Kind::kMarkup) ? text : Value::string(escape_html(text.as_text())).with_kind(Kind::kMarkup);
}

template <class Container, class Part>
Container repeated(const Part& part, int64_t times) {
  Container result;
  if (part.empty() || times <= 0) return result;
  // The meter refuses anything beyond its limit, and the clamp keeps the product from wrapping round.
  result.reserve(part.size() * std::min<uint64_t>(times, Meter::byte_limit() / part.size() + 1));
  Meter::step(times);
  while (times-- > 0) result.insert(result.end(), part.begin(), part.end());
  return result;
}

Value subtract(const Value& left, const Value& right) {
  if (!are_integers("subtract", left, right)) return Value::real(left.as_real() - right.as_real());
  int64_t difference = 0;
  if (__builtin_sub_overflow(left.as_integer(), right.as_integer(), &difference)) fail_overflow();
  return Value::integer(difference);
}

Value divide(const Value& left, const Value& right) {
  are_integers("divide", left, right);
  if (!right.truth()) fail("division by zero");
  return Value::real(left.as_real() / right.as_real());
}

/// The quotient rounds down, so the remainder has the divisor's sign.
std::pair<Value, Value> divide_with_remainder(const Value& left, const Value& right) {
  const bool integers = are_integers("divide", left, right);
  if (!right.truth()) fail("division by zero");
  if (integers) {
    const int64_t dividend = left.as_integer(), divisor = right.as_integer();
    if (divisor == -1) return {negate(left), Value::integer(0)};
    const int64_t rest = dividend % divisor;
    const bool wraps = rest != 0 && (rest < 0) != (divisor < 0);
    return {Value::integer(dividend / divisor - wraps), Value::integer(wraps ? rest + divisor : rest)};
  }
  Meter::step(64);
  const double divisor = right.as_real();
  double rest = std::fmod(left.as_real(), divisor);
  if (rest != 0 && (rest < 0) != (divisor < 0)) rest += divisor;
  return {Value::real(std::round((left.as_real() - rest) / divisor)), Value::real(std::copysign(rest, divisor))};
}

Value floor_divide(const Value& left, const Value& right) { return divide_with_remainder(left, right).first; }

Value modulo(const Value& left, const Value& right) {
  return left.is_string() ? format_percent(left.as_text(), right) : divide_with_remainder(left, right).second;
}

Value power(const Value& base, const Value& exponent) {
  if (!are_integers("take the power of", base, exponent) || exponent.as_integer() < 0) {
    const double result = std::pow(base.as_real(), exponent.as_real());
    if (!std::isfinite(result)) fail("a power is not a finite real number");
    return Value::real(result);
  }
  Value result = Value::integer(1), square = base;
  for (int64_t bits = exponent.as_integer(); bits > 0; bits /= 2) {
    Meter::step(2);
    if (bits % 2) result = multiply(result, square);
    if (bits > 1) square = multiply(square, square);
  }
  return result;
}

Value concatenate(const Value& left, const Value& right) {
  return to_string(left).append(to_string(right).as_text()).with_kind(Kind::kString);
}

std::partial_ordering compare(const Value& left, const Value& right) {
  Meter::step();
  if (left.is_integral() && right.is_integral()) return left.as_integer() <=> right.as_integer();
  if (left.is_number() && right.is_number()) return left.as_real() <=> right.as_real();
  if (left.is_string() && right.is_string()) {
    Meter::scan(std::min(left.as_text().size(), right.as_text().size()));
    return left.as_text() <=> right.as_text();
  }
  if (!left.is_list_or_tuple() || left.kind() != right.kind()) reject_operands("order", left, right);
  const Items first(left), second(right);
  for (size_t i = 0; i < std::min(first.size(), second.size()); ++i) {
    if (!equal(first[i], second[i])) return compare(first[i], second[i]);
  }
  return first.size() <=> second.size();
}

bool contains(const Value& container, const Value& item) {
  if (container.is_string()) return find_first(container.as_text(), item.as_text()) != std::string_view::npos;
  if (container.is(Kind::kDict)) return container.as_dict().find(item) != nullptr;
  const Items items(container);
  for (size_t i = 0; i < items.size(); ++i) {
    if (!equal(items[i], item)) continue;
    items.leave_unread(i + 1);
    return true;
  }
  return false;
}

template <bool (*kHolds)(std::partial_ordering)>
Value ordered(const Value& left, const Value& right) {
  return Value::boolean(kHolds(compare(left, right)));
}

template <bool kExpected>
Value equality(const Value& left, const Value& right) {
  return Value::boolean(equal(left, right) == kExpected);
}

template <bool kExpected>
Value membership(const Value& item, const Value& container) {
  return Value::boolean(contains(container, item) == kExpected);
}

}  // namespace

Value add(const Value& left, const Value& right) {
  if (left.is_string() && right.is_string()) {
    return left.kind() == right.kind() ? left.append(right.as_text()) : add(as_markup(left), as_markup(right));
  }
  if (left.is_list_or_tuple() && left.kind() == right.kind()) {
    Values items;
    items.reserve(left.length() + right.length());
    for (const Value* part : {&left, &right}) std::ranges::copy(part->object<List>().items, std::back_inserter(items));
    return Value::list(std::move(items), left.kind());
  }
  if (!are_integers("add", left, right)) return Value::real(left.as_real() + right.as_real());
  int64_t sum = 0;
  if (__builtin_add_overflow(left.as_integer(), right.as_integer(), &sum)) fail_overflow();
  return Value::integer(sum);
}

Value multiply(const Value& left, const Value& right) {
  if (left.is_integral() && (right.is_string() || right.is_list_or_tuple())) return multiply(right, left);
  if (left.is_string()) return Value::string(repeated<Text>(left.as_text(), right.as_integer())).with_kind(left.kind());
  if (left.is_list_or_tuple()) {
    return Value::list(repeated<Values>(left.object<List>().items, right.as_integer()), left.kind());
  }
  if (!are_integers("multiply", left, right)) return Value::real(left.as_real() * right.as_real());
  int64_t product = 0;
  if (__builtin_mul_overflow(left.as_integer(), right.as_integer(), &product)) fail_overflow();
  return Value::integer(product);
}

Value negate(const Value& number) {
  if (!number.is_number()) number.reject("a number");
  return multiply(number, Value::integer(-1));
}

bool less(const Value& left, const Value& right) { return compare(left, right) < 0; }

int64_t truncate(double number) {
  if (!(std::abs(number) < 0x1p63)) fail_overflow();
  return static_cast<int64_t>(number);
}

Operator find_operator(std::string_view spelling) {
  static constexpr std::pair<std::string_view, Operator> kOperators[] = {
      {"+", add},
      {"-", subtract},
      {"*", multiply},
      {"/", divide},
      {"//", floor_divide},
      {"%", modulo},
      {"**", power},
      {"~", concatenate},
      {"==", equality<true>},
      {"!=", equality<false>},
      {"<", ordered<std::is_lt>},
      {"<=", ordered<std::is_lteq>},
      {">", ordered<std::is_gt>},
      {">=", ordered<std::is_gteq>},
      {"in", membership<true>},
      {"not in", membership<false>},
  };
  for (const auto& [name, function] : kOperators) {
    if (name == spelling) return function;
  }
  return nullptr;
}

}  // namespace pintpot::jinja
