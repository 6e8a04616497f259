// Runs one block at a time, and in it one thread at a time, each as far as it can get: a lane to its
// next shuffle or barrier, and a warp to its next barrier. A read that a barrier should have held back
// then comes too early or too late in at least one order.
#include "blocks.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <numeric>
#include <random>
#include <vector>

#include "controls.h"
#include "fiber.h"

constinit thread_local dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {
namespace {

constexpr int kWarpSize = 32;

struct Stop {
  enum class Kind { end, barrier, shuffle } kind = Kind::end;
  const char* file = "the kernel's end";
  int line = 0;
  uint32_t distance = 0;

  bool operator==(const Stop&) const = default;
  std::string place() const { return std::string(file) + ":" + std::to_string(line); }
};

struct Thread {
  explicit Thread(void (*run)()) : fiber(run) {}

  Fiber fiber;
  Stop stop;
  uint32_t given = 0;
  uint32_t received = 0;
};

struct SharedVariable {
  const void* identity;
  std::vector<unsigned char> bytes;
};

struct Block {
  const std::function<void()>* body;
  std::deque<Thread> threads;
  Thread* running;
  std::vector<SharedVariable> shared;
  size_t sharedRoom;
  std::minstd_rand random;
};

thread_local Block block;

[[noreturn]] void fail(const std::string& problem) {
  std::fprintf(stderr, "Emulated GPU, block (%u, %u): %s\n", blockIdx.x, blockIdx.y, problem.c_str());
  std::abort();
}

uint32_t waitAt(const Stop& stop, uint32_t given) {
  Thread& thread = *block.running;
  thread.stop = stop;
  thread.given = given;
  thread.fiber.yield();
  return thread.received;
}

void runThreads() {
  for (;;) {
    (*block.body)();
    waitAt({}, 0);
  }
}

std::vector<unsigned> inOrder(unsigned count) {
  std::vector<unsigned> indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  if (controls().order == Order::backward) std::reverse(indices.begin(), indices.end());
  if (controls().order == Order::shuffled) std::shuffle(indices.begin(), indices.end(), block.random);
  return indices;
}

// Stricter than a GPU, which lets some threads end while others wait.
const Stop& commonStop(unsigned first, unsigned count) {
  const Stop& stop = block.threads[first].stop;
  for (unsigned index = first; index < first + count; ++index) {
    const Stop& other = block.threads[index].stop;
    if (other != stop) fail("some threads are at " + stop.place() + " and others at " + other.place());
  }
  return stop;
}

void runWarpToBarrier(unsigned first, unsigned lanes) {
  for (const std::vector<unsigned> order = inOrder(lanes);;) {
    for (const unsigned lane : order) {
      threadIdx = dim3(first + lane, 0, 0);
      block.running = &block.threads[first + lane];
      block.running->fiber.resume();
    }
    const Stop& stop = commonStop(first, lanes);
    if (stop.kind != Stop::Kind::shuffle) return;
    if (lanes < kWarpSize) fail("part of a warp shuffles at " + stop.place());
    for (unsigned lane = 0; lane < lanes; ++lane) {
      block.threads[first + lane].received =
          block.threads[first + lane + (lane + stop.distance < lanes ? stop.distance : 0)].given;
    }
  }
}

void runBlock() {
  const unsigned threads = blockDim.x;
  for (;;) {
    for (const unsigned warp : inOrder((threads + kWarpSize - 1) / kWarpSize)) {
      runWarpToBarrier(warp * kWarpSize, std::min<unsigned>(kWarpSize, threads - warp * kWarpSize));
    }
    if (commonStop(0, threads).kind == Stop::Kind::end) return;
    uint32_t any = 0;
    for (unsigned index = 0; index < threads; ++index) any |= block.threads[index].given;
    for (unsigned index = 0; index < threads; ++index) block.threads[index].received = any;
  }
}

}  // namespace

void* sharedVariable(const void* identity, size_t bytes) {
  for (SharedVariable& variable : block.shared) {
    if (variable.identity == identity) return variable.bytes.data();
  }
  if (bytes > block.sharedRoom) fail("the kernel uses more shared memory than it is allowed");
  block.sharedRoom -= bytes;
  return block.shared.emplace_back(SharedVariable{identity, std::vector<unsigned char>(bytes, 0xff)}).bytes.data();
}

float* launchShared() { return static_cast<float*>(sharedVariable(nullptr, 0)); }

void runGrid(const cudaLaunchConfig_t& config, size_t sharedLimit, const std::function<void()>& thread) {
  gridDim = config.gridDim;
  blockDim = config.blockDim;
  block.body = &thread;
  while (block.threads.size() < blockDim.x) block.threads.emplace_back(runThreads);
  for (const unsigned index : inOrder(gridDim.x * gridDim.y)) {
    blockIdx = dim3(index % gridDim.x, index / gridDim.x, 0);
    block.shared.clear();
    block.sharedRoom = sharedLimit;
    sharedVariable(nullptr, config.dynamicSmemBytes);
    runBlock();
  }
}

}  // namespace emulator

using emulator::Stop;

void __syncthreads(const char* file, int line) {
  const Stop stop{Stop::Kind::barrier, file, line};
  emulator::Controls& controls = emulator::controls();
  if (threadIdx.x == 0 && blockIdx.x == 0) controls.barriersMet.insert(stop.place());
  if (controls.removedBarrier.empty() || controls.removedBarrier != stop.place()) emulator::waitAt(stop, 0);
}

int __syncthreads_or(int predicate, const char* file, int line) {
  return static_cast<int>(emulator::waitAt({Stop::Kind::barrier, file, line}, predicate != 0));
}

uint32_t __shfl_down_sync(uint32_t mask, uint32_t value, unsigned distance, const char* file, int line) {
  if (mask != 0xffffffff || distance >= emulator::kWarpSize) emulator::fail("this shuffle is not emulated");
  return emulator::waitAt({Stop::Kind::shuffle, file, line, distance}, value);
}
