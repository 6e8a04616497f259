import { expect, onTestFinished, test } from "vitest";
import { EnvMaker } from "../../../src/envs/vector/in-thread.js";
import { envModule } from "../../support/env-modules.js";
import { batchedCounter, counter } from "../../support/envs.js";
import { builtPackage } from "../../support/helpers.js";

/** The flags of two copies now, and after each of some steps. */
async function startsOf(envs, steps) {
  const flags = [envs.starts.join("")];
  while (flags.length <= steps) {
    await envs.step(new Float32Array(2));
    flags.push(envs.starts.join(""));
  }
  return flags.join(" ");
}

test.each([
  ["a list", counter(), "11 00 00 11 00 00 11"],
  ["a same-step batch", batchedCounter("same-step", "truncated"), "11 00 00 11 00 00 11"],
  ["a next-step batch", batchedCounter("next-step"), "11 00 00 00 11 00 00"],
])("%s flags each episode's first observation", async (_, env, expected) => {
  const envs = new EnvMaker(env).make(2, false, 0);
  for (let resets = 0; resets < 2; resets++) {
    envs.reset();
    expect(await startsOf(envs, 6)).toBe(expected);
    envs.step(new Float32Array(2));
  }
});

test.each(["thread", "workers"])("the flags are part of the saved state, in %s", async (vectorize) => {
  // The built package's workers start several times sooner.
  const { Vectorizer } = await import(new URL("envs/vector/vectorizer.js", builtPackage).href);
  const env = await (await import(builtPackage)).openEnv(envModule());
  const envs = new Vectorizer(env, { vectorize, workers: 1, workerTimeoutSeconds: 60 }, 2).make(2, false, 0);
  onTestFinished(() => envs.close());
  await envs.reset();
  const atStart = await envs.saveState();
  expect(await startsOf(envs, 4)).toBe("11 00 00 00 00");
  const later = await envs.saveState();
  await envs.loadState(atStart);
  expect(await startsOf(envs, 5)).toBe("11 00 00 00 00 11");
  await envs.loadState(later);
  expect(await startsOf(envs, 2)).toBe("00 11 00");
});
