#include <cmath>

#include "checks/cases.h"
#include "core/error.h"
#include "cpu/cpu_backend.h"
#include "harness.h"

namespace whorl::cpu::sixteen {
extern const Kernels kernels;
}

namespace whorl::tests {
namespace {

// The names of the self-test's cases that fail with these kernels, among those that begin with `prefix`.
std::string failures(const cpu::Kernels& kernels, const std::string& prefix) {
  std::string names;
  for (const checks::Case& entry : checks::allCases()) {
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
  for (const cpu::Kernels* kernels : all) {
    Register(text("operations: every case passes on ", kernels->isa), [kernels] {
      if (const std::string names = failures(*kernels, ""); !names.empty()) throw std::runtime_error(names);
    });
  }
  return true;
}();

const Register faults("checks: the cases notice faulty kernels", [] {
  static const cpu::Kernels& sound = cpu::kernelsFor("");
  cpu::Kernels faulty = sound;
  faulty.gae = [](const Gae& op, int begin, int end) { return sound.gae(op, begin, end - 1); };
  faulty.backward = [](const Network& network, const float* parameters, int rows, const cpu::Activations& memory, bool,
                       float* gradient) { sound.backward(network, parameters, rows, memory, false, gradient); };
  faulty.entropy = [](const float* logits, int vocab, double temperature) {
    return sound.entropy(logits, vocab, temperature * 1.001);
  };
  faulty.adam = [](const Adam& op, const AdamFactors&, int begin, int) { op.parameters[begin] = NAN; };
  for (const char* family : {"gae", "gradient 4-64-64", "entropy", "adam"}) EXPECT(!failures(faulty, family).empty());
});

}  // namespace
}  // namespace whorl::tests
