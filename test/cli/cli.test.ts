import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeEach, expect, test } from "vitest";
import { readPpoState } from "../../src/algorithms/ppo/checkpoint.js";
import { PpoTrainer } from "../../src/index.js";
import { builtPackage, interrupting, root, scratchFolder, startProcess } from "../support/helpers.js";

let cwd = "";
beforeEach(() => {
  cwd = scratchFolder();
});

const start = (line, env = process.env) =>
  startProcess(process.execPath, [join(root, "dist/cli/main.js"), ...line.split(" ").filter(Boolean)], { cwd, env });
const whorl = (line) => start(line).ended;

async function json(line) {
  const { status, stdout, stderr } = await whorl(`${line} --json`);
  expect(status, stderr).toBe(0);
  return JSON.parse(stdout);
}

test("train reports, saves and logs; eval agrees with it; and a second run gets its own folder", async () => {
  const result = await json("train CartPole-v1 --steps 4096 --seed 3 --eval-every 2048");
  expect(result).toMatchObject({
    steps: 4096,
    evaluation: { episodes: 100 },
    checkpoint: join("runs", "CartPole-v1-1", "checkpoint.safetensors"),
  });
  expect(result.stepsPerSecond).toBeGreaterThan(0);
  for (const file of ["metrics.jsonl", "best.safetensors"])
    expect(existsSync(join(cwd, "runs/CartPole-v1-1", file))).toBe(true);
  expect(await json(`eval ${result.checkpoint}`)).toEqual(result.evaluation);
  expect((await whorl("eval runs/CartPole-v1-1 --episodes 7")).stdout).toMatch(/over 7 episodes/);

  const { stdout, stderr } = await whorl("train CartPole-v1 --steps 1");
  expect(stdout).toMatch(/Evaluation: mean return .*\nCheckpoint: runs.CartPole-v1-2/);
  expect(stderr).toMatch(/█ 100%/);
  expect(await json("train CartPole-v1 --resume --steps 2048")).toMatchObject({
    steps: 2048,
    checkpoint: expect.stringContaining("CartPole-v1-2"),
  });
});

test("a recurrent network is trained over a preset, resumed, evaluated and exported", async () => {
  const network = "--set recurrent=lstm --set recurrent.size=6 --set hidden=[4] --set layerNorm=true";
  await json(`train CartPole-v1 --steps 1024 --out run --eval-episodes 3 ${network}`);
  const result = await json("train CartPole-v1 --steps 2048 --out run --resume --set recurrent.sequenceLength=8");
  using trainer = await PpoTrainer.load(join(cwd, result.checkpoint));
  expect(trainer.options).toMatchObject({ recurrent: { cell: "lstm", size: 6, sequenceLength: 8 }, layerNorm: true });
  expect(await json("eval run --episodes 3")).toEqual(result.evaluation);
  expect(JSON.stringify((await json("export run --out policy.onnx")).inputs)).toContain("state");

  const options = { recurrent: { cell: "gru", sequenceLength: 5 }, numEnvs: 1 };
  const module = `import { timeLimit } from "${builtPackage}";
    export const env = timeLimit("CartPole-v1", 9);
    export const options = ${JSON.stringify(options)};`;
  writeFileSync(join(cwd, "next.mjs"), module);
  const next = await json("train next.mjs --from run --steps 16 --set rolloutSteps=16 --eval-episodes 1");
  const { settings } = await readPpoState(join(cwd, next.checkpoint));
  expect(settings.recurrent).toEqual({ cell: "lstm", size: 6, sequenceLength: 5 });
});

test("resuming a finished run says that nothing was left", async () => {
  await json("train CartPole-v1 --steps 1 --out run");
  expect((await whorl("train CartPole-v1 --out run --resume")).stdout).toMatch(
    /^The run had already reached 1,024 steps/,
  );
});

