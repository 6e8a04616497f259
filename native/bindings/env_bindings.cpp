#include "bindings/instance.h"
#include "bindings/specs.h"

namespace whorl::bindings {
namespace {

// One step of a built-in environment's physics, in place, with no time limit and no reset.
Napi::Value stepPhysics(Call call) {
  const EnvKind kind = readEnvKind(Argument(call[0], "env"));
  const auto physics = Argument(call[1], "physics").array<double>(std::size(EnvState{}.physics));
  const float action = Argument(call[2], "action").real(-1e30, 1e30);
  const EnvShape shape = shapeOf(kind);
  std::vector<float> observation(shape.observationSize);
  const Outcome outcome = visitEnv(kind, [&]<class Env>(Env) {
    const Outcome stepped = Env::step(physics.data(), action);
    Env::observe(physics.data(), observation.data());
    return stepped;
  });
  auto result = Napi::Object::New(call.Env());
  result["observation"] = toTypedArray(call.Env(), observation);
  result["reward"] = outcome.reward;
  result["terminated"] = outcome.terminated;
  result["timeLimit"] = shape.timeLimit;
  return result;
}

}  // namespace

void exportEnvs(Napi::Object exports) { exportFunction<stepPhysics>(exports, "stepPhysics"); }

}  // namespace whorl::bindings
