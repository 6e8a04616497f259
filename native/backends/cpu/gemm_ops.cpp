#include <chrono>

#include "backends/cpu/cpu_backend.h"

namespace whorl::cpu {
namespace {

// Of a matrix that is not quantised. The layout is described in dots.h.
template <class Element, class ElementAt>
void storeRow(const StoreRows& op, int row, const ElementAt& elementAt) {
  constexpr size_t kPerWord = 4 / sizeof(Element);
  const int output = op.outputs.place(op.first + row);
  auto* const column =
      reinterpret_cast<Element*>(squareAt(op.matrix, output / kStripWidth, 0)) + output % kStripWidth * kPerWord;
  size_t source = static_cast<size_t>(row) * op.inputs.unpadded();
  for (int group = 0; group < op.inputs.count; ++group) {
    Element* const target = column + static_cast<size_t>(group) * op.inputs.groupWidth() * kStripWidth;
    for (size_t index = 0, size = op.inputs.size; index < size; ++index)
      target[index / kPerWord * kPerWord * kStripWidth + index % kPerWord] = elementAt(source++);
  }
}

void storeRow(const StoreRows& op, int row) {
  const std::byte* const rows = op.rows;
  if (op.matrix.precision != op.precision)
    return storeRow<uint16_t>(op, row, [&](size_t at) { return toBf16(numberAt(rows, op.precision, at)); });
  if (op.precision == Precision::f32)
    return storeRow<uint32_t>(op, row, [=](size_t at) { return reinterpret_cast<const uint32_t*>(rows)[at]; });
  storeRow<uint16_t>(op, row, [=](size_t at) { return reinterpret_cast<const uint16_t*>(rows)[at]; });
}

// The unpadded indices that lie in one strip of a padded dimension.
struct StripContents {
  StripContents(Padding shape, int strip) {
    const int group = strip * kStripWidth / shape.groupWidth(), within = strip * kStripWidth % shape.groupWidth();
    first = group * shape.size + within;
    count = std::min(kStripWidth, shape.size - within);
  }