test("flags win over --set, which wins over --config, which wins over the preset", async () => {
  writeFileSync(
    join(cwd, "options.json"),
    `\ufeff${JSON.stringify({ gamma: 0.5, epochs: 1, seed: 1, clipRange: { from: 0.3, to: 0.2 } })}`,
  );
  const line =
    "train Pendulum-v1 --steps 1 --out a --config options.json --set epochs=2 --set clipRange.to=0.1 --set hidden=[4] --set activation=relu --set seed=2 --seed 3 --log none";
  const { options } = await PpoTrainer.load(join(cwd, (await json(line)).checkpoint));
  expect(options).toMatchObject({
    gamma: 0.5,
    epochs: 2,
    clipRange: { from: 0.3, to: 0.1 },
    hidden: [4],
    activation: "relu",
    seed: 3,
    minibatchSize: 256,
  });
  expect(existsSync(join(cwd, "a/metrics.jsonl"))).toBe(false);
});

test.skipIf(process.platform === "win32")(
  "Ctrl-C saves and exits with 130, and --resume ends where an unbroken run does",
  async () => {
    const line = "train Acrobot-v1 --steps 100000";
    expect(await start(`${line} --out broken`, interrupting).ended).toMatchObject({
      status: 130,
      stderr: expect.stringMatching(/Interrupted at .* --resume/),
    });
    expect((await json("eval broken --episodes 1")).steps).toBeLessThan(100_000);

    const results = [await json("train Acrobot-v1 --out broken --resume"), await json(`${line} --out whole`)];
    const [resumed, whole] = results.map(({ checkpoint }) => readFileSync(join(cwd, checkpoint)));
    expect(resumed.equals(whole)).toBe(true);
    expect(await whorl(`${line} --out whole`)).toMatchObject({
      status: 2,
      stderr: expect.stringMatching(/already holds a run/),
    });
  },
);

test.each(["env.mjs", "env.ts"])(
  "trains and evaluates the module %s, whose printing stays out of the JSON",
  async (file) => {
    writeFileSync(
      join(cwd, file),
      `console.log("loading");
    process.stdout.write("still loading");
    setInterval(() => {}, 1000);
    export const options = { rolloutSteps: 64, totalSteps: 640, learningRate: 0.01 };
    export default () => ({
      observationSpace: { kind: "discrete", n: 1 },
      actionSpace: { kind: "discrete", n: 2 },
      reset: () => ({ observation: 0 }),
      step: (action${file.endsWith(".ts") ? ": number" : ""}) => ({ observation: 0, reward: action, terminated: true }),
    });`,
    );
    expect(await json(`train ${file} --out run`)).toMatchObject({ steps: 640, evaluation: { meanReturn: 1 } });
    expect(await json(`eval run --env ${file}`)).toMatchObject({ meanReturn: 1 });
    expect(await whorl("eval run")).toMatchObject({ status: 2, stderr: expect.stringMatching(/env must be given/) });
  },
);

test("an environment's error is a failure, and reaches the terminal as plain text", async () => {
  writeFileSync(
    join(cwd, "env.mjs"),
    `import { discrete } from "${builtPackage}";
    export const env = () => ({ observationSpace: discrete(1), actionSpace: discrete(1), step() {}, reset() { throw new Error("\\u001b]0;title\\u0007"); } });`,
  );
  const { status, stdout, stderr } = await whorl("train env.mjs --json");
  expect([status, JSON.parse(stdout).error.code]).toEqual([1, "ENV_FAILED"]);
  expect(stderr).toContain("reset() of environment 0 threw: \\u001b]0;title\\u0007");
  expect(stderr).not.toContain("\u001b");
  expect(stderr.match(/^ +at .*/gm)).toEqual([expect.stringContaining("env.mjs:2:")]);
});

test.each([
  ['import "absent-package";', /^error: Could not load env.mjs: .*absent-package.*\n$/],
  ["export const env = (;", /^error: Could not load env.mjs: .*\nTo see the line, run the module with node\n$/],
])("the module %s does not load, and Node's own stack is left out", async (source, message) => {
  writeFileSync(join(cwd, "env.mjs"), source);
  expect(await whorl("train env.mjs")).toMatchObject({ status: 1, stderr: expect.stringMatching(message) });
});

