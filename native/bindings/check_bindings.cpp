#include "bindings/instance.h"
#include "checks/cases.h"
#include "checks/timing.h"

namespace whorl::bindings {
namespace {

Napi::Value listCases(Call call) {
  auto list = Napi::Array::New(call.Env());
  for (const checks::Case& entry : checks::allCases()) {
    auto item = Napi::Object::New(call.Env());
    item["name"] = entry.name;
    item["benchmark"] = entry.use == checks::Use::benchmark;
    list[list.Length()] = item;
  }
  return list;
}

// Checks a case against its reference, and then times it for `seconds`, if any.
Napi::Value runCase(Call call) {
  const std::vector<checks::Case> cases = checks::allCases();
  const checks::Case& chosen = cases[Argument(call[0], "index").integer(0, static_cast<int>(cases.size()) - 1)];
  const cpu::Kernels& kernels = cpu::kernelsFor(Argument(call[1], "isa").string());
  cpu::CpuBackend backend({&kernels, threadCount(call[2])});
  const double seconds = Argument(call[3], "seconds").number(0, 60);

  const auto trial = chosen.prepare(backend);
  const double error = trial->check();
  auto result = Napi::Object::New(call.Env());
  result["error"] = error;
  result["passed"] = error <= chosen.tolerance;
  result["flops"] = trial->flops;
  result["bytes"] = trial->bytes;
  if (seconds > 0) result["seconds"] = checks::medianSeconds(seconds, [&] { trial->run(), backend.finish(); });
  return result;
}

Napi::Value measureCeiling(Call call) {
  constexpr const char* kNames[] = {"flops", "readBytes", "gaeBytes"};
  const auto ceiling = static_cast<checks::Ceiling>(Argument(call[0], "ceiling").oneOf(kNames));
  const double rate = checks::measureCeiling(Instance::of(call.Env()).kernels(), ceiling, threadCount(call[1]),
                                             Argument(call[2], "seconds").number(0, 60));
  return Napi::Number::New(call.Env(), rate);
}

}  // namespace

void exportChecks(Napi::Object exports) {
  exportFunction<listCases>(exports, "listCases");
  exportFunction<runCase>(exports, "runCase");
  exportFunction<measureCeiling>(exports, "measureCeiling");
}

}  // namespace whorl::bindings
