#include <new>

#include "bindings/instance.h"

namespace whorl::bindings {

void Instance::configure(Napi::Function errorClass, const std::string& isa, size_t memoryLimit) {
  errorClass_ = Napi::Persistent(errorClass);
  platform::requireIsa(isa);
  isa_ = isa;
  memoryLimit_ = memoryLimit;
}

std::shared_ptr<Backend> Instance::newBackend(int threads) const {
  return platform::makeBackend({isa_, threads, memoryLimit_});
}

Immediate& Instance::immediate(int threads) {
  // A GPU's arrays and models share one stream, which keeps their work in order.
  const int key = platform::kOnHost ? threads : 1;
  const auto found = immediates_.find(key);
  return (found != immediates_.end() ? found : immediates_.emplace(key, newBackend(threads)).first)->second;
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

Napi::Object initialize(Napi::Env env, Napi::Object exports) {
  env.SetInstanceData(new Instance(env));
  exportFunction<configure>(exports, "configure");
  platform::exportOwn(exports);
  exportKernels(exports);
  exportEnvs(exports);
  exportMarket(exports);
  exportModel(exports);
  exportTrainer(exports);
  exportTransformer(exports);
  exportChecks(exports);
  return exports;
}

}  // namespace

NODE_API_MODULE(whorl, initialize)

}  // namespace whorl::bindings
