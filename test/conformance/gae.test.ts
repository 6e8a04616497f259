import { test } from "vitest";
import { computeGae } from "../../src/index.js";
import { expectClose, loadFixture } from "../support/helpers.js";

test.each(loadFixture("gae").cases)("GAE agrees with Stable-Baselines3: $name", (vector) => {
  const { advantages, returns } = computeGae({
    steps: vector.steps,
    envs: vector.envs,
    gamma: vector.gamma,
    lambda: vector.lambda,
    rewards: Float32Array.from(vector.rewards),
    values: Float32Array.from(vector.values),
    terminated: Uint8Array.from(vector.terminated),
    truncated: Uint8Array.from(vector.truncated),
    finalValues: Float32Array.from(vector.finalValues),
    lastValues: Float32Array.from(vector.lastValues),
  });
  expectClose(advantages, vector.advantages, 2e-5, "advantages");
  expectClose(returns, vector.returns, 2e-5, "returns");
});
