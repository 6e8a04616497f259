#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "ops/buffer.h"

// One list of cases checks every backend and instruction set against plain float64 references, and
// drives the kernel benchmark. To add an operation: write a Trial beside its family, which sets up
// seeded inputs and holds the reference, and list it with awkward sizes.
namespace whorl::checks {

class Trial {
 public:
  virtual ~Trial() = default;

  // Enqueues the operation.
  virtual void run() = 0;
  // Runs it on fresh inputs, and returns its error against the reference; never less for a NaN.
  virtual double check() = 0;

  // The least that one run must do.
  double flops = 0;
  double bytes = 0;
  // As a module runs, on each thread's own rows.
  bool oneThread = false;

 protected:
  // Whether the flag is clear so far, and is set by a run with one of the inputs spoilt.
  bool setsErrorFlag(Buffer<int32_t>& errorFlag, Buffer<float>& input, size_t index, float spoilt) {
    const bool quiet = errorFlag.get() == 0;
    float sound;
    input.download({&sound, 1}, index);
    input.upload({&spoilt, 1}, index);
    run();
    input.upload({&sound, 1}, index);
    return quiet && errorFlag.get() == 1;
  }
};

// Three float arrays and two of flags are read, and two float arrays written.
constexpr int kGaeBytesPerSample = 22;

enum class Use { selfTest, benchmark };

struct Case {
  std::string name;
  Use use;
  double tolerance;
  std::function<std::unique_ptr<Trial>(Backend&)> prepare;
};

template <class Kind, class Shape>
Case makeCase(const std::string& name, Use use, double tolerance, const Shape& shape) {
  return {name, use, tolerance, [shape](Backend& backend) { return std::make_unique<Kind>(backend, shape); }};
}

// A GPU lacks some operations, and its transformers need cuBLAS, which may be missing.
enum class Platform { gpuWithoutCublas, gpu, cpu };

void addMlpCases(std::vector<Case>& cases, Platform platform);
void addDenseCases(std::vector<Case>& cases);
void addRecurrentCases(std::vector<Case>& cases);
void addGridCases(std::vector<Case>& cases);
void addNetworkCases(std::vector<Case>& cases);
void addRolloutCases(std::vector<Case>& cases);
void addUpdateCases(std::vector<Case>& cases, Platform platform);
void addTokenCases(std::vector<Case>& cases);
void addGemmCases(std::vector<Case>& cases);
void addQuantizedCases(std::vector<Case>& cases);
void addRowCases(std::vector<Case>& cases);
void addAttentionCases(std::vector<Case>& cases);
void addLogitCases(std::vector<Case>& cases);

inline std::vector<Case> allCases(Platform platform) {
  std::vector<Case> cases;
  addMlpCases(cases, platform);
  addRolloutCases(cases);
  addUpdateCases(cases, platform);
  addTokenCases(cases);
  if (platform == Platform::cpu) {
    addDenseCases(cases);
    addRecurrentCases(cases);
    addGridCases(cases);
    addNetworkCases(cases);
  }
  if (platform == Platform::gpuWithoutCublas) return cases;
  addGemmCases(cases);
  if (platform == Platform::cpu) addQuantizedCases(cases);
  addRowCases(cases);
  addAttentionCases(cases);
  addLogitCases(cases);
  return cases;
}

}  // namespace whorl::checks
