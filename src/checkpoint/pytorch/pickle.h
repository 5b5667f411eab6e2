#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "util/byte_reader.h"
#include "util/size.h"

namespace pintpot {

constexpr uint64_t kMaxPickleBytes = 64 * kMiB;

/// A Python value as a pickle describes it. Values may share items, and may hold themselves.
struct PickleValue {
  enum class Kind {
    kNone,
    kInteger,
    /// A float or a huge integer, with its bytes as `text`.
    kOtherNumber,
    kText,
    /// A tuple, a list or a set.
    kSequence,
    /// `items` alternate between keys and values.
    kDict,
    /// `text` is its dotted name.
    kGlobal,
    /// A call of the global `text` with the arguments `items`. It is recorded, never executed.
    kCall,
    /// A reference to data outside the pickle, described by `items`.
    kPersistent,
  };

  Kind kind;
  int64_t number = 0;
  std::string_view text;
  std::vector<const PickleValue*> items;
};

/// Reads pickles as data: nothing is imported, called or built, and nothing recurses.
class Unpickler {
 public:
  /// Gives a lasting copy of a global's dotted name, or nothing to refuse it.
  using Allowlist = std::optional<std::string_view> (*)(std::string_view);

  /// `bytes` must outlive the values. `source` starts every message.
  Unpickler(std::string_view bytes, std::string source, Allowlist allowlist);

  /// The next pickle. Throws InputError, or ByteReader::Exhausted.
  const PickleValue& load();

  size_t remaining_bytes() const { return reader_.remaining(); }
  /// Every value loaded so far.
  const std::deque<PickleValue>& values() const { return values_; }
  uint64_t memory_bytes() const { return memory_bytes_; }

 private:
  using Kind = PickleValue::Kind;
  using Items = std::vector<const PickleValue*>;

  void step(unsigned char opcode);
  void push(PickleValue value);
  void push_text(size_t length_width);
  void push_long();
  void push_global(std::string_view module, std::string_view name);
  void push_call();
  void extend(Kind kind, const Items& items);
  void remember(uint64_t slot);
  void recall(uint64_t slot);

  PickleValue& top(std::optional<Kind> kind = std::nullopt);
  const PickleValue& pop(Kind kind);
  Items pop_items(size_t count);
  Items pop_to_mark();
  void charge(uint64_t bytes);
  [[noreturn]] void fail() const;

  ByteReader reader_;
  std::string source_;
  Allowlist allowlist_;
  std::deque<PickleValue> values_;
  std::vector<PickleValue*> stack_;
  std::vector<size_t> marks_;
  std::vector<PickleValue*> memo_;
  uint64_t memory_bytes_ = 0;
};

}  // namespace pintpot
