#include "checkpoint/quantized/groups.h"
#include "checkpoint/quantized/schemes.h"

namespace pintpot {

void fold_awq(const Config& settings, Folding& folding) {
  for (const char* key : {"version", "format", "checkpoint_format"}) require_layout(settings, key, {"gemm"});
  if (settings.get<std::string>("backend", "") == "llm-awq") {
    throw settings.error("backend", "has a layout that is not supported; pintpot reads AutoAWQ's gemm");
  }
  const std::string_view bits = spelling_in(settings, {"bits", "w_bit"});
  if (settings.count(bits, 4) != 4) throw settings.error(bits, "is not supported: AWQ has 4");
  const std::string_view size = spelling_in(settings, {"group_size", "q_group_size"});

  for (const std::string& module : folding.stems(".qweight")) {
    const StoredTensor codes = folding.take_matrix(module + ".qweight", {DType::kI32});
    const Shape shape{codes.shape[1] * 8, codes.shape[0]};
    const StoredTensor* scales = folding.find(module + ".scales");
    const uint64_t groups = scales != nullptr && !scales->shape.empty() ? scales->shape[0] : 1;
    const Group group{.columns = group_size(settings, size, implied_group_size(shape[1], groups))};
    Encoding encoding{.name = "awq", .layout = Layout::kAwq, .bits = 4};
    take_input_major_groups(folding, module, shape, group, encoding);
    folding.add(module + ".weight", codes, shape, encoding.scales.dtype, encoding);
  }
}

}  // namespace pintpot
