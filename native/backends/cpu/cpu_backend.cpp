#include "backends/cpu/cpu_backend.h"

#include <cstdlib>
#include <exception>

#include "core/error.h"
#include "core/memory_gauge.h"

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace whorl::cpu {
namespace {

constexpr size_t kAlignment = 64;

// Streaming through small pages costs a page walk every 4 kB, which slows decoding by a seventh. It is only advice.
void preferHugePages([[maybe_unused]] void* block, [[maybe_unused]] size_t bytes) {
#ifdef __linux__
  constexpr uintptr_t kHugePage = 2 << 20;
  if (bytes < 4 * kHugePage) return;
  const uintptr_t start = reinterpret_cast<uintptr_t>(block), first = roundUp(start, kHugePage);
  madvise(reinterpret_cast<void*>(first), (start + bytes - first) / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
}

// Rows a power of two apart would compete for the same few cache sets.
int activationStride(int width) { return padded(width) + (padded(width) % 128 == 0 ? kPanelWidth : 0); }

// Calls place(pointer, floats) for each array of `memory`, in the order they lie; the weights last.
template <class Place>
void layOut(const MlpLayout& network, bool withWeights, Activations& memory, const Place& place) {
  for (int layer = 0; layer <= network.depth; ++layer) {
    memory.strides[layer] = activationStride(layer == 0 ? network.inputs : network.hidden[layer - 1].outputs);
    place(memory.layers[layer], size_t{kChunkRows} * memory.strides[layer]);
  }
  place(memory.outputs, size_t{kChunkRows} * network.output.outputs);
  place(memory.spare, size_t{kChunkRows} * network.output.outputs);
  for (int layer = network.followsModule ? 0 : 1; layer < network.depth; ++layer) {
    const HiddenLayer& hidden = network.hidden[layer];
    place(memory.transposed[layer], withWeights ? size_t{1} * hidden.panelRows * padded(hidden.outputs) : 0);
  }
}

}  // namespace

CpuBackend::CpuBackend(const CpuConfig& config, CpuBackend* owner)
    : Backend(owner),
      kernels_(*config.kernels),
      memoryLimit_(config.memoryLimit),
      allocated_(owner ? owner->allocated_ : ownAllocated_),
      pool_(config.threads),
      laneMemory_(config.threads) {}

void CpuBackend::runTasks(int count, const std::function<void(int, const Lane&)>& task) {
  const size_t lanes = std::min(count, pool_.threads());
  if (lanes <= 1) return Backend::runTasks(count, task);
  while (laneBackends_.size() < lanes) {
    laneBackends_.push_back(std::make_unique<CpuBackend>(CpuConfig{&kernels_, 1, memoryLimit_}, this));
  }
  std::atomic<bool> failed{false};
  std::exception_ptr failure;
  pool_.run(count, [&](int index, int lane) {
    try {
      task(index, {lane, *laneBackends_[lane]});
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  });
  if (failure) std::rethrow_exception(failure);
}

// calloc leaves pages that are never written out of the resident set. It cannot align, so the byte
// before each block says how far the block was moved.
void* CpuBackend::allocate(size_t bytes, Fill) {
  const size_t others = allocated_.fetch_add(bytes);
  const bool fits = others <= memoryLimit_ && bytes <= memoryLimit_ - others;
  auto* block = fits ? static_cast<uint8_t*>(std::calloc(bytes + kAlignment, 1)) : nullptr;
  if (!block) {
    allocated_ -= bytes;
    throw OutOfMemory(others + bytes, "of memory are needed, which is more than this process can have");
  }
  MemoryGauge::process().add(bytes);
  preferHugePages(block, bytes);
  const size_t offset = kAlignment - reinterpret_cast<uintptr_t>(block) % kAlignment;
  block[offset - 1] = static_cast<uint8_t>(offset);
  return block + offset;
}

void CpuBackend::release(void* address, size_t bytes) noexcept {
  auto* aligned = static_cast<uint8_t*>(address);
  std::free(aligned - aligned[-1]);
  allocated_ -= bytes;
  MemoryGauge::process().remove(bytes);
}

void CpuBackend::reserveLanes(int tasks, size_t floats) {
  for (int lane = 0; lane < std::min(tasks, pool_.threads()); ++lane) reserve(laneMemory_[lane], floats);
}

void CpuBackend::reserveActivations(const MlpLayout& network, Pass pass, int tasks) {
  Activations memory;
  size_t total = 0;
  layOut(network, pass == Pass::backward, memory, [&](float*&, size_t floats) { total += floats; });
  reserveLanes(tasks, total);
}

Activations CpuBackend::activations(const MlpLayout& network, int lane) const {
  Activations memory;
  const Buffer<float>& scratch = laneMemory_[lane];
  size_t used = 0;
  layOut(network, true, memory, [&](float*& pointer, size_t floats) {
    pointer = used + floats <= scratch.size() ? scratch.address() + used : nullptr;
    used += floats;
  });
  return memory;
}

int CpuBackend::taskCount(int units, double work) const {
  // More tasks than threads let a fast thread relieve a slow one.
  constexpr int kTasksPerThread = 8;
  if (pool_.threads() == 1) return 1;
  return static_cast<int>(
      clamp<double>(work / kLeastTaskWork, 1, std::clamp(units, 1, pool_.threads() * kTasksPerThread)));
}

}  // namespace whorl::cpu
