#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

namespace whorl {

// Where one thread waits for a condition, on sequentially consistent atomics, that another makes true.
// It spins briefly and then sleeps.
class Waiter {
 public:
  // Waits for a few microseconds at most, and returns whether the condition came true.
  template <class Condition>
  static bool spin(const Condition& condition) {
    for (int spins = 0; spins < kSpinsBetweenYields; ++spins) {
      if (condition()) return true;
      relax();
    }
    return false;
  }

  template <class Condition>
  void await(const Condition& condition, std::chrono::microseconds spinTime = kSpinTime) {
    using Clock = std::chrono::steady_clock;
    for (Clock::time_point deadline{};;) {
      if (spin(condition)) return;
      const auto now = Clock::now();
      if (deadline == Clock::time_point{}) deadline = now + spinTime;
      if (now < deadline) {
        std::this_thread::yield();  // on a crowded machine, what we wait for may need this core
        continue;
      }
      std::unique_lock lock(mutex_);
      sleeping_ = true;
      if (!condition()) woken_.wait(lock, [&] { return signalled_; });
      sleeping_ = signalled_ = false;
      // Spin again even if the condition has passed meanwhile: it is likely to return soon.
      deadline = {};
    }
  }

  // Call after making the condition true.
  void wake() {
    if (!sleeping_.load() || !sleeping_.exchange(false)) return;
    {
      std::lock_guard lock(mutex_);
      signalled_ = true;
    }
    woken_.notify_one();
  }

 private:
  // Long enough to bridge the gaps within and between updates, where sleeps would cost a tenth of the speed.
  static constexpr std::chrono::microseconds kSpinTime{500};
  static constexpr int kSpinsBetweenYields = 512;

  static void relax() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
  }

  std::atomic<bool> sleeping_{false};
  std::mutex mutex_;
  std::condition_variable woken_;
  bool signalled_ = false;
};

}  // namespace whorl
