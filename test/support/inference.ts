// Compiled by types.test.ts against dist/, and never run.
import {
  type ActionMask,
  autosave,
  type Box,
  batchedEnv,
  box,
  computeGae,
  DeviceArray,
  type Discrete,
  defineEnv,
  dict,
  discrete,
  type EnvFactory,
  type EnvSource,
  evaluateEvery,
  frameStack,
  grid,
  gymEnv,
  multiDiscrete,
  type Observation,
  openEnv,
  type Policy,
  PpoTrainer,
  presets,
  type Space,
  type StepResult,
  timeLimit,
  tokenEntropy,
} from "whorl";
import * as portable from "whorl/env";
import { loadPolicy } from "whorl/infer";
import {
  batched as batchedReward,
  exactMatch,
  GrpoTrainer,
  hasTags,
  LanguageModel,
  matchesPattern,
  multipleChoice,
  numericAnswer,
  type Reward,
  readDataset,
} from "whorl/llm";

const inline = new PpoTrainer({
  env: () => ({
    observationSpace: box({ shape: [1] }),
    actionSpace: discrete(2),
    reset: ({ seed }) => ({ observation: [seed] }),
    step: (action) => ({ observation: [0], reward: action satisfies number, terminated: true }),
  }),
});
inline.policy.act([0]) satisfies number;
// @ts-expect-error A box's observation is an array.
inline.policy.act(0);

const defined = () =>
  defineEnv({
    observationSpace: discrete(3),
    actionSpace: multiDiscrete([2, 2]),
    reset: async () => ({ observation: 0 }),
    step: (action) => ({ observation: 0, reward: (action satisfies Int32Array).length, terminated: true }),
    saveState: () => ({ count: 1 }),
    loadState: (state: { count: number }) => void state,
  });
new PpoTrainer({ env: defined }).policy.snapshot().act(1) satisfies Int32Array;
(await PpoTrainer.load("path", { env: defined })).policy.act(1) satisfies Int32Array;

const batched = batchedEnv(({ numEnvs }) => ({
  observationSpace: box({ shape: [1] }),
  actionSpace: box({ shape: [1] }),
  reset: () => ({ observations: new Float32Array(numEnvs) }),
  step: (actions: Float32Array) => ({
    observations: actions,
    rewards: actions,
    terminated: new Uint8Array(numEnvs),
  }),
}));
new PpoTrainer({ env: batched }).policy.act([0]) satisfies Float32Array;

new PpoTrainer({ env: "CartPole-v1" }).policy.act([0, 0, 0, 0]) satisfies number;
new PpoTrainer({ ...presets["Pendulum-v1"], seed: 1 }).policy.act([0, 0, 0]) satisfies Float32Array;
await new PpoTrainer({ env: await openEnv("./env.js") }).train({
  onUpdate: ({ approxKl }) => approxKl satisfies number,
});
// @ts-expect-error There is no such environment.
new PpoTrainer({ env: "CartPole-v9" });
// @ts-expect-error There is no such option.
new PpoTrainer({ env: "CartPole-v1", gama: 1 });

const [onHost, onGpu] = [new Float32Array(1), new DeviceArray(new Float32Array(1))];
const gae = { steps: 1, envs: 1, values: onHost, lastValues: onHost, terminated: new Uint8Array(1) };
computeGae({ ...gae, rewards: onHost }).returns satisfies Float32Array;
computeGae({ ...gae, rewards: onGpu, values: onGpu }).returns.read() satisfies Float32Array;
// @ts-expect-error The CPU cannot read a DeviceArray.
computeGae({ ...gae, rewards: onHost, values: onGpu });
// @ts-expect-error Rewards are floats.
computeGae({ ...gae, rewards: new DeviceArray(new Int32Array(1)) });
tokenEntropy({ logits: onGpu, vocab: 1, tokenIds: new Int32Array(1) }).logprob satisfies DeviceArray;

const model = await LanguageModel.load("folder", { threads: 2 });
const [group] = await model.generate({
  prompts: ["text", [{ role: "user", content: "Hi" }], [1, 2], new Int32Array(1)],
});
group[0].finishReason satisfies "stop" | "length";
(await model.logprobs(group[0].tokenIds)) satisfies Float32Array;

