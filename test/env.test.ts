// The entry point whorl/env, as it is shipped.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { runInNewContext } from "node:vm";
import { transform } from "esbuild";
import { expect, test } from "vitest";
import * as portable from "whorl/env";
import { ServerFailure } from "../src/io/http/pool.js";
import { tiny } from "./support/envs.js";
import { builtPackage, root, stateOf } from "./support/helpers.js";

const whorl = await import(builtPackage);
const paint = join(root, "test/envs/modules/paint.js");

test("it imports nothing, and plays with nothing but ECMAScript", async () => {
  const { code } = await transform(readFileSync(join(root, "dist/env.js"), "utf8"), { format: "cjs" });
  const page = `${code};
    const shipped = module.exports;
    const env = shipped.frameStack(shipped.timeLimit(() => ({
      observationSpace: shipped.grid({ height: 1, width: 2 }),
      actionSpace: shipped.dict({ mode: shipped.discrete(2) }),
      reset: () => ({ observation: Uint8ClampedArray.of(1, 2) }),
      step: () => ({ observation: [3, 4], reward: 0, terminated: false }),
    }), 1), 2)({});
    env.reset({ seed: 0 });
    env.step({ mode: 0 });`;
  const { observation, truncated } = runInNewContext(page, { module: {} });
  expect([[...observation], truncated]).toEqual([[1, 2, 3, 4], true]);
});

test("whorl has all its names, and recognises its errors", () => {
  expect(Object.keys(whorl)).toEqual(expect.arrayContaining(Object.keys(portable)));
  const refused = () => portable.timeLimit("CartPole-v1", 5);
  expect(refused).toThrow(whorl.WhorlError);
  expect(refused).toThrow(expect.objectContaining({ name: "WhorlError", code: "INVALID_ARGUMENT" }));
  expect(refused).toThrow(/the wrappers of "whorl" take a built-in id/);
  for (const other of [new Error("other"), { name: "WhorlError", code: "BUSY" }, null, "text"])
    expect(other instanceof whorl.WhorlError).toBe(false);
  expect(refused).not.toThrow(ServerFailure);
});

test("a module made with it passes checkEnv, and trains a recurrent policy alike here and in workers", async () => {
  const env = await whorl.openEnv(paint);
  expect((await whorl.checkEnv(env, { steps: 30 })).findings).toEqual([]);
  const run = async (placement) => {
    await using trainer = new whorl.PpoTrainer({ ...tiny, numEnvs: 3, recurrent: "gru", env, ...placement });
    await trainer.train({ steps: 96 });
    return { state: await stateOf(trainer), evaluation: await trainer.evaluate({ episodes: 3 }) };
  };
  expect(await run({ vectorize: "workers", workers: 2 })).toEqual(await run({}));
});
