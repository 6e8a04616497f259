#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <thread>

#include "core/waiter.h"

namespace whorl {

// Runs the tasks of a job on the calling thread and up to `threads - 1` workers.
//
// Each thread's lane starts with one contiguous share of the tasks, so that the same data meets the
// same cache job after job. A thread that runs out takes tasks from other lanes, so a worker that is
// asleep or has lost its core holds nothing up. Workers start on first need, spin briefly between
// jobs, and then sleep.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ~ThreadPool();

  int threads() const { return threads_; }

  // Calls task(index, lane) for each index below `count`, with lane < min(count, threads()). No two
  // tasks run on one lane at once. Tasks must not throw.
  template <class Task>
  void run(int count, const Task& task) {
    if (count <= 1 || threads_ == 1) {
      for (int index = 0; index < count; ++index) task(index, 0);
      return;
    }
    share(count, &task,
          [](const void* context, int index, int lane) { (*static_cast<const Task*>(context))(index, lane); });
  }

 private:
  using Call = void (*)(const void* context, int index, int lane);

  struct alignas(128) Lane {
    std::atomic<uint64_t> tasks{0};  // unclaimed: see Share in thread_pool.cpp
    alignas(64) Waiter waiter;       // off the line that its thread spins on
    std::thread worker;
  };

  void share(int count, const void* context, Call call);
  void startWorker(int lane);
  void drain(int lane);

  const int threads_;
  std::unique_ptr<Lane[]> lanes_;
  std::atomic<bool> stopping_{false};

  // The job. Only a thread that has claimed a task reads these, and the job cannot end before it.
  alignas(128) const void* context_ = nullptr;
  Call call_ = nullptr;
  std::atomic<int> unfinished_{0};
  std::atomic<int> callerCore_{-1};  // a hint, which any worker may read
};

}  // namespace whorl
