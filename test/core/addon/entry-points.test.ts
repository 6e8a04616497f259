// Every native entry point, with one argument at a time made wrong.
import fc from "fast-check";
import { beforeEach, describe, expect, test } from "vitest";
import { checkPpoOptions, nativeConfig } from "../../../src/algorithms/ppo/options.js";
import { addon } from "../../../src/core/addon/addon.js";
import { memoryLimit } from "../../../src/core/addon/machine.js";
import { WhorlError } from "../../../src/index.js";
import { linearNames, linearPath } from "../../../src/llm/architecture.js";
import { expectError } from "../../support/helpers.js";

const native = addon();
const floats = (length) => new Float32Array(length);
const bytes = (length) => new Uint8Array(length).fill(1);
const ints = (length) => new Int32Array(length);

/** The specs leave out the names that the addon does not read. */
const dense = (inputs, outputs, activation = "none") => ({ kind: "dense", inputs, outputs, activation });
const spec = {
  inputs: 4,
  normalizer: { kind: "standard" },
  actor: [dense(4, 3, "tanh"), dense(3, 2)],
  head: { kind: "categorical", choices: [2] },
  critic: [dense(4, 3, "tanh"), dense(3, 1)],
};
const conv = { kind: "conv", inputChannels: 1, channels: 1, kernel: 1, stride: 1, padding: 0, activation: "relu" };
const grid = { start: 1, channels: 1, height: 1, width: 3, channelsLast: false, low: 0, high: 1 };
const encoder = {
  kind: "grids",
  inputs: 4,
  outputs: 4,
  stacks: [[conv, { kind: "residual", layers: [conv], activation: "relu" }]],
};
/** It has some of everything. */
const recurrentSpec = {
  inputs: 4,
  normalizer: spec.normalizer,
  grids: [grid],
  ranges: "ranges",
  shared: [encoder, { kind: "gru", inputs: 4, outputs: 1 }],
  actor: [{ ...dense(1, 2, "relu"), norm: { weight: "weight" } }, dense(2, 3)],
  head: { kind: "mixed", choices: [2], size: 1, normalizeActions: true },
  critic: [{ kind: "lstm", inputs: 1, outputs: 1 }, dense(1, 1)],
};
const parameterCount = 2 * 15 + 8 + 4;
const config = nativeConfig(
  "CartPole-v1",
  checkPpoOptions({ env: "CartPole-v1", numEnvs: 2, rolloutSteps: 3, normalizeRewards: true }).settings,
);
const layer = {
  heads: 2,
  kvHeads: 2,
  headSize: 2,
  intermediate: 4,
  ropeFrequencies: Float32Array.of(1),
  qkNorm: false,
};
const architecture = { vocab: 5, hidden: 4, normEpsilon: 1e-5, layers: [layer] };
const linears = linearNames.map((linear) => linearPath({ layer: 0, linear }));
const adapter = [2, 1, linears, floats(7 * 2 * 8), 0];
const tree = {
  tokens: ints(3),
  parents: Int32Array.of(-1, 0, 0),
  targetRows: Int32Array.of(1, 2),
  targetTokens: ints(2),
};
const market = { open: Float64Array.of(1, 2, 3), close: Float64Array.of(2, 3, 4), fee: 0.01, slippage: 0.01 };
const features = { rows: floats(8), width: 2, window: 2 };
const sampler = { seed: 1, episodeSteps: 2, dealt: 0 };
const marketResults = {
  observations: floats(10),
  finalObservations: floats(10),
  rewards: new Float64Array(2),
  terminated: bytes(2),
  truncated: bytes(2),
};
const rowsOf = (count) => new Uint8Array(new Float32Array(count * 4).fill(0.5).buffer);

/** In the state that this method needs. */
function transformerFor(method) {
  const transformer = new native.Transformer(architecture, 1);
  if (method === "appendRows") return transformer;
  transformer.appendRows("model.embed_tokens.weight", "F32", rowsOf(5), "F32");
  for (const linear of linears) transformer.appendRows(`${linear}.weight`, "F32", rowsOf(4), "F32");
  for (const norm of ["norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"])
    transformer.storeVector(`model.${norm}.weight`, floats(4).fill(1));
  transformer.setAdapter(...adapter);
  transformer.setOptimizer(true);
  transformer.beginGeneration(4, 4, 8, 2, 4, 4);
  return transformer;
}

async function callTransformer(method, given) {
  const transformer = transformerFor(method);
  try {
    if (method === "backward") await transformer.score(tree, 1, true, "everything").result;
    await transformer[method](...given)?.result;
  } finally {
    transformer.dispose();
  }
}

