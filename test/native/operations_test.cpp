#include <cmath>

#include "backends/cpu/cpu_backend.h"
#include "checks/cases.h"
#include "core/error.h"
#include "harness.h"

namespace whorl::cpu::sixteen {
extern const Kernels kernels;
}
namespace whorl::cpu::emulated {
extern const DotKernels avx512, amx;
}

namespace whorl::tests {
namespace {

// The names of the self-test's cases that fail with these kernels, among those that begin with `prefix`.
std::string failures(const cpu::Kernels& kernels, const std::string& prefix) {
  std::string names;
  for (const checks::Case& entry : checks::allCases(checks::Platform::cpu)) {
    if (entry.use != checks::Use::selfTest || !entry.name.starts_with(prefix)) continue;
    cpu::CpuBackend backend({&kernels, 3});
    const double error = entry.prepare(backend)->check();
    if (!(error <= entry.tolerance)) names += text(entry.name, " (", error, "); ");
  }
  return names;
}

const bool registered = [] {
  auto all = cpu::supportedKernels();
  all.push_back(&cpu::sixteen::kernels);
  static cpu::Kernels avx512 = cpu::kernelsFor(""), amx = avx512;
  avx512.isa = "emulated+bf16", avx512.dots = cpu::emulated::avx512;
  amx.isa = "emulated+amx", amx.dots = cpu::emulated::amx;
  all.insert(all.end(), {&avx512, &amx});
  for (const cpu::Kernels* kernels : all) {
    Register(text("operations: every case passes on ", kernels->isa), [kernels] {
      // An extension changes only these.
      const char* const prefix = std::strchr(kernels->isa, '+') ? "project" : "";
      if (const std::string names = failures(*kernels, prefix); !names.empty()) throw std::runtime_error(names);
    });
  }
  return true;
}();

const Register faults("checks: the cases notice faulty kernels", [] {
  static const cpu::Kernels& sound = cpu::kernelsFor("");
  cpu::Kernels faulty = sound;
  faulty.gae = [](const Gae& op, int begin, int end, bool continued) {
    return sound.gae(op, begin, end - 1, continued);
  };
  faulty.backward = [](const MlpLayout& network, const float* parameters, int rows, const cpu::Activations& memory,
                       bool, float* gradient) { sound.backward(network, parameters, rows, memory, false, gradient); };
  faulty.entropy = [](const float* logits, int vocab, double temperature) {
    return sound.entropy(logits, vocab, temperature * 1.001);
  };
  faulty.adam = [](const AdamStep& op, const AdamFactors&, int begin, int) { op.parameters[begin] = NAN; };
  for (const char* family : {"gae", "gradient 4-64-64", "entropy", "adam"}) EXPECT(!failures(faulty, family).empty());

  faulty = sound;
  faulty.inputGradients = [](const MlpLayout& network, const float* parameters, int rows,
                             const cpu::Activations& memory, float* target) {
    sound.inputGradients(network, parameters, rows, memory, target);
    target[(rows - 1) * network.inputs] *= 1.1f;
  };
  for (const char* family : {"network of two LSTMs", "tail gradient"}) EXPECT(!failures(faulty, family).empty());

  faulty = sound;
  faulty.sumGradients = [](const float* parts, size_t, int count, int begin, int end, float* total) {
    return sound.sumGradients(parts, 0, count, begin, end, total);
  };
  EXPECT(!failures(faulty, "sum 5 gradients").empty());
});

const Register denseFaults("checks: the cases notice faulty kernels of a dense layer", [] {
  static const cpu::Kernels& sound = cpu::kernelsFor("");
  cpu::Kernels faulty = sound;
  faulty.denseGradient = [](const DenseGradient& op, float* room) {
    op.biasGradient[0] = 0;
    sound.denseGradient(op, room);
  };
  faulty.layerNormGradient = [](const LayerNormGradient& op) {
    sound.layerNormGradient(op);
    op.inputGradients[padded(op.norm.width) - 1] = 1e-12f;
  };
  for (const char* family : {"dense 37-19", "layer norm 21"}) EXPECT(!failures(faulty, family).empty());
});

const Register transformerFaults("checks: the cases notice faulty kernels of a transformer", [] {
  using namespace cpu;
  static const Kernels& sound = kernelsFor("");
  // One fault at a time, so that none can stand in for another.
  const auto expectNoticed = [](const char* family, auto Kernels::* kernel, auto fault) {
    Kernels faulty = sound;
    faulty.*kernel = fault;
    if (failures(faulty, family).empty()) throw std::runtime_error(text("no case of ", family, " failed"));
  };
  expectNoticed("embed", &Kernels::embed, [](const Matrix& table, int token, float* target) {
    sound.embed(table, token, target);
    for (int input = 0; table.precision == Precision::f16 && input < table.inputs; ++input) {
      if (std::abs(target[input]) < 0x1p-14f) target[input] = 0;
    }
  });
  expectNoticed("project", &Kernels::project, [](const Project& op, const Block& block) {
    Project forgetful = op;
    forgetful.accumulate = op.accumulate && !op.bias;
    sound.project(forgetful, block);
  });
  expectNoticed("project", &Kernels::roundRows, [](const Project& op, const RoundedRows& rounded, int first, int end) {
    for (int row = first; row < end; ++row) {
      auto* const truncated = const_cast<float*>(op.from[row]);
      *truncated = sameBits<float>(sameBits<uint32_t>(*truncated) & 0xffff0000);
    }
    sound.roundRows(op, rounded, first, end);
  });
  expectNoticed("embed", &Kernels::quantizeSquare, [](float* weights, uint32_t, Precision stored, std::byte* square) {
    sound.quantizeSquare(weights, ~0u, stored, square);
  });
  expectNoticed("multiply", &Kernels::gemmPart, [](const Gemm& op, int first, int end, int left, int right) {
    sound.gemmPart(op, first, end, left > 0 ? left + kPanelWidth : 0, right);
  });
  expectNoticed("rms norm", &Kernels::rmsNorm, [](const RmsNorm& op, size_t first, size_t end) {
    sound.rmsNorm(op, first, end);
    if (op.shape.size < op.shape.groupWidth()) op.outputs[end * op.shape.width() - 1] = 1e-12f;
  });
  expectNoticed("rms gradient", &Kernels::rmsNormGradient, [](const RmsNormGradient& op, size_t first, size_t end) {
    sound.rmsNormGradient({op.norm, op.gradient, false}, first, end);
  });
  expectNoticed("rotate", &Kernels::rope, [](const Rope& op, size_t first, size_t end) {
    sound.rope({op.rows, op.heads, op.cosSin, false, op.values}, first, end);
  });
  expectNoticed("gate gradient", &Kernels::gluGradient,
                [](const Glu& op, size_t first, size_t end) { sound.gluGradient(op, first + (first > 0), end); });
  expectNoticed("attention values", &Kernels::attend,
                [](const Attend& op, const QueryBlock& block, const QueryBlock& next) {
                  Attend padded = op;
                  padded.heads.size = op.heads.groupWidth();
                  sound.attend(padded, block, next);
                });
  // Far within the tolerance, but it depends on the batch.
  expectNoticed("attention values", &Kernels::attend,
                [](const Attend& op, const QueryBlock& block, const QueryBlock& next) {
                  Attend nudged = op;
                  if (block.sharedKeys < block.endKey) nudged.scale = std::nextafter(op.scoreScale(), 1.f);
                  sound.attend(nudged, block, next);
                });
  expectNoticed("attention gradient", &Kernels::attendKeyGradient,
                [](const Attend& op, const QueryBlock& block, int firstKey, int endKey, const KeySums& sums) {
                  sound.attendKeyGradient(op, block, firstKey, std::min(endKey, kKeyTile), sums);
                });
  for (const char* family : {"score logits", "sample logits"}) {
    expectNoticed(family, &Kernels::toProbabilities,
                  [](float* logits, int vocab, double temperature, const RowEntropy& row, float factor) {
                    sound.toProbabilities(logits, vocab, temperature * 1.02, row, factor);
                  });
  }
});

}  // namespace
}  // namespace whorl::tests
