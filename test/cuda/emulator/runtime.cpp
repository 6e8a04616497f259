// The CUDA runtime's calls, each as unforgiving as its contract allows. Queued work runs only when the
// host waits for it, new memory holds NaN, and ASan stops the host from touching the device's memory.
#include <sanitizer/asan_interface.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <string_view>
#include <utility>
#include <vector>

#include "blocks.h"
#include "controls.h"

namespace emulator {
namespace {

using Work = std::vector<std::function<void()>>;

// As on the oldest GPUs that whorl supports.
constexpr size_t kSharedBytesUnasked = 48 << 10, kMostSharedBytes = 64 << 10;
constexpr size_t kMemoryBytes = size_t{1} << 30;
constexpr size_t kLongestQueue = 1024;

class Ranges : public std::map<char*, size_t, std::less<>> {
 public:
  void* allocate(size_t bytes) {
    void* address;
    if (posix_memalign(&address, 256, bytes) != 0) std::abort();
    emplace(static_cast<char*>(address), bytes);
    return std::memset(address, 0xff, bytes);
  }

  cudaError_t release(void* address) {
    const auto found = find(static_cast<char*>(address));
    if (found == end()) return cudaErrorInvalidValue;
    ASAN_UNPOISON_MEMORY_REGION(address, found->second);
    std::free(address);
    erase(found);
    return cudaSuccess;
  }

  bool hold(const void* address, size_t bytes) const {
    const auto* first = static_cast<const char*>(address);
    auto range = upper_bound(first);
    return range != begin() && (--range, first + bytes <= range->first + range->second);
  }

  size_t bytes() const {
    size_t total = 0;
    for (const auto& range : *this) total += range.second;
    return total;
  }
};

struct Machine {
  std::mutex mutex;
  Ranges device, pinned;
  int streamsAtWork = 0;
  std::map<const void*, size_t> sharedAllowed;
  std::atomic<size_t> streamsAndGraphs = 0;
};

// Never destroyed, since a thread may be at work when the process ends.
Machine& machine = *new Machine;
thread_local bool capturing = false;

// WHORL_EMULATED_GPU may be no-driver, old-driver, no-device or old-device.
bool machineHas(std::string_view fault) {
  const char* wanted = std::getenv("WHORL_EMULATED_GPU");
  return wanted && fault == wanted;
}

bool lost() { return controls().failingCall >= 0 && controls().calls > controls().failingCall; }

// After this one failure only waiting fails, so a caller who ignored it would go on unawares.
bool nextCallFails() { return controls().calls++ == controls().failingCall; }

void setAtWork(int change) {
  const std::lock_guard lock(machine.mutex);
  machine.streamsAtWork += change;
  for (const auto& [address, bytes] : machine.device) {
    machine.streamsAtWork ? ASAN_UNPOISON_MEMORY_REGION(address, bytes) : ASAN_POISON_MEMORY_REGION(address, bytes);
  }
}

}  // namespace

Controls& controls() {
  thread_local Controls own;
  return own;
}

size_t liveHandles() { return machine.device.size() + machine.pinned.size() + machine.streamsAndGraphs; }

struct Counted {
  Counted() { ++machine.streamsAndGraphs; }
  ~Counted() { --machine.streamsAndGraphs; }
};

}  // namespace emulator

using namespace emulator;

struct CUgraph_st : Counted {
  Work work;
};

struct CUgraphExec_st : Counted {
  std::shared_ptr<const Work> work;
};

struct CUstream_st : Counted {
  Work queue;
  cudaGraph_t capture = nullptr;

  cudaError_t enqueue(std::function<void()> work) {
    (capture ? capture->work : queue).push_back(std::move(work));
    if (queue.size() >= kLongestQueue) drain();
    return cudaSuccess;
  }

  void drain() {
    if (!queue.empty() && !lost()) {
      setAtWork(1);
      for (const auto& work : queue) work();
      setAtWork(-1);
    }
    queue.clear();
  }
};

#define COUNT_CALL() \
  if (nextCallFails()) return cudaErrorLaunchFailure
#define REFUSE_WHILE_CAPTURING() \
  if (capturing) return cudaErrorStreamCaptureUnsupported

const char* cudaGetErrorName(cudaError_t) { return "cudaError"; }

const char* cudaGetErrorString(cudaError_t status) {
  thread_local std::string text;
  return (text = "emulated error " + std::to_string(status)).c_str();
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = machineHas("no-driver") ? 0 : machineHas("old-driver") ? 12040 : CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  if (machineHas("no-driver") || machineHas("old-driver")) return cudaErrorInsufficientDriver;
  *count = machineHas("no-device") ? 0 : 1;
  return *count ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
  *properties = {"emulated GPU", kMemoryBytes, kMostSharedBytes, machineHas("old-device") ? 6 : 7, 5, 1, 1 << 16};
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) { return device == 0 ? cudaSuccess : cudaErrorInvalidValue; }

