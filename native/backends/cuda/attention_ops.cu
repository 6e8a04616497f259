// A block computes one head of one token: its output, or one of its gradients. Each is a weighted sum of
// other tokens' rows, and no two blocks write the same place.
#include <cfloat>

#include "backends/cuda/cuda_backend.h"
#include "backends/cuda/device/quad.cuh"

namespace whorl::cuda {
namespace {

constexpr int kThreads = 64;
constexpr int kColumnsPerThread = limits::kHeadSize / kThreads;

// Keys, values, queries or their gradients, in rows of one head's width.
struct Rows {
  const void* data;
  bool bf16;

  __device__ float at(size_t index) const {
    if (!bf16) return __ldg(static_cast<const float*>(data) + index);
    return sameBits<float>(uint32_t{static_cast<const uint16_t*>(data)[index]} << 16);
  }
  __device__ Quad quadAt(size_t index) const {
    if (!bf16) return readQuad(static_cast<const float*>(data) + index);
    return {{at(index), at(index + 1), at(index + 2), at(index + 3)}};
  }
};

struct Heads {
  const Attend& op;

  __device__ int width() const { return op.heads.groupWidth(); }
  __device__ int share() const { return op.heads.count / op.kvHeads; }
  __device__ float scale() const { return op.scoreScale(); }
  __device__ Rows keys() const { return {op.keys, op.kvPrecision == Precision::bf16}; }
  __device__ Rows values() const { return {op.values, op.kvPrecision == Precision::bf16}; }
  // A query is a row's head, and a key is a slot's.
  __device__ size_t keyOf(int query, int position) const {
    return op.keyRow(op.paths[op.places[query / op.heads.count].path + position], query % op.heads.count / share());
  }

  __device__ float dot(const float* byQuery, size_t query, Rows byKey, size_t key) const {
    float sum = 0;
    for (int index = 0; index < width(); index += kQuad)
      sum = readQuad(byQuery + query * width() + index).dot(byKey.quadAt(key * width() + index), sum);
    return sum;
  }
  __device__ float score(size_t query, size_t key) const { return dot(op.queries, query, keys(), key) * scale(); }
  // The gradient by one weight.
  __device__ float weightGradient(size_t query, size_t key) const { return dot(op.outputs, query, values(), key); }
};

// Over some of a query's keys.
struct Softmax {
  float largest;
  float total;
  float gradients;  // weighted

  __device__ void add(const Softmax& other) {
    const float most = fmaxf(largest, other.largest), own = expf(largest - most), theirs = expf(other.largest - most);
    *this = {most, total * own + other.total * theirs, gradients * own + other.gradients * theirs};
  }

  __device__ float weightOf(float score) const { return expf(score - largest) / total; }
  // The gradient by the product of a query and a key, but for the scale.
  __device__ float scoreGradient(float score, float weightGradient) const {
    return weightOf(score) * (weightGradient - gradients / total);
  }
};

struct Term {
  float weight;
  size_t row;
};

constexpr size_t kNoRow = SIZE_MAX;

// The threads work out a term each, and then add up a few columns each.
template <class TermAt>
__device__ void sumTerms(int count, Rows rows, int width, const TermAt& termAt, float* target) {
  auto& terms = blockShared<Term[kThreads]>();
  float sums[kColumnsPerThread] = {};
  for (int first = 0; first < count; first += kThreads) {
    if (first + threadIndex() < count) terms[threadIndex()] = termAt(first + threadIndex());
    __syncthreads();
    for (int index = 0; index < min(kThreads, count - first); ++index) {
      const Term term = terms[index];
      WHORL_UNROLL
      for (int part = 0; part < kColumnsPerThread; ++part) {
        const int column = part * kThreads + threadIndex();
        if (term.row != kNoRow && column < width)
          sums[part] = fmaf(term.weight, rows.at(term.row * width + column), sums[part]);
      }
    }
    __syncthreads();  // before the next terms are written
  }
  WHORL_UNROLL
  for (int part = 0; part < kColumnsPerThread; ++part) {
    if (part * kThreads + threadIndex() < width) target[part * kThreads + threadIndex()] = sums[part];
  }
}

// A block for each query. With `softmaxes` to fill, it computes the query's gradient and not its output.
__global__ void __launch_bounds__(kThreads, 1)
    queryKernel(const __grid_constant__ Attend op, float* results, Softmax* softmaxes) {
  const Heads heads{op};
  const int query = blockIndex(), last = op.places[query / op.heads.count].position, first = op.firstKey(last);
  Softmax softmax{-FLT_MAX, 0, 0};
  for (int position = first + threadIndex(); position <= last; position += kThreads) {
    const size_t key = heads.keyOf(query, position);
    softmax.add({heads.score(query, key), 1, softmaxes ? heads.weightGradient(query, key) : 0});
  }
  softmax = reduceBlock(softmax, Sum());
  if (softmaxes && threadIndex() == 0) softmaxes[query] = softmax;

  const auto termAt = [&](int item) {
    const size_t key = heads.keyOf(query, first + item);
    const float score = heads.score(query, key);
    if (!softmaxes) return Term{softmax.weightOf(score), key};
    return Term{softmax.scoreGradient(score, heads.weightGradient(query, key)) * heads.scale(), key};
  };
  sumTerms(last + 1 - first, softmaxes ? heads.keys() : heads.values(), heads.width(), termAt,
           results + static_cast<size_t>(query) * heads.width());
}

// A block for each key along x. Along y, the first computes the key's gradient and the second the value's.
__global__ void __launch_bounds__(kThreads, 1)
    keyKernel(const __grid_constant__ AttendGradient gradient, const Softmax* softmaxes) {
  const Attend& op = gradient.attend;
  const Heads heads{op};
  const size_t key = blockIndex();
  const int slot = blockIndex() / op.kvHeads, firstHead = blockIndex() % op.kvHeads * heads.share();
  const int position = op.places[slot].position;
  const bool forValue = blockIdx.y == 1;

  const auto termAt = [&](int item) {
    const int row = slot + item / heads.share();
    const Place place = op.places[row];
    if (place.position < position || position < op.firstKey(place.position) || op.paths[place.path + position] != slot)
      return Term{0, kNoRow};
    const size_t query = static_cast<size_t>(row) * op.heads.count + firstHead + item % heads.share();
    const float score = heads.score(query, key);
    if (forValue) return Term{softmaxes[query].weightOf(score), query};
    return Term{softmaxes[query].scoreGradient(score, heads.weightGradient(query, key)) * heads.scale(), query};
  };
  sumTerms((op.rows - slot) * heads.share(), Rows{forValue ? op.outputs : op.queries, false}, heads.width(), termAt,
           (forValue ? gradient.values : gradient.keys) + key * heads.width());
}

}  // namespace

void CudaBackend::enqueue(const Attend& op) {
  if (op.rows > 0) stream_.launch(queryKernel, {dim3(op.rows * op.heads.count), kThreads}, op, op.outputs, nullptr);
}

void CudaBackend::enqueue(const AttendGradient& op) {
  const Attend& attend = op.attend;
  if (attend.rows == 0) return;
  const auto [softmaxes] = scratch<Softmax>({static_cast<size_t>(attend.rows) * attend.heads.count});
  stream_.launch(queryKernel, {dim3(attend.rows * attend.heads.count), kThreads}, attend, op.queries, softmaxes);
  stream_.launch(keyKernel, {dim3(attend.rows * attend.kvHeads, 2), kThreads}, op, softmaxes);
}

}  // namespace whorl::cuda
