#include "nn/observation_store.h"

#include <algorithm>

namespace whorl {
namespace {

// Returns whether every value was a whole number from 0 to 255. Compilers vectorise it, since it has no branch.
bool narrow(const float* __restrict values, size_t count, uint8_t* __restrict bytes) {
  // Adding 2^23 rounds to a whole number, and leaves it in the low bits.
  constexpr float kRounder = 8388608.f;
  uint32_t stray = 0;
  for (size_t index = 0; index < count; ++index) {
    const float shifted = values[index] + kRounder;
    const uint32_t whole = sameBits<uint32_t>(shifted) ^ sameBits<uint32_t>(kRounder);
    stray |= whole | -static_cast<uint32_t>(shifted - kRounder != values[index]);
    bytes[index] = static_cast<uint8_t>(whole);
  }
  return stray <= UINT8_MAX;
}

}  // namespace

int featureCount(int observationSize, std::span<const GridSpec> grids) {
  for (const GridSpec& grid : grids) observationSize -= grid.size();
  return observationSize;
}

ObservationStore::ObservationStore(Backend& backend, int observationSize, std::span<const GridSpec> grids, size_t rows)
    : backend_(&backend),
      observationSize_(observationSize),
      featureCount_(featureCount(observationSize, grids)),
      rows_(rows),
      features_(backend, rows * featureCount_) {
  for (const GridSpec& grid : grids) grids_.push_back({grid, Buffer<uint8_t>(backend, rows * grid.size())});
}

void ObservationStore::write(size_t firstRow, std::span<const float> observations) {
  if (grids_.empty()) return features_.upload(observations, firstRow * observationSize_);
  // A few rows at a time, so that the copies on the way stay in cache.
  constexpr size_t kStretchFloats = 1 << 14;
  const size_t rows = observations.size() / observationSize_, stretch = divideUp(kStretchFloats, observationSize_);
  for (size_t row = 0; row < rows; row += stretch) {
    const size_t count = std::min(stretch, rows - row);
    const float* const first = observations.data() + row * observationSize_;
    if (featureCount_ > 0) writeFeatures(firstRow + row, count, first);
    for (Grid& grid : grids_) writeGrid(grid, firstRow + row, count, first + grid.spec.start);
    rowsWritten_ = std::max(rowsWritten_, firstRow + row + count);
  }
}

void ObservationStore::writeFeatures(size_t firstRow, size_t rows, const float* observations) {
  hostFeatures_.resize(rows * featureCount_);
  float* target = hostFeatures_.data();
  for (size_t row = 0; row < rows; ++row, observations += observationSize_) {
    int start = 0;
    for (const Grid& grid : grids_) {
      target = std::copy(observations + start, observations + grid.spec.start, target);
      start = grid.spec.start + grid.spec.size();
    }
    target = std::copy(observations + start, observations + observationSize_, target);
  }
  features_.upload(hostFeatures_, firstRow * featureCount_);
}

void ObservationStore::writeGrid(Grid& grid, size_t firstRow, size_t rows, const float* observations) {
  const size_t size = grid.spec.size();
  if (grid.bytes.size() > 0) {
    hostBytes_.resize(rows * size);
    size_t row = 0;
    while (row < rows && narrow(observations + row * observationSize_, size, &hostBytes_[row * size])) ++row;
    if (row == rows) return grid.bytes.upload(hostBytes_, firstRow * size);
    widen(grid);
  }
  for (size_t row = 0; row < rows; ++row) {
    grid.floats.upload({observations + row * observationSize_, size}, (firstRow + row) * size);
  }
}

// On the host, since an interrupted backend may leave an operation undone, and the rows would be lost.
void ObservationStore::widen(Grid& grid) {
  const size_t size = grid.spec.size();
  Buffer<float> floats(*backend_, rows_ * size);
  std::vector<float> values(size);
  for (size_t row = 0; row < rowsWritten_; ++row) {
    grid.bytes.download({hostBytes_.data(), size}, row * size);
    std::copy_n(hostBytes_.data(), size, values.data());
    floats.upload(values, row * size);
  }
  grid.floats = std::move(floats);
  grid.bytes = {};
}

GridRows ObservationStore::grid(size_t index, size_t firstRow) const {
  const auto& [spec, bytes, floats] = grids_[index];
  RowSource source{.stride = static_cast<size_t>(spec.size())};
  if (bytes.size() > 0) source.bytes = bytes.address() + firstRow * source.stride;
  if (floats.size() > 0) source.floats = floats.address() + firstRow * source.stride;
  return {{spec.channels, spec.height, spec.width, spec.channelsLast ? spec.channels : 0}, source};
}

GridScaling::GridScaling(Backend& backend, std::span<const GridSpec> grids, bool tracksRanges)
    : backend_(backend), firstChannels_{0} {
  for (const GridSpec& grid : grids) firstChannels_.push_back(firstChannels_.back() + grid.channels);
  std::vector<float> ranges, shift(firstEntry(grids.size())), scale(shift.size());
  for (size_t index = 0; index < grids.size(); ++index) {
    const GridSpec& grid = grids[index];
    const float low = tracksRanges ? 1 : grid.low, high = tracksRanges ? 0 : grid.high;
    for (int channel = 0; channel < grid.channels; ++channel) {
      scaleChannel(channel, grid.channels, low, high, &shift[firstEntry(index)], &scale[firstEntry(index)]);
      if (tracksRanges) ranges.insert(ranges.end(), {low, high});
    }
  }
  ranges_ = Buffer<float>(backend, ranges);
  shift_ = Buffer<float>(backend, shift);
  scale_ = Buffer<float>(backend, scale);
}

void GridScaling::add(const ObservationStore& observations, int rows, const uint8_t* skipped) {
  for (size_t grid = 0; grid + 1 < firstChannels_.size(); ++grid) addGrid(grid, rows, observations.grid(grid), skipped);
}

void GridScaling::refresh() {
  for (size_t grid = 0; grid + 1 < firstChannels_.size(); ++grid) {
    addGrid(grid, 0, {{firstChannels_[grid + 1] - firstChannels_[grid], 1, 1, 0}, {}}, nullptr);
  }
}

void GridScaling::addGrid(size_t grid, int rows, const GridRows& grids, const uint8_t* skipped) {
  if (ranges_.size() == 0) return;
  backend_.enqueue(AddRanges{.rows = rows,
                             .grids = grids,
                             .skipped = skipped,
                             .ranges = ranges_.address() + 2 * firstChannels_[grid],
                             .shift = shift_.address() + firstEntry(grid),
                             .scale = scale_.address() + firstEntry(grid)});
}

ChannelScaling GridScaling::of(size_t grid) const {
  return {shift_.address() + firstEntry(grid), scale_.address() + firstEntry(grid),
          ranges_.size() > 0 ? kNormalizedLimit : INFINITY};
}

}  // namespace whorl
