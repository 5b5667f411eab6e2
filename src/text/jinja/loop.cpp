#include "text/jinja/loop.h"

namespace pintpot::jinja {

Loop::Loop(const Value& iterable, Condition condition) : items_(iterable), condition_(condition) {
  hold(items_.source());
  reaches_namespace = true;
}

size_t Loop::count(size_t wanted) {
  if (!condition_) return items_.size();
  while (passed_.size() < wanted && untested_ < items_.size()) {
    const size_t candidate = untested_++;
    if ((*condition_)(items_[candidate])) passed_.push_back(candidate);
  }
  return passed_.size();
}

std::optional<Value> Loop::advance() {
  if (count(index_ + 1) == index_) return std::nullopt;
  return item(index_++);
}

Value Loop::attribute(std::string_view name) {
  const auto number = [](size_t value) { return Value::unsigned_integer(value); };
  if (name == "index0") return number(index_ - 1);
  if (name == "index") return number(index_);
  if (name == "first") return Value::boolean(index_ == 1);
  if (name == "last") return Value::boolean(count(index_ + 1) == index_);
  if (name == "length") return number(count());
  if (name == "revindex0") return number(count() - index_);
  if (name == "revindex") return number(count() - index_ + 1);
  if (name == "previtem" && index_ > 1) return item(index_ - 2);
  if (name == "nextitem" && count(index_ + 1) > index_) return item(index_);
  if (name == "depth0") return number(0);
  if (name == "depth") return number(1);
  return {};
}

Value Loop::cycle(const Value& self, const Arguments& arguments) {
  if (arguments.positional.empty()) fail("loop.cycle needs something to cycle through");
  return arguments.positional[(self.object<Loop>().index_ - 1) % arguments.positional.size()];
}

Value Loop::changed(const Value& self, const Arguments& arguments) {
  Value& memory = self.object<Loop>().memory_;
  if (!memory.is_defined()) memory = Value(Kind::kNamespace, new Namespace);
  const Value current = Value::list(Values(arguments.positional.begin(), arguments.positional.end()));
  const Value* previous = memory.object<Namespace>().find(Value::none());
  const bool differs = !previous || !equal(*previous, current);
  Namespace::assign(memory, Value::none(), current);
  return Value::boolean(differs);
}

}  // namespace pintpot::jinja