const dataset = [{ prompt: "1 + 1", answer: 2 }];
const grpo = new GrpoTrainer({
  model,
  dataset,
  rewards: {
    inline: ({ completion, row }) => completion.length - row.answer,
    late: async ({ row, signal }) => (signal.aborted ? null : row.answer),
    together: batchedReward(({ rows }) => rows.map((row) => row.answer)),
    numeric: numericAnswer(),
    exact: exactMatch(),
    choice: multipleChoice(),
    tags: hasTags(["answer"]),
    pattern: matchesPattern(/\d/),
    // @ts-expect-error The rows have no such column.
    misspelt: ({ row }) => row.anser,
    // @ts-expect-error Nor have they in a batch.
    misspeltTogether: batchedReward(({ rows }) => rows.map((row) => row.anser)),
  },
});
await grpo.train({
  listeners: [autosave("path"), evaluateEvery({ steps: 1 })],
  onUpdate: (metrics) => metrics.phase === "policy" && (metrics.tiedFraction satisfies number),
});
(await grpo.evaluate()).rewards.inline satisfies number | null;
await GrpoTrainer.load("path", {
  model,
  dataset,
  rewards: { inline: ({ row }) => row.answer },
  overrides: { beta: 0.1 },
});
new GrpoTrainer({
  model,
  dataset: [{ question: "1 + 1", answer: 2 }],
  demonstrations: [{ messages: [{ role: "assistant", content: null }] }],
  rollout: async ({ row }) => {
    // @ts-expect-error A rollout's rows are the dataset's, and need no prompt.
    row.prompt;
    return { right: row.answer, short: -row.question.length };
  },
  rewards: { numeric: numericAnswer(), inline: ({ row }) => row.answer },
});
// @ts-expect-error There is no such loss.
new GrpoTrainer({ model, dataset, rewards: { numeric: numericAnswer() }, lossType: "ppo" });

const anyRow: Reward = ({ completion }) => completion.length;
new GrpoTrainer({ model, dataset, rewards: { anyRow } });
new GrpoTrainer({
  model,
  dataset: await readDataset("rows.jsonl"),
  rewards: { anyRow, numeric: numericAnswer(), inline: ({ row, completion }) => Number(row.answer === completion) },
});

interface Sum {
  prompt: string;
  answer: number;
}
new GrpoTrainer({
  model,
  dataset: await readDataset<Sum>("rows.jsonl"),
  rewards: { numeric: numericAnswer(), tags: hasTags(["answer"]), inline: ({ row }) => row.answer },
});

const named = () =>
  defineEnv({
    observationSpace: dict({ position: box({ shape: [2] }), arm: dict({ grip: discrete(3) }) }),
    actionSpace: discrete(2),
    reset: () => ({ observation: { position: [0, 0], arm: { grip: 1 } } }),
    step: (action) => ({ observation: { position: [0, 0], arm: { grip: action } }, reward: 0, terminated: true }),
  });
const limited = new PpoTrainer({ env: timeLimit(named, 5) }).policy;
limited.act({ position: [0, 0], arm: { grip: 1 } }) satisfies number;
// @ts-expect-error A key is missing.
limited.act({ position: [0, 0] });
// @ts-expect-error A discrete part is a number.
limited.act({ position: [0, 0], arm: { grip: [1] } });
const stacked = new PpoTrainer({ env: frameStack(named, 2) }).policy;
stacked.act({ position: [0, 0, 0, 0], arm: { grip: [1, 1] } }) satisfies number;
// @ts-expect-error Stacked, it is an array.
stacked.act({ position: [0, 0, 0, 0], arm: { grip: 1 } });
new PpoTrainer({ env: frameStack(await gymEnv("Taxi-v3"), 2) }).policy.act([0, 0]);
new PpoTrainer({ env: frameStack(await openEnv("gym:Taxi-v3"), 2) });
new PpoTrainer({ env: frameStack(timeLimit("CartPole-v1", 9), 2) }).policy.act([0]);

