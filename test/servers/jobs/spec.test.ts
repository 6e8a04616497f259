import { mkdirSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Command } from "commander";
import { beforeEach, expect, test } from "vitest";
import { withWorkerFlags, workerOptionsOf } from "../../../src/cli/flags/job-service.js";
import { type Catalog, resolveNames } from "../../../src/servers/jobs/catalog.js";
import { checkJobSpec } from "../../../src/servers/jobs/spec.js";
import { checkWorkerConfig } from "../../../src/servers/jobs/worker-config.js";
import { expectError, scratchFolder } from "../../support/helpers.js";

let [home, catalog] = ["", {} as Catalog];

beforeEach(() => {
  home = scratchFolder();
  for (const folder of ["data/sub", "data/tiny", "data/leaky", "data-private"])
    mkdirSync(join(home, folder), { recursive: true });
  for (const file of ["data/rows.csv", "data/tiny/config.json", "data/leaky/config.json", "data-private/config.json"])
    writeFileSync(join(home, file), "");
  for (const file of ["own.mjs", "data/code.mjs"]) writeFileSync(join(home, file), 'throw new Error("it ran");');
  symlinkSync(join(home, "data"), join(home, "root"));
  symlinkSync("../rows.csv", join(home, "data/sub/inside.csv"));
  symlinkSync(join(home, "data-private"), join(home, "data/away"));
  for (const link of ["data/outside.csv", "data/leaky/tokenizer.json"])
    symlinkSync(join(home, "data-private/config.json"), join(home, link));
  const own = join(home, "own.mjs");
  catalog = {
    envs: { own },
    rewards: { own },
    rollouts: { own },
    models: { smol: "some/hub-id" },
    dataRoot: join(home, "root"),
  };
});

const ppo = (options, env = "CartPole-v1") => ({ kind: "ppo", env, options });
const find = { name: "find", parameters: { properties: { kinds: { items: { enum: ["a", "b"] } } } } };
const trading = (fields) => ({ kind: "trading", file: "rows.csv", ...fields });
const grpo = (fields) => ({ kind: "grpo", model: "smol", ...fields });

test.each([
  ppo({ learningRate: { from: 1e-3, to: 0 }, entropyCoef: 0, maxGradNorm: null, device: "cuda" }),
  ppo({ vectorize: "workers" }, "own"),
  ppo({ conv: [{ channels: 8, kernel: 3, padding: "same" }], "recurrent.size": 32, criticHidden: [] }, "own"),
  trading({
    file: "sub/inside.csv",
    reading: { symbol: "A", fields: { close: 5 } },
    options: { fee: 0, numEnvs: 4096 },
  }),
  grpo({ task: "sum", rewards: "numericAnswer", options: { tree: true, lora: { rank: 4 } } }),
  grpo({ model: "tiny", data: "rows.csv", evalData: "rows.csv", rewards: "own", options: { rewardWeights: { a: 2 } } }),
  grpo({ env: "own" }),
  grpo({ rollout: "own", data: "rows.csv", demonstrations: "rows.csv", options: { rolloutConcurrency: 4 } }),
  grpo({ data: "rows.csv", options: { supervisedOnly: true, tools: [{ type: "function", function: find }] } }),
  grpo({ task: "calibration", data: "rows.csv" }),
])("accepts %j as it is, and opens nothing", async (spec) => {
  expect(await checkJobSpec(spec, catalog)).toEqual(spec);
});

test("a spec has one form, which storing it does not change", async () => {
  expect(await checkJobSpec(ppo({ gamma: undefined }), catalog)).toStrictEqual({ kind: "ppo", env: "CartPole-v1" });
  expect((await checkJobSpec(ppo({ entropyCoef: -0 }), catalog)).options).toStrictEqual({ entropyCoef: 0 });
});

