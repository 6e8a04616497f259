#pragma once

#include <cfloat>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "backends/cpu/dots.h"
#include "ops/operations.h"

// The single-threaded, vectorised pieces that the CPU backend shares out to its threads. They are
// written once, in simd/, and compiled for each instruction set.
namespace whorl::cpu {

// Rows that pass through a network together: their activations stay in the first two cache levels.
constexpr int kChunkRows = 64;

struct Chunk {
  const float* inputs;
  const int32_t* order;  // which rows of `inputs`; null for the first `rows`
  int rows;
  InputScaling scaling;
};

// One thread's memory for passing a chunk through one network.
struct Activations {
  float* layers[limits::kHiddenLayers + 1];  // the inputs, then each hidden layer; [row][stride]
  int strides[limits::kHiddenLayers + 1];
  float* outputs;                            // [output][kChunkRows], so that losses vectorise over rows
  float* spare;                              // as large as `outputs`
  float* transposed[limits::kHiddenLayers];  // the weights of each hidden layer that a gradient passes through
};

// Some rows of a batch, whose outputs a loss replaces by its gradient.
struct LossChunk {
  int firstRow;
  int rows;
  float* outputs;   // [output][kChunkRows]
  float* spare;     // as large
  float* gradient;  // of the loss's own parameters, to add to
};

// A dense layer's products go through strips of so many columns, and its weights' gradient through so many rows at
// once.
constexpr int kDenseStrip = 64;
constexpr int kDenseRows = 256;

constexpr int kRangeRows = 8;
constexpr int kMostConvTileRows = 9;

// How a convolution takes a group of rows. Each one's inputs are copied, scaled, into a border of zeros.
struct ConvPlan {
  int rows;
  int size;  // of one row's inputs in their border
  int xStep, yStep, channelStep;
  int interior;  // where the first input lies

  // Tables of offsets.
  const int32_t *cells, *taps;  // among the inputs: of each output cell's patch, and within a patch
  const int32_t* panels;        // multiples of kPanelWidth
  const int32_t* outputCells;
  const int32_t* weightPanels;
  const int32_t* tapPanels;  // every kPanelWidth-th of each cell's taps
  const int32_t* deltaChannels;

  float* inputs;
  float* scaled;          // one row's inputs, on their way there
  float* deltas;          // the gradients by the sums, in panels
  float* inputGradients;  // lie as `inputs` do
};

// Fewer than this do not fill the widest vector.
constexpr int kFewEnvs = 16;

// Some of the kSpan scores from `first` on, with a bit for each.
struct Contenders {
  static constexpr int kSpan = 32;

  int first;
  uint32_t bits;
};

struct RowEntropy {
  double entropy;
  double largest;   // logit
  double logTotal;  // of exp((logit - largest) / temperature)
};

// Part of a Project's outputs.
struct Block {
  int firstRow, endRow;
  int firstStrip, endStrip;
};

// Attention takes its softmax over tiles of this many positions, and copies heads into panels of this many columns.
constexpr int kKeyTile = 1024;
constexpr int kHeadPanel = 64;
constexpr int kMostPathsPerBlock = 16;

// One query's, over the tiles so far.
struct RunningSoftmax {
  float largest = -FLT_MAX;
  float total = 0;
  float earlierShare = 0;  // of the total, that the tiles before the last one have
};

// One thread's memory for a QueryBlock. Each array has a row for each query.
struct BlockMemory {
  float *queries, *outputGradients, *sums;  // in panels
  RunningSoftmax* softmaxes;
  float *weights, *scoreGradients;
  size_t stride;  // of those two
};

// Neighbouring rows, of one path or each of its own, with the heads that share one head of keys.
struct QueryBlock {
  int firstRow;
  int rows;
  int kvHead;
  // Between them they see positions [firstKey, endKey), and their paths agree below `sharedKeys`.
  int firstKey, sharedKeys, endKey;
  BlockMemory memory;
};

// The gradients by one head's keys and values, with a row for each slot.
struct KeySums {
  Strided<float> keys, values;
};

struct Kernels {
  const char* isa;

  bool (*allFinite)(const float* values, size_t count);
  // A row's outputs are the same bits whatever rows it is batched with.
  void (*forward)(const MlpLayout&, const float* parameters, const Chunk&, const Activations&);
  void (*transposeWeights)(const MlpLayout&, const float* parameters, const Activations&);
  // Takes the loss's gradient in `outputs`, consumes the activations, and sets or adds to `gradient`.
  void (*backward)(const MlpLayout&, const float* parameters, int rows, const Activations&, bool add, float* gradient);
  // After `backward`, of a network that follows a module.
  void (*inputGradients)(const MlpLayout&, const float* parameters, int rows, const Activations&, float* target);

