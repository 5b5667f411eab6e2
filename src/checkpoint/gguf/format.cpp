#include "checkpoint/gguf/format.h"

#include <algorithm>
#include <string>
#include <utility>

#include "pintpot/error.h"
#include "util/strings.h"

namespace pintpot::gguf {
namespace {

constexpr std::array kTypes = {kF32, kF16, kBF16, kQ8Zero, kQ4Zero, kQ4One, kQ5Zero, kQ5One, kQ4K, kQ5K, kQ6K};

using OtherType = std::pair<uint32_t, std::string_view>;
constexpr auto kOtherTypes = std::to_array<OtherType>(
    {{9, "Q8_1"},   {10, "Q2_K"},   {11, "Q3_K"},  {15, "Q8_K"},   {16, "IQ2_XXS"}, {17, "IQ2_XS"}, {18, "IQ3_XXS"},
     {19, "IQ1_S"}, {20, "IQ4_NL"}, {21, "IQ3_S"}, {22, "IQ2_S"},  {23, "IQ4_XS"},  {24, "I8"},     {25, "I16"},
     {26, "I32"},   {27, "I64"},    {28, "F64"},   {29, "IQ1_M"},  {34, "TQ1_0"},   {35, "TQ2_0"},  {39, "MXFP4"},
     {40, "NVFP4"}, {41, "Q1_0"},   {42, "Q2_0"},  {43, "F8_E4M3"}});

}  // namespace

const TensorType& tensor_type(uint32_t id) {
  for (const TensorType& type : kTypes) {
    if (type.id == id) return type;
  }
  const auto other = std::ranges::find(kOtherTypes, id, &OtherType::first);
  throw InputError("the type {} is not implemented; pintpot reads {}",
                   other == kOtherTypes.end() ? std::to_string(id) : std::string(other->second),
                   comma_list(kTypes, &TensorType::name));
}

}  // namespace pintpot::gguf
