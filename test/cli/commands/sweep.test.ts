import { existsSync, readdirSync, readFileSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { expect, test } from "vitest";
import { readPpoState } from "../../../src/algorithms/ppo/checkpoint.js";
import { sweepCommand } from "../../../src/cli/commands/sweep/command.js";
import { trainingCommand } from "../../../src/cli/commands/sweep/report.js";
import { localNames } from "../../../src/cli/commands/sweep/services.js";
import { builtPackage, root, scratchFolder, startProcess } from "../../support/helpers.js";
import { writeTinyModel } from "../../support/tiny-model.js";
import { csvOf, signalled } from "../../tasks/trading/markets.js";

const cli = join(root, "dist/cli/main.js");
const posix = test.skipIf(process.platform === "win32");

/** Pays for action 1. It fails while there is a file "broken", and dawdles while there is a file "slow". */
const bandit = `
import { existsSync, writeFileSync } from "node:fs";
import { box, discrete } from "${builtPackage}";
export const options = { numEnvs: 2, rolloutSteps: 8, minibatchSize: 16, hidden: [4], totalSteps: 160 };
export const env = () => {
  let steps = 0;
  return {
    observationSpace: box({ low: 0, high: 1, shape: [1] }),
    actionSpace: discrete(2),
    reset: () => ({ observation: [1] }),
    async step(action) {
      if (existsSync("broken")) throw new Error("out of \\u001b[31morder");
      if (++steps > 16 && existsSync("slow")) {
        writeFileSync("slow", "reached");
        await new Promise((resolve) => setTimeout(resolve, 500));
      }
      return { observation: [1], reward: action, terminated: true, truncated: false };
    },
  };
};`;

function project() {
  const cwd = scratchFolder();
  writeFileSync(join(cwd, "bandit.mjs"), bandit);
  const start = (line, options = {}) =>
    startProcess(process.execPath, [cli, "sweep", ...line.split(" ")], { cwd, ...options });
  const json = async (line) => {
    const { status, stdout, stderr } = await start(`${line} --json`).ended;
    expect(status, stderr).toBe(0);
    return JSON.parse(stdout);
  };
  const jobsIn = (folder) =>
    readdirSync(join(cwd, folder, "jobs"))
      .sort()
      .map((id) => JSON.parse(readFileSync(join(cwd, folder, "jobs", id, "job.json"), "utf8")).job);
  const shell = async (command) =>
    JSON.parse(
      (
        await startProcess("sh", ["-c", `${command.replace("whorl", `"$0" "$1"`)} --json`, process.execPath, cli], {
          cwd,
        }).ended
      ).stdout,
    );
  return { cwd, start, json, jobsIn, shell };
}

posix("ranks a module's options, and the command that it gives trains the best again", async () => {
  const { cwd, json, shell } = project();
  const result = await json("bandit.mjs --grid learningRate=0,0.1 --grid hidden=[4,4] --seeds 1 --seed 2");
  expect(result.configurations.map(({ options }) => options)).toContainEqual({ learningRate: 0, hidden: [4, 4] });
  expect(result.best.mean).toBe(1);
  const { out, ...stored } = result;
  expect(out).toBe("runs/bandit-sweep-1");
  expect(JSON.parse(readFileSync(join(cwd, out, "results.json"), "utf8"))).toMatchObject(stored);
  const { checkpoint } = await shell(result.command);
  const [again, swept] = await Promise.all(
    [join(cwd, checkpoint), result.best.runs[0].files.checkpoint].map((path) => readPpoState(path)),
  );
  expect(again.arrays).toEqual(swept.arrays);
});

posix("a price file is ranked by validation, as whorl trade reports it", async () => {
  const { cwd, json, shell } = project();
  writeFileSync(join(cwd, "it's.csv"), csvOf(signalled(600, 1)));
  const result = await json(`--prices ./it's.csv --no-adjust --grid columns=["signal"] --steps 4096 --seeds 1`);
  const traded = await shell(result.command);
  expect(result).toMatchObject({ metric: "validation/return", best: { mean: traded.validation.return } });
  expect(traded.validation.return).not.toBe(traded.test.return);
  expect(JSON.stringify(result)).not.toContain("test/");
});

test("ranks GRPO on the user's own model, rows and rewards", async () => {
  const { cwd, json } = project();
  writeTinyModel(join(cwd, "tiny"));
  writeFileSync(join(cwd, "rows.csv"), "prompt\none\ntwo\nthree\n");
  writeFileSync(join(cwd, "rewards.mjs"), "export const length = ({ completionIds }) => completionIds.length;");
  const problem = "--model ./tiny --data rows.csv --rewards rewards.mjs";
  const { best, command } = await json(`${problem} --steps 1 --grid maxCompletionLength=1,3 --seeds 1`);
  expect(best.mean).toBe(3);
  expect(command).toBe(`whorl grpo ${problem} --steps 1 --set maxCompletionLength=3`);
});

test("reports failures and ranks none of them, and --resume tries them again", async () => {
  const { cwd, start, jobsIn } = project();
  writeFileSync(join(cwd, "broken"), "");
  const failed = await start("bandit.mjs --grid gamma=0.5 --seeds 2 --out s").ended;
  expect(failed.status).toBe(1);
  expect(failed.stdout).toMatch(
    /- +0.5 +- +- +- +- +2 of 2 failed\n\nFailed: gamma=0.5 seed=0.*out of \\u001b\[31morder/,
  );
  expect(failed.stdout).not.toMatch(/To train/);

  const refusals = {
    "bandit.mjs --out s": /already holds a sweep/,
    "bandit.mjs --out s --resume --steps 32": /cannot change options.totalSteps/,
    "CartPole-v1 --out s --resume": /cannot change env/,
    "bandit.mjs --out s --resume --redis": /began on this machine/,
  };
  for (const [line, message] of Object.entries(refusals))
    expect(await start(line).ended).toMatchObject({ status: 2, stderr: expect.stringMatching(message) });

  rmSync(join(cwd, "broken"));
  const { status, stdout } = await start("./bandit.mjs --out s --resume").ended;
  expect(status).toBe(0);
  expect(stdout).toMatch(/rank +gamma +mean +std +min +max\n1 +0.5 /);
  expect(jobsIn("s").map(({ attempts }) => attempts)).toEqual([2, 2]);
});

posix.each(["SIGINT", "SIGKILL"])("after %s, --resume goes on with the jobs that it still wants", async (signal) => {
  const { cwd, start, json, jobsIn } = project();
  writeFileSync(join(cwd, "slow"), "");
  const running = start("bandit.mjs --grid gamma=0.1,0.2,0.3 --seeds 1 --concurrency 1", { detached: true });
  await expect.poll(() => readFileSync(join(cwd, "slow"), "utf8")).toBe("reached");
  process.kill(-running.child.pid, signal); // as a terminal does
  const { status, stderr } = await running.ended;
  const folder = "runs/bandit-sweep-1";
  if (signal === "SIGINT") {
    expect([status, stderr]).toEqual([130, expect.stringMatching(/jobs are cancelled. Add --resume/)]);
    expect(jobsIn(folder).map(({ state }) => state)).toEqual(["cancelled", "cancelled", "cancelled"]);
    expect(jobsIn(folder)[0].steps).toBeGreaterThanOrEqual(32);
  }

  rmSync(join(cwd, "slow"));
  const { configurations } = await json("bandit.mjs --resume --grid gamma=0.1,0.3 --concurrency 1");
  expect(configurations.map(({ runs }) => runs.length)).toEqual([1, 1]);
  expect(jobsIn(folder).map(({ state }) => state)).toEqual(["succeeded", "cancelled", "succeeded"]);
});

test("bad usage leaves no folder behind", async () => {
  const { cwd, start } = project();
  const refusals = {
    "CartPole-v1 --random gamma=uniform:0.5,1.5": /With gamma=1[\d.]*: options.gamma/,
    "CartPol-v1 --grid gamma=1": /Did you mean "CartPole-v1"/,
    "--prices absent.csv": /--prices must be a file that exists; got "absent.csv"/,
    "CartPole-v1 --out s3://bucket/sweep": /a folder on this machine/,
  };
  for (const [line, message] of Object.entries(refusals))
    expect(await start(line).ended).toMatchObject({ status: 2, stderr: expect.stringMatching(message) });
  expect(existsSync(join(cwd, "runs"))).toBe(false);
});

test("reads lists and ranges", () => {
  const parse = (...args) => {
    const command = sweepCommand()
      .exitOverride()
      .configureOutput({ writeErr() {} });
    command.parseOptions(args);
    return command.opts();
  };
  expect(parse("--grid", 'a=.5, 1e-4,tanh,null,"x,]\\"",[1,[2]],{"b":1,"c":2}', "--grid", "a=3").grid).toEqual({
    a: [0.5, 1e-4, "tanh", null, 'x,]"', [1, [2]], { b: 1, c: 2 }, 3],
  });
  expect(parse("--random", "a=uniform:-1,1").random).toEqual({ a: { uniform: [-1, 1] } });
  expect(() => parse("--grid", "a=[1,2")).toThrow(/brackets/);
  expect(() => parse("--grid", "a=1,,2")).toThrow(/empty/);
  expect(() => parse("--random", "a=0,1")).toThrow(/logUniform:low,high/);
});

posix("a sweep of an agent registers its module, and gives the command that trains it", () => {
  const rollout = join(root, "test/support/interrupt.mjs");
  const job = { kind: "grpo", model: "org/model", rollout } as const;
  expect(localNames(job).catalog).toMatchObject({ rollouts: { [rollout]: rollout } });
  expect(() => localNames({ ...job, rollout: "absent" })).toThrow(/^rollout must be the path of a module that exists/);
  expect(trainingCommand({ ...job, rollout: "agent.ts" })).toBe("whorl grpo --model org/model --rollout agent.ts");
});

posix("a GRPO sweep's paths are registered here, and its command is a service's there", () => {
  const { cwd } = project();
  const [data, evalData, rewards] = [join(cwd, "bandit.mjs"), join(root, "package.json"), join(cwd, "bandit.mjs")];
  const { spec, catalog } = localNames({ kind: "grpo", model: "org/model", data, evalData, rewards });
  expect(catalog).toMatchObject({ models: { "org/model": "org/model" }, rewards: { [rewards]: rewards } });
  expect([spec.data, spec.evalData].map((path) => join(catalog.dataRoot, path))).toEqual(
    [data, evalData].map((path) => realpathSync(path)),
  );

  const job = { kind: "grpo", model: "m", env: "quiz", options: { seed: 0, totalSteps: 5, systemPrompt: "1" } };
  expect(trainingCommand(job)).toBe(`whorl grpo --model m --env quiz --steps 5 --set 'systemPrompt="1"'`);
  expect(trainingCommand(job, { address: "127.0.0.1:1", tls: true })).toBe(
    `whorl jobs submit quiz --model m --steps 5 --set 'systemPrompt="1"' --address 127.0.0.1:1 --tls`,
  );
});

posix("a dotted name varies one field of a module's option, in the command for the best too", async () => {
  const { cwd, json, shell } = project();
  const schedule = 'totalSteps: 16, learningRate: { from: 1, to: 0.002, curve: "cosine" }';
  writeFileSync(join(cwd, "bandit.mjs"), bandit.replace("totalSteps: 160", schedule));
  const { best, command } = await json("bandit.mjs --grid learningRate.from=0.01 --seeds 1");
  for (const path of [best.runs[0].files.checkpoint, (await shell(command)).checkpoint]) {
    const { settings } = await readPpoState(resolve(cwd, path));
    expect(settings.learningRate).toEqual({ from: 0.01, to: 0.002, curve: "cosine" });
  }
});
