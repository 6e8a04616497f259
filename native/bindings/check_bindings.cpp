#include "bindings/instance.h"
#include "checks/cases.h"
#include "checks/timing.h"
#include "core/memory_gauge.h"

namespace whorl::bindings {
namespace {

std::vector<checks::Case> platformCases() {
  using checks::Platform;
  if (!platform::runsTransformers()) return checks::allCases(Platform::gpuWithoutCublas);
  return checks::allCases(platform::kOnHost ? Platform::cpu : Platform::gpu);
}

Napi::Value listCases(Call call) {
  auto list = Napi::Array::New(call.Env());
  for (const checks::Case& entry : platformCases()) {
    auto item = Napi::Object::New(call.Env());
    item["name"] = entry.name;
    item["benchmark"] = entry.use == checks::Use::benchmark;
    list[list.Length()] = item;
  }
  return list;
}

// Checks a case against its reference, and then times it for `seconds`, if any.
Napi::Value runCase(Call call) {
  const std::vector<checks::Case> cases = platformCases();
  const checks::Case& chosen = cases[Argument(call[0], "index").integer(0, static_cast<int>(cases.size()) - 1)];
  const auto backend = platform::makeBackend({Argument(call[1], "isa").string(), threadCount(call[2]), SIZE_MAX});
  const double seconds = Argument(call[3], "seconds").number(0, 60);

  const auto trial = chosen.prepare(*backend);
  const double error = trial->check();
  auto result = Napi::Object::New(call.Env());
  result["error"] = error;
  result["passed"] = error <= chosen.tolerance;
  result["flops"] = trial->flops;
  result["bytes"] = trial->bytes;
  result["oneThread"] = trial->oneThread;
  if (seconds > 0)
    result["seconds"] = checks::medianSeconds(seconds, [&] { trial->run(); }, [&] { backend->finish(); });
  return result;
}

Napi::Value heldMemory(Call call) {
  auto result = Napi::Object::New(call.Env());
  result["bytes"] = static_cast<double>(MemoryGauge::process().held());
  result["peakBytes"] = static_cast<double>(MemoryGauge::process().peak());
  return result;
}

}  // namespace

void exportChecks(Napi::Object exports) {
  exportFunction<listCases>(exports, "listCases");
  exportFunction<runCase>(exports, "runCase");
  exportFunction<heldMemory>(exports, "heldMemory");
}

}  // namespace whorl::bindings
