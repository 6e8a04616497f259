import { join } from "node:path";
import { expect, test } from "vitest";
import { envModule } from "../support/env-modules.js";
import { root, scratchFolder, startProcess } from "../support/helpers.js";

const whorl = (...args) =>
  startProcess(process.execPath, [join(root, "dist/cli/main.js"), ...args], { cwd: scratchFolder() }).ended;

test("check prints findings with remedies, and fails on errors, or on warnings if strict", async () => {
  const broken = await whorl("check", envModule({ step: "throw new Error('\\u001b[2Jflat');" }));
  expect(broken.status).toBe(1);
  expect(broken.stdout).toMatch(
    /^error THREW: step.* threw: \\u001b\[2Jflat\n +at .*env.mjs[\s\S]*Fix .*\n\n.*1 error and/,
  );

  const endless = envModule({ step: "state[1] = 0; console.log('noise');" });
  const lenient = await whorl("check", endless, "--steps", "30", "--json");
  expect(lenient.status).toBe(0);
  expect(JSON.parse(lenient.stdout)).toMatchObject({ ok: true, steps: 30, findings: [{ code: "NEVER_ENDS" }] });
  expect((await whorl("check", endless, "--steps", "30", "--strict")).status).toBe(1);
});

test("profile tries workers for a module, and gives one table for several environments", async () => {
  const module = envModule({ step: "if (isMainThread) sleep(20);" });
  const quick = "--warmup-steps 0 --steps 5 --max-envs 2 --workers 2 --trial-seconds 0.04".split(" ");
  expect(JSON.parse((await whorl("profile", module, ...quick, "--json")).stdout).profiles[0]).toMatchObject({
    episodeLength: 5,
    recommendation: { execution: "workers", options: { vectorize: "workers", workers: 2, numEnvs: 2 } },
  });
  expect((await whorl("profile", "CartPole-v1", "Pendulum-v1", ...quick)).stdout).toMatch(
    /^environment +class.*\nCartPole-v1 .*in-thread.*\nPendulum-v1 .*none ended/,
  );
});

test("train saves before it reports a worker's death, and eval runs in workers too", async () => {
  const module = envModule({ step: "if (index === 2 && calls === 40) process.exit(1);" });
  const [out, workers] = [scratchFolder(), ["--vectorize", "workers", "--workers", "2"]];
  const { status, stderr } = await whorl("train", module, "--out", out, ...workers);
  expect(status).toBe(1);
  expect(stderr).toMatch(
    /in 2 workers[\s\S]*saved at 128 steps[\s\S]*environment 2 exited with status 1[\s\S]*env.mjs/,
  );
  const { stdout } = await whorl("eval", out, "--env", module, "--episodes", "4", "--json", ...workers);
  expect(JSON.parse(stdout)).toMatchObject({ steps: 128, episodes: 4, meanLength: 5 });
});
