#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "bindings/instance.h"

namespace whorl::bindings {

// Work on a backend, off the JavaScript thread.
template <class Result>
class Background final : public Task {
 public:
  struct Job {
    std::shared_ptr<Backend> backend;
    std::function<Result()> work;
    std::function<Napi::Value(Napi::Env, const Result&)> convert;
    std::function<void()> ended = [] {};  // on the JavaScript thread, however the work went
  };

  // Returns { result, interrupt }. Once interrupted, `result` resolves to undefined.
  static Napi::Value start(Napi::Env env, Job job) {
    const auto task = std::make_shared<Background>(env, std::move(job));
    auto handle = Napi::Object::New(env);
    handle["result"] = task->deferred_.Promise();
    handle["interrupt"] = Napi::Function::New(env, [unsettled = std::weak_ptr(task)](Call) {
      if (const auto running = unsettled.lock()) running->interrupt();
    });
    Instance::of(env).runners().start(env, task);
    return handle;
  }

  Background(Napi::Env env, Job job) : job_(std::move(job)), deferred_(env) {}

 private:
  void execute() noexcept override {
    try {
      result_ = job_.work();
    } catch (...) {
      failure_ = std::current_exception();
    }
  }

  void interrupt() override { job_.backend->interrupt(); }

  void settle(Napi::Env env) override {
    const bool interrupted = job_.backend->interrupted();
    job_.backend->resume();
    job_.ended();
    try {
      if (interrupted) return deferred_.Resolve(env.Undefined());
      if (failure_) return deferred_.Reject(Instance::of(env).toJavaScript(env, failure_).Value());
      deferred_.Resolve(job_.convert(env, *result_));
    } catch (const Napi::Error&) {
      // The worker thread that asked is being terminated, and nobody is left to tell.
    }
  }

  Job job_;
  Napi::Promise::Deferred deferred_;
  std::optional<Result> result_;
  std::exception_ptr failure_;
};

}  // namespace whorl::bindings
