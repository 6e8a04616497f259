// Every kind of checkpoint. What loads must also act, export and train, or be refused there.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { readGrpoState } from "../../src/algorithms/grpo/checkpoint.js";
import { readPpoState } from "../../src/algorithms/ppo/checkpoint.js";
import { isObject } from "../../src/core/checks.js";
import { type BuiltinId, builtinSpaces } from "../../src/envs/builtin.js";
import { type EnvFactory, exportPolicy, PpoTrainer } from "../../src/index.js";
import { readMetadata, scoreOf } from "../../src/io/checkpoint.js";
import { GrpoTrainer, LanguageModel } from "../../src/llm.js";
import { Trader, TradingTrainer } from "../../src/trading.js";
import { assertAction, briefTraining, frameOf, placement, ppoCheckpoints } from "../fixtures.js";
import { mutateCheckpoint } from "../mutations/tensors.js";
import { fileSample } from "../sample.js";
import { tinyModel } from "../tiny-model.js";

/** Stored settings may rightly ask for a run of any size, which is then not begun. */
function isBrief(settings: unknown, sizes: RegExp): boolean {
  const isSmall = ([name, value]: [string, unknown]) =>
    isObject(value) ? isBrief(value, sizes) : !sizes.test(name) || Number(value) <= 16;
  return Object.entries(settings as object).every(isSmall);
}

const ppoSizes = /numEnvs|rolloutSteps|epochs/;

async function resumePpo(path: string, env: EnvFactory | undefined): Promise<void> {
  scoreOf(await readMetadata(path));
  const state = await readPpoState(path);
  if (!isBrief(state.settings, ppoSizes)) return;
  const overrides = { ...placement, ...(env && { vectorize: "thread" as const }) };
  await using trainer = await PpoTrainer.load(path, { overrides, env });
  // A trainer keeps to its environment's bounds, whatever the file says they were.
  const { actionSpace } = env?.({ index: 0, evaluation: false }) ?? builtinSpaces[state.env as BuiltinId];
  assertAction(trainer.policy.startEpisode().act(frameOf(state.observationSpace)), actionSpace);
  await exportPolicy(path, "policy.onnx");
  await trainer.train({ steps: 1 });
  // A counter that stood at its limit has now rightly passed it.
  if (Math.max(state.steps, state.updates, state.policyDraws) > 2 ** 52) return;
  await trainer.save("again.safetensors");
  await readPpoState("again.safetensors").catch((error) => assert.fail(`It saved what it cannot load: ${error}`));
}

const column = (value: (bar: number) => number) => Float64Array.from({ length: 400 }, (_, bar) => value(bar));
const close = column((bar) => 100 + (bar % 7));
const prices = { time: column((bar) => 864e5 * bar), open: close, high: close, low: close, close, volume: close };

async function tradingSamples() {
  await using trainer = new TradingTrainer({ prices, ...briefTraining, window: 2, episodeBars: 4, totalSteps: 8 });
  await trainer.train();
  await trainer.save("trading.safetensors");
  using trader = trainer.trader();
  await trader.save("trader.safetensors");
  return [
    fileSample("trading.safetensors", readFileSync("trading.safetensors"), mutateCheckpoint, async (path) => {
      if (!isBrief((await readPpoState(path)).settings, ppoSizes)) return;
      await using loaded = await TradingTrainer.load(path, { prices, overrides: placement });
      await loaded.backtest();
      await loaded.train({ steps: 1 });
    }),
    fileSample("trader.safetensors", readFileSync("trader.safetensors"), mutateCheckpoint, async (path) => {
      using loaded = await Trader.load(path);
      assert([-1, 0, 1].includes(loaded.act({ prices, position: 0 }).position), "A trader took no position");
    }),
  ];
}

async function grpoSample() {
  const folder = tinyModel("model");
  const task = { dataset: [{ prompt: "a" }], rewards: { length: ({ completion = "" }) => completion.length } };
  const brief = { promptsPerStep: 1, numGenerations: 2, maxCompletionLength: 2, lora: { rank: 2 } };
  using model = await LanguageModel.load(folder, placement);
  await using trainer = new GrpoTrainer({ model, ...task, ...brief });
  await trainer.train({ steps: 1 });
  await trainer.save("grpo.safetensors");
  return fileSample("grpo.safetensors", readFileSync("grpo.safetensors"), mutateCheckpoint, async (path) => {
    const { settings } = await readGrpoState(path);
    using fresh = await LanguageModel.load(folder, placement);
    await using loaded = await GrpoTrainer.load(path, { model: fresh, ...task });
    if (isBrief(settings, /^num|PerStep|maxCompletionLength|epochs|iterations|Batch/i))
      await loaded.train({ steps: 1 });
  });
}

export const samples = [
  ...(await ppoCheckpoints()).map(({ path, bytes, env }) =>
    fileSample(path, bytes, mutateCheckpoint, () => resumePpo(path, env)),
  ),
  ...(await tradingSamples()),
  await grpoSample(),
];
