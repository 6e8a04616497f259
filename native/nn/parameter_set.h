#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ops/buffer.h"

namespace whorl {

// Where each index along one side of a tensor lies. Indices come in groups, such as panels or heads, and
// may first come in blocks that are grouped separately, such as a cell's gates.
struct Axis {
  int size = 1;
  int64_t stride = 1;
  int groupSize = size;
  int64_t groupStride = 0;
  int blockSize = size;
  int64_t blockStride = 0;

  int64_t offset(int index) const {
    const int inBlock = index % blockSize;
    return index / blockSize * blockStride + inBlock / groupSize * groupStride + inBlock % groupSize * stride;
  }
};

// A named slice of a ParameterSet, which lies as its kernels want it, with padding that is zero.
struct Tensor {
  std::string name;
  int64_t offset;
  Axis rows;
  Axis columns;

  int64_t at(int row, int column) const { return offset + rows.offset(row) + columns.offset(column); }
};

// A model's parameters as named slices of one buffer, and their gradient, which lies the same way. So an optimizer
// step, clipping or a copy to a target network is one operation, whatever the model.
//
// Outside the backend, as in checkpoints, parameters are "dense": each tensor in order, row by row, without padding.
class ParameterSet {
 public:
  explicit ParameterSet(Backend& backend) : backend_(backend) {}

  // Only before allocate(). The tensor takes whole panels, and its offset is returned.
  int64_t add(std::string name, Axis rows, Axis columns, int64_t paddedSize);
  int64_t addVector(std::string name, int size) { return add(std::move(name), {1}, {size}, size); }
  // Both start at zero. A model that is never trained needs no gradient.
  void allocate() { values_ = Buffer<float>(backend_, size_); }
  void allocateGradient() { gradient_ = Buffer<float>(backend_, size_); }

  const Tensor& tensor(std::string_view name) const;
  int64_t size() const { return size_; }
  Buffer<float>& values() { return values_; }
  const Buffer<float>& values() const { return values_; }
  Buffer<float>& gradient() { return gradient_; }
  const Buffer<float>& gradient() const { return gradient_; }

  size_t denseSize() const { return denseSize_; }
  // These convert anything that has a number for each parameter.
  std::vector<float> toDense(std::span<const float> laidOut) const;
  std::vector<float> fromDense(std::span<const float> dense) const;

 private:
  template <class Visit>
  void forEachDense(const Visit& visit) const;

  Backend& backend_;
  std::vector<Tensor> tensors_;
  int64_t size_ = 0;
  size_t denseSize_ = 0;
  Buffer<float> values_, gradient_;
};

}  // namespace whorl
