#pragma once

// Include before any Highway header. Only vectors of a fixed width fit in register tiles, and each further target
// costs build time and resident code.
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX10_2 | HWY_ALL_SVE | HWY_RVV)

// Unrolled kernels take many minutes to compile with a sanitizer's checks.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define PINTPOT_UNROLL
#else
#define PINTPOT_UNROLL _Pragma("GCC unroll 32")
#endif
#define PINTPOT_ROLLED _Pragma("GCC unroll 1")
#define PINTPOT_INLINE_LAMBDA __attribute__((always_inline)) HWY_ATTR
