#include "backends/cpu/simd/prelude.h"

#if defined(__x86_64__)

WHORL_BEGIN_TARGET(WHORL_AVX512)

namespace whorl::cpu::avx512 {

constexpr const char* kIsa = "avx512";
constexpr int kLanes = 16;
constexpr int kRegisters = 32;
using Floats = float __attribute__((vector_size(64)));
using Ints = int32_t __attribute__((vector_size(64)));

// The masked forms compile to the plain instructions, without GCC 12's false warnings about them.
constexpr __mmask16 kAll = 0xffff;

WHORL_INLINE Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
WHORL_INLINE Floats atLeast(Floats low, Floats x) { return _mm512_maskz_max_ps(kAll, low, x); }
WHORL_INLINE Floats atMost(Floats high, Floats x) { return _mm512_maskz_min_ps(kAll, high, x); }
WHORL_INLINE Floats squareRoot(Floats x) { return _mm512_maskz_sqrt_ps(kAll, x); }
WHORL_INLINE Ints widen(const uint8_t* bytes) {
  const __m128i packed = _mm_loadu_si128(reinterpret_cast<const __m128i*>(bytes));
  return reinterpret_cast<Ints>(_mm512_maskz_cvtepu8_epi32(kAll, packed));
}

#include "backends/cpu/simd/all.inc"

}  // namespace whorl::cpu::avx512

WHORL_END_TARGET

#endif
