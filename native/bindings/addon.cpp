#include <new>

#include "bindings/instance.h"

namespace whorl::bindings {

void Instance::configure(Napi::Function errorClass, const std::string& isa, size_t memoryLimit) {
  errorClass_ = Napi::Persistent(errorClass);
  kernels_ = &cpu::kernelsFor(isa);
  memoryLimit_ = memoryLimit;
  sharedBackends_.clear();
}

std::shared_ptr<Backend> Instance::newBackend(int threads) const {
  return std::make_shared<cpu::CpuBackend>(cpu::CpuConfig{kernels_, threads, memoryLimit_});
}

std::shared_ptr<Backend> Instance::sharedBackend(int threads) {
  std::shared_ptr<Backend>& backend = sharedBackends_[threads];
  if (!backend) backend = newBackend(threads);
  return backend;
}

Napi::Error Instance::toJavaScript(Napi::Env env, const std::exception_ptr& thrown) const {
  const auto make = [&](const char* code, const char* message) {
    if (errorClass_.IsEmpty()) return Napi::Error::New(env, message);
    return Napi::Error(env, errorClass_.New({Napi::String::New(env, code), Napi::String::New(env, message)}));
  };
  try {
    std::rethrow_exception(thrown);
  } catch (const Napi::Error& error) {
    return error;
  } catch (const Error& error) {
    return make(error.code(), error.what());
  } catch (const std::bad_alloc&) {
    return make("OUT_OF_MEMORY", "The process is out of memory");
  } catch (const std::exception& error) {
    return make("INTERNAL", error.what());
  }
}

namespace {

Napi::Value configure(Call call) {
  if (!call[0].IsFunction()) throw Argument(call[0], "errorClass").refuse("a class");
  const std::string isa = Argument(call[1], "isa").string();
  const auto memoryLimit = Argument(call[2], "memoryLimit").safeInteger(1);
  Instance::of(call.Env()).configure(call[0].As<Napi::Function>(), isa, memoryLimit);
  return {};
}

Napi::Value instructionSets(Call call) {
  auto supported = Napi::Array::New(call.Env());
  for (const cpu::Kernels* kernels : cpu::supportedKernels()) supported[supported.Length()] = kernels->isa;
  auto result = Napi::Object::New(call.Env());
  result["active"] = Instance::of(call.Env()).kernels().isa;
  result["supported"] = supported;
  return result;
}

Napi::Object initialize(Napi::Env env, Napi::Object exports) {
  env.SetInstanceData(new Instance(env));
  exportFunction<configure>(exports, "configure");
  exportFunction<instructionSets>(exports, "instructionSets");
  exportKernels(exports);
  exportEnvs(exports);
  exportModel(exports);
  exportTrainer(exports);
  exportChecks(exports);
  return exports;
}

}  // namespace

NODE_API_MODULE(whorl, initialize)

}  // namespace whorl::bindings