const hostConfig = { ...config, builtin: undefined, sequenceLength: 2 };
let [model, trainer, recurrentModel, recurrentTrainer] = [];
beforeEach(() => {
  [model, trainer] = [new native.Model(spec, 2), new native.Trainer(spec, config, 2)];
  [recurrentModel, recurrentTrainer] = [
    new native.Model(recurrentSpec, 2),
    new native.Trainer(recurrentSpec, hostConfig, 2),
  ];
});

/** Arguments that work, for each function. */
const functions = {
  configure: [WhorlError, process.env.WHORL_ISA ?? "", memoryLimit()],
  instructionSets: [],
  computeGae: [3, 2, floats(6), floats(6), bytes(6), bytes(6), floats(6), floats(2), 0.9, 0.9, floats(6), floats(6), 2],
  tokenEntropy: [floats(6), 3, ints(2), 1, floats(2), floats(2), 2],
  selectTop: [floats(6), 2, bytes(6)],
  selectDiverse: [floats(6), 2, bytes(6), ints(6), ints(6), 2],
  stepPhysics: ["Acrobot-v1", new Float64Array(4), 1],
  startMarket: [market, features, sampler, new Float64Array(6), floats(10)],
  stepMarket: [market, features, sampler, new Float64Array(6), ints(2), marketResults],
  replayMarket: [market, ints(2), new Float64Array(2)],
  heldMemory: [],
  listCases: [],
  runCase: [0, "", 1, 0],
  measureCeiling: ["flops", 1, 0, 1],
  Model: [spec, 1],
  Trainer: [spec, config, 1],
  Transformer: [architecture, 1],
};
const modelMethods = {
  initialize: [1, 0],
  read: [],
  write: [floats(parameterCount), new Float64Array(9)],
  forward: [floats(8), floats(4), floats(2)],
  act: [floats(8), bytes(4), 1, 1, false, floats(2)],
  evaluate: ["CartPole-v1", 2, 10, 1, true],
};
const trainerMethods = {
  initialize: [0],
  begin: [0, 0.1, 0.2, 0.01],
  act: [1, floats(8), bytes(4), floats(2)],
  storeFinals: [1, bytes(2), floats(8)],
  store: [floats(6), bytes(6), bytes(6), new Uint8Array(6), floats(8)],
  learn: [],
  commit: [],
  rollBack: [],
  forgetEpisodes: [],
  stateNames: [],
  read: ["parameters"],
  write: ["parameters", floats(parameterCount)],
  optimizeBatch: [floats(24), floats(6), floats(6), floats(6), floats(6), floats(6), bytes(12)],
};
/** Those that take more for such a model. */
const recurrentModelMethods = {
  write: [floats(4 + 21 + 8 + 9 + 1 + 16 + 2), new Float64Array(3), floats(2)],
  forward: [floats(8), floats(6), floats(2), floats(6)],
  act: [floats(8), bytes(4), 1, 1, false, floats(4), floats(6)],
};
const recurrentTrainerMethods = {
  act: [1, floats(8), bytes(4), floats(4), bytes(2)],
  storeFinals: trainerMethods.storeFinals,
  store: [...trainerMethods.store, bytes(2)],
  optimizeBatch: [...trainerMethods.optimizeBatch.with(1, floats(12)), bytes(6), floats(18)],
};
const transformerMethods = {
  appendRows: ["model.embed_tokens.weight", "F32", rowsOf(5), "int4"],
  storeVector: ["model.layers.0.self_attn.q_proj.bias", floats(4)],
  setAdapter: adapter,
  readAdapter: [],
  bytesPerToken: [],
  beginGeneration: [4, 4, 8, 2, 4, 4],
  prefersBf16: [],
  setArithmetic: [true],
  extend: [
    {
      tokens: ints(3),
      spanRows: Int32Array.of(2, 1),
      pathLengths: Int32Array.of(2, 2),
      paths: Int32Array.of(0, 1, 0, 2),
    },
    {
      rows: Int32Array.of(1, 2),
      seeds: ints(2),
      settings: [
        { temperature: 1, topK: 0, topP: 1 },
        { temperature: 0, topK: 2, topP: 0.5 },
      ],
    },
  ],
  score: [tree, 1, true, "layerInputs"],
  backward: [floats(2)],
  releaseMemory: [],
  setOptimizer: [true],
  readGradient: [],
  step: [{ learningRate: 0.1, weightDecay: 0, maxGradNorm: 1, adamBeta1: 0.9, adamBeta2: 0.99, adamEpsilon: 1e-8 }],
  commit: [],
  rollBack: [],
  stateNames: [],
  read: ["parameters"],
  write: ["parameters", floats(7 * 2 * 8)],
};

