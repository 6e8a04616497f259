import { cpSync, renameSync, rmSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { flagOf } from "../../../src/cli/flags/common.js";
import { digestsOf, inputsOf } from "../../../src/runs/inputs.js";
import { isGrpoRun } from "../../../src/runs/kind.js";
import { findModel, openModel, type StoredRun } from "../../../src/runs/open-model.js";
import { recordedProblem } from "../../../src/runs/recorded-problem.js";
import { withSignatures } from "../../../src/runs/signatures.js";
import { grpo, project, rowsCsv } from "../../runs/support.js";
import { expectError, root, scratchFolder } from "../../support/helpers.js";
import { writeTinyModel } from "../../support/tiny-model.js";

const rewards = `export const low = ({ completionIds }) => completionIds.filter((id) => id < 64).length;
  export const options = { learningRate: 0.02, promptsPerStep: 2, numGenerations: 8 };`;
const samples = join(root, "test/fixtures/samples");

async function problemOf(place: string, given = {}) {
  const { run } = await findModel(place);
  return recordedProblem(run as StoredRun, { kind: "grpo", ...given }, flagOf);
}

test("a run is scored again from its record, wherever it or its project has moved", async () => {
  const home = project({ "rows.csv": rowsCsv.replace("prompt", "text"), "low.mjs": rewards });
  const flags = '--data rows.csv --fields prompt=text --rewards low.mjs --set rewardWeights={"low":3} --eval-every 4';
  const line = "grpo --model tiny --threads 1 --set maxCompletionLength=2";
  const { evaluations, replies } = await home.json(`${line} ${flags} --steps 8 --out run`);
  expect(evaluations.after.meanReturn).toBeGreaterThan(evaluations.before.meanReturn);

  const elsewhere = project({ "exam.csv": "text\na\nb\nc\n" });
  cpSync(home.at("run"), elsewhere.at("run"), { recursive: true });
  expect(await elsewhere.json("eval run")).toMatchObject({ ...evaluations.after, before: evaluations.before, replies });

  const moved = join(scratchFolder(), "moved");
  renameSync(home.cwd, moved);
  const named = `--rewards ${moved}/low.mjs`;
  const base = await elsewhere.json(`eval ${moved}/run/best.safetensors --base --data ${moved}/rows.csv ${named}`);
  expect(base).toMatchObject(evaluations.before);
  const exam = await elsewhere.start(`eval ${moved}/run --data exam.csv ${named}`).ended;
  expect(exam.stdout).toMatch(/^Score: reward [\d.]+ on 3 held-out prompts at step 8 /);

  await expectError(() => openModel(elsewhere.at("run")), "IO_FAILED", /trained on "tiny", which is gone.*--model/);
  writeTinyModel(elsewhere.at("other"), { seed: 9 });
  const other = () => openModel(elsewhere.at("run"), { model: elsewhere.at("other") });
  await expectError(other, "INVALID_ARGUMENT", /has other weights/);

  const run = join(moved, "run");
  cpSync(elsewhere.at("exam.csv"), join(moved, "rows.csv"));
  expect(await problemOf(run, { rewards: join(moved, "low.mjs") })).toMatchObject({
    edits: "rows.csv has changed",
    record: undefined,
  });
  rmSync(join(moved, "low.mjs"));
  await expectError(() => problemOf(run), "IO_FAILED", /low.mjs cannot be found. Say where it is with --rewards/);
  rmSync(join(run, "run.json"));
  await expectError(() => problemOf(run), "INVALID_ARGUMENT", /No run.json .* one of --data, --rollout/);
  rmSync(join(run, "checkpoint.safetensors"));
  cpSync(elsewhere.at("run/run.json"), join(run, "run.json"));
  await expectError(() => isGrpoRun(run), "IO_FAILED", /has not saved a checkpoint.safetensors yet/);
});

test("a run with --eval-data is scored on that file, and needs no other", async () => {
  const { json, at } = project({ "rows.csv": rowsCsv, "exam.csv": "prompt,answer\na,1\nb,2\nc,3\n" });
  const { evaluations } = await json(`${grpo} --threads 1 --data rows.csv --eval-data exam.csv --steps 1 --out run`);
  rmSync(at("rows.csv"));
  expect(await json("eval run")).toMatchObject({ episodes: 3, before: evaluations.before });
});

test("a run of the first release is scored on the rows that it held out", async () => {
  const { cwd, json } = project();
  cpSync(join(samples, "v1"), cwd, { recursive: true });
  const line = "eval grpo --rewards rewards.mjs --threads 1";
  expect(await json(line)).toMatchObject({ steps: 3, episodes: 2, before: { steps: 0 } });
  expect((await json(`${line} --episodes 1`)).stderr).toMatch(/may not be the rows that it held out/);
  const quiz = await json("eval calibration --threads 1 --fields question=prompt --episodes 4");
  expect(quiz.calibration).toMatchObject({ count: 4, ece: 0.5, brier: 0.25 });
});

/** A run beside these files, whose record has the inputs that `problemWith` is given. */
function runAmong(files = {}) {
  const here = project(files);
  cpSync(join(samples, "v1"), here.cwd, { recursive: true });
  const record = { format: "whorl-run", version: 2, kind: "grpo", flags: {}, options: {}, finished: true };
  const problemWith = (inputs, given = {}) => {
    here.write("grpo/run.json", JSON.stringify({ ...record, inputs }));
    return problemOf(here.at("grpo"), given);
  };
  return { ...here, problemWith };
}

function becomeAnotherUser(stateHome = scratchFolder()) {
  vi.stubEnv("XDG_STATE_HOME", stateHome);
  onTestFinished(() => void vi.unstubAllEnvs());
}

test("a server that a record names is not called unless it is given again", async () => {
  const problem = () => runAmong().problemWith({ env: { name: "http://127.0.0.1:1" } });
  await expectError(problem, "INVALID_ARGUMENT", /^--env must be given again/);
});

test.each(["rollout", "rewards", "env"])(
  "a record's %s is run unasked only for whoever trained with it there",
  async (role) => {
    const { at, write, problemWith } = runAmong({ "own.mjs": "", "copy.mjs": "" });
    const names = { [role]: at("own.mjs"), ...(role === "rewards" && { task: "sum" }) };
    const unsigned = inputsOf(names, await digestsOf(names), at("grpo"));
    becomeAnotherUser();
    const inputs = await withSignatures(unsigned);
    const refused = (changed: object, file = "own") =>
      expectError(
        () => problemWith({ ...inputs, [role]: changed }),
        "INVALID_ARGUMENT",
        new RegExp(`If you trust the code, add --${role} \\S*${file}.mjs`),
      );
    await refused(unsigned[role]);
    await refused({ name: at("own.mjs"), signature: inputs[role].signature });
    await refused({ ...inputs[role], paths: [at("own.mjs"), "../copy.mjs"] }, "copy");
    write("own.mjs", "// mended");
    expect(await problemWith(inputs)).toMatchObject({ request: names, edits: expect.stringMatching(/has changed/) });

    becomeAnotherUser();
    await withSignatures(unsigned);
    await refused(inputs[role]);
    expect((await problemWith(inputs, { [role]: at("own.mjs") })).request).toMatchObject(names);

    becomeAnotherUser(at("own.mjs")); // where no folder can be made
    expect(await withSignatures(unsigned)).toEqual(unsigned);
  },
);

test("an adapter's folder and a run's give the same model, and a policy's run is told from theirs", async () => {
  const [run, adapter, policy] = ["v1/grpo", "v1/grpo/adapter", "v1/cartpole"].map((name) => join(samples, name));
  const logprobs = async (source, options = {}) => {
    using model = (await openModel(source, { threads: 1, precision: "float32", ...options })).model;
    return await model.logprobs([1, 2, 3]);
  };
  expect(await logprobs(adapter)).toEqual(await logprobs(run));
  expect(await logprobs(run, { base: true })).toEqual(await logprobs(join(samples, "v1/model")));
  expect(await logprobs(run, { base: true })).not.toEqual(await logprobs(run));
  expect([await isGrpoRun(run), await isGrpoRun(policy)]).toEqual([true, false]);
});
