// The kernels of dots.h for x86-64. The dot products are written as assembly, so that the compiler itself uses no
// extension that one of these kernels must do without.
#include "backends/cpu/simd/prelude.h"

#if defined(__x86_64__)

namespace whorl::cpu {
namespace {

WHORL_BEGIN_TARGET("avx2,fma")

namespace ymm {

constexpr int kLanes = 8, kRegisters = 16;
using Floats = float __attribute__((vector_size(32)));
using Ints = int32_t __attribute__((vector_size(32)));

WHORL_INLINE Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }

WHORL_INLINE Ints lookUp(const uint8_t* table, Ints indices) {
  const __m256i tables = _mm256_broadcastsi128_si256(_mm_loadu_si128(reinterpret_cast<const __m128i*>(table)));
  return reinterpret_cast<Ints>(_mm256_shuffle_epi8(tables, reinterpret_cast<__m256i>(indices)));
}

namespace plain {

constexpr bool kUnsignedWeights = false;

// The weights' signs move to the factors, so that a sum of two products fits 16 bits.
WHORL_INLINE Ints dotBytes(Ints sums, Ints weights, Ints factors) {
  const auto bytes = reinterpret_cast<__m256i>(weights);
  const __m256i pairs =
      _mm256_maddubs_epi16(_mm256_abs_epi8(bytes), _mm256_sign_epi8(reinterpret_cast<__m256i>(factors), bytes));
  sums += reinterpret_cast<Ints>(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
  asm("" : "+x"(sums));  // or GCC puts all the additions off, and spills their terms
  return sums;
}

#include "backends/cpu/simd/dots.inc"

}  // namespace plain

namespace vnni {

constexpr bool kUnsignedWeights = true;

WHORL_INLINE Ints dotBytes(Ints sums, Ints weights, Ints factors) {
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(weights), "x"(factors));
  return sums;
}

#include "backends/cpu/simd/dots.inc"

}  // namespace vnni

}  // namespace ymm

WHORL_END_TARGET

WHORL_BEGIN_TARGET(WHORL_AVX512 ",avx512bw")

namespace zmm {

constexpr int kLanes = 16, kRegisters = 32;
constexpr bool kUnsignedWeights = true;
using Floats = float __attribute__((vector_size(64)));
using Ints = int32_t __attribute__((vector_size(64)));

WHORL_INLINE Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }

WHORL_INLINE Ints lookUp(const uint8_t* table, Ints indices) {
  const __m512i tables = _mm512_maskz_broadcast_i32x4(0xffff, _mm_loadu_si128(reinterpret_cast<const __m128i*>(table)));
  return reinterpret_cast<Ints>(_mm512_shuffle_epi8(tables, reinterpret_cast<__m512i>(indices)));
}

WHORL_INLINE Ints dotBytes(Ints sums, Ints weights, Ints factors) {
  asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(weights), "v"(factors));
  return sums;
}

struct Bf16Instruction {
  static WHORL_INLINE Floats dot(Floats sums, Ints weights, Ints factors) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(weights), "v"(factors));
    return sums;
  }
};

// clang-format off
#include "backends/cpu/simd/dots.inc"
#include "backends/cpu/simd/amx.inc"
// clang-format on

struct Amx {
  static WHORL_INLINE void configure(const TileConfig& config) { asm volatile("ldtilecfg %0" ::"m"(config)); }
  static WHORL_INLINE void release() { asm volatile("tilerelease" ::); }

  template <int Tile>
  static WHORL_INLINE void zero() {
    asm volatile("tilezero %%tmm%c0" ::"i"(Tile));
  }
  template <int Tile>
  static WHORL_INLINE void load(const void* rows, size_t stride) {
    asm volatile("tileloadd (%0,%1,1), %%tmm%c2" ::"r"(rows), "r"(stride), "i"(Tile) : "memory");
  }
  template <int Tile>
  static WHORL_INLINE void store(void* rows, size_t stride) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,1)" ::"r"(rows), "r"(stride), "i"(Tile) : "memory");
  }
  template <int Sums, int Rows, int Weights>
  static WHORL_INLINE void dot() {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(Sums), "i"(Rows), "i"(Weights));
  }
};

constexpr DotKernel kBf16 = multiply<Bf16Tile<Bf16Instruction>>, kAmx = multiplyTiles<Amx>;

}  // namespace zmm

WHORL_END_TARGET

}  // namespace

const DotKernels kAvx2Dots{nullptr, ymm::plain::kInt8, ymm::plain::kInt4};
const DotKernels kAvx2VnniDots{nullptr, ymm::vnni::kInt8, ymm::vnni::kInt4};
const DotKernels kAvx512VnniDots{nullptr, zmm::kInt8, zmm::kInt4};
const DotKernels kAvx512Bf16Dots{zmm::kBf16, zmm::kInt8, zmm::kInt4};
const DotKernels kAmxDots{zmm::kAmx, zmm::kInt8, zmm::kInt4};

}  // namespace whorl::cpu

#endif
