#pragma once

#include <span>
#include <string_view>
#include <utility>

#include "text/jinja/limits.h"

namespace pintpot::jinja {

class Arguments;
class Dict;
class Value;
struct Node;

using Values = Vector<Value>;

/// A filter, test, method or global function.
using Builtin = Value (*)(const Value& self, const Arguments& arguments);

/// Python's types, as far as a template can tell them apart.
enum class Kind : uint8_t {
  kUndefined,
  kNone,
  kBoolean,
  kInteger,
  kUnsigned,  // JSON's integers from 2^63 up, which print and compare but take no arithmetic
  kFloat,
  kString,
  kMarkup,  // a string marked safe, which escapes what is added to it
  kList,
  kTuple,
  kView,       // what a dict's keys(), values() and items() give
  kGenerator,  // what filters such as map give: always true, without a length, and read once
  kRange,
  kDict,
  kNamespace,
  kLoop,
  kFunction,
  kMacro,
};

/// The reference-counted part of a value.
class Object {
 public:
  Object() = default;
  Object(const Object&) = delete;
  virtual ~Object() = default;

  static void* operator new(size_t bytes) { return Metered<std::byte>().allocate(bytes); }
  static void operator delete(void* object, size_t bytes) {
    Metered<std::byte>().deallocate(static_cast<std::byte*>(object), bytes);
  }

  bool reaches_namespace = false;

 protected:
  /// Call for each value that the object keeps. It bounds the nesting, and so the recursion of destructors.
  void hold(const Value& part);

 private:
  friend class Value;
  uint16_t depth_ = 0;
  uint32_t references_ = 0;
};

/// Cheap to copy. Strings are views: of the template, of the messages, or of a counted buffer.
class Value {
 public:
  Value() = default;
  /// Takes ownership.
  Value(Kind kind, Object* object) : kind_(kind), object_(object) { ++object->references_; }
  Value(const Value& other) : kind_(other.kind_), size_(other.size_), word_(other.word_), object_(other.object_) {
    if (object_) ++object_->references_;
  }
  Value(Value&& other) noexcept
      : kind_(other.kind_), size_(other.size_), word_(other.word_), object_(std::exchange(other.object_, nullptr)) {}
  Value& operator=(Value other) noexcept {
    kind_ = other.kind_;
    size_ = other.size_;
    word_ = other.word_;
    std::swap(object_, other.object_);
    return *this;
  }
  ~Value() {
    if (object_ && --object_->references_ == 0) delete object_;
  }

  /// `name` must outlive the rendering; it is for messages.
  static Value undefined(std::string_view name) { return {Kind::kUndefined, name}; }
  static Value none() { return {Kind::kNone, Word{}}; }
  static Value boolean(bool truth) { return {Kind::kBoolean, {.integer = truth}}; }
  static Value integer(int64_t number) { return {Kind::kInteger, {.integer = number}}; }
  static Value unsigned_integer(uint64_t number);
  static Value real(double number) { return {Kind::kFloat, {.real = number}}; }
  /// `text` must outlive the rendering.
  static Value borrowed(std::string_view text) { return {Kind::kString, text}; }
  static Value string(Text text);
  static Value list(Values items, Kind kind = Kind::kList);
  static Value pair(const Value& first, const Value& second) { return list({first, second}, Kind::kTuple); }
  static Value empty_dict();
  static Value function(Builtin builtin) { return {Kind::kFunction, {.builtin = builtin}}; }
  static Value method(Builtin builtin, const Value& self);
  /// `activation` identifies the call in which the macro was defined.
  static Value macro(const Node& node, uint32_t activation) { return {Kind::kMacro, {.node = &node}, activation}; }

