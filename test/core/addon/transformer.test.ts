import { expect, onTestFinished, test } from "vitest";
import { addon } from "../../../src/core/addon/addon.js";
import {
  type Architecture,
  type LayerSpec,
  linearPath,
  linearsOf,
  tensorSpecs,
} from "../../../src/llm/architecture.js";
import { parameterCount } from "../../../src/llm/lora.js";
import { expectError } from "../../support/helpers.js";
import { randomValues } from "../../support/tiny-model.js";

const active: LayerSpec = {
  heads: 4,
  kvHeads: 2,
  headSize: 4,
  intermediate: 40,
  ropeFrequencies: Float32Array.of(1, 0.1),
  qkNorm: true,
  biased: ["q_proj"],
};

/** Only one layer adds to the hidden states. It has the same weights and adapter wherever it stands. */
function transformerOf(layers: LayerSpec[]) {
  const place = layers.indexOf(active);
  const architecture = { vocab: 11, hidden: 8, normEpsilon: 1e-5, tiedEmbeddings: true, layers } as Architecture;
  const native = new (addon().Transformer)(architecture, 1);
  onTestFinished(() => native.dispose());
  for (const { name, kind, shape, layer = place } of tensorSpecs(architecture)) {
    const values = randomValues(shape[0] * (shape[1] ?? 1), name.length, 0.5);
    if (layer !== place && /o_proj|down_proj/.test(name)) values.fill(0);
    if (kind === "matrix") native.appendRows(name, "F32", new Uint8Array(values.buffer), "F32");
    else native.storeVector(name, values);
  }
  const targets = linearsOf(architecture).filter(({ layer }) => layer === place);
  const parameters = randomValues(parameterCount({ rank: 2, alpha: 2, targets }, architecture), 1, 0.2);
  native.setAdapter(2, 1, targets.map(linearPath), parameters, 0);
  native.setOptimizer(true);
  return native;
}

async function resultsOf(layers: LayerSpec[], keep: "layerInputs" | "everything") {
  const native = transformerOf(layers);
  const [tokens, rows] = [Int32Array.of(3, 1, 4, 1, 5), Int32Array.of(0, 1, 2, 3, 4)];
  native.beginGeneration(5, 5, 5, 5, 0, 0);
  const drawn = await native.extend(
    { tokens, spanRows: Int32Array.of(5), pathLengths: Int32Array.of(5), paths: rows },
    { rows, seeds: rows, settings: Array(5).fill({ temperature: 1, topK: 0, topP: 1 }) },
  ).result;
  const tree = { tokens, parents: rows.map((row) => row - 1), targetRows: rows, targetTokens: drawn.tokens };
  const scored = await native.score(tree, 1, true, keep).result;
  await native.backward(new Float32Array(5).fill(1)).result;
  return { drawn, scored, gradient: native.readGradient() };
}

test.each([
  ["another RoPE base", { ropeFrequencies: Float32Array.of(0.5, 0.02) }],
  ["a scaled RoPE", { ropeScale: 1.5 }],
  ["no RoPE", { ropeFrequencies: undefined }],
  ["Gemma's parts", { window: 2, attentionScale: 0.3, gate: "gelu" as const, outputNorms: true }],
  ["other KV heads", { kvHeads: 4 }],
  ["no QK norm", { qkNorm: false }],
  ["smaller sizes", { heads: 1, kvHeads: 1, headSize: 2, intermediate: 3, ropeFrequencies: Float32Array.of(1) }],
  ["larger sizes", { heads: 6, headSize: 34, intermediate: 200, ropeFrequencies: new Float32Array(17).fill(0.3) }],
])("a layer follows its own spec between layers with %s", async (_, change) => {
  const other = { ...active, ...change };
  const alone = await resultsOf([active], "everything");
  expect(alone.gradient.every((value) => Number.isFinite(value) && value !== 0)).toBe(true);
  for (const keep of ["everything", "layerInputs"] as const)
    expect(await resultsOf([other, active, other], keep)).toEqual(alone);
});

test("a name that the model lacks is refused, and so is a target that is given twice", async () => {
  const native = transformerOf([active, { ...active, qkNorm: false }]);
  const up = "model.layers.0.mlp.up_proj";
  for (const [call, message] of [
    [() => native.appendRows("model.norm.weight", "F32", new Uint8Array(32), "F32"), /matrices/],
    [() => native.storeVector("model.layers.1.self_attn.q_norm.weight", new Float32Array(4)), /norms and biases/],
    [() => native.setAdapter(2, 1, ["model.layers.2.mlp.up_proj"], undefined, 0), /linear layers/],
    [() => native.setAdapter(2, 1, [up, up], undefined, 0), /twice/],
  ] as const)
    await expectError(call, "INVALID_ARGUMENT", message);
});
