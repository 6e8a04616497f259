#include "core/thread_pool.h"

#include <algorithm>
#include <chrono>
#include <system_error>

namespace whorl {
namespace {

// Long enough to bridge the gaps inside an update, where a sleep would cost a tenth of the speed.
constexpr std::chrono::microseconds kSpinTime{200};
constexpr int kSpinsBetweenYields = 128;

// A lane's unclaimed tasks, in one word so that a claim is one compare-and-swap. It names the job's
// lane count too, so that a worker left over from a wider job cannot join a narrower one.
struct Share {
  uint64_t next : 27;
  uint64_t end : 27;
  uint64_t lanes : 10;

  static Share unpack(uint64_t word) { return {word & 0x7ffffff, word >> 27 & 0x7ffffff, word >> 54}; }
  uint64_t pack() const { return uint64_t{next} | uint64_t{end} << 27 | uint64_t{lanes} << 54; }
  bool empty() const { return next >= end; }
};

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace

template <class Condition>
void ThreadPool::Waiter::await(const Condition& condition) {
  using Clock = std::chrono::steady_clock;
  for (Clock::time_point deadline{};;) {
    for (int spin = 0; spin < kSpinsBetweenYields; ++spin) {
      if (condition()) return;
      relax();
    }
    const auto now = Clock::now();
    if (deadline == Clock::time_point{}) deadline = now + kSpinTime;
    if (now < deadline) {
      std::this_thread::yield();  // on a crowded machine, what we wait for may need this core
      continue;
    }
    std::unique_lock lock(mutex_);
    sleeping_ = true;
    if (!condition()) woken_.wait(lock, [&] { return signalled_; });
    sleeping_ = signalled_ = false;
    // Spin again even if others took the tasks meanwhile: more are likely to follow.
    deadline = {};
  }
}

void ThreadPool::Waiter::wake() {
  if (!sleeping_.load() || !sleeping_.exchange(false)) return;
  {
    std::lock_guard lock(mutex_);
    signalled_ = true;
  }
  woken_.notify_one();
}

ThreadPool::ThreadPool(int threads) : threads_(threads), lanes_(new Lane[threads]) {}

ThreadPool::~ThreadPool() {
  stopping_ = true;
  for (int lane = 1; lane < threads_; ++lane) {
    lanes_[lane].waiter.wake();
    if (lanes_[lane].worker.joinable()) lanes_[lane].worker.join();
  }
}

void ThreadPool::share(int count, const void* context, Call call) {
  context_ = context;
  call_ = call;
  unfinished_.store(count, std::memory_order_relaxed);
  const uint64_t tasks = count;
  const uint64_t lanes = std::min(count, threads_);
  for (uint64_t lane = 0; lane < lanes; ++lane) {
    lanes_[lane].tasks = Share{tasks * lane / lanes, tasks * (lane + 1) / lanes, lanes}.pack();
    if (lane == 0) continue;
    if (!lanes_[lane].worker.joinable()) startWorker(static_cast<int>(lane));
    lanes_[lane].waiter.wake();
  }
  drain(0);
  lanes_[0].waiter.await([&] { return unfinished_ == 0; });
}

void ThreadPool::startWorker(int lane) {
  try {
    lanes_[lane].worker = std::thread([this, lane] {
      while (!stopping_) {
        lanes_[lane].waiter.await([&] { return !Share::unpack(lanes_[lane].tasks).empty() || stopping_; });
        drain(lane);
      }
    });
  } catch (const std::system_error&) {
    // The system allows no more threads; the other lanes take this one's tasks.
  }
}

void ThreadPool::drain(int lane) {
  const int lanes = Share::unpack(lanes_[lane].tasks).lanes;
  int finished = 0;
  for (int offset = 0; offset < lanes; ++offset) {
    std::atomic<uint64_t>& tasks = lanes_[(lane + offset) % lanes].tasks;
    for (uint64_t word = tasks;;) {
      const Share share = Share::unpack(word);
      if (share.empty() || lane >= static_cast<int>(share.lanes)) break;
      if (!tasks.compare_exchange_weak(word, word + 1)) continue;
      call_(context_, share.next, lane);
      ++finished;
      word = tasks;
    }
  }
  if (finished && unfinished_.fetch_sub(finished) == finished && lane != 0) lanes_[0].waiter.wake();
}

}  // namespace whorl
