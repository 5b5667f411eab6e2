#include "backends/cpu/instruction_set.h"

#include <algorithm>
#include <atomic>

#include "backends/cpu/targets.h"
#include "backends/workspace.h"
#include "os/machine.h"
#include "pintpot/error.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/instruction_set.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

namespace pintpot::cpu::HWY_NAMESPACE {
int64_t target() { return HWY_TARGET; }
bool native_bf16() { return HWY_NATIVE_DOT_BF16; }
}  // namespace pintpot::cpu::HWY_NAMESPACE

#if HWY_ONCE
namespace pintpot::cpu {

HWY_EXPORT(target);
HWY_EXPORT(native_bf16);

namespace {

std::atomic<bool> allows_avx_vnni = true;

}  // namespace

void limit_instruction_set(std::string_view name) {
  // Better targets have lower bits.
  const int64_t best = name.empty()                          ? 1
                       : name == "avx512"                    ? HWY_AVX3
                       : name == "avx2" || name == "avxvnni" ? HWY_AVX2
                                                             : 0;
  if (best == 0 && name != "baseline")
    throw InputError("PINTPOT_CPU: '{}' is none of avx512, avxvnni, avx2 and baseline", name);
  hwy::DisableTargets((best == 0 ? HWY_STATIC_TARGET : best) - 1);
  allows_avx_vnni = name != "avx2";
}

bool has_avx_vnni() {
#if HWY_ARCH_X86
  return allows_avx_vnni && __builtin_cpu_supports("avxvnni");
#else
  return false;
#endif
}

std::string_view instruction_set() { return hwy::TargetName(HWY_DYNAMIC_DISPATCH(target)()); }

bool has_bf16_matmul() { return HWY_DYNAMIC_DISPATCH(native_bf16)(); }

size_t ample_scratch_bytes() { return std::clamp<size_t>(core_cache_bytes() / 2, kMinScratchBytes, kMiB); }

}  // namespace pintpot::cpu
#endif
