// Reading grids from rows of floats or bytes.

WHORL_INLINE Floats load(const uint8_t* bytes) { return __builtin_convertvector(widen(bytes), Floats); }

template <class T>
WHORL_INLINE void scaleVector(const T* source, Floats shift, Floats scale, Floats limit, float* target) {
  store(target, atMost(limit, atLeast(-limit, (load(source) - shift) * scale)));
}

// Scales `count` numbers, whose channels go round `period` of them. The last vector overlaps the one before it.
template <class T>
WHORL_INLINE void scaleRun(const T* source, int count, const ChannelScaling scaling, int period, float* target) {
  if (count < kLanes) {
    for (int index = 0, channel = 0; index < count; ++index, channel = channel + 1 < period ? channel + 1 : 0) {
      const float scaled = (source[index] - scaling.shift[channel]) * scaling.scale[channel];
      target[index] = clamp(scaled, -scaling.limit, scaling.limit);
    }
    return;
  }
  const Floats limit = splat(scaling.limit);
  const int last = count - kLanes;
  if (period == 1) {
    const Floats shift = splat(*scaling.shift), scale = splat(*scaling.scale);
    for (int index = 0; index < last; index += kLanes) scaleVector(source + index, shift, scale, limit, target + index);
    return scaleVector(source + last, shift, scale, limit, target + last);
  }
  const int advance = kLanes % period;
  for (int index = 0, channel = 0; index < last; index += kLanes) {
    scaleVector(source + index, load(scaling.shift + channel), load(scaling.scale + channel), limit, target + index);
    channel += advance;
    if (channel >= period) channel -= period;
  }
  const int channel = last % period;
  scaleVector(source + last, load(scaling.shift + channel), load(scaling.scale + channel), limit, target + last);
}

template <class T>
WHORL_INLINE void scaleGrid(const GridShape& shape, ChannelScaling scaling, const T* source, float* target) {
  static constexpr float kZero = 0, kOne = 1;
  const bool inPlanes = scaling.shift && shape.cellStride == 0;
  const int runs = inPlanes ? shape.channels : 1, count = inPlanes ? shape.cells() : shape.size();
  const int period = scaling.shift && !inPlanes ? shape.channels : 1;
  if (!scaling.shift) scaling = {&kZero, &kOne};
  for (int run = 0; run < runs; ++run, ++scaling.shift, ++scaling.scale) {
    scaleRun(source + run * count, count, scaling, period, target + run * count);
  }
}

// One row's grid as scaled floats, which lie as its numbers do.
void readGrid(const GridRows& grids, size_t row, float* target) {
  const RowSource& source = grids.source;
  if (source.bytes) return scaleGrid(grids.shape, grids.scaling, source.bytes + source.offsetOf(row), target);
  scaleGrid(grids.shape, grids.scaling, source.floats + source.offsetOf(row), target);
}

// The same, but where it already is, if it needs no change.
WHORL_INLINE const float* findGrid(const GridRows& grids, size_t row, float* room) {
  if (grids.source.floats && !grids.scaling.shift) return grids.source.floats + grids.source.offsetOf(row);
  readGrid(grids, row, room);
  return room;
}

// Shuffled rows begin where the hardware's prefetcher cannot guess.
WHORL_INLINE void prefetchGrid(const GridRows& grids, size_t row) {
  constexpr size_t kMostBytes = 2048, kLine = 64;
  const RowSource& source = grids.source;
  const size_t width = source.bytes ? 1 : sizeof(float), first = source.offsetOf(row) * width;
  const auto* bytes = source.bytes ? source.bytes : reinterpret_cast<const uint8_t*>(source.floats);
  const size_t count = std::min(grids.shape.size() * width + kLine, kMostBytes);
  for (size_t index = 0; index < count; index += kLine) prefetch(bytes, first + index);
}

void gatherGrid(const GatherGrid& op, float* room) {
  const GridShape& shape = op.grids.shape;
  const int cells = shape.cells(), channels = shape.channels;
  const bool inOrder = shape.cellStride == op.cellStride || (cells == 1 && shape.size() == channels) ||
                       (op.cellStride == 1 && shape.cellStride == 0);
  const int cellStep = shape.cellStride ? shape.cellStride : 1, channelStep = shape.cellStride ? 1 : cells;
  for (int row = 0; row < op.rows; ++row) {
    if (op.grids.source.order && row + 1 < op.rows) prefetchGrid(op.grids, row + 1);
    float* const target = op.outputs + row * op.rowStride;
    if (inOrder) {
      readGrid(op.grids, row, target);
      std::fill(target + shape.size(), target + cells * op.cellStride, 0.f);
      continue;
    }
    const float* const grid = findGrid(op.grids, row, room);
    if (op.cellStride > channels) std::fill_n(target, cells * op.cellStride, 0.f);
    const int whole = channelStep == 1 ? channels / kLanes * kLanes : 0;
    for (int channel = 0; channel < whole; channel += kLanes) {
      for (int cell = 0; cell < cells; ++cell)
        store(target + cell * op.cellStride + channel, load(grid + cell * cellStep + channel));
    }
    for (int channel = whole; channel < channels; ++channel) {
      const float* const values = grid + channel * channelStep;
      for (int cell = 0; cell < cells; ++cell) target[cell * op.cellStride + channel] = values[cell * cellStep];
    }
  }
}

template <class T>
WHORL_INLINE void widenRangesBy(const T* source, const size_t* offsets, int rows, int size, float* least,
                                float* greatest) {
  for (int index = 0; size < kLanes && index < size; ++index) {
    for (int row = 0; row < rows; ++row) {
      const float value = source[offsets[row] + index];
      least[index] = std::min(least[index], value);
      greatest[index] = std::max(greatest[index], value);
    }
  }
  for (int next = 0; size >= kLanes && next < size; next += kLanes) {
    const int index = std::min(next, size - kLanes);
    Floats low = load(least + index), high = load(greatest + index);
    for (int row = 0; row < rows; ++row) {
      const Floats values = load(source + offsets[row] + index);
      low = atMost(values, low);
      high = atLeast(values, high);
    }
    store(least + index, low);
    store(greatest + index, high);
  }
}

void widenRanges(const AddRanges& op, int firstRow, int endRow, float* least, float* greatest) {
  const RowSource& source = op.grids.source;
  size_t offsets[kRangeRows];
  int rows = 0;
  for (int row = firstRow; row < endRow; ++row) {
    if (!op.skipped || !op.skipped[row]) offsets[rows++] = source.offsetOf(row);
  }
  if (source.bytes) return widenRangesBy(source.bytes, offsets, rows, op.grids.shape.size(), least, greatest);
  widenRangesBy(source.floats, offsets, rows, op.grids.shape.size(), least, greatest);
}
