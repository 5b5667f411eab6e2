#include "text/jinja/value.h"

#include <algorithm>
#include <array>
#include <bit>

#include "text/jinja/strings.h"

namespace pintpot::jinja {
namespace {

constexpr int kMaxValueDepth = 200;
constexpr size_t kLargestUnindexedDict = 16;

struct Buffer : Object {
  explicit Buffer(Text bytes) : text(std::move(bytes)) {}
  Text text;
};

size_t hash(const Value& key) {
  if (key.is_number()) return std::hash<double>()(key.as_real());
  if (!key.is_string()) return 0;
  Meter::scan(key.as_text().size());
  return std::hash<std::string_view>()(key.as_text());
}

bool equal_text(std::string_view left, std::string_view right) {
  if (left.size() != right.size()) return false;
  Meter::scan(left.size());
  return left == right;
}

bool equal_items(const Items& left, const Items& right) {
  if (left.size() != right.size()) return false;
  for (size_t i = 0; i < left.size(); ++i) {
    if (!equal(left[i], right[i])) return false;
  }
  return true;
}

bool equal_entries(const Dict& left, const Dict& right) {
  return left.entries().size() == right.entries().size() &&
         std::ranges::all_of(left.entries(), [&](const Dict::Entry& entry) {
           const Value* other = right.find(entry.key);
           return other && equal(entry.value, *other);
         });
}

}  // namespace

void Object::hold(const Value& part) {
  if (!part.object_) return;
  if (part.object_->depth_ >= kMaxValueDepth) {
    fail("a value passes the limit of ", std::to_string(kMaxValueDepth), " levels of nesting");
  }
  depth_ = std::max<uint16_t>(depth_, part.object_->depth_ + 1);
  reaches_namespace |= part.object_->reaches_namespace;
}

Value Value::unsigned_integer(uint64_t number) {
  const auto bits = static_cast<int64_t>(number);
  return {bits < 0 ? Kind::kUnsigned : Kind::kInteger, {.integer = bits}};
}

Value Value::string(Text text) {
  const Value owner(Kind::kString, new Buffer(std::move(text)));
  return owner.substring(owner.object<Buffer>().text);
}

Value Value::list(Values items, Kind kind) { return {kind, new List(std::move(items))}; }

Value Value::empty_dict() { return {Kind::kDict, new Dict}; }

Value Value::method(Builtin builtin, const Value& self) {
  Value bound = list({self}, Kind::kFunction);
  bound.word_.builtin = builtin;
  return bound;
}

Value Value::call_function(const Arguments& arguments) const {
  return word_.builtin(object_ ? object<List>().items[0] : Value(), arguments);
}

std::string_view Value::type_name() const {
  constexpr std::array kNames{"undefined",        "none",        "a boolean", "an integer", "an integer beyond 64 bits",
                              "a float",          "a string",    "a string",  "a list",     "a tuple",
                              "a view of a dict", "a generator", "a range",   "a dict",     "a namespace",
                              "a loop",           "a function",  "a macro"};
  return kNames[static_cast<size_t>(kind_)];
}

void Value::reject(std::string_view expected) const {
  if (!is_defined() && size_ > 0) fail("'", std::string_view(word_.chars, size_), "' is undefined");
  fail("expected ", expected, ", found ", type_name());
}

double Value::as_real() const {
  if (!is_number()) reject("a number");
  if (is(Kind::kFloat)) return word_.real;
  return is(Kind::kUnsigned) ? static_cast<double>(as_unsigned()) : static_cast<double>(word_.integer);
}

const Dict& Value::as_dict() const {
  if (!is(Kind::kDict)) reject("a dict");
  return object<Dict>();
}

size_t Value::length() const {
  if (is_string()) return count_characters(as_text());
  if (!is_iterable() || is(Kind::kGenerator)) reject("something with a length");
  return Items(*this).size();
}

bool Value::has_content() const {
  if (is_string()) return size_ > 0;
  if (is_number()) return as_real() != 0;
  if (!is_defined() || is(Kind::kNone)) return false;
  return !is_iterable() || is(Kind::kGenerator) || length() > 0;
}

bool Value::is_same(const Value& other) const {
  return is_defined() && kind_ == other.kind_ && size_ == other.size_ && object_ == other.object_ &&
         std::bit_cast<uint64_t>(word_) == std::bit_cast<uint64_t>(other.word_);
}

Value Value::substring(std::string_view part) const {
  Value result = *this;
  result.word_.chars = part.data();
  result.size_ = part.size();
  return result;
}

Value Value::append(std::string_view tail) const {
  const std::string_view head = as_text();
  const size_t size = head.size() + tail.size();
  if (object_) {
    // Other views of the buffer end sooner, so they never see what is written past its end.
    Text& text = object<Buffer>().text;
    if (head.data() + head.size() == text.data() + text.size() && tail.size() <= text.capacity() - text.size()) {
      Meter::scan(tail.size());
      text += tail;
      return substring(std::string_view(text).substr(text.size() - size));
    }
  }
  Text text;
  text.reserve(size + size / 8 + 64);
  text.append(head).append(tail);
  return string(std::move(text)).with_kind(kind_);
}

Value Value::with_kind(Kind kind) const {
  Value result = *this;
  result.kind_ = kind;
  return result;
}

List::List(Values values) : items(std::move(values)) {
  for (const Value& item : items) hold(item);
}

Range::Range(int64_t first, int64_t end, int64_t stride) : start(first), stop(end), step(stride) {
  if (step == 0) fail("a step cannot be zero");
  const auto wide = [](int64_t number) { return static_cast<uint64_t>(number); };
  if (step > 0 && start < stop) size = (wide(stop) - wide(start) - 1) / wide(step) + 1;
  if (step < 0 && start > stop) size = (wide(start) - wide(stop) - 1) / -wide(step) + 1;
}

const Value* Dict::find(const Value& key) const {
  if (key.is(Kind::kList) || key.is(Kind::kDict)) key.reject("a key");
  const auto matches = [&](const Entry& entry) {
    return key.is_string() ? entry.key.is_string() && equal_text(entry.key.as_text(), key.as_text())
                           : equal(entry.key, key);
  };
  if (table_.empty()) {
    const auto entry = std::ranges::find_if(entries_, matches);
    return entry == entries_.end() ? nullptr : &entry->value;
  }
  for (size_t slot = hash(key); const uint32_t position = table_[slot & (table_.size() - 1)]; ++slot) {
    Meter::step();
    if (matches(entries_[position - 1])) return &entries_[position - 1].value;
  }
  return nullptr;
}

void Dict::set(const Value& key, Value value) {
  hold(key);
  hold(value);
  put(key, std::move(value));
}

void Dict::put(const Value& key, Value value) {
  if (const Value* existing = find(key)) {
    *const_cast<Value*>(existing) = std::move(value);
    return;
  }
  entries_.push_back({key, std::move(value)});
  if (entries_.size() <= kLargestUnindexedDict) return;
  if (2 * entries_.size() <= table_.size()) return index(entries_.size() - 1);
  table_.assign(std::bit_ceil(2 * entries_.size()), 0);
  for (size_t position = 0; position < entries_.size(); ++position) index(position);
}

void Dict::index(size_t position) {
  size_t slot = hash(entries_[position].key);
  for (; table_[slot & (table_.size() - 1)] != 0; ++slot) Meter::step();
  table_[slot & (table_.size() - 1)] = position + 1;
}

void Dict::clear() {
  table_.clear();
  entries_.clear();
}

void Namespace::assign(const Value& target, const Value& name, Value value) {
  if (!target.is(Kind::kNamespace)) target.reject("a namespace");
  if (name.is_string() && name.as_text().starts_with('_')) fail("a name in a namespace cannot start with _");
  auto& self = target.object<Namespace>();
  if ((name.reaches_namespace() || value.reaches_namespace()) && !self.is_kept_) {
    Sweeper::current_->kept_.push_back(target);
    self.is_kept_ = true;
  }
  self.put(name, std::move(value));
}

Namespace::Sweeper::~Sweeper() {
  for (const Value& kept : kept_) kept.object<Namespace>().clear();
  current_ = nullptr;
}

Items::Items(const Value& iterable) : source_(iterable) {
  if (!iterable.is_iterable()) iterable.reject("something to iterate over");
  if (iterable.is_string()) {
    std::string_view text = iterable.as_text();
    Values characters;
    characters.reserve(count_characters(text));
    while (!text.empty()) characters.push_back(iterable.substring(take_first(text)).with_kind(Kind::kString));
    source_ = Value::list(std::move(characters));
  }
  if (source_.is(Kind::kRange)) {
    size_ = source_.object<Range>().size;
  } else if (source_.is(Kind::kDict)) {
    size_ = source_.object<Dict>().entries().size();
  } else if (source_.is_defined()) {
    auto& list = source_.object<List>();
    if (source_.is(Kind::kGenerator)) first_ = std::exchange(list.consumed, list.items.size());
    size_ = list.items.size() - first_;
  }
}

Value Items::operator[](size_t index) const {
  Meter::step();
  if (source_.is(Kind::kDict)) return source_.object<Dict>().entries()[index].key;
  if (!source_.is(Kind::kRange)) return source_.object<List>().items[first_ + index];
  const auto& range = source_.object<Range>();
  return Value::integer(static_cast<int64_t>(range.start + index * range.step));
}

Values Items::to_values() const {
  Values values;
  values.reserve(size_);
  for (Value item : *this) values.push_back(std::move(item));
  return values;
}

bool equal(const Value& left, const Value& right) {
  Meter::step();
  if (left.is_string() && right.is_string()) return equal_text(left.as_text(), right.as_text());
  if (left.is_integral() && right.is_integral()) return left.as_integer() == right.as_integer();
  if (left.is(Kind::kUnsigned) && right.is(Kind::kUnsigned)) return left.is_same(right);
  if (left.is_number() && right.is_number()) return left.as_real() == right.as_real();
  if (left.kind() != right.kind()) return false;
  if (left.is_indexed() || left.is(Kind::kView)) return equal_items(Items(left), Items(right));
  if (left.is(Kind::kDict)) return equal_entries(left.as_dict(), right.as_dict());
  return !left.is_defined() || left.is_same(right);
}

}  // namespace pintpot::jinja
