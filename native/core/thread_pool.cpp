#include "core/thread_pool.h"

#include <algorithm>
#include <system_error>

namespace whorl {
namespace {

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

}  // namespace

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
  for (int offset = 0; offset < lanes; ++offset) {
    int finished = 0;
    std::atomic<uint64_t>& tasks = lanes_[(lane + offset) % lanes].tasks;
    for (uint64_t word = tasks;;) {
      const Share share = Share::unpack(word);
      if (share.empty() || lane >= static_cast<int>(share.lanes)) break;
      if (!tasks.compare_exchange_weak(word, word + 1)) continue;
      call_(context_, share.next, lane);
      ++finished;
      word = tasks;
    }
    if (finished == 0 || unfinished_.fetch_sub(finished) != finished) continue;
    if (lane != 0) lanes_[0].waiter.wake();
    return;
  }
}

}  // namespace whorl
