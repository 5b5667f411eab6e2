#include "checkpoint/pytorch/state_dict.h"

#include <algorithm>
#include <array>

#include "pintpot/error.h"
#include "util/strings.h"

namespace pintpot {
namespace {

using Kind = PickleValue::Kind;

constexpr size_t kMaxNameBytes = 1024;
constexpr int kMaxWrappers = 4;
/// An expanded tensor is larger than its storage.
constexpr uint64_t kMaxRepeatedBytes = 64 * kMiB;

constexpr std::string_view kTensor = "torch._utils._rebuild_tensor_v2";
constexpr std::string_view kTensorWithDtype = "torch._utils._rebuild_tensor_v3";
constexpr std::string_view kParameter = "torch._utils._rebuild_parameter";

struct Global {
  std::string_view name;
  std::optional<DType> dtype;
};

constexpr auto kGlobals = std::to_array<Global>({
    {"collections.OrderedDict"},
    {kTensor},
    {kTensorWithDtype},
    {kParameter},
    {"torch.storage.UntypedStorage", DType::kU8},
    {"torch.BoolStorage", DType::kBool},
    {"torch.ByteStorage", DType::kU8},
    {"torch.CharStorage", DType::kI8},
    {"torch.ShortStorage", DType::kI16},
    {"torch.IntStorage", DType::kI32},
    {"torch.LongStorage", DType::kI64},
    {"torch.HalfStorage", DType::kF16},
    {"torch.BFloat16Storage", DType::kBF16},
    {"torch.FloatStorage", DType::kF32},
    {"torch.DoubleStorage", DType::kF64},
    {"torch.ComplexFloatStorage", DType::kC64},
    {"torch.bool", DType::kBool},
    {"torch.uint8", DType::kU8},
    {"torch.int8", DType::kI8},
    {"torch.uint16", DType::kU16},
    {"torch.int16", DType::kI16},
    {"torch.uint32", DType::kU32},
    {"torch.int32", DType::kI32},
    {"torch.uint64", DType::kU64},
    {"torch.int64", DType::kI64},
    {"torch.float16", DType::kF16},
    {"torch.bfloat16", DType::kBF16},
    {"torch.float32", DType::kF32},
    {"torch.float64", DType::kF64},
    {"torch.complex64", DType::kC64},
    {"torch.float8_e4m3fn", DType::kF8E4M3},
    {"torch.float8_e5m2", DType::kF8E5M2},
    {"torch.float8_e8m0fnu", DType::kF8E8M0},
    {"torch.float8_e4m3fnuz", DType::kF8E4M3Fnuz},
    {"torch.float8_e5m2fnuz", DType::kF8E5M2Fnuz},
});

const Global* find_global(std::string_view name) {
  const auto found = std::ranges::find(kGlobals, name, &Global::name);
  return found == kGlobals.end() ? nullptr : &*found;
}

std::optional<DType> dtype_of(const PickleValue& value) {
  return value.kind == Kind::kGlobal ? find_global(value.text)->dtype : std::nullopt;
}

bool is_count(const PickleValue* value) { return value->kind == Kind::kInteger && value->number >= 0; }

std::optional<Shape> counts(const PickleValue& value) {
  if (value.kind != Kind::kSequence || value.items.size() > kMaxTensorRank) return std::nullopt;
  if (!std::ranges::all_of(value.items, is_count)) return std::nullopt;
  Shape numbers;
  for (const PickleValue* item : value.items) numbers.push_back(item->number);
  return numbers;
}

bool is_row_major(const Shape& shape, const Shape& strides) {
  uint64_t expected = 1;
  for (size_t axis = shape.size(); axis-- > 0; expected *= shape[axis]) {
    if (shape[axis] != 1 && strides[axis] != expected) return false;
  }
  return true;
}

/// Whether a non-empty view lies within the first `capacity` elements of its storage.
bool fits(uint64_t first, const Shape& shape, const Shape& strides, uint64_t capacity) {
  uint64_t last = first;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    uint64_t reach = 0;
    if (__builtin_mul_overflow(shape[axis] - 1, strides[axis], &reach)) return false;
    if (__builtin_add_overflow(last, reach, &last)) return false;
  }
  return last < capacity;
}

const PickleValue* wrapped_dict(const PickleValue& dict) {
  for (const std::string_view key : {"state_dict", "model", "module"}) {
    for (size_t i = 0; i < dict.items.size(); i += 2) {
      if (dict.items[i]->text == key && dict.items[i + 1]->kind == Kind::kDict) return dict.items[i + 1];
    }
  }
  return nullptr;
}

void add_tensor(WeightsHeader& header, const std::string& name, const PickleValue& value, const std::string& source,
                FunctionRef<uint64_t(const Storage&)> place) {
  const auto refuse = [&](std::string_view cause) { return InputError("{}: {} {}", source, excerpt(name), cause); };
  const PickleValue& call = value.text == kParameter && !value.items.empty() ? *value.items.front() : value;
  if (call.kind != Kind::kCall || (call.text != kTensor && call.text != kTensorWithDtype)) {
    throw refuse("is not a tensor. Expected a state dict, alone or under the key state_dict, model or module");
  }

  // (storage, offset, size, stride, requires_grad, hooks), then the dtype if it has one, then any flags.
  const auto& arguments = call.items;
  const size_t required = call.text == kTensor ? 6 : 7;
  if (arguments.size() < required) throw refuse("lacks some of a tensor's fields");
  if (arguments.size() > required && !arguments[required]->items.empty()) {
    throw refuse("is a negated or conjugated view, which is not supported");
  }
  const Storage storage = read_storage(*arguments[0], source);
  const std::optional<DType> dtype = call.text == kTensor ? storage.dtype : dtype_of(*arguments[6]);
  const std::optional<Shape> shape = counts(*arguments[2]);
  const std::optional<Shape> strides = counts(*arguments[3]);
  if (!dtype || !is_count(arguments[1]) || !shape || !strides || shape->size() != strides->size()) {
    throw refuse("has an impossible dtype, offset, size or stride");
  }

  const std::optional<uint64_t> bytes = tensor_bytes(*dtype, *shape);
  const uint64_t first = bytes == 0 ? 0 : arguments[1]->number;
  if (!bytes || (*bytes > 0 && !fits(first, *shape, *strides, storage.bytes / dtype_bytes(*dtype)))) {
    throw refuse(std::format("is {} {}, which reaches beyond its storage of {} bytes", dtype_name(*dtype),
                             format_shape(*shape), storage.bytes));
  }
  if (*bytes > storage.bytes + kMaxRepeatedBytes) {
    throw refuse(std::format("repeats its storage by more than the limit of {}", format_size(kMaxRepeatedBytes)));
  }
  const StoredTensor tensor{*dtype, *shape, 0, place(storage) + first * dtype_bytes(*dtype), *bytes};
  if (!header.tensors.emplace(name, tensor).second) throw refuse("appears twice");
  if (*bytes > 0 && !is_row_major(*shape, *strides)) header.strides.emplace(name, *strides);
}

}  // namespace

