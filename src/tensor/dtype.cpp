#include "tensor/dtype.h"

#include <array>

namespace pintpot {
namespace {

struct Facts {
  std::string_view name;
  size_t bits;
};

// In the order of the enum.
constexpr auto kFacts = std::to_array<Facts>({
    {"BOOL", 8},        {"U8", 8},      {"I8", 8},      {"U16", 16},    {"I16", 16},    {"U32", 32},
    {"I32", 32},        {"U64", 64},    {"I64", 64},    {"F16", 16},    {"BF16", 16},   {"F32", 32},
    {"F64", 64},        {"C64", 64},    {"F8_E4M3", 8}, {"F8_E5M2", 8}, {"F8_E8M0", 8}, {"F8_E4M3FNUZ", 8},
    {"F8_E5M2FNUZ", 8}, {"F6_E2M3", 6}, {"F6_E3M2", 6}, {"F4", 4},
});
static_assert(kFacts.size() == static_cast<size_t>(DType::kF4) + 1);

}  // namespace

size_t dtype_bits(DType type) { return kFacts[static_cast<size_t>(type)].bits; }

std::string_view dtype_name(DType type) { return kFacts[static_cast<size_t>(type)].name; }

std::optional<DType> dtype_from_name(std::string_view name) {
  for (size_t i = 0; i < kFacts.size(); ++i) {
    if (kFacts[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

}  // namespace pintpot
