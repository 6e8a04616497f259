// The kernels for AVX512-VNNI, AVX512-BF16 and AMX, on instructions that are emulated as Intel's manual defines them.
#include <cstdlib>

#include "backends/cpu/simd/prelude.h"

#undef WHORL_UNROLL
#define WHORL_UNROLL

namespace whorl::cpu::emulated {
namespace {

constexpr int kLanes = 16, kRegisters = 32;
constexpr bool kUnsignedWeights = true;
using Floats = float __attribute__((vector_size(64)));
using Ints = int32_t __attribute__((vector_size(64)));

// Out of line, which keeps the build short.
#define WHORL_EMULATED __attribute__((noinline))

WHORL_EMULATED Floats fma(Floats a, Floats b, Floats c) { return a * b + c; }

WHORL_EMULATED Ints lookUp(const uint8_t* table, Ints indices) {
  auto bytes = sameBits<std::array<uint8_t, 64>>(indices);
  for (uint8_t& byte : bytes) byte = table[byte];
  return sameBits<Ints>(bytes);
}

WHORL_EMULATED Ints dotBytes(Ints sums, Ints weights, Ints factors) {
  for (int shift = 0; shift < 32; shift += 8)
    sums += (weights >> shift & 0xff) * (((factors >> shift & 0xff) ^ 128) - 128);
  return sums;
}

#include "backends/cpu/simd/dots.inc"

struct Bf16Instruction {
  static WHORL_EMULATED Floats dot(Floats sums, Ints weights, Ints factors) {
    const auto one = reinterpret_cast<Words>(weights), other = reinterpret_cast<Words>(factors);
    sums += reinterpret_cast<Floats>(one & 0xffff0000) * reinterpret_cast<Floats>(other & 0xffff0000);
    return sums + reinterpret_cast<Floats>(one << 16) * reinterpret_cast<Floats>(other << 16);
  }
};

#include "backends/cpu/simd/amx.inc"

struct Amx {
  static inline thread_local Ints tiles[8][16];
  static inline thread_local bool configured = false;

  static void require(bool holds) {
    if (!holds) std::abort();
  }

  // It reads the bytes, to check the structure's layout too. Only whole tiles are emulated.
  static void configure(const TileConfig& config) {
    std::array<uint8_t, 64> whole{1};
    for (int tile = 0; tile < 8; ++tile) whole[16 + 2 * tile] = 64, whole[48 + tile] = 16;
    require(sameBits<std::array<uint8_t, 64>>(config) == whole);
    configured = true;
  }
  static void release() { configured = false; }

  template <int Tile>
  static void zero() {
    require(configured);
    std::memset(tiles[Tile], 0, sizeof tiles[Tile]);
  }
  template <int Tile>
  static void load(const void* rows, size_t stride) {
    for (int row = 0; row < 16; ++row)
      std::memcpy(&tiles[Tile][row], static_cast<const char*>(rows) + row * stride, 64);
  }
  template <int Tile>
  static void store(void* rows, size_t stride) {
    for (int row = 0; row < 16; ++row) std::memcpy(static_cast<char*>(rows) + row * stride, &tiles[Tile][row], 64);
  }
  template <int Sums, int Rows, int Weights>
  static void dot() {
    for (int row = 0; row < 16; ++row) {
      auto sums = reinterpret_cast<Floats>(tiles[Sums][row]);
      for (int k = 0; k < 16; ++k) sums = Bf16Instruction::dot(sums, tiles[Weights][k], Ints{} + tiles[Rows][row][k]);
      tiles[Sums][row] = reinterpret_cast<Ints>(sums);
    }
  }
};

}  // namespace

extern const DotKernels avx512, amx;
const DotKernels avx512{multiply<Bf16Tile<Bf16Instruction>>, kInt8, kInt4};
const DotKernels amx{multiplyTiles<Amx>};

}  // namespace whorl::cpu::emulated
