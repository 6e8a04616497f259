#pragma once

#include <atomic>

#include "core/thread_pool.h"

namespace whorl {

// Two series of short tasks that advance in rounds, each task needing both results of the round before.
//
// A job for each round would send a dozen cache lines between the cores, one after another. Here each thread stays with
// its series, and a round sends one line each way. As in the pool, a task that nobody has begun is anybody's, so a
// thread that is asleep or has lost its core holds nothing up.
template <class Result>
class Lockstep {
 public:
  // Calls task(series, round, lane), which returns a Result, for each round below `rounds` or until stopped().
  template <class Task, class Stopped>
  void run(ThreadPool& pool, int rounds, const Task& task, const Stopped& stopped) {
    pool.run(2, [&, rounds](int own, int lane) {
      const int other = 1 - own;
      const auto attempt = [&](int series, int round) {
        int unclaimed = round;
        if (!series_[series].claimed.compare_exchange_strong(unclaimed, round + 1)) return false;
        const Result result = task(series, round, lane);
        __builtin_prefetch(&series_[other].posts[round % 2]);
        Post& post = series_[series].posts[round % 2];
        post.result = result;
        post.round = round;
        series_[other].waiter.wake();
        return true;
      };
      bool alone = false;
      for (int round = 0; round < rounds && !stopped(); ++round) {
        attempt(own, round);
        // Even a claim that fails takes the line from its owner, who is usually about to finish.
        const auto otherIsDone = [&] { return isDone(other, round); };
        alone = (alone || !Waiter::spin(otherIsDone)) && attempt(other, round);
        series_[own].waiter.await([&] { return otherIsDone() && isDone(own, round); });
      }
    });
  }

  // For the tasks of the next round.
  const Result& result(int series, int round) const { return series_[series].posts[round % 2].result; }

 private:
  struct alignas(128) Post {
    std::atomic<int> round{-1};
    Result result;
  };

  struct Series {
    alignas(128) std::atomic<int> claimed{0};  // rounds
    Post posts[2];                             // in turn, since the other series may still be reading the last
    alignas(128) Waiter waiter;                // of the thread that prefers this series
  };

  bool isDone(int series, int round) const { return series_[series].posts[round % 2].round >= round; }

  Series series_[2];
};

}  // namespace whorl
