// What may follow `is`.
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"

namespace pintpot::jinja {
namespace {

template <Kind... kKinds>
Value is_kind(const Value& self, const Arguments& arguments) {
  arguments.bind();
  return Value::boolean((self.is(kKinds) || ...));
}

template <bool (Value::*kProperty)() const>
Value has(const Value& self, const Arguments& arguments) {
  arguments.bind();
  return Value::boolean((self.*kProperty)());
}

template <bool kTruth>
Value is_boolean(const Value& self, const Arguments& arguments) {
  arguments.bind();
  return Value::boolean(self.is_same(Value::boolean(kTruth)));
}

template <char... kSpelling>
Value holds(const Value& self, const Arguments& arguments) {
  static constexpr char kName[] = {kSpelling..., '\0'};
  static const Operator relation = find_operator(kName);
  return relation(self, *arguments.bind("other")[0]);
}

Value leaves(const Value& dividend, const Value& divisor, int64_t remainder) {
  return Value::boolean(equal(find_operator("%")(dividend, divisor), Value::integer(remainder)));
}

template <int kRemainder>
Value parity(const Value& self, const Arguments& arguments) {
  arguments.bind();
  return leaves(self, Value::integer(2), kRemainder);
}

Value divisibleby(const Value& self, const Arguments& arguments) { return leaves(self, *arguments.bind("num")[0], 0); }

Value sameas(const Value& self, const Arguments& arguments) {
  return Value::boolean(self.is_same(*arguments.bind("other")[0]));
}

template <bool kUpper>
Value has_case(const Value& self, const Arguments& arguments) {
  return find_string_method(kUpper ? "isupper" : "islower")(to_string(self), arguments);
}

template <Builtin (*kFind)(std::string_view)>
Value names(const Value& self, const Arguments& arguments) {
  arguments.bind();
  return Value::boolean(self.is_string() && kFind(self.as_text()));
}

using enum Kind;

constexpr NamedBuiltin kTests[] = {
    {"defined", has<&Value::is_defined>},
    {"undefined", is_kind<kUndefined>},
    {"none", is_kind<kNone>},
    {"boolean", is_kind<kBoolean>},
    {"true", is_boolean<true>},
    {"false", is_boolean<false>},
    {"integer", is_kind<kInteger, kUnsigned>},
    {"float", is_kind<kFloat>},
    {"number", has<&Value::is_number>},
    {"string", has<&Value::is_string>},
    {"escaped", is_kind<kMarkup>},
    {"mapping", is_kind<kDict>},
    {"iterable", has<&Value::is_iterable>},
    {"sequence", is_kind<kUndefined, kString, kMarkup, kList, kTuple, kRange, kDict>},
    {"callable", is_kind<kUndefined, kLoop, kFunction, kMacro>},
    {"even", parity<0>},
    {"odd", parity<1>},
    {"divisibleby", divisibleby},
    {"sameas", sameas},
    {"lower", has_case<false>},
    {"upper", has_case<true>},
    {"filter", names<find_filter>},
    {"test", names<find_test>},
    {"in", holds<'i', 'n'>},
    {"==", holds<'=', '='>},
    {"eq", holds<'=', '='>},
    {"equalto", holds<'=', '='>},
    {"!=", holds<'!', '='>},
    {"ne", holds<'!', '='>},
    {"<", holds<'<'>},
    {"lt", holds<'<'>},
    {"lessthan", holds<'<'>},
    {"<=", holds<'<', '='>},
    {"le", holds<'<', '='>},
    {">", holds<'>'>},
    {"gt", holds<'>'>},
    {"greaterthan", holds<'>'>},
    {">=", holds<'>', '='>},
    {"ge", holds<'>', '='>},
};

}  // namespace

Builtin find_test(std::string_view name) { return find_in(kTests, name); }

}  // namespace pintpot::jinja