const entryPoints = [
  ...Object.entries(functions).map(([name, args]) => ({
    name,
    args,
    call: (given) => (/^[A-Z]/.test(name) ? new native[name](...given).dispose() : native[name](...given)),
  })),
  ...Object.entries(modelMethods).map(([name, args]) => ({
    name: `Model.${name}`,
    args,
    call: (given) => model[name](...given),
  })),
  ...Object.entries(trainerMethods).map(([name, args]) => ({
    name: `Trainer.${name}`,
    args,
    call: (given) => trainer[name](...given),
  })),
  { name: "a recurrent Model", args: [recurrentSpec, 1], call: (given) => new native.Model(...given).dispose() },
  ...Object.entries(recurrentModelMethods).map(([name, args]) => ({
    name: `a recurrent Model.${name}`,
    args,
    call: (given) => recurrentModel[name](...given),
  })),
  ...Object.entries(recurrentTrainerMethods).map(([name, args]) => ({
    name: `a recurrent Trainer.${name}`,
    args,
    call: (given) => recurrentTrainer[name](...given),
  })),
  ...Object.entries(transformerMethods).map(([name, args]) => ({
    name: `Transformer.${name}`,
    args,
    call: (given) => ({ result: callTransformer(name, given) }),
  })),
];

function detached(Type) {
  const array = new Type(64);
  structuredClone(array.buffer, { transfer: [array.buffer] });
  return array;
}

const arrayTypes = [
  Float32Array,
  Float64Array,
  Int32Array,
  Uint32Array,
  Int8Array,
  Uint8Array,
  Uint8ClampedArray,
  BigInt64Array,
];
const neverValid = fc.constantFrom(
  null,
  Symbol("s"),
  1n,
  [],
  [1, 2],
  new DataView(new ArrayBuffer(8)),
  "\0?",
  Number.NaN,
  1 / 0,
  -1 / 0,
  1e300,
  -1e300,
);

/** Values that cannot stand where `valid` does. */
function wrongFor(valid, inObject = false) {
  if (ArrayBuffer.isView(valid)) {
    const otherType = fc
      .constantFrom(...arrayTypes.filter((Type) => Type !== valid.constructor))
      .map((Type) => new Type(valid.length));
    const otherLength = fc.integer({ min: 1, max: 50 }).map((extra) => new valid.constructor(valid.length + extra));
    const outOfRange = fc.constantFrom(Int32Array.of(0), Int32Array.of(-1), Int32Array.of(2 ** 31 - 1));
    // A detached array is empty, and a matrix may be given any number of rows at a time.
    const otherSize =
      valid === transformerMethods.appendRows[2]
        ? otherLength
        : fc.oneof(otherLength, fc.constant(detached(valid.constructor)));
    return fc.oneof(neverValid, otherType, fc.constant([...valid]), inObject ? outOfRange : otherSize);
  }
  if (Array.isArray(valid)) {
    const withWrongItem = (index) => wrongFor(valid[index], true).map((value) => valid.with(index, value));
    return fc.oneof(neverValid, fc.nat(valid.length - 1).chain(withWrongItem));
  }
  if (typeof valid === "object") {
    const read = Object.keys(valid).filter((key) => valid !== config || !unread.includes(key));
    const wrongAt = (key) => wrongFor(valid[key], true).filter((value) => !alsoValid[key]?.(value));
    return fc.oneof(
      neverValid,
      fc.constantFrom(...read).chain((key) => wrongAt(key).map((value) => ({ ...valid, [key]: value }))),
    );
  }
  return fc.oneof(neverValid, fc.constantFrom(...[true, 0, "1", {}].filter((value) => typeof value !== typeof valid)));
}

const isString = (value) => typeof value === "string";
const isEmptyList = (value) => Array.isArray(value) && value.length === 0;
/** What a spec's fields may also be. */
const alsoValid = {
  normalizer: (value) => value === null,
  ranges: isString,
  weight: isString,
  stacks: (value) => isEmptyList(value?.[0]),
};

/** Settings that JavaScript uses and the addon does not. */
const unread = [
  "hidden",
  "criticHidden",
  "conv",
  "layerNorm",
  "recurrent",
  "shareEncoder",
  "activation",
  "totalSteps",
  "learningRate",
  "clipRange",
  "normalizeObservations",
  "normalizeActions",
  "entropyCoef",
  "initialLogStd",
];

