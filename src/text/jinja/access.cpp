#include "text/jinja/access.h"

#include <algorithm>

#include "text/jinja/builtins.h"
#include "text/jinja/loop.h"
#include "text/jinja/strings.h"

namespace pintpot::jinja {
namespace {

Value character_at(const Value& string, int64_t index) {
  std::string_view text = string.as_text();
  if (index < -1 && byte_offset(text, index + 1) == 0) return {};
  text.remove_prefix(byte_offset(text, index));
  return text.empty() ? Value() : string.substring(take_first(text));
}

Value item_at(const Items& items, int64_t index) {
  const auto size = static_cast<int64_t>(items.size());
  return index < -size || index >= size ? Value() : items[index < 0 ? index + size : index];
}

Range sliced_positions(int64_t size, const Value& start, const Value& stop, int64_t step) {
  const int64_t lowest = step < 0 ? -1 : 0, highest = lowest + size;
  const auto position = [&](const Value& bound, int64_t fallback) {
    if (bound.is(Kind::kNone)) return fallback;
    const int64_t index = bound.as_integer();
    return std::clamp(index < 0 ? index + size : index, lowest, highest);
  };
  return {position(start, step < 0 ? highest : lowest), position(stop, step < 0 ? lowest : highest), step};
}

Value slice_string(const Value& string, const Value& start, const Value& stop, int64_t step) {
  std::string_view text = string.as_text();
  if (step == 1) {
    const size_t begin = start.is(Kind::kNone) ? 0 : byte_offset(text, start.as_integer());
    const size_t end = stop.is(Kind::kNone) ? text.size() : byte_offset(text, stop.as_integer());
    return string.substring(text.substr(begin, std::max(begin, end) - begin));
  }
  const Range positions = sliced_positions(count_characters(text), start, stop, step);
  Text out;
  if (positions.size > 0) {
    text = step > 0 ? text.substr(byte_offset(text, positions.start))
                    : text.substr(0, byte_offset(text, positions.start + 1));
  }
  for (uint64_t taken = 0, passed = 0; taken < positions.size && !text.empty(); passed += step > 0 ? 1 : -1) {
    const std::string_view character = step > 0 ? take_first(text) : take_last(text);
    if (passed != taken * step) continue;
    out += character;
    ++taken;
  }
  return Value::string(std::move(out)).with_kind(string.kind());
}

Value bind_method(const Value& object, Builtin method, std::string_view name) {
  return method == forbidden_method ? Value::undefined(name) : Value::method(method, object);
}

const Value* find_entry(const Value& object, const Value& key) {
  const bool has_entries = object.is(Kind::kDict) || object.is(Kind::kNamespace);
  return has_entries && !key.is(Kind::kList) && !key.is(Kind::kDict) ? object.object<Dict>().find(key) : nullptr;
}

}  // namespace

Value get_attribute(const Value& object, std::string_view name) {
  if (!object.is_defined()) object.reject("something with attributes");
  if (const Builtin method = find_method(object.kind(), name)) return bind_method(object, method, name);
  if (const Value* entry = find_entry(object, Value::borrowed(name))) return *entry;
  const Value found = object.is(Kind::kLoop) ? object.object<Loop>().attribute(name) : Value();
  return found.is_defined() ? found : Value::undefined(name);
}

Value get_item(const Value& object, const Value& key) {
  if (!object.is_defined()) object.reject("something with items");
  if (const Value* entry = find_entry(object, key)) return *entry;
  if (key.is_integral() && object.is_string()) return character_at(object, key.as_integer());
  if (key.is_integral() && object.is_indexed()) return item_at(Items(object), key.as_integer());
  if (!key.is_string()) return {};
  const Value found = get_attribute(object, key.as_text());
  return found.is_defined() ? found : Value::undefined(key.is_borrowed() ? key.as_text() : "");
}

Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step) {
  const int64_t stride = step.is(Kind::kNone) ? 1 : step.as_integer();
  if (object.is_string()) return slice_string(object, start, stop, stride);
  if (!object.is_indexed()) object.reject("something to slice");
  const Items items(object);
  const Range positions = sliced_positions(items.size(), start, stop, stride);
  Values result;
  result.reserve(positions.size);
  for (uint64_t i = 0; i < positions.size; ++i) result.push_back(items[positions.start + i * stride]);
  return Value::list(std::move(result), object.is(Kind::kTuple) ? Kind::kTuple : Kind::kList);
}

}  // namespace pintpot::jinja
