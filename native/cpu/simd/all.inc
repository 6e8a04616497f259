// Every kernel, for the instruction set whose namespace includes this file. That namespace defines
// kIsa, kLanes, kRegisters, the vectors Floats and Ints, and five primitives: fma, squareRoot, widen
// (kLanes bytes to Ints), and atLeast and atMost, which keep a NaN in their second argument.
//
// The build turns contraction off, so sums are fused exactly where the source says fma.

namespace {

// clang-format off
#include "cpu/simd/vector.inc"
#include "cpu/simd/math.inc"
#include "cpu/simd/product.inc"
#include "cpu/simd/network.inc"
#include "cpu/simd/ppo_loss.inc"
#include "cpu/simd/optimizer.inc"
#include "cpu/simd/gae.inc"
#include "cpu/simd/entropy.inc"
#include "cpu/simd/projection.inc"
#include "cpu/simd/attention.inc"
#include "cpu/simd/rowwise.inc"
#include "cpu/simd/ceilings.inc"
// clang-format on

}  // namespace

extern const Kernels kernels;
const Kernels kernels{
    .isa = kIsa,
    .allFinite = allFinite,
    .forward = forward,
    .transposeWeights = transposeWeights,
    .backward = backward,
    .policyLoss = policyLoss,
    .valueLoss = valueLoss,
    .sumGradients = sumGradients,
    .adam = adam,
    .gae = gae,
    .entropy = entropy,
    .project = project,
    .embed = embed,
    .multiplyNarrow = multiplyNarrow,
    .attend = attend,
    .attendGradient = attendGradient,
    .rmsNorm = rmsNorm,
    .rmsNormGradient = rmsNormGradient,
    .rotate = rotate,
    .gate = gate,
    .gateGradient = gateGradient,
    .toProbabilities = toProbabilities,
    .saturateFma = saturateFma,
    .streamGae = streamGae,
    .streamRead = streamRead,
};
