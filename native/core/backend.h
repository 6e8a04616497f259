#pragma once

#include <atomic>
#include <cstddef>

#include "core/operations.h"

namespace whorl {

// A device: its memory, and the operations that models and trainers are written in. Operations run
// in the order they are enqueued and return nothing; the host sees results through download().
// One thread at a time may use a backend, except for peek() and interrupt().
class Backend {
 public:
  virtual ~Backend() = default;

  // Zeroed and 64-byte aligned. Use Buffer, which releases it.
  virtual void* allocate(size_t bytes) = 0;
  virtual void release(void* address, size_t bytes) noexcept = 0;
  virtual size_t allocatedBytes() const = 0;

  virtual void upload(void* target, const void* host, size_t bytes) = 0;
  // Waits for everything enqueued before it.
  virtual void download(void* host, const void* source, size_t bytes) = 0;
  // Reads memory that nothing enqueued will write, without waiting.
  virtual void peek(void* host, const void* source, size_t bytes) const = 0;
  virtual void copy(void* target, const void* source, size_t bytes) = 0;
  virtual void clear(void* target, size_t bytes) = 0;
  // Waits for everything enqueued.
  virtual void finish() = 0;

  virtual void enqueue(const Forward&) = 0;
  virtual void enqueue(const Act&) = 0;
  virtual void enqueue(const Simulate&) = 0;
  virtual void enqueue(const TrackEpisodes&) = 0;
  virtual void enqueue(const AddMoments&) = 0;
  virtual void enqueue(const ScaleRewards&) = 0;
  virtual void enqueue(const Gae&) = 0;
  virtual void enqueue(const PlanEpoch&) = 0;
  virtual void enqueue(const PpoGradient&) = 0;
  virtual void enqueue(const Adam&) = 0;
  virtual void enqueue(const TokenEntropy&) = 0;
  virtual void enqueue(const TopK&) = 0;

  // Until resume(), operations may stop short and leave their outputs undefined.
  void interrupt() { interrupted_.store(true, std::memory_order_relaxed); }
  void resume() { interrupted_.store(false, std::memory_order_relaxed); }
  bool interrupted() const { return interrupted_.load(std::memory_order_relaxed); }

 private:
  std::atomic<bool> interrupted_{false};
};

}  // namespace whorl