test.each([
  [null, /^spec must be an object/],
  [{ kind: "dqn" }, /^kind must be one of ppo, trading, grpo/],
  [{ kind: "ppo" }, /^env must be a string/],
  [ppo({}, "CartPole"), /^env must be one of .*own.*Did you mean "CartPole-v1"/],
  ...["constructor", "./code.mjs", "gym:os:system", "http://127.0.0.1:1"].map((env) => [
    ppo({}, env),
    /^env must be one of/,
  ]),
  [ppo([1]), /^options must be an object/],
  [ppo({ gamma: 2 }), /^options\.gamma must be a number from 0 to 1; got 2/],
  [ppo({ gamma: Number.NaN }), /^options\.gamma must be a finite number/],
  [ppo({ learningRate: () => 1 }), /^options\.learningRate must be .*got a function/],
  [ppo({ hidden: JSON.parse(`${"[".repeat(31)}1${"]".repeat(31)}`) }), /nested at most 32 deep/],
  [ppo({ hidden: new Array(1e9) }), /^options\.hidden\[0\]/],
  [ppo({ activation: "x".repeat(70_000) }), /^spec must take at most 65536 bytes/],
  [ppo({ device: "tpu" }), /^options\.device must be one of/],
  [ppo({ totalSteps: null }), /^options\.totalSteps/],
  [ppo({ vectorize: "workers" }), /^options\.vectorize must be "thread" or "auto"/],
  [ppo({ threads: 256 }), /^options\.threads must be left out/],
  [ppo({ workers: 256 }, "own"), /^options\.workers must be left out/],
  [ppo({ numEnvs: 5000 }), /^options\.numEnvs must be an integer from 1 to 4096/],
  [ppo({ numEnvs: 4096, rolloutSteps: 4096 }), /^options\.numEnvs x rolloutSteps/],
  [ppo({ hidden: [4096, 4096] }), /^options\.hidden/],
  [ppo({ criticHidden: [4096, 4096] }), /^options\.criticHidden/],
  [ppo({ conv: [{ channels: 1024, kernel: 3, residual: true }] }, "own"), /^options\.conv's weights/],
  [ppo({ recurrent: "lstm", "recurrent.size": 2048 }), /^options\.recurrent\.size must be an integer from 1 to 1024/],
  [trading({ options: { recurrent: "gru" } }), /^options\.recurrent must be left out/],
  [trading({ reading: { dateOrder: "dym" } }), /^reading\.dateOrder must be one of/],
  [trading({ reading: { signal: 1 } }), /^reading\.signal/],
  [trading({ options: { fee: 1 } }), /^options\.fee/],
  [trading({ options: { window: 4096 } }), /^options\.window/],
  [trading({ options: { window: 512, rolloutSteps: 2048 } }), /^options\.numEnvs x rolloutSteps x window/],
  [trading({ options: { test: 0.9 } }), /^options\.validation \+ test/],
  [grpo({ task: "biggest" }), /^task must be one of/],
  [grpo({ task: "sum", data: "rows.csv" }), /^task must be calibration or left out, beside data/],
  [grpo({ evalData: "rows.csv" }), /^data must be given with evalData/],
  [grpo({ env: "own", rewards: "own" }), /^rewards must be left out beside env/],
  [grpo({ env: "CartPole-v1" }), /^env must be one of own/],
  [
    grpo({ rewards: "code.mjs" }),
    /^rewards must be one of exactMatch, numericAnswer, multipleChoice, matchesJson, own/,
  ],
  [grpo({ rollout: "code.mjs" }), /^rollout must be one of own/],
  [grpo({ rollout: "own", demonstrations: "outside.csv" }), /^demonstrations must be the relative path/],
  [grpo({ rollout: "own", options: { rolloutConcurrency: 999 } }), /^options\.rolloutConcurrency must be an integer/],
  [grpo({ options: { rolloutConcurrency: 4 } }), /^options\.rolloutConcurrency must be left out/],
  [grpo({ options: { supervisedOnly: true } }), /^data must be given with options\.supervisedOnly/],
  [grpo({ data: "rows.csv", options: { supervisedBatchSize: 9999 } }), /^options\.supervisedBatchSize/],
  [grpo({ env: "own", options: { tree: true } }), /^options\.tree must be left out/],
  [grpo({ options: { tree: { numTrees: 0 } } }), /^options\.tree\.numTrees/],
  [grpo({ options: { tree: { numTrees: 4000 } } }), /^options: The number of a prompt's leaves/],
  [grpo({ options: { promptsPerStep: 1000 } }), /^options\.promptsPerStep x numGenerations/],
  [grpo({ options: { maxCompletionLength: 2 ** 20 } }), /x maxCompletionLength/],
  [grpo({ options: { lora: { rank: 1024 } } }), /^options\.lora\.rank/],
  [grpo({ options: { memoryBudgetMb: 1e9 } }), /^options\.memoryBudgetMb must be left out/],
  [grpo({ options: { scoringConcurrency: 65_536 } }), /^options\.scoringConcurrency/],
  [grpo({ options: { rewardWeights: { a: "1" } } }), /^options\.rewardWeights\.a/],
])("refuses bad spec %#", (spec, message) =>
  expectError(() => checkJobSpec(spec, catalog), "INVALID_ARGUMENT", message),
);

test.each([
  [{ ...ppo({}), file: "rows.csv" }, '"file"'],
  [ppo({ learningRat: 1 }), '"options.learningRat". Did you mean "learningRate"'],
  [ppo({ env: "./code.mjs" }), '"options.env"'],
  [ppo(JSON.parse('{"__proto__":{"env":"./code.mjs"}}')), '"options.__proto__"'],
  [trading({ options: { prices: {} } }), '"options.prices"'],
  [trading({ options: { normalizeObservations: true } }), '"options.normalizeObservations"'],
  [trading({ reading: { fields: { cloze: 1 } } }), '"reading.fields.cloze". Did you mean "close"'],
  ...["model", "adapter", "generator", "dataset", "rewards"].map((key) => [
    grpo({ options: { [key]: "/x" } }),
    `"options.${key}"`,
  ]),
  [grpo({ options: { tree: { round: 1 } } }), '"options.tree.round". Did you mean "rounds"'],
])("refuses unknown option %#", async (spec, words) => {
  const { message } = await expectError(() => checkJobSpec(spec, catalog), "UNKNOWN_OPTION");
  expect(message).toContain(`Unknown option ${words}`);
});

test("a path must end at a file under the data root, and what lies outside looks like what is missing", async () => {
  const paths = ["absent.csv", "../data-private/config.json", "../data/rows.csv", "outside.csv", "away/config.json"];
  for (const path of [...paths, join(home, "data/rows.csv"), "sub", ".", "rows.csv\0", "s3://bucket/rows.csv"]) {
    const refused = (spec, field) =>
      expectError(() => checkJobSpec(spec, catalog), "INVALID_ARGUMENT", RegExp(`^${field} must be the relative path`));
    await refused(trading({ file: path }), "file");
    await refused(grpo({ data: path }), "data");
    await refused(grpo({ data: "rows.csv", evalData: path }), "evalData");
  }
  await expectError(
    () => checkJobSpec(trading({}), { ...catalog, dataRoot: null }),
    "INVALID_ARGUMENT",
    /no --data-root/,
  );
  expect((await resolveNames(trading({ file: "sub/inside.csv" }), catalog)).file).toMatch(/data\/rows\.csv$/);
});

test.each(["some/hub-id", "toString", "away", "leaky", "sub", "../data-private"])("the model %s is refused", (model) =>
  expectError(
    () => checkJobSpec(grpo({ model }), catalog),
    "INVALID_ARGUMENT",
    /^model must be a registered name \(smol\)/,
  ),
);

test("the operator's flags make a worker's config", () => {
  const parse = (...args) =>
    withWorkerFlags(new Command())
      .exitOverride()
      .configureOutput({ writeErr() {} })
      .parse(args, { from: "user" })
      .opts();
  const own = join(home, "own.mjs");
  const names = ["--env", `a=${own}`, "--env", "b=gym:Ant-v5", "--rewards", `c=${own}`, "--model", "d=some/hub-id"];
  const flags = parse(
    ...names,
    "--checkpoint-seconds",
    "0.5",
    "--concurrency",
    "1000",
    "--storage",
    "s3://bucket/runs",
  );
  expect(checkWorkerConfig(workerOptionsOf(flags), home)).toEqual({
    catalog: {
      envs: { a: own, b: "gym:Ant-v5" },
      rewards: { c: own },
      rollouts: {},
      models: { d: "some/hub-id" },
      dataRoot: null,
    },
    storage: "s3://bucket/runs",
    scratch: join(home, "scratch"),
    concurrency: 1000,
    threads: 1,
    checkpointSeconds: 0.5,
    keepCheckpoints: 3,
  });
  expect(() => parse("--env", own)).toThrow(/name=source/);
  expect(() => parse("--env", "a=x", "--env", "a=y")).toThrow(/already taken/);
});