cudaError_t cudaMalloc(void** address, size_t bytes) {
  COUNT_CALL();
  REFUSE_WHILE_CAPTURING();
  const std::lock_guard lock(machine.mutex);
  if (bytes > kMemoryBytes - machine.device.bytes()) return cudaErrorMemoryAllocation;
  *address = machine.device.allocate(bytes);
  if (!machine.streamsAtWork) ASAN_POISON_MEMORY_REGION(*address, bytes);
  return cudaSuccess;
}

cudaError_t cudaFree(void* address) {
  REFUSE_WHILE_CAPTURING();
  const std::lock_guard lock(machine.mutex);
  return machine.device.release(address);
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  COUNT_CALL();
  const std::lock_guard lock(machine.mutex);
  *total = kMemoryBytes;
  *free = kMemoryBytes - machine.device.bytes();
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** address, size_t bytes, unsigned) {
  COUNT_CALL();
  REFUSE_WHILE_CAPTURING();
  const std::lock_guard lock(machine.mutex);
  *address = machine.pinned.allocate(bytes);
  return cudaSuccess;
}

cudaError_t cudaHostGetDevicePointer(void** device, void* host, unsigned) {
  COUNT_CALL();
  const std::lock_guard lock(machine.mutex);
  *device = host;
  return machine.pinned.hold(host, 1) ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaFreeHost(void* address) {
  const std::lock_guard lock(machine.mutex);
  return machine.pinned.release(address);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  COUNT_CALL();
  *stream = new CUstream_st;
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  stream->drain();
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  if (stream->capture) return cudaErrorStreamCaptureUnsupported;
  const bool fails = nextCallFails() || lost();
  stream->drain();
  return fails ? cudaErrorLaunchFailure : cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* target, const void* source, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  COUNT_CALL();
  {
    const std::lock_guard lock(machine.mutex);
    const bool up = kind == cudaMemcpyHostToDevice, down = kind == cudaMemcpyDeviceToHost;
    if (machine.device.hold(source, bytes) == up || machine.device.hold(target, bytes) == down)
      return cudaErrorInvalidValue;
    Traffic& traffic = controls().traffic;
    traffic.uploads += up;
    traffic.downloads += down;
    traffic.downloadedBytes += down ? bytes : 0;
    traffic.unpinned += (up || down) && !machine.pinned.hold(up ? source : target, bytes);
  }
  return stream->enqueue([=] { std::memcpy(target, source, bytes); });
}

cudaError_t cudaMemsetAsync(void* target, int value, size_t bytes, cudaStream_t stream) {
  COUNT_CALL();
  if (const std::lock_guard lock(machine.mutex); !machine.device.hold(target, bytes)) return cudaErrorInvalidValue;
  return stream->enqueue([=] { std::memset(target, value, bytes); });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  COUNT_CALL();
  REFUSE_WHILE_CAPTURING();
  stream->capture = new CUgraph_st;
  capturing = true;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  std::unique_ptr<CUgraph_st> captured(std::exchange(stream->capture, nullptr));
  capturing = false;
  COUNT_CALL();
  *graph = captured.release();
  return *graph ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* built, cudaGraph_t graph, unsigned long long) {
  COUNT_CALL();
  *built = new CUgraphExec_st;
  (*built)->work = std::make_shared<const Work>(graph->work);
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t built, cudaStream_t stream) {
  COUNT_CALL();
  ++controls().traffic.graphLaunches;
  return stream->enqueue([all = built->work] {
    for (const auto& work : *all) work();
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return delete graph, cudaSuccess; }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t built) { return delete built, cudaSuccess; }

cudaError_t emulator::enqueue(cudaStream_t stream, std::function<void()> work) {
  COUNT_CALL();
  return stream->enqueue(std::move(work));
}

cudaError_t emulator::allowShared(const void* kernel, int bytes) {
  COUNT_CALL();
  if (static_cast<size_t>(bytes) > kMostSharedBytes) return cudaErrorInvalidValue;
  const std::lock_guard lock(machine.mutex);
  machine.sharedAllowed[kernel] = bytes;
  return cudaSuccess;
}

cudaError_t emulator::launch(const void* kernel, const cudaLaunchConfig_t& config, std::function<void()> thread) {
  COUNT_CALL();
  const dim3 grid = config.gridDim, threads = config.blockDim;
  if (grid.x < 1 || grid.x > INT32_MAX || grid.y < 1 || grid.y > 65535 || grid.z != 1 || threads.x < 1 ||
      threads.x > 1024 || threads.y * threads.z != 1) {
    return cudaErrorInvalidConfiguration;
  }
  size_t sharedLimit = kSharedBytesUnasked;
  if (const std::lock_guard lock(machine.mutex); machine.sharedAllowed.contains(kernel)) {
    // A kernel's static memory must fit beside all that it was allowed, whatever this launch takes.
    const size_t allowed = machine.sharedAllowed[kernel];
    if (config.dynamicSmemBytes > allowed) return cudaErrorInvalidValue;
    sharedLimit = config.dynamicSmemBytes + kMostSharedBytes - allowed;
  }
  controls().traffic.kernelLaunches += !config.stream->capture;
  return config.stream->enqueue([=, thread = std::move(thread)] { runGrid(config, sharedLimit, thread); });
}