test.each([
  ["", 2, /Usage/],
  ["trian", 2, /Did you mean train/],
  ["train Cartpole-v1", 2, /Did you mean "CartPole-v1"/],
  ["train absent.js", 2, /a module that exists/],
  ["train CartPole-v1 --steps 1.5", 2, /whole number/],
  ["train CartPole-v1 --set gama=1", 2, /Did you mean "gamma"/],
  ["train CartPole-v1 --set gamma", 2, /key=value/],
  ["train CartPole-v1 --log paper", 2, /--log must be one of/],
  ["train CartPole-v1 --device cuda", 1, /CUDA/],
  ["train CartPole-v1 --resume", 1, /nothing to resume/],
  ["train .", 2, /a module that exists/],
  ["eval absent.safetensors", 1, /Could not read absent.safetensors: no such file or directory \(ENOENT\)\n$/],
])("whorl %s exits with %i, and leaves nothing behind", async (line, status, message) => {
  expect(await whorl(line)).toMatchObject({ status, stdout: "", stderr: expect.stringMatching(message) });
  expect(existsSync(join(cwd, "runs"))).toBe(false);
});

test("doctor describes the machine and runs the self-test", async () => {
  const report = await json("doctor --self-test");
  expect(report.cpu.supported).toContain(report.cpu.isa);
  expect(report).toMatchObject({
    cuda: { built: false, available: false, reason: expect.any(String) },
    selfTest: { passed: true },
  });
});

test.runIf(process.platform === "linux")("the default thread count follows the affinity mask", async () => {
  const [, core] = /Cpus_allowed_list:\s*(\d+)/.exec(readFileSync("/proc/self/status", "utf8"));
  const { stdout } = await startProcess("taskset", [
    "-c",
    core,
    process.execPath,
    join(root, "dist/cli/main.js"),
    "doctor",
    "--json",
  ]).ended;
  expect(JSON.parse(stdout).cpu.threads).toBe(1);
});

/** A module whose updates take 4 steps. `members` is source text that may use `steps`, the count so far. */
function writeModule(path, members = "") {
  writeFileSync(
    join(cwd, path),
    `export const options = { rolloutSteps: 4, totalSteps: 40 };
    const space = { kind: "discrete", n: 1 };
    const result = { observation: 0, reward: 0, terminated: true };
    let steps = 0;
    export default ({ evaluation }) => ({ observationSpace: space, actionSpace: space, reset: () => result, step: () => result, ${members} });`,
  );
}

test("--resume tells modules of the same name apart", async () => {
  for (const folder of ["a", "b"]) {
    mkdirSync(join(cwd, folder));
    writeModule(`${folder}/env.mjs`);
    await json(`train ${folder}/env.mjs`);
  }
  expect((await json("train ./a/env.mjs --resume --steps 80")).checkpoint).toContain("env-1");
});

test("a close that fails is a warning, and replaces neither the result nor the real error", async () => {
  const close = `close() { if (!evaluation) throw new Error("already gone"); }`;
  writeModule("fine.mjs", close);
  expect(await json("train fine.mjs")).toMatchObject({ steps: 40 });
  writeModule("broken.mjs", `${close}, step() { throw new Error("crashed"); }`);
  expect(await whorl("train broken.mjs")).toMatchObject({
    status: 1,
    stderr: expect.stringMatching(/Warning: .*already gone\nerror: .*crashed/),
  });
});

test("a step that can never finish is a failure, and what was learned is saved", async () => {
  writeModule("stuck.mjs", "step: () => (++steps > 10 ? new Promise(() => {}) : result)");
  expect(await whorl("train stuck.mjs --out run")).toMatchObject({
    status: 1,
    stderr: expect.stringMatching(/can never settle/),
  });
  expect(await json("eval run --env stuck.mjs --episodes 1")).toMatchObject({ steps: 8 });
});

test("a dotted name changes one field of the preset's option, or of the checkpoint's", async () => {
  const scheduleAfter = async (flags) => {
    const { checkpoint } = await json(`train CartPole-v1 --out a --log none ${flags}`);
    using trainer = await PpoTrainer.load(join(cwd, checkpoint));
    return trainer.options.learningRate;
  };
  expect(await scheduleAfter("--steps 1 --set learningRate.from=0.007")).toMatchObject({ from: 0.007, to: 0 });
  expect(await scheduleAfter("--steps 5000 --resume --set learningRate.to=0.001")).toMatchObject({
    from: 0.007,
    to: 0.001,
  });
});
