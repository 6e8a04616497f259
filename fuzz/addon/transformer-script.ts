// The life of a transformer: it is loaded, generates, and trains an adapter.
import {
  type Architecture,
  type LayerSpec,
  linearNames,
  linearPath,
  linearsOf,
  tensorSpecs,
} from "../../src/llm/architecture.js";
import { parameterCount } from "../../src/llm/lora.js";
import type { Random } from "../random.js";
import { call, drawing, type Script, sum } from "./script.js";

const method = (name: string, ...args: unknown[]) => call(`Transformer.${name}`, ...args);
const upTo = (length: number) => Array.from({ length }, (_, index) => index);

function drawLayer(random: Random): LayerSpec {
  const { size, floats } = drawing(random);
  const [kvHeads, headSize] = [random.between(1, 2), 2 * random.pick([1, 2, 8, 9])];
  return {
    heads: kvHeads * random.between(1, 3),
    kvHeads,
    headSize,
    intermediate: size(),
    ropeFrequencies: random.chance(0.8) ? floats(headSize / 2) : undefined,
    ...(random.chance(0.5) && { window: size() }),
    gate: random.pick(["silu", "gelu"] as const),
    outputNorms: random.chance(0.5),
    qkNorm: random.chance(0.5),
    biased: [random.pick(linearNames)],
  };
}

function loading(random: Random) {
  const { size, threads, floats } = drawing(random);
  const layers = upTo(random.between(1, 2)).map(() => drawLayer(random));
  const read = { vocab: size(), hidden: size(), normEpsilon: 1e-5, layers };
  const architecture: Architecture = { ...read, family: "llama", positions: 1, tiedEmbeddings: random.chance(0.5) };
  const stores = tensorSpecs(architecture).map(({ name, kind, shape }) => {
    const length = shape.reduce((product, each) => product * each);
    if (kind !== "matrix") return method("storeVector", name, floats(length));
    const dtype = random.pick(["F32", "F16", "BF16"]);
    // Small and finite in each precision.
    const bytes = new Uint8Array(length * (dtype === "F32" ? 4 : 2)).fill(random.between(0x30, 0x3c));
    return method("appendRows", name, dtype, bytes, random.pick([dtype, "BF16", "int8", "int4"]));
  });
  return {
    calls: [call("Transformer", read, threads()), ...stores, method("setArithmetic", random.chance(0.5))],
    architecture,
  };
}

/** A prompt, and then two tokens that each continue it. */
function generation(random: Random, vocab: number) {
  const { size, ints } = drawing(random);
  const prompt = upTo(size());
  const extend = (spanRows: number[], paths: number[][]) => {
    const draws = random.between(1, 4);
    const batch = {
      tokens: ints(sum(spanRows), vocab),
      spanRows: Int32Array.from(spanRows),
      pathLengths: Int32Array.from(paths, ({ length }) => length),
      paths: Int32Array.from(paths.flat()),
    };
    const settings = upTo(draws).map(() => ({
      temperature: random.pick([0, 0.7]),
      topK: random.pick([0, size()]),
      topP: random.pick([1, 0.5]),
    }));
    return method("extend", batch, { rows: ints(draws, sum(spanRows)), seeds: ints(draws, 100), settings });
  };
  const branches = upTo(2).map((branch) => [...prompt, prompt.length + branch]);
  return [
    method("prefersBf16"),
    method("bytesPerToken"),
    method(
      "beginGeneration",
      prompt.length + 2,
      prompt.length + 1,
      2 * prompt.length + 2,
      4,
      random.pick([0, 1, 200]),
      200,
    ),
    extend([prompt.length], [prompt]),
    extend([1, 1], branches),
  ];
}

export const transformer: Script = (random) => {
  const { size, maybe, floats, ints } = drawing(random);
  const { calls, architecture } = loading(random);
  const { vocab } = architecture;
  const [rank, rows, targets] = [size(), size(), size()];
  const linears = linearsOf(architecture);
  const always = random.pick(linears);
  const adapted = linears.filter((linear) => linear === always || random.chance(0.5));
  const parameters = parameterCount({ rank, alpha: 1, targets: adapted }, architecture);
  const tree = {
    tokens: ints(rows, vocab),
    parents: Int32Array.from(upTo(rows), (row) => random.pick([row, random.between(0, row)]) - 1),
    targetRows: ints(targets, rows).sort(),
    targetTokens: ints(targets, vocab),
  };
  const adam = { adamBeta1: 0.9, adamBeta2: 0.99, adamEpsilon: 1e-8 };
  return [
    ...calls,
    method("setAdapter", rank, 0.5, adapted.map(linearPath), maybe(floats(parameters)), 1),
    method("setOptimizer", true),
    ...generation(random, vocab),
    method("score", tree, 0.7, true, random.pick(["layerInputs", "everything"])),
    method("backward", floats(targets)),
    method("readGradient"),
    method("step", { learningRate: 1e-3, weightDecay: 0.1, maxGradNorm: 1, ...adam }),
    method(random.pick(["commit", "rollBack"])),
    method("stateNames"),
    method("read", "adam.first"),
    method("write", "parameters", floats(parameters)),
    method("readAdapter"),
    method("releaseMemory"),
    method("score", structuredClone(tree), 1, random.chance(0.5), "nothing"),
    method("dispose"),
  ];
};
