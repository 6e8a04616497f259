#include "backends/cpu/simd/prelude.h"

#if defined(__x86_64__)

WHORL_BEGIN_TARGET("avx2,fma")

namespace whorl::cpu::avx2 {

constexpr const char* kIsa = "avx2";
constexpr int kLanes = 8;
constexpr int kRegisters = 16;
using Floats = float __attribute__((vector_size(32)));
using Ints = int32_t __attribute__((vector_size(32)));

WHORL_INLINE Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
WHORL_INLINE Floats atLeast(Floats low, Floats x) { return _mm256_max_ps(low, x); }
WHORL_INLINE Floats atMost(Floats high, Floats x) { return _mm256_min_ps(high, x); }
WHORL_INLINE Floats squareRoot(Floats x) { return _mm256_sqrt_ps(x); }
WHORL_INLINE Ints widen(const uint8_t* bytes) {
  return reinterpret_cast<Ints>(_mm256_cvtepu8_epi32(_mm_loadu_si64(bytes)));
}

#include "backends/cpu/simd/all.inc"

}  // namespace whorl::cpu::avx2

WHORL_END_TARGET

#endif
