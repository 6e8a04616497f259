import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { loadPolicy } from "../../src/infer.js";
import { readMetadata } from "../../src/io/checkpoint.js";
import { removeLocation } from "../../src/io/storage.js";
import { exportModel } from "../../src/runs/export-model.js";
import { Trader } from "../../src/trading.js";
import { paying } from "../runs/support.js";
import { root, scratchFolder, startProcess } from "../support/helpers.js";
import { s3Error, useS3 } from "../support/s3-runs.js";
import { writeTinyModel } from "../support/tiny-model.js";
import { csvOf, signalled } from "../tasks/trading/markets.js";

const s3 = useS3();
const cartPole = "train CartPole-v1 --threads 1 --set numEnvs=2 --set rolloutSteps=64 --set minibatchSize=64";
/** Only for commands that meet an outage: on a busy machine a sound server may take longer. */
const impatient = { WHORL_S3_TIMEOUT_SECONDS: "2" };

/** With a working folder and an outbox of its own. */
function machine() {
  const cwd = scratchFolder();
  const outbox = join(cwd, "outbox");
  const start = (line: string, settings = {}) =>
    startProcess(process.execPath, [join(root, "dist/cli/main.js"), ...line.split(" ")], {
      cwd,
      env: { ...process.env, WHORL_LOG: "console,jsonl", WHORL_OUTBOX: outbox, ...settings },
    });
  async function json(line: string, settings = {}, expected = 0) {
    const { status, stdout, stderr } = await start(`${line} --json`, settings).ended;
    expect(status, stderr).toBe(expected);
    return { ...JSON.parse(stdout), stderr };
  }
  return { cwd, start, json, waiting: () => s3.waiting(outbox) };
}

test("a run is trained on one machine, and resumed, evaluated and exported on others", async () => {
  const [first, second, third] = [machine(), machine(), machine()];
  const begun = await first.json(`${cartPole} --steps 256 --eval-every 128 --keep-checkpoints 1 --out ${s3.folder}`);
  expect(begun).toMatchObject({ checkpoint: `${s3.folder}/checkpoint.safetensors`, waiting: [] });
  expect(begun.stderr).toContain(`its logs in ${begun.logs}`);
  expect(readdirSync(join(first.cwd, begun.logs))).toEqual(["metrics.jsonl", "run.json"]);

  const again = await second.start(`${cartPole} --out ${s3.folder}`).ended;
  expect([again.status, again.stderr]).toEqual([2, expect.stringMatching(/already holds a run/)]);
  const resumed = await second.json(`train CartPole-v1 --resume --steps 512 --out ${s3.folder}/`);
  expect(resumed).toMatchObject({ steps: 512, logs: begun.logs });
  expect(await s3.names()).toEqual([
    "best.safetensors",
    "checkpoint.safetensors",
    "checkpoint.step-512.safetensors",
    "run.json",
  ]);
  expect((await third.json(`eval ${s3.folder}`)).meanReturn).toBe(resumed.evaluation.meanReturn);

  const { out, bytes } = await third.json(`export ${s3.folder}`);
  expect([out, (await s3.get(out)).length]).toEqual([`${s3.folder}/checkpoint.onnx`, bytes]);
  await third.json(`export ${s3.folder}/best.safetensors --out ${s3.folder}/policy.safetensors`);
  expect([0, 1]).toContain((await loadPolicy(await s3.get(`${s3.folder}/policy.safetensors`))).act([0, 0, 0, 0]));
  const over = await third.start(`export ${s3.folder} --out ${s3.folder}/best.safetensors`).ended;
  expect([over.status, over.stderr]).toEqual([2, expect.stringMatching(/is left alone/)]);
});

test("a wrong bucket, a missing run and a server that is down stop a command before it makes anything", async () => {
  const { cwd, start } = machine();
  const failureOf = async (line: string) => {
    const { status, stderr } = await start(`${cartPole} ${line}`).ended;
    return `${status} ${stderr}`;
  };
  expect(await failureOf("--out s3://misspelt/run")).toMatch(/^1 error: .*no such bucket\n$/);
  expect(await failureOf(`--resume --out ${s3.folder}`)).toMatch(/^1 error: There is nothing to resume/);
  await s3.server.stop();
  expect(await failureOf(`--out ${s3.folder}`)).toMatch(/^1 error: .*cannot be reached/);
  expect(readdirSync(cwd)).toEqual([]);
});

test("Ctrl-C in an outage says where the checkpoint is, and --resume goes on from it and uploads it", async () => {
  const { start, json, waiting } = machine();
  const running = start(`${cartPole} --steps 1e9 --out ${s3.folder}`, impatient);
  await running.printed(/steps/);
  await s3.server.stop();
  running.child.kill("SIGINT");
  const { status, stderr } = await running.ended;
  const [, count, path] = /Interrupted at ([\d,]+) steps and saved to (.*), where it waits/.exec(stderr) ?? [];
  expect([status, existsSync(path)], stderr).toEqual([130, true]);

  const steps = Number(count.replaceAll(",", "")) + 128;
  const resume = `train CartPole-v1 --resume --steps ${steps} --out ${s3.folder}`;
  const stillDown = await json(resume, impatient, 1);
  expect(stillDown.steps).toBe(steps);
  expect(stillDown.waiting.map(({ url }) => url)).toContain(stillDown.checkpoint);
  expect(stillDown.stderr).toContain(stillDown.waiting[0].path);
  expect((await json(`eval ${s3.folder}`, impatient)).stderr).toMatch(/still cannot be uploaded/);
  await s3.server.start();
  expect(await json(resume)).toMatchObject({ steps, waiting: [] });
  expect(waiting()).toEqual([]);
  expect((await machine().json(`eval ${s3.folder}`)).steps).toBe(steps);
});