  void (*denseForward)(const DenseForward&);
  // Needs room for kDenseStrip columns of kDenseRows rows, or of as many rows as there are outputs if those are more.
  void (*denseGradient)(const DenseGradient&, float* room);
  void (*activationGradient)(const ActivationGradient&);
  void (*layerNorm)(const LayerNorm&);
  void (*layerNormGradient)(const LayerNormGradient&);

  // One block of steps. Forward, each begins at a multiple of blockSteps(); backward, the last comes first.
  void (*cellForward)(const CellForward&, int firstStep, int endStep);
  void (*cellBackward)(const CellGradient&, int firstStep, int endStep);
  void (*transposePanels)(const TransposeWeights&, int firstInput, int endInput);

  void (*policyLoss)(const PpoLoss&, const LossChunk&, LossTerms& sums);
  void (*valueLoss)(const PpoLoss&, const LossChunk&, LossTerms& sums);

  // It needs room for one grid.
  void (*gatherGrid)(const GatherGrid&, float* room);
  // For up to kRangeRows rows. The arrays have a number for each of the grid's.
  void (*widenRanges)(const AddRanges&, int firstRow, int endRow, float* least, float* greatest);
  void (*conv)(const Conv&, const ConvPlan&, int firstRow, int rows);
  void (*transposeConv)(const TransposeConv&, int tap);
  void (*convGradient)(const ConvGradient&, const ConvPlan&, int firstRow, int rows);
  void (*addResidual)(const AddResidual&);

  // Adds `count` arrays, `stride` apart, to `total` over [begin, end); returns its sum of squares.
  double (*sumGradients)(const float* parts, size_t stride, int count, int begin, int end, float* total);
  void (*adam)(const AdamStep&, const AdamFactors&, int begin, int end);

  // Environments [begin, end), which is all of them if they are few; returns whether every advantage is finite. When
  // `continued`, the advantages of the step after the last are in place.
  bool (*gae)(const Gae&, int begin, int end, bool continued);
  // The first span in [first, end) with eligible scores that are not `<= bar`, and so any that are NaN; or no bits.
  Contenders (*nextContenders)(const TopK&, int first, int end, float bar);
  RowEntropy (*entropy)(const float* logits, int vocab, double temperature);

  // In float32 arithmetic, whatever the operation's rounding.
  void (*project)(const Project&, const Block&);
  void (*roundRows)(const Project&, const RoundedRows&, int firstRow, int endRow);
  // A transposed product needs room for a stretch of a strip in bf16.
  void (*projectRounded)(const Project&, const RoundedRows&, const Block&, float* room);
  // From [input][output], which it overwrites, for the outputs whose bits are set.
  void (*quantizeSquare)(float* weights, uint32_t outputs, Precision, std::byte* square);
  void (*embed)(const Matrix& table, int token, float* target);
  void (*gemmPart)(const Gemm&, int firstRow, int endRow, int firstColumn, int endColumn);
  // Meanwhile it fetches what the next block begins with.
  void (*attend)(const Attend&, const QueryBlock&, const QueryBlock& next);
  // For a block of one path. The first leaves in its memory what the second needs to add to those positions' sums.
  void (*attendQueryGradient)(const AttendGradient&, const QueryBlock&, const QueryBlock& next);
  void (*attendKeyGradient)(const Attend&, const QueryBlock&, int firstKey, int endKey, const KeySums&);
  void (*rmsNorm)(const RmsNorm&, size_t firstRow, size_t endRow);
  void (*rmsNormGradient)(const RmsNormGradient&, size_t firstRow, size_t endRow);
  void (*copyRows)(const CopyRows&, size_t firstRow, size_t endRow);
  void (*rope)(const Rope&, size_t firstRow, size_t endRow);
  void (*glu)(const Glu&, size_t firstRow, size_t endRow);
  void (*gluGradient)(const Glu&, size_t firstRow, size_t endRow);
  void (*toProbabilities)(float* logits, int vocab, double temperature, const RowEntropy&, float factor);

  // Loops that do nothing but saturate the processor or the memory, to measure their ceilings.
  double (*saturateFma)(int64_t rounds);  // returns the floating-point operations done
  void (*streamGae)(const Gae&);          // moves the same bytes as `gae`
  float (*streamRead)(const float* values, size_t count);

  DotKernels dots = {};
};

// Those that this processor can run, fastest first.
std::vector<const Kernels*> supportedKernels();

// The named instruction set's; the fastest for an empty name.
const Kernels& kernelsFor(const std::string& isa);

}  // namespace whorl::cpu
