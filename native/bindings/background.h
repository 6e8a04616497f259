#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "bindings/instance.h"

namespace whorl::bindings {

// Work on a backend, off the JavaScript thread.
template <class Result>
class Background final : public Napi::AsyncWorker {
 public:
  struct Job {
    std::shared_ptr<Backend> backend;
    std::function<Result()> work;
    std::function<Napi::Value(Napi::Env, const Result&)> convert;
    std::function<void()> ended = [] {};  // on the JavaScript thread, however the work went
  };

  // Returns { result, interrupt }. Once interrupted, `result` resolves to undefined.
  static Napi::Value start(Napi::Env env, Job job) {
    auto* worker = new Background(env, std::move(job));  // deletes itself when it ends
    auto handle = Napi::Object::New(env);
    handle["result"] = worker->deferred_.Promise();
    handle["interrupt"] = Napi::Function::New(env, [running = std::weak_ptr(worker->running_)](Call) {
      if (const auto backend = running.lock()) (*backend)->interrupt();
    });
    worker->Queue();
    return handle;
  }

 private:
  Background(Napi::Env env, Job job)
      : Napi::AsyncWorker(env, "whorl"),
        job_(std::move(job)),
        running_(std::make_shared<Backend*>(job_.backend.get())),
        deferred_(env) {}

  void Execute() override {
    try {
      result_ = job_.work();
    } catch (...) {
      failure_ = std::current_exception();
    }
  }

  void OnOK() override {
    const bool interrupted = job_.backend->interrupted();
    running_.reset();
    job_.backend->resume();
    job_.ended();
    try {
      if (interrupted) return deferred_.Resolve(Env().Undefined());
      if (failure_) return deferred_.Reject(Instance::of(Env()).toJavaScript(Env(), failure_).Value());
      deferred_.Resolve(job_.convert(Env(), *result_));
    } catch (const Napi::Error&) {
      // The worker thread that asked is being terminated, and nobody is left to tell.
    }
  }

  Job job_;
  std::shared_ptr<Backend*> running_;
  Napi::Promise::Deferred deferred_;
  std::optional<Result> result_;
  std::exception_ptr failure_;
};

}  // namespace whorl::bindings
