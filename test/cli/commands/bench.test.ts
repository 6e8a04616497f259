import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { cellStep } from "../../../src/cli/commands/bench/plain/cells.js";
import { attentionHead, entropyOf, topOf } from "../../../src/cli/commands/bench/plain/language.js";
import { dot, filled, Network } from "../../../src/cli/commands/bench/plain/networks.js";
import { gae } from "../../../src/cli/commands/bench/plain/ppo.js";
import { timePlainJavaScript } from "../../../src/cli/commands/bench/plain/timing.js";
import { addon } from "../../../src/core/addon/addon.js";
import { computeGae, selectTokens, tokenEntropy } from "../../../src/index.js";
import { mlp } from "../../../src/policies/model-spec.js";
import { root, scratchFolder, startProcess } from "../../support/helpers.js";

const bench = (cwd, ...args) =>
  startProcess(process.execPath, [join(root, "dist/cli/main.js"), "bench", ...args], { cwd }).ended;

test("bench times what its filter names, beside the ceiling, plain JavaScript and a saved run", async () => {
  const cwd = scratchFolder();
  const saved = JSON.parse((await bench(cwd, "endulum", "--json")).stdout);
  const { kernels, ppo, ceilings } = saved;
  expect(kernels).toMatchObject([{ name: "simulate Pendulum-v1 1024 x 4", correct: true, bound: "flops" }]);
  expect(ppo).toMatchObject([{ name: "pendulum", speedup: null }]);
  expect(Math.min(kernels[0].javascriptSeconds, ppo[0].stepsPerSecond, ceilings.bytesPerSecond)).toBeGreaterThan(0);
  for (const row of [...kernels, ...ppo])
    expect(row.shareOfCeiling).toBeCloseTo(row.flopsPerSecond / ceilings.flopsPerSecond, 9);

  // As Windows PowerShell redirects it.
  writeFileSync(join(cwd, "saved.json"), `\ufeff${JSON.stringify(saved)}\r\n`, "utf16le");
  const now = JSON.parse((await bench(cwd, "endulum", "--json", "--compare", "saved.json")).stdout);
  expect(now.kernels[0].speedup).toBe(kernels[0].seconds / now.kernels[0].seconds);
  expect(now.ppo[0].speedup).toBe(now.ppo[0].stepsPerSecond / ppo[0].stepsPerSecond);

  writeFileSync(
    join(cwd, "other.json"),
    JSON.stringify({ ...saved, threads: 77, kernels: [{ name: "adam 9216", seconds: 1 }] }),
  );
  const { stdout, stderr } = await bench(cwd, "adam", "--compare", "other.json");
  expect(stderr).toMatch(/Warning: other.json was measured with \w+ on 77 threads/);
  expect(stdout).toMatch(/^adam 9216 +[\d.]+ .s +[\d.]+ GB\/s +\d+% +[\d.]+ .s +[\d.,]+x +[\d.,]+x$/m);
  expect(stderr).not.toContain("nothing is compared");
  expect((await bench(cwd, "adam", "--compare", "saved.json")).stderr).toContain("nothing is compared");
});

test.each([
  "{",
  "null",
  '{"isa":"avx2","threads":1,"kernels":[],"ppo":[]}',
  '{"format":"whorl-bench","version":1,"isa":"avx2","threads":1,"kernels":[{"seconds":0}],"ppo":[]}',
])("bench refuses to compare with %s, before it measures", async (text) => {
  const cwd = scratchFolder();
  writeFileSync(join(cwd, "saved.json"), text);
  const { status, stderr } = await bench(cwd, "--compare", "saved.json");
  expect(status).toBe(1);
  expect(stderr).toContain("saved.json is not the output of `whorl bench --json`");
  expect(stderr).not.toContain("Measuring");
});

test("every timed kernel has a plain counterpart", () => {
  const timed = addon()
    .listCases()
    .filter((entry) => entry.benchmark);
  expect(timed.length).toBeGreaterThan(0);
  for (const { name } of timed) expect(timePlainJavaScript(name, 0)).toBeGreaterThan(0);
});

test("the plain loops compute what the kernels do", () => {
  const { inputs, run } = gae(40, 13, 0.9, 0.8);
  const native = computeGae({ steps: 40, envs: 13, gamma: 0.9, lambda: 0.8, ...inputs });
  expect([...run().returns]).toEqual([...native.returns].map((value) => expect.closeTo(value, 4)));

  const scores = filled(1000, 10);
  expect(entropyOf(scores)).toBeCloseTo(tokenEntropy({ logits: scores, vocab: 1000 }).entropy[0], 4);
  const mask = new Uint8Array(1000).map((_, index) => index % 3);
  expect(topOf(scores, mask, 16)).toEqual([...selectTokens({ scores, mask, count: 16 })]);
});

function expectGradient(values, gradients, loss) {
  for (const [index, value] of values.entries()) {
    const [above, below] = [0.01, -0.01].map((nudge) => {
      values[index] = value + nudge;
      return loss();
    });
    values[index] = value;
    expect(gradients[index]).toBeCloseTo((above - below) / 0.02, 2);
  }
}

test("the plain backward passes give their forward passes' gradients", () => {
  const network = new Network(mlp("plain", 3, 2, { hidden: [5, 4], activation: "tanh" }));
  const byOutputs = filled(2);
  network.forward();
  network.backward(byOutputs);
  for (const { weights, weightGradient } of network.layers)
    expectGradient(weights, weightGradient, () => dot(network.forward(), 0, byOutputs, 0, 2));

  const { inputs, outputGradient, forward, backward } = attentionHead(5, 4);
  for (const [name, gradients] of Object.entries(backward()))
    expectGradient(inputs[name], gradients, () => dot(forward(), 0, outputGradient, 0, 4));
});

test.each(["gru", "lstm"] as const)("the plain %s's backward pass gives its forward pass's gradient", (kind) => {
  const { state, byState, byNext, ofInputs, ofState, forward, gradient } = cellStep(kind, 2, 3);
  gradient(true);
  const loss = () => dot(forward(), 0, byNext, 0, byNext.length);
  expectGradient(state, byState, loss);
  for (const { weights, byWeights } of [ofInputs, ofState]) expectGradient(weights, byWeights, loss);
});
