#include <algorithm>
#include <utility>

#include "backends/cpu/cpu_backend.h"

// The passes through a network take one thread, since a batch is shared out before it comes here.
namespace whorl::cpu {
namespace {

// As taskCount() counts work, what it costs to move a number.
constexpr double kWorkPerCopy = 8;

// All but its tables and its memory.
ConvPlan geometryOf(const Conv& op) {
  // Rows go together until they have enough cells that a ragged last tile costs little.
  constexpr int kLeastCells = 192, kMostStagedFloats = 1 << 15;
  const GridShape& shape = op.inputs.shape;
  const int height = shape.height + 2 * op.padding, width = shape.width + 2 * op.padding;
  ConvPlan plan{};
  plan.xStep = shape.cellStride ? shape.cellStride : 1;
  plan.yStep = width * plan.xStep;
  plan.channelStep = shape.cellStride ? 1 : height * width;
  plan.interior = op.padding * (plan.yStep + plan.xStep);
  plan.size = padded(GridShape{shape.channels, height, width, shape.cellStride}.size());
  plan.rows =
      std::max(1, std::min({op.rows, divideUp(kLeastCells, op.outputShape().cells()), kMostStagedFloats / plan.size}));
  return plan;
}

size_t offsetCount(const Conv& op, const ConvPlan& plan) {
  const size_t cells = plan.rows * op.outputShape().cells(), depth = op.depth(), columns = padded(op.channels);
  return 3 * (cells + depth + columns + kMostConvTileRows);
}

void writeOffsets(const Conv& op, bool gradient, ConvPlan& plan, int32_t* next) {
  const GridShape &inputs = op.inputs.shape, outputs = op.outputShape();
  const int cells = plan.rows * outputs.cells(), panels = outputs.cellStride / kPanelWidth;
  const auto multiples = [&](int count, int step) {
    for (int index = 0; index < count; ++index) next[index] = index * step;
    return std::exchange(next, next + count);
  };
  const auto taps = [&](int channelsApart) {
    int32_t* const first = next;
    for (int y = 0; y < op.kernel; ++y) {
      for (int x = 0; x < op.kernel; ++x) {
        for (int channel = 0; channel < inputs.channels; channel += channelsApart)
          *next++ = y * plan.yStep + x * plan.xStep + channel * plan.channelStep;
      }
    }
    return first;
  };

  plan.cells = next;
  for (int row = 0; row < plan.rows; ++row) {
    for (int y = 0; y < outputs.height; ++y) {
      const int start = row * plan.size + y * op.stride * plan.yStep, step = op.stride * plan.xStep;
      for (int x = 0; x < outputs.width; ++x) *next++ = start + x * step;
    }
  }
  multiples(kMostConvTileRows, 0);
  plan.taps = taps(1);
  multiples(kMostConvTileRows, 0);
  if (!gradient) {
    plan.outputCells = multiples(cells, outputs.cellStride);
    plan.panels = multiples(panels, kPanelWidth);
    return;
  }
  plan.panels = multiples(std::max(cells + kMostConvTileRows, op.depth()), kPanelWidth);
  plan.weightPanels = multiples(panels, op.depth() * kPanelWidth);
  plan.tapPanels = taps(kPanelWidth);
  plan.deltaChannels = next;
  for (int channel = 0; channel < op.channels; ++channel) {
    *next++ = channel / kPanelWidth * cells * kPanelWidth + channel % kPanelWidth;
  }
}

}  // namespace

void CpuBackend::enqueue(const GatherGrid& op) {
  kernels_.gatherGrid(op, reserve(laneMemory_[0], op.grids.shape.size()));
}

// Each task finds the range of each of the grid's numbers, which takes whole vectors however the channels lie.
void CpuBackend::enqueue(const AddRanges& op) {
  const GridShape& shape = op.grids.shape;
  const size_t size = padded(shape.size());
  const int tasks = op.rows == 0 ? 0 : std::min(taskCount(op.rows, kWorkPerCopy * op.rows * size), pool_.threads());
  reserveLanes(tasks, 2 * size);
  pool_.run(tasks, [&](int task, int) {
    float *const least = laneMemory_[task].address(), *const greatest = least + size;
    std::fill_n(least, size, INFINITY);
    std::fill_n(greatest, size, -INFINITY);
    const auto start = [&](int64_t index) { return static_cast<int>(op.rows * index / tasks); };
    for (int row = start(task), end = start(task + 1); row < end && !interrupted(); row += kRangeRows) {
      kernels_.widenRanges(op, row, std::min(row + kRangeRows, end), least, greatest);
    }
  });
  for (int channel = 0; channel < shape.channels; ++channel) {
    float &low = op.ranges[2 * channel], &high = op.ranges[2 * channel + 1];
    float least = low <= high ? low : INFINITY, greatest = low <= high ? high : -INFINITY;
    for (int task = 0; task < tasks; ++task) {
      const float* const found = laneMemory_[task].address();
      for (int cell = 0; cell < shape.cells(); ++cell) {
        const int index = shape.cellStride ? cell * shape.cellStride + channel : channel * shape.cells() + cell;
        least = std::min(least, found[index]);
        greatest = std::max(greatest, found[size + index]);
      }
    }
    // Adding zero turns -0 into 0, or else the result would depend on which came first.
    if (least <= greatest) low = least + 0.f, high = greatest + 0.f;
    scaleChannel(channel, shape.channels, low, high, op.shift, op.scale);
  }
}

ConvPlan CpuBackend::planConv(const Conv& op, Pass pass) {
  const bool gradient = pass == Pass::backward;
  ConvPlan plan = geometryOf(op);
  writeOffsets(op, gradient, plan, reserve(convOffsets_, offsetCount(op, plan)));
  // Kernels run on past the ends by up to a vector, or a tile.
  const size_t staged = plan.rows * plan.size + kPanelWidth;
  const size_t scaled = op.padding > 0 ? padded(op.inputs.shape.size()) + kPanelWidth : 0;
  const size_t deltas = plan.rows * op.outputShape().size() + kMostConvTileRows * kPanelWidth;
  plan.inputs = reserve(laneMemory_[0], staged + scaled + (gradient ? deltas + staged : 0));
  plan.scaled = plan.inputs + staged;
  if (gradient) plan.deltas = plan.scaled + scaled, plan.inputGradients = plan.deltas + deltas;
  if (op.padding > 0) std::fill_n(plan.inputs, staged, 0.f);
  return plan;
}

void CpuBackend::enqueue(const Conv& op) {
  const ConvPlan plan = planConv(op, Pass::forward);
  for (int row = 0; row < op.rows && !interrupted(); row += plan.rows) {
    kernels_.conv(op, plan, row, std::min(plan.rows, op.rows - row));
  }
}

void CpuBackend::enqueue(const TransposeConv& op) {
  const int taps = op.kernel * op.kernel;
  forEachRow(taps, kWorkPerCopy * op.size() / taps, [&](int first, int end) {
    for (int tap = first; tap < end; ++tap) kernels_.transposeConv(op, tap);
  });
}

void CpuBackend::enqueue(const ConvGradient& op) {
  const ConvPlan plan = planConv(op.conv, Pass::backward);
  for (int row = 0; row < op.conv.rows && !interrupted(); row += plan.rows) {
    kernels_.convGradient(op, plan, row, std::min(plan.rows, op.conv.rows - row));
  }
}

void CpuBackend::enqueue(const AddResidual& op) { kernels_.addResidual(op); }

}  // namespace whorl::cpu
