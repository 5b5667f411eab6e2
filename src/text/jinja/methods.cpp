// The methods of dicts, lists and loops.
#include "text/jinja/builtins.h"
#include "text/jinja/loop.h"

namespace pintpot::jinja {
namespace {

Value get(const Value& self, const Arguments& arguments) {
  const auto [key, fallback] = arguments.bind("key", "default");
  if (!arguments.named.empty()) fail("get takes no named arguments");
  const Value* found = self.as_dict().find(*key);
  return found ? *found : fallback.value_or(Value::none());
}

Value items(const Value& self, const Arguments& arguments) {
  arguments.bind();
  return Value::list(pairs_of(self.as_dict()), Kind::kView);
}

template <Value Dict::Entry::* kPart>
Value parts(const Value& self, const Arguments& arguments) {
  arguments.bind();
  Values values;
  for (const Dict::Entry& entry : self.as_dict().entries()) values.push_back(entry.*kPart);
  return Value::list(std::move(values), Kind::kView);
}

Value copy(const Value& self, const Arguments& arguments) {
  arguments.bind();
  return self;
}

Value count(const Value& self, const Arguments& arguments) {
  const auto [wanted] = arguments.bind("value");
  int64_t matches = 0;
  for (const Value item : Items(self)) matches += equal(item, *wanted);
  return Value::integer(matches);
}

Value index(const Value& self, const Arguments& arguments) {
  const auto [wanted] = arguments.bind("value");
  const Items candidates(self);
  for (size_t i = 0; i < candidates.size(); ++i) {
    if (equal(candidates[i], *wanted)) return Value::unsigned_integer(i);
  }
  fail("index: the value is not in the list");
}

constexpr NamedBuiltin kDictMethods[] = {
    {"get", get},
    {"items", items},
    {"keys", parts<&Dict::Entry::key>},
    {"values", parts<&Dict::Entry::value>},
    {"copy", copy},
    {"clear", forbidden_method},
    {"pop", forbidden_method},
    {"popitem", forbidden_method},
    {"setdefault", forbidden_method},
    {"update", forbidden_method},
};

constexpr NamedBuiltin kListMethods[] = {
    {"count", count},
    {"index", index},
    {"copy", copy},
    {"append", forbidden_method},
    {"clear", forbidden_method},
    {"extend", forbidden_method},
    {"insert", forbidden_method},
    {"pop", forbidden_method},
    {"remove", forbidden_method},
    {"reverse", forbidden_method},
    {"sort", forbidden_method},
};

constexpr NamedBuiltin kLoopMethods[] = {{"cycle", Loop::cycle}, {"changed", Loop::changed}};

}  // namespace

Value forbidden_method(const Value& self, const Arguments&) { fail("a template cannot change ", self.type_name()); }

Values pairs_of(const Dict& dict) {
  Values pairs;
  pairs.reserve(dict.entries().size());
  for (const auto& [key, value] : dict.entries()) pairs.push_back(Value::pair(key, value));
  return pairs;
}

Builtin find_method(Kind kind, std::string_view name) {
  switch (kind) {
    case Kind::kString:
    case Kind::kMarkup:
      return find_string_method(name);
    case Kind::kDict:
      return find_in(kDictMethods, name);
    case Kind::kList:
    case Kind::kTuple:
      return find_in(kListMethods, name);
    case Kind::kLoop:
      return find_in(kLoopMethods, name);
    default:
      return nullptr;
  }
}

}  // namespace pintpot::jinja
