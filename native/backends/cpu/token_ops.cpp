#include <bit>

#include "backends/cpu/cpu_backend.h"

namespace whorl::cpu {
namespace {

// A score above its index, in one integer that is lower for the better pick.
using Rank = uint64_t;

// Turns a float's bits into an integer that falls as the float rises, and back.
uint32_t flipOrder(uint32_t bits) { return bits >> 31 ? bits : bits ^ 0x7fffffff; }

// Adding zero makes the two zeros one.
Rank rankOf(float score, int index) { return Rank{flipOrder(sameBits<uint32_t>(score + 0.f))} << 32 | index; }
float scoreOf(Rank rank) { return sameBits<float>(flipOrder(static_cast<uint32_t>(rank >> 32))); }
int32_t indexOf(Rank rank) { return static_cast<int32_t>(rank); }

// The best of those offered so far. Once there are enough, they are a heap with the worst on top.
class Picks {
 public:
  explicit Picks(std::span<Rank> room) : room_(room) {}

  // A score at this index is picked unless it is `<=` the bar, which NaN never is.
  float barAt(int index) const {
    if (room_.empty()) return INFINITY;
    if (held_ < room_.size()) return NAN;
    const float worst = scoreOf(room_[0]);
    if (indexOf(room_[0]) < index) return worst;
    return worst == -INFINITY ? NAN : std::nextafter(worst, -INFINITY);
  }

  void offer(Rank rank) {
    if (held_ < room_.size()) {
      room_[held_++] = rank;
      if (held_ == room_.size()) std::make_heap(room_.begin(), room_.end());
    } else if (held_ > 0 && rank < room_[0]) {
      replaceWorst(rank);
    }
  }

  // Best first, and then -1.
  void finish(int32_t* indices) {
    std::sort(room_.begin(), room_.begin() + held_);
    for (size_t place = 0; place < room_.size(); ++place) indices[place] = place < held_ ? indexOf(room_[place]) : -1;
  }

 private:
  // Half the work of pop_heap and push_heap.
  void replaceWorst(Rank rank) {
    const std::span<Rank> heap = room_;
    size_t hole = 0;
    for (size_t child = 1; child < heap.size(); child = 2 * hole + 1) {
      if (child + 1 < heap.size()) child += heap[child + 1] > heap[child];
      if (heap[child] < rank) break;
      heap[hole] = heap[child];
      hole = child;
    }
    heap[hole] = rank;
  }

  const std::span<Rank> room_;
  size_t held_ = 0;
};

}  // namespace

void CpuBackend::enqueue(const TokenEntropy& op) {
  forEachPart(op.rows, taskCount(op.rows, 8.0 * op.rows * op.vocab), [&](int first, int end, int) {
    for (int row = first; row < end; ++row) {
      const float* logits = op.logits + static_cast<size_t>(row) * op.vocab;
      const RowEntropy result = kernels_.entropy(logits, op.vocab, op.temperature);
      op.entropy[row] = static_cast<float>(result.entropy);
      if (!op.tokenIds) continue;
      op.logprob[row] =
          static_cast<float>((logits[op.tokenIds[row]] - result.largest) / op.temperature - result.logTotal);
    }
  });
}

// A vectorised scan passes over the scores that cannot be picked. It takes blocks in a scattered order, since in their
// own order each of a run of rising scores would push out another.
void CpuBackend::enqueue(const TopK& op) {
  constexpr size_t kMostOnStack = 256;
  const size_t count = op.count;
  Rank few[kMostOnStack];
  const Buffer<Rank> many(*this, count > kMostOnStack ? count : 0, Fill::none);
  Picks picks({count > kMostOnStack ? many.address() : few, count});

  constexpr unsigned kMostBlocks = 64, kBlockStride = 39;  // the stride is odd, and near the golden section
  constexpr int kLeastBlockSize = 128;
  const int blocks = std::bit_floor(clamp<unsigned>(op.size / std::max(op.count, kLeastBlockSize), 1, kMostBlocks));
  const int64_t blockSize = roundUp<int64_t>(divideUp<int64_t>(op.size, blocks), Contenders::kSpan);
  for (int turn = 0; turn < blocks; ++turn) {
    const int64_t begin = turn * kBlockStride % blocks * blockSize, end = std::min<int64_t>(begin + blockSize, op.size);
    for (int64_t next = begin; next < end;) {
      const int first = static_cast<int>(next);
      const Contenders found = kernels_.nextContenders(op, first, static_cast<int>(end), picks.barAt(first));
      for (uint32_t bits = found.bits; bits != 0; bits &= bits - 1) {
        const int index = found.first + std::countr_zero(bits);
        if (std::isnan(op.scores[index])) {
          if (op.errorFlag) *op.errorFlag = 1;
          return;
        }
        picks.offer(rankOf(op.scores[index], index));
      }
      next = int64_t{found.first} + Contenders::kSpan;
    }
  }
  picks.finish(op.indices);
}

}  // namespace whorl::cpu
