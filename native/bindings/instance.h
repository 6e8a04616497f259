#pragma once

#include <napi.h>

#include <exception>
#include <map>
#include <memory>
#include <string>

#include "bindings/argument.h"
#include "bindings/immediate.h"
#include "bindings/platform.h"
#include "bindings/runners.h"

namespace whorl::bindings {

// The state of one load of the addon; each worker thread has its own.
class Instance {
 public:
  explicit Instance(Napi::Env env) : runners_(env) {}

  static Instance& of(Napi::Env env) { return *env.GetInstanceData<Instance>(); }

  void configure(Napi::Function errorClass, const std::string& isa, size_t memoryLimit);

  const std::string& isa() const { return isa_; }
  // For work that leaves the JavaScript thread.
  std::shared_ptr<Backend> newBackend(int threads) const;
  Immediate& immediate(int threads);

  Runners& runners() { return runners_; }

  // A WhorlError for whatever was thrown.
  Napi::Error toJavaScript(Napi::Env env, const std::exception_ptr& thrown) const;

 private:
  Runners runners_;
  Napi::FunctionReference errorClass_;
  std::string isa_;
  size_t memoryLimit_ = SIZE_MAX;
  std::map<int, Immediate> immediates_;
};

inline int threadCount(Napi::Value value) { return Argument(value, "threads").integer(1, limits::kThreads); }

// Every entry point runs inside this.
template <class Body>
auto guarded(Napi::Env env, const Body& body) {
  try {
    return body();
  } catch (...) {
    throw Instance::of(env).toJavaScript(env, std::current_exception());
  }
}

using Call = const Napi::CallbackInfo&;

template <Napi::Value (*Function)(Call)>
void exportFunction(Napi::Object exports, const char* name) {
  exports[name] = Napi::Function::New(
      exports.Env(), [](Call call) { return guarded(call.Env(), [&] { return Function(call); }); }, name);
}

void exportKernels(Napi::Object exports);
void exportEnvs(Napi::Object exports);
void exportMarket(Napi::Object exports);
void exportModel(Napi::Object exports);
void exportTrainer(Napi::Object exports);
void exportTransformer(Napi::Object exports);
void exportChecks(Napi::Object exports);

}  // namespace whorl::bindings
