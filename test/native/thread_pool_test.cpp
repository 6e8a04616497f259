#include "core/thread_pool.h"

#include <algorithm>
#include <chrono>
#include <ctime>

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

}  // namespace
}  // namespace whorl::tests
