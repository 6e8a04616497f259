#include "core/thread_pool.h"

#include <algorithm>
#include <chrono>
#include <ctime>

#include "core/lockstep.h"
#include "core/random.h"
#include "harness.h"

namespace whorl::tests {
namespace {

using namespace std::chrono_literals;

// Plain integers, so that ThreadSanitizer sees any missing synchronisation.
void runJobs(int threads, int jobs) {
  ThreadPool pool(threads);
  Random random(threads);
  for (int job = 0; job < jobs; ++job) {
    const int count = static_cast<int>(random.bits() % 12);
    std::vector<int> runs(count), perLane(std::min(count, threads));
    pool.run(count, [&](int task, int lane) { ++runs.at(task), ++perLane.at(lane); });
    EXPECT(std::count(runs.begin(), runs.end(), 1) == count);
    if (job % 200 == 0) std::this_thread::sleep_for(1ms);  // long enough for the workers to sleep
  }
}

const Register once("thread pool: every task runs once, on a lane of its own", [] {
  for (const int threads : {1, 2, 3, 8}) runJobs(threads, 5000);
});

const Register crowded("thread pool: several pools share the cores", [] {
  std::vector<std::thread> owners;
  for (int owner = 0; owner < 4; ++owner) owners.emplace_back(runJobs, 3, 1000);
  for (std::thread& owner : owners) owner.join();
});

const Register parallel("thread pool: sleeping workers wake and run at the same time", [] {
  ThreadPool pool(4);
  for (int round = 0; round < 20; ++round) {
    std::atomic<int> arrived{0}, met{0};
    const auto deadline = std::chrono::steady_clock::now() + 20s;
    pool.run(4, [&](int, int lane) {
      ++arrived;
      while (arrived < 4 && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
      met += arrived == 4;
      if (lane != 0) std::this_thread::sleep_for(1ms);  // so that the caller sleeps too
    });
    EXPECT(met == 4);
    std::this_thread::sleep_for(1ms);
  }
});

const Register idle("thread pool: an idle pool uses no processor time", [] {
  ThreadPool pool(4);
  pool.run(4, [](int, int) {});
  std::this_thread::sleep_for(50ms);
  const std::clock_t before = std::clock();
  std::this_thread::sleep_for(300ms);
  EXPECT(std::clock() - before < CLOCKS_PER_SEC / 20);
});

// Each result is a hash of both before it, so any task that is lost, repeated or early changes the last.
uint64_t runRounds(ThreadPool& pool, int rounds) {
  Lockstep<uint64_t> lockstep;
  int done[2] = {};
  const auto task = [&](int series, int round, int) {
    if (round % 401 == 200 * series) std::this_thread::sleep_for(2ms);  // long enough for the other thread to sleep
    const uint64_t before = round == 0 ? 0 : childKey(lockstep.result(0, round - 1), lockstep.result(1, round - 1));
    return childKey(before, 2 * done[series]++ + series);
  };
  lockstep.run(pool, rounds, task, [] { return false; });
  return childKey(lockstep.result(0, rounds - 1), lockstep.result(1, rounds - 1));
}

const Register rounds("lockstep: each task sees both results of the round before, on a crowded machine too", [] {
  std::vector<std::thread> owners;
  std::atomic<int> wrong{0};
  for (const int threads : {1, 2, 2, 3}) {
    owners.emplace_back([&, threads] {
      ThreadPool pool(threads);
      uint64_t expected = 0;
      for (int count = 1; count <= 2000; ++count) {
        expected = childKey(childKey(expected, 2 * count - 2), childKey(expected, 2 * count - 1));
        if (count < 4 || count % 250 == 0) wrong += runRounds(pool, count) != expected;
      }
    });
  }
  for (std::thread& owner : owners) owner.join();
  EXPECT(wrong == 0);
});

const Register stopped("lockstep: a stop ends it within a round", [] {
  ThreadPool pool(2);
  for (int last = 0; last < 200; ++last) {
    std::atomic<bool> stop{false};
    int done[2] = {};
    const auto task = [&](int series, int round, int) {
      if (round == last && series == last % 2) stop = true;
      return ++done[series];
    };
    Lockstep<int>().run(pool, 1000, task, [&] { return stop.load(); });
    EXPECT(done[last % 2] == last + 1 && done[1 - last % 2] <= last + 1);
  }
});

}  // namespace
}  // namespace whorl::tests
