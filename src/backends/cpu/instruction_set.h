#pragma once

#include <cstddef>
#include <string_view>

namespace pintpot::cpu {

/// Limits the kernels to "avx512", "avxvnni", "avx2" or "baseline"; "" lifts the limit. Throws InputError otherwise.
void limit_instruction_set(std::string_view name);

/// The instruction set that the kernels run on.
std::string_view instruction_set();

bool has_bf16_matmul();
/// Intel's since Alder Lake have it without AVX-512. It changes no result.
bool has_avx_vnni();

/// The scratch for each worker beyond which kernels gain nothing.
size_t ample_scratch_bytes();

}  // namespace pintpot::cpu
