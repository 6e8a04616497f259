#include "bindings/runners.h"

#include <utility>

namespace whorl::bindings {

Runners::Runners(Napi::Env env) : finished_(decltype(finished_)::New(env, "whorl", 0, 1, this)) {
  finished_.Unref(env);
  // Hooks run last first, so the threads have ended before Node closes `finished_`.
  env.AddCleanupHook([this] { stop(); });
}

void Runners::start(Napi::Env env, std::shared_ptr<Task> task) {
  Runner& runner = idleRunner();
  if (unsettled_++ == 0) finished_.Ref(env);
  runner.task = std::move(task);
  runner.pending = true;
  runner.waiter.wake();
}

Runners::Runner& Runners::idleRunner() {
  for (const auto& runner : runners_) {
    if (!runner->task) return *runner;
  }
  runners_.reserve(runners_.size() + 1);
  auto created = std::make_unique<Runner>();
  created->thread = std::thread([this, runner = created.get()] {
    for (;;) {
      runner->waiter.await([&] { return runner->pending || stopping_; });
      if (stopping_) return;
      runner->task->execute();
      runner->pending = false;
      finished_.NonBlockingCall(runner);
    }
  });
  return *runners_.emplace_back(std::move(created));
}

void Runners::settle(Napi::Env env, Napi::Function, Runners* self, Runner* runner) {
  if (env == nullptr || self->stopping_) return;
  if (--self->unsettled_ == 0) self->finished_.Unref(env);
  std::exchange(runner->task, nullptr)->settle(env);
}

void Runners::stop() {
  stopping_ = true;
  for (const auto& runner : runners_) {
    if (runner->task) runner->task->interrupt();
    runner->waiter.wake();
    runner->thread.join();
  }
  runners_.clear();
}

}  // namespace whorl::bindings