const order = dict({ mode: discrete(3), arm: dict({ keys: multiDiscrete([2]), force: box({ shape: [1] }) }) });
const board = grid({ height: 2, width: 2 });
const mixed = () =>
  portable.defineEnv({
    observationSpace: board,
    actionSpace: order,
    reset: () => ({ observation: new Uint8Array(4), actionMask: { arm: { keys: [true, false] } } }),
    step({ mode, arm }) {
      arm.keys satisfies Int32Array;
      arm.force satisfies Float32Array;
      return { observation: [0, 0, 0, 0], actionMask: { mode: [1, 1, 0] }, reward: mode, terminated: true };
    },
  });
mixed satisfies EnvSource;
new PpoTrainer({ env: mixed }).policy.act(new Float32Array(4)).arm.keys satisfies Int32Array;
new PpoTrainer({ env: portable.frameStack(portable.timeLimit(mixed, 5), 2) }).policy.act([0]).mode satisfies number;
frameStack(mixed, 2)({ index: 0, evaluation: false }).observationSpace.stack.of.height satisfies number;
// @ts-expect-error There is no such key.
({ mood: [1, 1, 1] }) satisfies ActionMask<typeof order>;
// @ts-expect-error A continuous part takes no mask.
({ arm: { force: [1] } }) satisfies ActionMask<typeof order>;
// @ts-expect-error Only a dict's mask is by key.
({ mode: [1, 1, 1] }) satisfies ActionMask;
// @ts-expect-error whorl/env has no built-in environments.
portable.timeLimit("CartPole-v1", 5);
batchedEnv(() => ({
  observationSpace: board,
  actionSpace: order,
  reset: () => ({ observations: [] }),
  step: (actions) => ({ observations: actions satisfies Float32Array, rewards: [], terminated: [] }),
}));

const annotated = () =>
  defineEnv({
    observationSpace: box({ shape: [1] }),
    actionSpace: discrete(2),
    reset: () => ({ observation: [0] }),
    step: (action): StepResult<Box> => ({ observation: [action], reward: 0, terminated: true }),
  });
frameStack(annotated, 2) satisfies EnvFactory<Box, Discrete>;
new PpoTrainer({ env: frameStack(annotated, 2) }) satisfies PpoTrainer<Box, Discrete>;

stacked.startEpisode().act({ position: [0, 0], arm: { grip: 1 } }) satisfies number;
// @ts-expect-error An episode takes single frames.
stacked.startEpisode().act({ position: [0, 0], arm: { grip: [1, 1] } });
stacked.actBatch([{ position: [0, 0], arm: { grip: 1 } }], { episodes: [stacked.startEpisode()] }) satisfies number[];
stacked.actBatch([{ position: [0, 0, 0, 0], arm: { grip: [1, 1] } }], { deterministic: true }) satisfies number[];
// @ts-expect-error Without episodes, nothing stacks the frames.
stacked.actBatch([{ position: [0, 0], arm: { grip: 1 } }]);
inline.policy.distribution([0], { actionMask: [true, false] }).probabilities satisfies Float32Array;
// @ts-expect-error Choices have no mean.
inline.policy.distribution([0]).mean;
new PpoTrainer({ env: "Pendulum-v1" }).policy.snapshot().distribution([0, 0, 0]).std satisfies Float32Array;

const purchase = dict({ side: discrete(3), amount: box({ low: 0, high: 500, shape: [1] }) });
const inPage = await loadPolicy<Discrete, typeof purchase>(new ArrayBuffer(0));
inPage.act(1, { actionMask: { side: [true, false, true] } }).amount satisfies Float32Array;
inPage.actBatch([1, 2], { actionMasks: [{ side: [1, 0, 1] }, undefined] })[0].side satisfies number;
inPage.startEpisode().distribution(1).side.probabilities satisfies Float32Array;
inPage.startEpisode().distribution(1).amount.mean satisfies Float32Array;
// @ts-expect-error A continuous part takes no mask.
inPage.act(1, { actionMask: { amount: [true] } });

export function withFlatMask<A extends Space>(
  policy: Policy<Box, A>,
  observation: Observation<Box>,
  actionMask: ActionMask,
) {
  return policy.act(observation, { actionMask });
}

const lengthened = await PpoTrainer.load("path", { overrides: { recurrent: { sequenceLength: 8 } } });
lengthened.options.recurrent?.size satisfies number | undefined;
await PpoTrainer.from("path", { ...lengthened.options, env: mixed });
