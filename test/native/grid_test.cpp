#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/cpu/cpu_backend.h"
#include "checks/support.h"
#include "harness.h"
#include "nn/grid_encoder.h"

namespace whorl::tests {
namespace {

constexpr GridSpec kBoard{.start = 0, .channels = 4, .height = 6, .width = 6};

// A freshly initialised stack on a board.
struct Fresh {
  explicit Fresh(const std::vector<GridLayerSpec>& stack)
      : encoder(parameters, "grids", {{stack}}, kBoard.size(), {&kBoard, 1}, scaling, {}) {
    parameters.allocate();
    std::vector<float> values(parameters.size());
    Random random(3);
    encoder.initialize(values, random);
    parameters.values().upload(values);
  }

  double rootMeanSquare() {
    ObservationStore store(backend, kBoard.size(), {&kBoard, 1}, 8);
    store.write(0, checks::Inputs().uniform(8 * kBoard.size(), 0, 1));
    const Batch batch{.sequences = 8, .observations = &store};
    Buffer<float> outputs(backend, 8 * padded(encoder.outputSize())), workspace(backend, encoder.workspaceSize(batch));
    encoder.forward({backend, batch, nullptr, outputs.address(), workspace.address()});
    const std::vector<float> values = outputs.download();
    return std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0) / values.size());
  }

  cpu::CpuBackend backend{{&cpu::kernelsFor("")}};
  ParameterSet parameters{backend};
  GridScaling scaling{backend, {&kBoard, 1}, false};
  GridEncoder encoder;
};

const Register orthogonal("grids: filters start orthogonal, with no bias and a neutral normalisation", [] {
  constexpr int kChannels = 20, kDepth = 36;
  Fresh fresh({ConvSpec{4, kChannels, 3, 1, 0, Activation::relu, true}});
  const std::vector<float> values = fresh.parameters.toDense(fresh.parameters.values().download());
  for (int first = 0; first < kChannels; ++first) {
    for (int second = 0; second < kChannels; ++second) {
      const float* const filter = &values[first * kDepth];
      const double product = std::inner_product(filter, filter + kDepth, &values[second * kDepth], 0.0);
      EXPECT(std::abs(product - (first == second ? 2 : 0)) < 1e-4);
    }
    const float* const vectors = &values[kChannels * kDepth + first];
    EXPECT(vectors[0] == 0 && vectors[kChannels] == 1 && vectors[2 * kChannels] == 0);
  }
});

const Register deep("grids: many residual blocks start by changing the outputs' size little", [] {
  for (const bool norm : {false, true}) {
    std::vector<GridLayerSpec> stack{ConvSpec{4, 16, 3, 1, 1, Activation::relu, norm}};
    const double shallow = Fresh(stack).rootMeanSquare();
    const ResidualSpec block{{{16, 16, 3, 1, 1, Activation::relu, norm}, {16, 16, 3, 1, 1, {}, norm}},
                             Activation::relu};
    stack.insert(stack.end(), 31, block);
    const double ratio = Fresh(stack).rootMeanSquare() / shallow;
    EXPECT(ratio > 0.7 && ratio < 2);
  }
});

const Register widening("grids: a store takes a byte for each number, and keeps its rows if it cannot widen", [] {
  constexpr size_t kRows = 100, kSize = 144;
  cpu::CpuBackend backend({&cpu::kernelsFor(""), 1, 3 * kRows * kSize});
  ObservationStore store(backend, kSize, {&kBoard, 1}, kRows);
  store.write(0, std::vector<float>(kRows * kSize, 255));
  EXPECT(backend.allocatedBytes() == kRows * kSize);
  bool refused = false;
  try {
    store.write(0, std::vector<float>(kSize, 0.5f));
  } catch (const OutOfMemory&) {
    refused = true;
  }
  EXPECT(refused);
  EXPECT(download(backend, store.grid(0).source.bytes, kRows * kSize) == std::vector<uint8_t>(kRows * kSize, 255));
});

const Register faults("checks: the cases notice faulty kernels of grids", [] {
  using namespace cpu;
  static const Kernels& sound = kernelsFor("");
  const auto expectNoticed = [](auto Kernels::* kernel, auto fault) {
    Kernels faulty = sound;
    faulty.*kernel = fault;
    std::vector<checks::Case> cases;
    checks::addGridCases(cases);
    EXPECT(std::any_of(cases.begin(), cases.end(), [&](const checks::Case& entry) {
      CpuBackend backend({&faulty});
      return entry.use == checks::Use::selfTest && !(entry.prepare(backend)->check() <= entry.tolerance);
    }));
  };
  expectNoticed(&Kernels::gatherGrid, [](const GatherGrid& op, float* room) {
    GatherGrid unclipped = op;
    unclipped.grids.scaling.limit = INFINITY;
    sound.gatherGrid(unclipped, room);
  });
  expectNoticed(&Kernels::widenRanges, [](const AddRanges& op, int first, int end, float* least, float* greatest) {
    AddRanges all = op;
    all.skipped = nullptr;
    sound.widenRanges(all, first, end, least, greatest);
  });
  expectNoticed(&Kernels::conv, [](const Conv& op, const ConvPlan& plan, int first, int rows) {
    ConvPlan shifted = plan;
    if (op.padding > 1) shifted.interior -= plan.xStep;
    sound.conv(op, shifted, first, rows);
  });
  expectNoticed(&Kernels::transposeConv, [](const TransposeConv& op, int tap) { sound.transposeConv(op, tap % 8); });
  expectNoticed(&Kernels::convGradient, [](const ConvGradient& op, const ConvPlan& plan, int first, int rows) {
    ConvGradient unskipped = op;
    unskipped.addend = nullptr;
    sound.convGradient(unskipped, plan, first, rows);
  });
  expectNoticed(&Kernels::addResidual, [](const AddResidual& op) {
    sound.addResidual({op.rows, op.width, Activation::relu, op.inputs, op.branch, op.outputs});
  });
});

}  // namespace
}  // namespace whorl::tests
