#pragma once

#include <span>
#include <vector>

#include "nn/layers.h"
#include "ops/buffer.h"

namespace whorl {

// The numbers of an observation that lie in no grid.
int featureCount(int observationSize, std::span<const GridSpec> grids);

// Rows of observations. Features are kept as float32, and each grid as bytes until it is given any other value.
class ObservationStore {
 public:
  ObservationStore(Backend& backend, int observationSize, std::span<const GridSpec> grids, size_t rows);

  // Whole observations, from the host. A grid that must be widened is allocated anew, which may throw OutOfMemory.
  void write(size_t firstRow, std::span<const float> observations);

  size_t rows() const { return rows_; }
  // [row][feature], which is the whole of each observation if there are no grids.
  Buffer<float>& features() { return features_; }
  const Buffer<float>& features() const { return features_; }
  // Unscaled, from that row on. It holds until the next write().
  GridRows grid(size_t index, size_t firstRow = 0) const;

 private:
  struct Grid {
    GridSpec spec;
    Buffer<uint8_t> bytes;
    Buffer<float> floats = {};  // takes the place of the bytes
  };

  void writeFeatures(size_t firstRow, size_t rows, const float* observations);
  void writeGrid(Grid& grid, size_t firstRow, size_t rows, const float* observations);
  void widen(Grid& grid);

  Backend* backend_;
  size_t observationSize_;
  size_t featureCount_;
  size_t rows_;
  size_t rowsWritten_ = 0;  // the end of the furthest write
  Buffer<float> features_;
  std::vector<Grid> grids_;
  std::vector<uint8_t> hostBytes_;
  std::vector<float> hostFeatures_;
};

// Scales each channel to lie from 0 to 1: by its grid's bounds, or by the least and the greatest value that it has had.
class GridScaling {
 public:
  GridScaling(Backend& backend, std::span<const GridSpec> grids, bool tracksRanges);

  // Takes in the store's first rows, but for any flagged in `skipped`. It does nothing unless it tracks ranges.
  void add(const ObservationStore& observations, int rows, const uint8_t* skipped);
  // Brings the scaling in line with ranges that were written from outside.
  void refresh();

  ChannelScaling of(size_t grid) const;
  // [channel of all the grids][least, greatest], with [1, 0] for one not yet seen. Empty unless it tracks them.
  Buffer<float>& ranges() { return ranges_; }

 private:
  void addGrid(size_t grid, int rows, const GridRows& grids, const uint8_t* skipped);
  size_t firstEntry(size_t grid) const { return firstChannels_[grid] + grid * kPanelWidth; }

  Backend& backend_;
  std::vector<int> firstChannels_;  // of each grid, and then the number of channels
  Buffer<float> ranges_, shift_, scale_;
};

}  // namespace whorl
