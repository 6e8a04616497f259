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

const spec = {
  observationSize: 4,
  hidden: Int32Array.of(3),
  activation: "tanh",
  choices: Int32Array.of(2),
  continuous: 0,
  normalizeObservations: "on",
  normalizeActions: false,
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

let [model, trainer] = [];
beforeEach(() => {
  [model, trainer] = [new native.Model(spec, 2), new native.Trainer(spec, config, 2)];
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
  store: [floats(6), bytes(6), bytes(6), new Uint8Array(6), floats(24), floats(8)],
  learn: [],
  commit: [],
  rollBack: [],
  forgetEpisodes: [],
  stateNames: [],
  read: ["parameters"],
  write: ["parameters", floats(parameterCount)],
  optimizeBatch: [floats(24), floats(6), floats(6), floats(6), floats(6), floats(6)],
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
    { rows: Int32Array.of(1, 2), seeds: ints(2), temperature: 1, topK: 0, topP: 1 },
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
    return fc.oneof(
      neverValid,
      fc.constantFrom(...read).chain((key) => wrongFor(valid[key], true).map((value) => ({ ...valid, [key]: value }))),
    );
  }
  return fc.oneof(neverValid, fc.constantFrom(...[true, 0, "1", {}].filter((value) => typeof value !== typeof valid)));
}

/** Settings that JavaScript uses and the addon does not. */
const unread = [
  "hidden",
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