  int first;
  int count;
};

void quantizeSquare(const Kernels& kernels, const StoreRows& op, int strip, int inputStrip) {
  const StripContents outputs(op.outputs, strip), inputs(op.inputs, inputStrip);
  alignas(64) float weights[kStripWidth][kStripWidth] = {};
  uint32_t given = 0;
  for (int column = 0; column < outputs.count; ++column) {
    const int row = outputs.first + column - op.first;
    if (row < 0 || row >= op.count) continue;
    given |= 1u << column;
    const size_t source = static_cast<size_t>(row) * op.inputs.unpadded() + inputs.first;
    for (int input = 0; input < inputs.count; ++input)
      weights[input][column] = numberAt(op.rows, op.precision, source + input);
  }
  kernels.quantizeSquare(weights[0], given, op.matrix.precision, squareAt(op.matrix, strip, inputStrip * kStripWidth));
}

// By how much bf16 instructions speed a product up. Some processors have them, and run them slower than float32's.
double bf16Speedup(const Kernels& kernels) {
  constexpr int kRows = 96, kWidth = 192, kTurns = 16;
  CpuBackend backend({&kernels});
  Matrix matrix{nullptr, Precision::bf16, kWidth, kWidth};
  const Buffer<std::byte> weights(backend, matrix.bytes());
  const Buffer<float> from(backend, kRows * kWidth), to(backend, kRows * kWidth);
  matrix.data = weights.address();
  const auto seconds = [&](Precision arithmetic) {
    const auto start = std::chrono::steady_clock::now();
    backend.enqueue(Project{.matrix = matrix,
                            .rows = kRows,
                            .from = {from.address(), kWidth},
                            .to = {to.address(), kWidth},
                            .arithmetic = arithmetic});
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  // The best of many short turns, which other work on the machine hardly changes.
  double wide = INFINITY, narrow = INFINITY;
  for (int turn = 0; turn < kTurns; ++turn) {
    wide = std::min(wide, seconds(Precision::f32));
    narrow = std::min(narrow, seconds(Precision::bf16));
  }
  return wide / narrow;
}

}  // namespace

// The speed-ups of known processors are at most 1 or near 2 and more, so the answer is the same at every start.
bool CpuBackend::prefersBf16() { return kernels_.dots.bf16 && bf16Speedup(kernels_) > 1.25; }

void CpuBackend::enqueue(const StoreRows& op) {
  if (!isQuantized(op.matrix.precision)) {
    return forEachRow(op.count, 32.0 * op.inputs.unpadded(), [&](int first, int end) {
      for (int row = first; row < end; ++row) storeRow(op, row);
    });
  }
  if (op.count == 0) return;
  const int firstStrip = op.outputs.place(op.first) / kStripWidth, across = op.matrix.inputs / kStripWidth;
  const int strips = op.outputs.place(op.first + op.count - 1) / kStripWidth + 1 - firstStrip;
  forEachRow(strips * across, 128.0 * kSquareWeights, [&](int first, int end) {
    for (int square = first; square < end; ++square)
      quantizeSquare(kernels_, op, firstStrip + square / across, square % across);
  });
}

void CpuBackend::enqueue(const Embed& op) {
  forEachRow(op.rows, 256.0 * op.table.inputs, [&](int first, int end) {
    for (size_t row = first; row < static_cast<size_t>(end); ++row)
      kernels_.embed(op.table, op.tokens[row], op.outputs + row * op.table.inputs);
  });
}

RoundedRows CpuBackend::roundRows(const Project& op) {
  const DotKernels& dots = kernels_.dots;
  const bool toBf16 = op.rounding() == Precision::bf16;
  const DotKernel kernel = toBf16 ? dots.bf16 : op.matrix.precision == Precision::int8 ? dots.int8 : dots.int4;
  const int rowWords = !kernel ? op.depth() : toBf16 ? kBf16RowWords : kInt8RowWords;
  const size_t rows = kernel ? static_cast<size_t>(op.rows) * divideUp(op.depth(), kDotStretch) + kSpareRows : op.rows;
  const RoundedRows rounded{kernel, reserve(roundedRows_, rows * rowWords), op.rows, rowWords};
  if (op.sameRows && lastProject_ == std::pair(op.matrix.precision, op.rounding())) return rounded;
  forEachRow(op.rows, 32.0 * op.depth(), [&](int first, int end) { kernels_.roundRows(op, rounded, first, end); });
  return rounded;
}

// A task is a block of the outputs: tall, so that widening or transposing the weights costs little, and a few strips
// wide, so that its rows are used again while they are in cache.
void CpuBackend::enqueue(const Project& given) {
  if (given.rows == 0) return;
  Project op = given;
  const RoundedRows rounded = op.rounding() == Precision::f32 ? RoundedRows{} : roundRows(op);
  lastProject_ = {op.matrix.precision, op.rounding()};
  if (rounded.words && !rounded.kernel) op.from = {rounded.words, static_cast<size_t>(rounded.rowWords)};

  constexpr int kMostStrips = 6;
  const int strips = op.columns() / kStripWidth, down = divideUp(op.rows, rounded.kernel ? 384 : 192);
  // A weight takes as long to fetch as several multiply-adds.
  const int wanted = taskCount(strips * down, (op.rows + 4.0) * op.matrix.inputs * op.matrix.outputs);
  const int across =
      std::min(strips, std::max(divideUp(wanted, down), op.rows > 32 ? divideUp(strips, kMostStrips) : 1));
  const auto edge = [](int size, int part, int parts) { return static_cast<int>(int64_t{size} * part / parts); };
  for (int lane = 0; op.transposed && rounded.kernel && lane < std::min(down * across, pool_.threads()); ++lane)
    reserve(laneMemory_[lane], kDotStretch * kHalfStrip);
  pool_.run(down * across, [&](int task, int lane) {
    if (interrupted()) return;
    const int row = task / across, column = task % across;
    const Block block{edge(op.rows, row, down), edge(op.rows, row + 1, down), edge(strips, column, across),
                      edge(strips, column + 1, across)};
    rounded.kernel ? kernels_.projectRounded(op, rounded, block, laneMemory_[lane].address())
                   : kernels_.project(op, block);
  });
}

void CpuBackend::enqueue(const Gemm& given) {
  Gemm op = given;
  if (op.bTransposed) {
    float* const b = reserve(transposed_, static_cast<size_t>(op.depth) * op.columns);
    for (size_t column = 0; column < static_cast<size_t>(op.columns); ++column) {
      for (size_t k = 0; k < static_cast<size_t>(op.depth); ++k)
        b[k * op.columns + column] = op.b[column * op.depth + k];
    }
    op.b = b;
  }
  constexpr int kRowsTogether = 12;
  const int bands = divideUp(op.rows, kRowsTogether), panels = op.columns / kPanelWidth;
  const bool byRows = op.rows >= 4 * kRowsTogether || panels == 1;
  const int units = byRows ? bands : panels;
  forEachPart(units, taskCount(units, 1.0 * op.rows * op.columns * op.depth), [&](int first, int end, int) {
    if (!byRows) return kernels_.gemmPart(op, 0, op.rows, first * kPanelWidth, end * kPanelWidth);
    // A few rows at a time stay in cache for all the columns.
    const int together = op.aTransposed ? end - first : 1;
    for (int band = first; band < end; band += together) {
      kernels_.gemmPart(op, band * kRowsTogether, std::min((band + together) * kRowsTogether, op.rows), 0, op.columns);
    }
  });
}

}  // namespace whorl::cpu
