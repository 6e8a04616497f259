#include "backends/cpu/kernels.h"
#include "core/error.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif
#if defined(__linux__)
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>
#elif defined(__APPLE__)
#include <sys/sysctl.h>
#endif

namespace whorl::cpu {

namespace baseline {
extern const Kernels kernels;
}
namespace avx2 {
extern const Kernels kernels;
}
namespace avx512 {
extern const Kernels kernels;
}

namespace {

// Slowest first. After a name's "+" comes the extension that its dot products need; all else is the same without it.
struct KernelSets : std::vector<Kernels> {
  void add(const Kernels& base, const char* isa, const DotKernels& dots) {
    push_back(base);
    back().isa = isa;
    back().dots = dots;
  }
};

bool hasAll(uint64_t bits, uint64_t wanted) { return (bits & wanted) == wanted; }

#if defined(__x86_64__)

// Linux saves AMX's registers only for a process that has asked. Other systems are not trusted to.
bool mayUseAmx() {
#ifdef __linux__
  constexpr int kRequestPermission = 0x1023, kTileData = 18;
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

void addExtensions(KernelSets& sets) {
  struct Registers {
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  };
  const auto cpuid = [](unsigned leaf, unsigned subleaf) {
    Registers found;
    __get_cpuid_count(leaf, subleaf, &found.eax, &found.ebx, &found.ecx, &found.edx);
    return found;
  };
  if (!hasAll(cpuid(1, 0).ecx, bit_OSXSAVE | bit_AVX | bit_FMA)) return;
  const Registers features = cpuid(7, 0), more = features.eax >= 1 ? cpuid(7, 1) : Registers{};
  constexpr unsigned kAvxVnni = 1 << 4, kAvx512Bf16 = 1 << 5, kAmxBf16 = 1 << 22, kAmxTile = 1 << 24;
  // The operating system must also save the wider registers.
  constexpr unsigned kYmmState = 0x6, kZmmState = 0xe6, kTileState = 0x60000;
  unsigned saved, unused;
  asm volatile("xgetbv" : "=a"(saved), "=d"(unused) : "c"(0));

  if (!hasAll(features.ebx, bit_AVX2) || !hasAll(saved, kYmmState)) return;
  sets.add(avx2::kernels, "avx2", kAvx2Dots);
  if (hasAll(more.eax, kAvxVnni)) sets.add(avx2::kernels, "avx2+vnni", kAvx2VnniDots);
  if (!hasAll(features.ebx, bit_AVX512F) || !hasAll(saved, kZmmState)) return;
  sets.add(avx512::kernels, "avx512", kAvx2Dots);
  if (!hasAll(features.ebx, bit_AVX512BW) || !hasAll(features.ecx, bit_AVX512VNNI)) return;
  sets.add(avx512::kernels, "avx512+vnni", kAvx512VnniDots);
  if (hasAll(more.eax, kAvx512Bf16)) sets.add(avx512::kernels, "avx512+bf16", kAvx512Bf16Dots);
  if (hasAll(features.edx, kAmxBf16 | kAmxTile) && hasAll(saved, kTileState) && mayUseAmx())
    sets.add(avx512::kernels, "avx512+amx", kAmxDots);
}

#else

void addExtensions(KernelSets& sets) {
#if defined(__APPLE__)
  const auto has = [](const char* feature) {
    int value = 0;
    size_t size = sizeof value;
    return sysctlbyname(text("hw.optional.arm.FEAT_", feature).c_str(), &value, &size, nullptr, 0) == 0 &&
           hasAll(value, 1);
  };
  const bool dotprod = has("DotProd"), matrices = has("I8MM") && has("BF16");
#else
  constexpr uint64_t kDotprod = 1 << 20, kI8mm = 1 << 13, kBf16 = 1 << 14;
  const bool dotprod = hasAll(getauxval(AT_HWCAP), kDotprod), matrices = hasAll(getauxval(AT_HWCAP2), kI8mm | kBf16);
#endif
  if (dotprod) sets.add(baseline::kernels, "neon+dotprod", kDotprodDots);
  if (dotprod && matrices) sets.add(baseline::kernels, "neon+i8mm", kMatrixDots);
}

#endif

}  // namespace

std::vector<const Kernels*> supportedKernels() {
  // Never destroyed, since other threads may be at work while the process exits.
  static const KernelSets* const sets = [] {
    auto* const found = new KernelSets{{baseline::kernels}};
    addExtensions(*found);
    return found;
  }();
  std::vector<const Kernels*> supported;
  for (const Kernels& kernels : *sets) supported.insert(supported.begin(), &kernels);
  return supported;
}

const Kernels& kernelsFor(const std::string& isa) {
  std::string names;
  for (const Kernels* kernels : supportedKernels()) {
    if (isa.empty() || isa == kernels->isa) return *kernels;
    names += text(names.empty() ? "" : ", ", kernels->isa);
  }
  throw invalidArgument("WHORL_ISA", text("an instruction set of this processor (", names, ")"), text('"', isa, '"'));
}

}  // namespace whorl::cpu
