#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>

#include "core/error.h"
#include "ops/operations.h"

namespace whorl {

enum class Fill { zeros, none };

// The multiply-adds of about 10 microseconds, below which waking a worker costs more than it brings.
constexpr double kLeastTaskWork = 250000;

// A list of operations that is enqueued again and again. A backend may record it, and replay the
// record without calling `enqueueAll`. So that must enqueue the same operations with the same arguments
// every time, and may not allocate, upload, download or wait.
class Graph {
 public:
  virtual ~Graph() = default;
  virtual void play(const std::function<void()>& enqueueAll) { enqueueAll(); }
};

class Backend;

// Where a task runs. No two tasks have the same lane at once.
struct Lane {
  int index;
  Backend& backend;
};

// A device: its memory, and the operations that models and trainers are written in. Operations run
// in the order they are enqueued and return nothing; the host sees results through download().
// One thread at a time may use a backend, except for peek() and interrupt().
class Backend {
 public:
  virtual ~Backend() = default;

  // 64-byte aligned. Use Buffer, which releases it.
  virtual void* allocate(size_t bytes, Fill fill) = 0;
  virtual void release(void* address, size_t bytes) noexcept = 0;
  virtual size_t allocatedBytes() const = 0;

  // Has read `host` by the time it returns.
  virtual void upload(void* target, const void* host, size_t bytes) = 0;
  // Waits for everything enqueued before it.
  virtual void download(void* host, const void* source, size_t bytes) = 0;
  // Reads memory that nothing enqueued will write, without waiting.
  virtual void peek(void* host, const void* source, size_t bytes) const = 0;
  virtual void copy(void* target, const void* source, size_t bytes) = 0;
  virtual void clear(void* target, size_t bytes) = 0;
  // Waits for everything enqueued.
  virtual void finish() = 0;

  virtual void dispatch(Operation operation) = 0;

  template <class Op>
  void enqueue(const Op& op) {
    dispatch(&op);
  }

  // A backend may run these operations as one, with the same results to the bit.
  virtual void enqueueEpoch(const PpoEpoch& epoch) {
    for (int index = 0; index < epoch.minibatches() && !interrupted(); ++index) {
      enqueue(epoch.minibatch(index));
      enqueue(epoch.adam);
    }
  }

  // Calls task(index, lane) for each index below `count`, perhaps several at once. A task enqueues its operations on
  // its lane's backend, which has this one's memory. If tasks throw, one of their exceptions comes out.
  virtual void runTasks(int count, const std::function<void(int, const Lane&)>& task) {
    for (int index = 0; index < count; ++index) task(index, {0, *this});
  }
  virtual int lanes() const { return 1; }

  // Calls body(begin, end, lane) on as many even parts of [0, rows) as their multiply-adds are worth.
  template <class Body>
  void shareRows(int rows, double work, const Body& body) {
    if (rows == 0) return;
    const auto parts = static_cast<int64_t>(clamp<double>(work / kLeastTaskWork, 1, rows < lanes() ? rows : lanes()));
    runTasks(static_cast<int>(parts), [&](int64_t part, const Lane& lane) {
      body(static_cast<int>(rows * part / parts), static_cast<int>(rows * (part + 1) / parts), lane);
    });
  }

  // Loads whatever library the products of ops/gemm.h need, which they would otherwise do themselves.
  virtual void prepareGemm() {}
  // Whether those products are clearly faster in bf16 arithmetic.
  virtual bool prefersBf16() { return true; }

  // The backend must outlive it.
  virtual std::unique_ptr<Graph> newGraph() { return std::make_unique<Graph>(); }

  // Until resume(), operations may stop short and leave their outputs undefined.
  void interrupt() { setInterrupted(true); }
  void resume() { setInterrupted(false); }
  bool interrupted() const { return owner_->interrupted_.load(std::memory_order_relaxed); }

 protected:
  // A lane's backend is interrupted with its owner.
  explicit Backend(const Backend* owner = nullptr) : owner_(owner ? owner : this) {}

  virtual void setInterrupted(bool value) noexcept { interrupted_.store(value, std::memory_order_relaxed); }

 private:
  const Backend* const owner_;
  std::atomic<bool> interrupted_{false};
};

}  // namespace whorl
