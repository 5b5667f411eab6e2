#include "checkpoint/pytorch/pickle.h"

#include "os/memory.h"
#include "pintpot/error.h"
#include "util/strings.h"

namespace pintpot {
namespace {

constexpr uint64_t kMaxMemoryBytes = 256 * kMiB;
constexpr size_t kMaxOpenContainers = 128;
/// An element of a vector that grows by doubling.
constexpr uint64_t kSlotBytes = 2 * sizeof(void*);

// The opcodes that Python writes for protocols 2 to 5, under the names in its pickletools.
enum Opcode : unsigned char {
  kMark = '(',
  kEmptyTuple = ')',
  kStop = '.',
  kBinBytes = 'B',
  kShortBinBytes = 'C',
  kBinFloat = 'G',
  kBinInt = 'J',
  kBinInt1 = 'K',
  kBinInt2 = 'M',
  kNone = 'N',
  kBinPersId = 'Q',
  kReduce = 'R',
  kBinString = 'T',
  kShortBinString = 'U',
  kBinUnicode = 'X',
  kEmptyList = ']',
  kAppend = 'a',
  kBuild = 'b',
  kGlobal = 'c',
  kAppends = 'e',
  kBinGet = 'h',
  kLongBinGet = 'j',
  kBinPut = 'q',
  kLongBinPut = 'r',
  kSetItem = 's',
  kTuple = 't',
  kSetItems = 'u',
  kEmptyDict = '}',
  kProto = 0x80,
  kNewObj = 0x81,
  kTuple1 = 0x85,
  kTuple2 = 0x86,
  kTuple3 = 0x87,
  kNewTrue = 0x88,
  kNewFalse = 0x89,
  kLong1 = 0x8a,
  kShortBinUnicode = 0x8c,
  kEmptySet = 0x8f,
  kAddItems = 0x90,
  kStackGlobal = 0x93,
  kMemoize = 0x94,
  kFrame = 0x95,
};

}  // namespace

Unpickler::Unpickler(std::string_view bytes, std::string source, Allowlist allowlist)
    : reader_(bytes), source_(std::move(source)), allowlist_(allowlist) {}

const PickleValue& Unpickler::load() {
  stack_.clear();
  marks_.clear();
  memo_.clear();
  for (uint64_t opcode = 0; (opcode = reader_.number(1)) != kStop;) step(opcode);
  return top();
}

// clang-format off
void Unpickler::step(unsigned char opcode) {
  switch (opcode) {
    case kProto: reader_.bytes(1); return;
    case kFrame: reader_.bytes(8); return;
    case kMark:
      if (marks_.size() == kMaxOpenContainers) {
        throw InputError("{}: the pickle nests deeper than {} levels", source_, kMaxOpenContainers);
      }
      return marks_.push_back(stack_.size());

    case kNone: return push({Kind::kNone});
    case kNewTrue: case kNewFalse: return push({Kind::kInteger, opcode == kNewTrue});
    case kBinInt1: return push({Kind::kInteger, static_cast<int64_t>(reader_.number(1))});
    case kBinInt2: return push({Kind::kInteger, static_cast<int64_t>(reader_.number(2))});
    case kBinInt: return push({Kind::kInteger, static_cast<int32_t>(reader_.number(4))});
    case kLong1: return push_long();
    case kBinFloat: return push({.kind = Kind::kOtherNumber, .text = reader_.bytes(8)});
    case kShortBinUnicode: case kShortBinString: case kShortBinBytes: return push_text(1);
    case kBinUnicode: case kBinString: case kBinBytes: return push_text(4);

    case kEmptyTuple: case kEmptyList: case kEmptySet: return push({Kind::kSequence});
    case kTuple: return push({.kind = Kind::kSequence, .items = pop_to_mark()});
    case kTuple1: case kTuple2: case kTuple3:
      return push({.kind = Kind::kSequence, .items = pop_items(opcode - kTuple1 + 1)});
    case kAppend: return extend(Kind::kSequence, pop_items(1));
    case kAppends: case kAddItems: return extend(Kind::kSequence, pop_to_mark());
    case kEmptyDict: return push({Kind::kDict});
    case kSetItem: return extend(Kind::kDict, pop_items(2));
    case kSetItems: return extend(Kind::kDict, pop_to_mark());

    case kGlobal: {
      const std::string_view module = reader_.line();
      return push_global(module, reader_.line());
    }
    case kStackGlobal: {
      const std::string_view name = pop(Kind::kText).text;
      return push_global(pop(Kind::kText).text, name);
    }
    case kReduce: case kNewObj: return push_call();
    // A state dict's attributes hold only its modules' versions.
    case kBuild: pop_items(1); top(Kind::kDict); return;
    case kBinPersId: return push({.kind = Kind::kPersistent, .items = pop(Kind::kSequence).items});

    case kBinPut: return remember(reader_.number(1));
    case kLongBinPut: return remember(reader_.number(4));
    case kMemoize: return remember(memo_.size());
    case kBinGet: return recall(reader_.number(1));
    case kLongBinGet: return recall(reader_.number(4));
    default: throw InputError("{}: the pickle has the opcode {:#04x}, which no state dict needs", source_, opcode);
  }
}
// clang-format on

void Unpickler::push(PickleValue value) {
  charge(sizeof value + kSlotBytes + (value.items.empty() ? 0 : heap_bytes(value.items.size() * sizeof(void*))));
  stack_.push_back(&values_.emplace_back(std::move(value)));
}

void Unpickler::push_text(size_t length_width) {
  push({.kind = Kind::kText, .text = reader_.bytes(reader_.number(length_width))});
}

void Unpickler::push_long() {
  const size_t width = reader_.number(1);
  if (width > sizeof(int64_t)) return push({.kind = Kind::kOtherNumber, .text = reader_.bytes(width)});
  const size_t unused_bits = (64 - 8 * width) % 64;
  push({Kind::kInteger, static_cast<int64_t>(reader_.number(width) << unused_bits) >> unused_bits});
}

void Unpickler::push_global(std::string_view module, std::string_view name) {
  const std::string dotted = excerpt(module) + "." + excerpt(name);
  const std::optional<std::string_view> allowed = allowlist_(dotted);
  if (!allowed) {
    throw InputError(
        "{}: the pickle names {}, which is not part of a plain state dict, and code from a checkpoint is never run. "
        "Save the tensors alone, best as safetensors",
        source_, dotted);
  }
  push({.kind = Kind::kGlobal, .text = *allowed});
}

void Unpickler::push_call() {
  const Items& arguments = pop(Kind::kSequence).items;
  const std::string_view callee = pop(Kind::kGlobal).text;
  if (callee != "collections.OrderedDict") return push({.kind = Kind::kCall, .text = callee, .items = arguments});
  push({Kind::kDict});
  if (arguments.empty()) return;
  // Python 2 passed the entries as a list of pairs.
  for (const PickleValue* pair : arguments.front()->items) {
    if (pair->items.size() != 2) fail();
    extend(Kind::kDict, pair->items);
  }
}

void Unpickler::extend(Kind kind, const Items& items) {
  if (kind == Kind::kDict && items.size() % 2 != 0) fail();
  charge(items.size() * kSlotBytes);
  Items& target = top(kind).items;
  target.insert(target.end(), items.begin(), items.end());
}

void Unpickler::remember(uint64_t slot) {
  if (slot >= memo_.size()) {
    charge((slot + 1 - memo_.size()) * kSlotBytes);
    memo_.resize(slot + 1);
  }
  memo_[slot] = &top();
}

void Unpickler::recall(uint64_t slot) {
  if (slot >= memo_.size() || !memo_[slot]) fail();
  charge(kSlotBytes);
  stack_.push_back(memo_[slot]);
}

PickleValue& Unpickler::top(std::optional<Kind> kind) {
  if (stack_.empty() || (kind && stack_.back()->kind != kind)) fail();
  return *stack_.back();
}

const PickleValue& Unpickler::pop(Kind kind) {
  const PickleValue& value = top(kind);
  stack_.pop_back();
  return value;
}

Unpickler::Items Unpickler::pop_items(size_t count) {
  if (count > stack_.size()) fail();
  Items items(stack_.end() - count, stack_.end());
  stack_.resize(stack_.size() - count);
  return items;
}

Unpickler::Items Unpickler::pop_to_mark() {
  if (marks_.empty() || marks_.back() > stack_.size()) fail();
  const size_t count = stack_.size() - marks_.back();
  marks_.pop_back();
  return pop_items(count);
}

void Unpickler::charge(uint64_t bytes) {
  memory_bytes_ += bytes;
  if (memory_bytes_ > kMaxMemoryBytes) {
    throw InputError("{}: the pickle's values are over the limit of {}", source_, format_size(kMaxMemoryBytes));
  }
}

void Unpickler::fail() const { throw InputError("{}: the pickle is damaged. Download it again", source_); }

}  // namespace pintpot