test("a trading run's products wait out an outage too", async () => {
  const proxy = await s3.behindProxy();
  const { cwd, json } = machine();
  writeFileSync(join(cwd, "bars.csv"), csvOf(signalled(2000, 1)));
  proxy.fault = ({ method }, response) => method === "PUT" && s3Error(response, 500, "InternalError");
  const result = await json(`trade bars.csv --steps 4096 --out ${s3.folder}`, impatient, 1);
  const names = [
    "backtest.json",
    "best.safetensors",
    "checkpoint.safetensors",
    "equity.svg",
    "run.json",
    "trader.safetensors",
  ];
  expect(result.waiting.map(({ url }) => url).sort()).toEqual(names.map((name) => `${s3.folder}/${name}`));
  proxy.fault = undefined;
  await json(`trade bars.csv --resume --out ${s3.folder}`);
  expect(await s3.names()).toEqual(names);
  expect(JSON.parse(String(await s3.get(result.backtest))).summary).toEqual(result.test);
  expect((await Trader.load(result.trader)).barsNeeded).toBeGreaterThan(0);
});

test("a GRPO run is resumed on a fresh machine, with its score from before, and its adapters land in the bucket", async () => {
  const shared = scratchFolder();
  writeTinyModel(join(shared, "tiny"));
  writeFileSync(join(shared, "rows.csv"), `prompt\n${Array.from({ length: 40 }, (_, row) => `row ${row}\n`).join("")}`);
  writeFileSync(join(shared, "low.mjs"), "export const low = ({ completionIds }) => completionIds[0] / 300;");
  const inputs = `--model ${shared}/tiny --data ${shared}/rows.csv --rewards ${shared}/low.mjs`;
  const line = `grpo ${inputs} --set maxCompletionLength=4 --eval-every 2 --out ${s3.folder}`;
  const begun = await machine().json(`${line} --steps 2`);
  const fresh = machine();
  const resumed = await fresh.json(`${line} --resume --steps 4`);
  expect(resumed).toMatchObject({ steps: 4, adapter: `${s3.folder}/adapter`, waiting: [] });
  expect(resumed.evaluations.before).toEqual(begun.evaluations.before);
  const adapter = ["adapter/adapter_config.json", "adapter/adapter_model.safetensors"];
  const others = [
    "best.safetensors",
    "checkpoint.safetensors",
    "replies-after.json",
    "replies-before.json",
    "run.json",
  ];
  expect(await s3.names()).toEqual([...adapter, ...adapter.map((name) => `best-${name}`), ...others]);
  const made = readFileSync(join(fresh.cwd, resumed.logs, adapter[1]));
  expect((await s3.get(`${s3.folder}/${adapter[1]}`)).equals(made)).toBe(true);

  const { replies, evaluations } = resumed;
  expect(replies.improved + replies.worsened + replies.unchanged).toBe(4);
  expect(await machine().json(`eval ${s3.folder}`)).toMatchObject({ ...evaluations.after, replies });
  const chat = machine().start(`chat ${s3.folder}/ --set maxTokens=4 --json`);
  chat.child.stdin.end(replies.examples[0].prompt[0].content);
  expect(JSON.parse((await chat.ended).stdout).messages.slice(1)).toEqual(replies.examples[0].after.messages);
  const shipping = machine();
  expect(await shipping.json(`export ${s3.folder}`)).toMatchObject({ out: "model.gguf", contents: "merged" });
  await exportModel(join(fresh.cwd, resumed.logs, "adapter"), { out: join(fresh.cwd, "local.gguf") });
  expect(readFileSync(join(shipping.cwd, "model.gguf")).equals(readFileSync(join(fresh.cwd, "local.gguf")))).toBe(true);
});

test("a run holds its place in the bucket against other working folders, until it is killed", async () => {
  const running = machine().start(`${cartPole} --steps 1e9 --out ${s3.folder}`);
  await running.printed(/steps/);
  expect(await machine().start(`train Pendulum-v1 --out ${s3.folder}/`).ended).toMatchObject({
    status: 1,
    stderr: expect.stringContaining(`in use by whorl train (process ${running.child.pid} on`),
  });
  running.child.kill("SIGKILL");
  await running.ended;
  await machine().json(`${cartPole} --steps 128 --out ${s3.folder}`);
  expect((await s3.names()).filter((name) => !name.startsWith("earlier-"))).toEqual([
    "checkpoint.safetensors",
    "run.json",
  ]);
});

test("an edit sets the old best aside in the bucket, and a product that is left there is not overwritten", async () => {
  const { cwd, json, start } = machine();
  const line = `train env.mjs --eval-every 8 --out ${s3.folder}`;
  writeFileSync(join(cwd, "env.mjs"), paying(100));
  await json(line);
  const best = await s3.get(`${s3.folder}/best.safetensors`);
  writeFileSync(join(cwd, "env.mjs"), paying(1));
  expect((await json(`${line} --resume --steps 32`)).stderr).toContain(`${s3.folder}/earlier-1`);
  expect((await s3.get(`${s3.folder}/earlier-1/best.safetensors`)).equals(best)).toBe(true);
  expect((await readMetadata(`${s3.folder}/best.safetensors`)).score).toBe("1");
  await removeLocation(`${s3.folder}/checkpoint.safetensors`);
  expect((await start(line).ended).stderr).toMatch(/already holds best.safetensors/);
});
