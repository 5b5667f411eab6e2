// The functions that every template can call.
#include <ctime>

#include "os/environment.h"
#include "text/jinja/builtins.h"
#include "text/jinja/print.h"

namespace pintpot::jinja {
namespace {

/// The limit of Jinja's sandbox.
constexpr uint64_t kLongestRange = 100000;

/// Visits the entries that Python's dict() makes of these arguments.
template <class Visit>
void for_each_entry(const Arguments& arguments, const Visit& visit) {
  if (const Argument source = Arguments{arguments.positional}.bind("mapping")[0]; source.value) {
    if (!source->is_defined()) source->reject("a dict");
    for (const Value pair : Items(source->is(Kind::kDict) ? Value::list(pairs_of(source->as_dict())) : *source)) {
      const Items parts(pair);
      if (parts.size() != 2) pair.reject("a key and a value");
      visit(parts[0], parts[1]);
    }
  }
  for (const auto& [key, value] : arguments.named) visit(key, value);
}

Value make_dict(const Value&, const Arguments& arguments) {
  Value dict = Value::empty_dict();
  for_each_entry(arguments, [&](const Value& key, const Value& value) { dict.object<Dict>().set(key, value); });
  return dict;
}

Value make_namespace(const Value&, const Arguments& arguments) {
  Value space(Kind::kNamespace, new Namespace);
  space.object<Dict>().reserve(arguments.named.size());
  for_each_entry(arguments, [&](const Value& key, const Value& value) { Namespace::assign(space, key, value); });
  return space;
}

Value range(const Value&, const Arguments& arguments) {
  const auto [first, second, step] = arguments.bind("start", "stop", "step");
  const int64_t start = second.value ? first->as_integer() : 0;
  const int64_t stop = (second.value ? second : first)->as_integer();
  Value result(Kind::kRange, new Range(start, stop, step.integer_or(1)));
  if (result.length() > kLongestRange) fail("a range passes the limit of ", std::to_string(kLongestRange), " items");
  return result;
}

Value raise_exception(const Value&, const Arguments& arguments) {
  fail("the template refuses this conversation: ", to_string(*arguments.bind("message")[0]).as_text());
}

Value strftime_now(const Value&, const Arguments& arguments) {
  const Text format(arguments.bind("format")[0]->as_text());
  const std::tm now = local_time();
  Text text(64 + 16 * format.size(), '\0');
  Meter::step(200 + text.size());
  text.resize(std::strftime(text.data(), text.size(), format.c_str(), &now));
  return Value::string(std::move(text));
}

constexpr NamedBuiltin kGlobals[] = {
    {"dict", make_dict},
    {"namespace", make_namespace},
    {"range", range},
    {"raise_exception", raise_exception},
    {"strftime_now", strftime_now},
};

}  // namespace

Builtin find_global(std::string_view name) { return find_in(kGlobals, name); }

}  // namespace pintpot::jinja
