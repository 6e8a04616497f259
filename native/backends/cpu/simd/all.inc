// Every kernel, for the instruction set whose namespace includes this file. That namespace defines
// kIsa, kLanes, kRegisters, the vectors Floats and Ints, and five primitives: fma, squareRoot, widen
// (kLanes bytes to Ints), and atLeast and atMost, which keep a NaN in their second argument.
//
// The build turns contraction off, so sums are fused exactly where the source says fma.

namespace {

// clang-format off
#include "backends/cpu/simd/vector.inc"
#include "backends/cpu/simd/math.inc"
#include "backends/cpu/simd/gemm.inc"
#include "backends/cpu/simd/mlp.inc"
#include "backends/cpu/simd/action_head.inc"
#include "backends/cpu/simd/ppo_loss.inc"
#include "backends/cpu/simd/optimizer.inc"
#include "backends/cpu/simd/gae.inc"
#include "backends/cpu/simd/top_k.inc"
#include "backends/cpu/simd/entropy.inc"
#include "backends/cpu/simd/weights.inc"
#include "backends/cpu/simd/projection.inc"
#include "backends/cpu/simd/rounded_projection.inc"
#include "backends/cpu/simd/attention_products.inc"
#include "backends/cpu/simd/attention_softmax.inc"
#include "backends/cpu/simd/attention.inc"
#include "backends/cpu/simd/rowwise.inc"
#include "backends/cpu/simd/dense.inc"
#include "backends/cpu/simd/layer_norm.inc"
#include "backends/cpu/simd/grid.inc"
#include "backends/cpu/simd/conv.inc"
#include "backends/cpu/simd/recurrent.inc"
#include "backends/cpu/simd/ceilings.inc"
// clang-format on

}  // namespace

extern const Kernels kernels;
const Kernels kernels{
    .isa = kIsa,
    .allFinite = allFinite,
    .forward = forward,
    .transposeWeights = transposeWeights,
    .backward = backward,
    .inputGradients = inputGradients,
    .denseForward = dense::forward,
    .denseGradient = dense::gradient,
    .activationGradient = dense::activationGradient,
    .layerNorm = dense::layerNorm,
    .layerNormGradient = dense::layerNormGradient,
    .cellForward = cell::forward,
    .cellBackward = cell::backward,
    .transposePanels = cell::transposePanels,
    .policyLoss = policyLoss,
    .valueLoss = valueLoss,
    .gatherGrid = gatherGrid,
    .widenRanges = widenRanges,
    .conv = conv,
    .transposeConv = transposeConv,
    .convGradient = convGradient,
    .addResidual = addResidual,
    .sumGradients = sumGradients,
    .adam = adam,
    .gae = gae,
    .nextContenders = nextContenders,
    .entropy = entropy,
    .project = project,
    .roundRows = roundRows,
    .projectRounded = projectRounded,
    .quantizeSquare = quantizeSquare,
    .embed = embed,
    .gemmPart = gemmPart,
    .attend = attention::attend,
    .attendQueryGradient = attention::queryGradient,
    .attendKeyGradient = attention::keyGradient,
    .rmsNorm = rmsNorm,
    .rmsNormGradient = rmsNormGradient,
    .copyRows = copyRows,
    .rope = rope,
    .glu = glu,
    .gluGradient = gluGradient,
    .toProbabilities = toProbabilities,
    .saturateFma = saturateFma,
    .streamGae = streamGae,
    .streamRead = streamRead,
};
