#pragma once

#include <napi.h>

#include <atomic>
#include <memory>
#include <thread>
#include <vector>

#include "core/waiter.h"

namespace whorl::bindings {

class Task {
 public:
  virtual ~Task() = default;
  virtual void execute() noexcept = 0;  // off the JavaScript thread
  virtual void interrupt() = 0;
  virtual void settle(Napi::Env) = 0;
};

// Gives each task a thread at once, and keeps the thread for the next. On libuv's pool, four trainers
// would hold up a fifth and all of the process's file access.
class Runners {
 public:
  explicit Runners(Napi::Env env);

  void start(Napi::Env env, std::shared_ptr<Task> task);
  // Interrupts every task and waits for it. None settles, and none may start afterwards.
  void stop();

 private:
  struct Runner {
    std::shared_ptr<Task> task;  // set and cleared on the JavaScript thread
    std::atomic<bool> pending{false};
    Waiter waiter;
    std::thread thread;
  };

  static void settle(Napi::Env env, Napi::Function, Runners* self, Runner* runner);
  Runner& idleRunner();

  Napi::TypedThreadSafeFunction<Runners, Runner, settle> finished_;
  std::vector<std::unique_ptr<Runner>> runners_;
  std::atomic<bool> stopping_{false};
  int unsettled_ = 0;
};

}  // namespace whorl::bindings