std::optional<std::string_view> state_dict_global(std::string_view name) {
  const Global* global = find_global(name);
  return global ? std::optional(global->name) : std::nullopt;
}

// ("storage", type, key, device, count), and in legacy files a view, which is None since PyTorch 0.4.
Storage read_storage(const PickleValue& reference, const std::string& source) {
  const auto& fields = reference.items;
  if (reference.kind == Kind::kPersistent && fields.size() >= 5 && fields[0]->text == "storage" &&
      fields[2]->kind == Kind::kText && fields[2]->text.size() <= kMaxNameBytes && is_count(fields[4]) &&
      (fields.size() == 5 || fields[5]->kind == Kind::kNone)) {
    const std::optional<DType> dtype = dtype_of(*fields[1]);
    const auto bytes = dtype ? tensor_bytes(*dtype, {static_cast<uint64_t>(fields[4]->number)}) : std::nullopt;
    if (bytes) return {fields[2]->text, *dtype, *bytes};
  }
  throw InputError("{}: the pickle refers to something that is not a plain storage", source);
}

WeightsHeader read_state_dict(const PickleValue& root, const std::string& source,
                              FunctionRef<uint64_t(const Storage&)> place) {
  if (root.kind != Kind::kDict) throw InputError("{} holds no state dict of names and tensors", source);
  const PickleValue* dict = &root;
  for (int depth = 0; depth < kMaxWrappers && wrapped_dict(*dict); ++depth) dict = wrapped_dict(*dict);

  WeightsHeader header;
  for (size_t i = 0; i < dict->items.size(); i += 2) {
    const PickleValue& key = *dict->items[i];
    const PickleValue& value = *dict->items[i + 1];
    if (value.items.empty()) continue;  // A note such as the epoch, which holds no tensor.
    if (key.kind != Kind::kText || key.text.size() > kMaxNameBytes) {
      throw InputError("{}: a key of the state dict is not a name of at most {} bytes", source, kMaxNameBytes);
    }
    add_tensor(header, std::string(key.text), value, source, place);
  }
  return header;
}

}  // namespace pintpot
