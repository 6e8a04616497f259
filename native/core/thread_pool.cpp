#include "core/thread_pool.h"

#include <algorithm>
#include <system_error>

#ifdef __linux__
#include <sched.h>
#endif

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

// Outlasts a rollout of one environment, which has no work for a worker. Waking it for each update costs a twentieth.
constexpr std::chrono::milliseconds kWorkerSpinTime{2};

#ifdef __linux__

int currentCore() { return sched_getcpu(); }

// Linux may wake a worker on its caller's core, and leave the two there for a second while another core idles. This
// moves the thread once, and leaves it free to run wherever it could before.
void leaveCore(int core, int threads) {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::milliseconds kLeastBetweenMoves{20};  // on a crowded machine the scheduler knows best
  thread_local Clock::time_point nextMove;
  if (core < 0 || core != currentCore() || Clock::now() < nextMove) return;
  nextMove = Clock::now() + kLeastBetweenMoves;
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0 || CPU_COUNT(&allowed) < threads) return;
  cpu_set_t others = allowed;
  CPU_CLR(core, &others);
  if (sched_setaffinity(0, sizeof others, &others) == 0) sched_setaffinity(0, sizeof allowed, &allowed);
}

#else

int currentCore() { return -1; }
void leaveCore(int, int) {}

#endif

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
  callerCore_.store(currentCore(), std::memory_order_relaxed);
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
        lanes_[lane].waiter.await([&] { return !Share::unpack(lanes_[lane].tasks).empty() || stopping_; },
                                  kWorkerSpinTime);
        leaveCore(callerCore_.load(std::memory_order_relaxed), threads_);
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
