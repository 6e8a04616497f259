#pragma once

#include <variant>

#include "ops/dense.h"
#include "ops/grid.h"
#include "ops/mlp.h"
#include "ops/ppo.h"
#include "ops/recurrent.h"
#include "ops/rewards.h"
#include "ops/rollout.h"
#include "ops/tokens.h"
#include "ops/transformer.h"

// Every operation that a Backend runs. Each is plain data that a device kernel can take by
// value, and every pointer is an address in the backend's memory. Whatever changes from one update
// to the next is read through a pointer, so a backend may record an update once and replay it.
//
// An `errorFlag` is optional. It is set to 1 when the operation meets bad input, whose outputs are then
// undefined, and is otherwise left alone.
namespace whorl {

template <class... Ops>
using OneOf = std::variant<const Ops*...>;

// A backend that lacks a kernel for one of these does not compile, unless the operation has a `kCpuOnly`, which
// names it in the refusal.
using Operation =
    OneOf<MlpForward, MlpGradient<PpoLoss>,                                                // mlp.h
          DenseForward, DenseGradient, ActivationGradient, LayerNorm, LayerNormGradient,   // dense.h
          CellForward, TransposeWeights, CellGradient,                                     // recurrent.h
          Act, Simulate, StepEnvs, TrackEpisodes, Gae,                                     // rollout.h
          AddMoments, CenterRewards, ScaleRewards,                                         // normalization.h, rewards.h
          GatherGrid, AddRanges, Conv, TransposeConv, ConvGradient, AddResidual,           // grid.h
          ShuffleMinibatches, PpoTail, AddGradients, SumShards, GradientNorm, AdamStep,    // ppo.h, optimizer.h
          TokenEntropy, TopK,                                                              // tokens.h
          StoreRows, Embed, Project, Gemm,                                                 // gemm.h
          RmsNorm, RmsNormGradient, Rope, Glu, GluGradient, ScaleRows, CopyRows, SumRows,  // transformer.h
          Attend, AttendGradient, ScoreLogits, SampleLogits>;                              // attention.h, logits.h

}  // namespace whorl