test("the tables above list every entry point", () => {
  const methodsOf = (Class) =>
    Object.getOwnPropertyNames(Class.prototype).filter((name) => name !== "constructor" && name !== "dispose");
  expect(Object.keys(functions).sort()).toEqual(Object.keys(native).sort());
  expect(Object.keys(modelMethods).sort()).toEqual(methodsOf(native.Model).sort());
  expect(Object.keys(trainerMethods).sort()).toEqual(methodsOf(native.Trainer).sort());
  expect(Object.keys(transformerMethods).sort()).toEqual(methodsOf(native.Transformer).sort());
});

describe.each(entryPoints)("$name", ({ args, call }) => {
  const settle = async (given) => call(given)?.result;

  test("works with the right arguments", () => expect(settle(args).then(() => "done")).resolves.toBe("done"));

  if (args.length === 0) return;
  const replacing = (valuesFor) =>
    fc.nat(args.length - 1).chain((position) => valuesFor(args[position]).map((value) => args.with(position, value)));

  test("refuses each wrong type, length and value", async () => {
    await fc.assert(
      fc.asyncProperty(replacing(wrongFor), (given) =>
        expect(settle(given))
          .rejects.toBeInstanceOf(WhorlError)
          .then(() => true),
      ),
      { seed: 3, numRuns: 300 },
    );
    await expect(settle([])).rejects.toBeInstanceOf(WhorlError);
  });

  if (!args.some(ArrayBuffer.isView)) return;
  test("survives any contents of its arrays", async () => {
    const scrambled = (valid) =>
      ArrayBuffer.isView(valid)
        ? fc
            .uint8Array({ minLength: valid.byteLength, maxLength: valid.byteLength })
            .map((raw) => new valid.constructor(raw.buffer))
        : fc.constant(valid);
    const property = fc.asyncProperty(replacing(scrambled), (given) =>
      settle(given).then(
        () => true,
        (error) => error instanceof WhorlError,
      ),
    );
    await fc.assert(property, { seed: 4, numRuns: 200 });
  });
});

const encoding = (layers, changes = {}) => ({
  shared: recurrentSpec.shared.with(0, { ...encoder, stacks: [layers], ...changes }),
});
const wide = dense(4096, 4096, "tanh");

test.each([
  ["a layer that does not fit the one before", { actor: [dense(2, 3)] }, /inputs must be an integer from 1 to 1/],
  ["an actor that does not fit the head", { actor: [dense(1, 2)] }, /outputs must be an integer from 3 to 3/],
  ["a critic with two outputs", { critic: [dense(1, 2)] }, /outputs must be an integer from 1 to 1/],
  ["an activation on the outputs", { critic: [dense(1, 1, "tanh")] }, /activation must be one of none/],
  ["a norm on the outputs", { critic: [{ ...dense(1, 1), norm: { weight: "w" } }] }, /norm must be left out/],
  ["a cell for the outputs", { critic: [{ kind: "gru", inputs: 1, outputs: 1 }] }, /kind must be one of dense/],
  ["nine hidden layers", { critic: [...Array(9).fill(dense(1, 1, "tanh")), dense(1, 1)] }, /at most 8 hidden/],
  ["too many choices", { head: { kind: "categorical", choices: [60_000, 60_000] } }, /choices must be .* to 5536/],
  [
    "grids that overlap",
    {
      grids: [
        { ...grid, width: 2 },
        { ...grid, start: 2, width: 1 },
      ],
    },
    /start must be/,
  ],
  ["a grid beyond the observation", { grids: [{ ...grid, height: 2 }] }, /width must be/],
  ["bounds the wrong way round", { grids: [{ ...grid, low: 2 }] }, /high must be/],
  ["a normalizer of nothing", { grids: [{ ...grid, start: 0, width: 4 }] }, /normalizer must be null/],
  ["ranges without grids", { grids: [] }, /ranges must be left out/],
  ["an encoder without grids", { grids: [], ranges: undefined }, /kind must be "grids" in just/],
  ["grids without an encoder", { shared: recurrentSpec.shared.slice(1) }, /kind must be "grids" in just/],
  ["a second encoder", { shared: [encoder, ...recurrentSpec.shared] }, /kind must be "grids" in just/],
  ["a stack too many", encoding([], { stacks: [[], []] }), /stacks must be/],
  ["an encoder's wrong outputs", encoding([{ ...conv, stride: 2 }]), /outputs must be 3, which its stacks/],
  ["a kernel larger than the grid", encoding([{ ...conv, kernel: 2 }]), /kernel must be/],
  ["the wrong channels", encoding([{ ...conv, inputChannels: 2 }]), /inputChannels must be/],
  ["a huge layer", encoding([{ ...conv, channels: 4096, padding: 64 }]), /conv must be small enough/],
  [
    "a block that changes the shape",
    encoding([{ kind: "residual", activation: "relu", layers: [{ ...conv, channels: 2 }] }]),
    /end in the shape/,
  ],
  [
    "too many parameters",
    { critic: [dense(1, 4096, "tanh"), wide, ...Array(3).fill({ ...wide, kind: "lstm" }), dense(4096, 1)] },
    /at most 268435456 parameters/,
  ],
])("a spec with %s is refused", async (_, changes, message) => {
  await expectError(() => new native.Model({ ...recurrentSpec, ...changes }, 1), "INVALID_ARGUMENT", message);
});

