#pragma once

// Everything that the kernels include. It comes before an instruction set is switched on, so that no
// inline function that other files share is ever compiled with instructions the processor may lack.
#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>
#include <cstring>
#include <utility>

#include "backends/cpu/kernels.h"
#include "ops/action_head.h"

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#else
#error "whorl runs on x86-64 and arm64"
#endif

#define WHORL_INLINE inline __attribute__((always_inline))
#define WHORL_UNROLL _Pragma("GCC unroll 16")

// The functions between these two may use the named instructions.
#define WHORL_PRAGMA(...) _Pragma(#__VA_ARGS__)
#ifdef __clang__
#define WHORL_BEGIN_TARGET(names) \
  WHORL_PRAGMA(clang attribute push(__attribute__((target(names))), apply_to = function))
#define WHORL_END_TARGET WHORL_PRAGMA(clang attribute pop)
#else
#define WHORL_BEGIN_TARGET(names) WHORL_PRAGMA(GCC push_options) WHORL_PRAGMA(GCC target(names))
#define WHORL_END_TARGET WHORL_PRAGMA(GCC pop_options)
#endif

// Some versions of Clang switch 512-bit vectors on separately.
#if defined(__clang__) && (__clang_major__ >= 18 && __clang_major__ < 22 && !defined(__apple_build_version__) || \
                           __apple_build_version__ >= 17000000)
#define WHORL_AVX512 "avx512f,evex512,avx2,fma"
#else
#define WHORL_AVX512 "avx512f,avx2,fma"
#endif
