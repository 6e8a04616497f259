#pragma once

#include <cstdint>
#include <set>
#include <string>

// What tests may change and observe of the emulated GPU, for the calling thread.
namespace emulator {

// Of a grid's blocks, a block's warps and a warp's lanes.
enum class Order { forward, backward, shuffled };

struct Traffic {
  int uploads = 0;
  int unpinned = 0;  // uploads and downloads
  int downloads = 0;
  size_t downloadedBytes = 0;
  int kernelLaunches = 0;  // outside graphs
  int graphLaunches = 0;
};

struct Controls {
  Order order = Order::shuffled;
  std::set<std::string> barriersMet;  // each as file:line
  std::string removedBarrier;
  Traffic traffic;
  int64_t calls = 0;         // to the runtime, but for those that hand something back
  int64_t failingCall = -1;  // at which the device is lost
};

Controls& controls();

// The device's, the pinned memory's, and the streams' and graphs'.
size_t liveHandles();

}  // namespace emulator