test("a recurrent model takes any number of rows, each as if alone", () => {
  const [rows, width] = [300, 16_000];
  const cell = { kind: "gru", inputs: width, outputs: 1 };
  const head = { kind: "gaussian", size: 1, normalizeActions: false };
  const large = new native.Model(
    { inputs: width, normalizer: null, shared: [cell], actor: [dense(1, 1)], head, critic: [dense(1, 1)] },
    2,
  );
  large.initialize(1, 0);
  const observations = floats(rows * width);
  for (let row = 0; row < rows; row++) observations[row * width + row] = row;
  const [actions, state, values] = [floats(rows), floats(rows).fill(0.5), floats(rows)];
  large.forward(observations, undefined, values, state);
  large.act(observations, undefined, 0, 0, true, actions, state);
  for (const row of [1, 131, 261, 262, 299]) {
    const [own, action, alone, value] = [
      observations.subarray(row * width, (row + 1) * width),
      floats(1),
      Float32Array.of(0.5),
      floats(1),
    ];
    large.forward(own, undefined, value, alone);
    large.act(own, undefined, 0, 0, true, action, alone);
    expect([actions[row], state[row], values[row]]).toEqual([action[0], alone[0], value[0]]);
  }
  // Each row has a draw of its own.
  large.act(observations.fill(0), undefined, 0, 0, false, actions, state.fill(0));
  expect(new Set(actions).size).toBe(rows);
  large.forward(floats(0), undefined, floats(0), floats(0));
  large.dispose();
});

test.each(["extend", "score"])("Transformer.%s survives any small numbers in its arrays", (method) => {
  const varied = (valid) => {
    if (ArrayBuffer.isView(valid))
      return fc.oneof(
        { arbitrary: fc.constant(valid), weight: 3 },
        { arbitrary: fc.int32Array({ min: -1, max: 5, maxLength: 5 }), weight: 1 },
      );
    if (typeof valid !== "object") return fc.constant(valid);
    return fc.record(Object.fromEntries(Object.entries(valid).map(([key, value]) => [key, varied(value)])));
  };
  const property = fc.asyncProperty(fc.tuple(...transformerMethods[method].map(varied)), (given) =>
    callTransformer(method, given).catch((error) => error instanceof WhorlError),
  );
  return fc.assert(property, { seed: 5, numRuns: 300 });
});

test("a transformer refuses calls out of turn, is guarded at work, and its work outlives disposal", async () => {
  const empty = transformerFor("appendRows");
  for (const name of [
    "readAdapter",
    "bytesPerToken",
    "beginGeneration",
    "extend",
    "score",
    "backward",
    "setOptimizer",
    "step",
    "commit",
    "read",
  ])
    await expectError(() => empty[name](...transformerMethods[name]), "INVALID_ARGUMENT", /This call needs/);

  const busy = transformerFor("score");
  const job = busy.score(tree, 1, true, "everything");
  for (const [name, args] of Object.entries(transformerMethods)) {
    if (name !== "read" && name !== "stateNames") expect(() => busy[name](...args), name).toThrow(/at work/);
  }
  expect(busy.read("parameters")).toEqual(adapter[3]);
  busy.dispose();
  expect((await job.result).logprobs).toHaveLength(2);
  for (const [name, args] of Object.entries(transformerMethods))
    await expectError(() => busy[name](...args), "DISPOSED");
});

test("a method refuses a receiver of another class", () => {
  for (const receiver of [trainer, {}, null]) expect(() => model.read.call(receiver)).toThrow(TypeError);
});

test("a running update is guarded, and outlives disposal", async () => {
  const busy = new native.Trainer(spec, { ...config, rolloutSteps: 20_000 }, 2);
  const job = busy.learn();
  await expectError(() => busy.learn(), "BUSY");
  expect(busy.read("parameters")).toHaveLength(parameterCount);
  busy.dispose();
  busy.dispose();
  job.interrupt();
  expect(await job.result).toBeUndefined();
  await expectError(() => busy.commit(), "DISPOSED");
});