  Kind kind() const { return kind_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_defined() const { return kind_ != Kind::kUndefined; }
  bool is_integral() const { return kind_ == Kind::kBoolean || kind_ == Kind::kInteger; }
  bool is_number() const { return kind_ >= Kind::kBoolean && kind_ <= Kind::kFloat; }
  bool is_string() const { return kind_ == Kind::kString || kind_ == Kind::kMarkup; }
  bool is_list_or_tuple() const { return kind_ == Kind::kList || kind_ == Kind::kTuple; }
  /// Whether it has items by position.
  bool is_indexed() const { return is_list_or_tuple() || kind_ == Kind::kRange; }
  bool is_iterable() const { return !is_defined() || (kind_ >= Kind::kString && kind_ <= Kind::kDict); }
  std::string_view type_name() const;

  // These fail for a value of another type.
  int64_t as_integer() const {
    if (!is_integral()) reject("an integer");
    return word_.integer;
  }
  double as_real() const;
  std::string_view as_text() const {
    if (!is_string()) reject("a string");
    return {word_.chars, size_};
  }
  const Dict& as_dict() const;
  size_t length() const;
  [[noreturn]] void reject(std::string_view expected) const;

  // These do not check.
  uint64_t as_unsigned() const { return word_.integer; }
  const Node& macro_node() const { return *word_.node; }
  uint32_t macro_activation() const { return size_; }
  template <class Derived>
  Derived& object() const {
    return *static_cast<Derived*>(object_);
  }
  Value call_function(const Arguments& arguments) const;

  bool truth() const { return is_integral() ? word_.integer != 0 : has_content(); }
  /// Python's `is`.
  bool is_same(const Value& other) const;
  bool reaches_namespace() const { return object_ && object_->reaches_namespace; }
  bool is_borrowed() const { return !object_; }

  /// A part of this string, sharing its bytes.
  Value substring(std::string_view part) const;
  /// This string and then `tail`. A run of appends takes linear time.
  Value append(std::string_view tail) const;
  /// This string as a kString or a kMarkup.
  Value with_kind(Kind kind) const;

 private:
  friend class Object;
  union Word {
    int64_t integer;
    double real;
    const char* chars;
    Builtin builtin;
    const Node* node;
  };

  Value(Kind kind, Word word, size_t size = 0) : kind_(kind), size_(size), word_(word) {}
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the size is kept beside it.
  Value(Kind kind, std::string_view text) : kind_(kind), size_(text.size()), word_{.chars = text.data()} {}
  bool has_content() const;

  Kind kind_ = Kind::kUndefined;
  uint32_t size_ = 0;
  Word word_{};
  Object* object_ = nullptr;
};

struct List : Object {
  explicit List(Values values);

  const Values items;
  /// How many items a generator has given.
  size_t consumed = 0;
};

struct Range : Object {
  Range(int64_t first, int64_t end, int64_t stride);

  int64_t start;
  int64_t stop;
  int64_t step;
  uint64_t size = 0;
};

/// Keeps its keys in order. A namespace is one too, and the only kind of value that changes once a template sees it.
class Dict : public Object {
 public:
  struct Entry {
    Value key;
    Value value;
  };

  std::span<const Entry> entries() const { return entries_; }
  const Value* find(const Value& key) const;
  void reserve(size_t size) { entries_.reserve(size); }
  void set(const Value& key, Value value);

 protected:
  void put(const Value& key, Value value);
  void clear();

 private:
  void index(size_t position);

  Vector<Entry> entries_;
  /// Open addressing over positions plus one; empty while a search through the entries is quicker.
  Vector<uint32_t> table_;
};

class Namespace : public Dict {
 public:
  Namespace() { reaches_namespace = true; }
  static void assign(const Value& target, const Value& name, Value value);

  /// Keeps each namespace that refers to another alive until the rendering ends, and then empties it. So a cycle does
  /// not leak, and a long chain is not freed by recursion.
  class Sweeper {
   public:
    Sweeper() { current_ = this; }
    Sweeper(const Sweeper&) = delete;
    ~Sweeper();

   private:
    friend class Namespace;
    static inline thread_local constinit Sweeper* current_ = nullptr;
    Values kept_;
  };

 private:
  bool is_kept_ = false;
};

/// What iterating over a value gives. It uses up a generator.
class Items {
 public:
  explicit Items(const Value& iterable);

  size_t size() const { return size_; }
  Value operator[](size_t index) const;
  Values to_values() const;
  const Value& source() const { return source_; }
  /// Gives the items from `index` on back to a generator.
  void leave_unread(size_t index) const {
    if (source_.is(Kind::kGenerator)) source_.object<List>().consumed = first_ + index;
  }

  struct Iterator {
    const Items* items;
    size_t index;

    Value operator*() const { return (*items)[index]; }
    void operator++() { ++index; }
    bool operator==(const Iterator&) const = default;
  };
  Iterator begin() const { return {this, 0}; }
  Iterator end() const { return {this, size_}; }

 private:
  Value source_;
  size_t first_ = 0;
  size_t size_ = 0;
};

/// Python's ==.
bool equal(const Value& left, const Value& right);

}  // namespace pintpot::jinja
