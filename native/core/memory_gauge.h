#pragma once

#include <atomic>
#include <cstddef>

namespace whorl {

// The device memory that all of an addon's backends hold. Like the resident size, it is the whole process's.
class MemoryGauge {
 public:
  static MemoryGauge& process() {
    static MemoryGauge gauge;
    return gauge;
  }

  void add(size_t bytes) {
    const size_t held = held_ += bytes;
    for (size_t peak = peak_; held > peak && !peak_.compare_exchange_weak(peak, held);) {
    }
  }

  void remove(size_t bytes) { held_ -= bytes; }
  size_t held() const { return held_; }
  size_t peak() const { return peak_; }

 private:
  std::atomic<size_t> held_{0}, peak_{0};
};

}  // namespace whorl
