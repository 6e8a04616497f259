#pragma once

#include <cstdint>

// docs/reference/errors.md lists these for users.
namespace whorl::limits {

constexpr int kThreads = 256;
constexpr int kHiddenLayers = 8;
constexpr int kLayerWidth = 4096;
constexpr int kObservationSize = 1 << 20;
constexpr int kPolicyOutputs = 1 << 16;
constexpr int kGrids = 1024;
constexpr int kGridLayers = 64;
constexpr int kConvKernel = 64;       // and its stride and padding
constexpr int kConvInputs = 1 << 26;  // of one observation, with their padding, like the next
constexpr int kConvOutputs = 1 << 24;
constexpr int kParameters = 1 << 28;
constexpr int kEnvs = 1 << 20;
constexpr int kRolloutSamples = 1 << 28;
constexpr int kEpochs = 10000;
constexpr int kEvaluationEpisodes = 1000000;
constexpr int kRows = 1 << 30;
constexpr int kVocabulary = 1 << 22;
constexpr int kTransformerWidth = 1 << 17;
constexpr int kTransformerLayers = 1024;
constexpr int kHeadSize = 512;
constexpr int kRank = 1024;
constexpr int kAdapterParameters = 1 << 30;
constexpr int kTokens = 1 << 24;  // in one pass, or one cache
constexpr int kPathSlots = 1 << 28;
constexpr double kTemperature = 1e6;
constexpr int64_t kSafeInteger = (int64_t{1} << 53) - 1;

}  // namespace whorl::limits
