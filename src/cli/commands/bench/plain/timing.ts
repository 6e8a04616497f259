// Each kernel's work as a careful user would write it: loops over typed arrays, on one thread.
import type { RecurrentLayer } from "../../../../policies/model-spec.js";
import { cellStep } from "./cells.js";
import { type Convolution, convRow, gridRow } from "./grids.js";
import { attentionHead, entropyOf, projectRow, topOf } from "./language.js";
import { denseRow, filled, layerNormRow } from "./networks.js";
import { adam, cartPoleStep, forwardRow, gae, gradientRow, pendulumStep, sumGradients } from "./ppo.js";

/** Work that repeats row by row is timed on one row, since the whole would take seconds. */
type PlainWork = [prepare: () => () => unknown, repeats: number];

function entropyRow() {
  const logits = filled(151_936, 10);
  return () => entropyOf(logits);
}

function topSixteen() {
  const scores = filled(1e6);
  const mask = new Uint8Array(scores.length).map((_, index) => index % 3);
  return () => topOf(scores, mask, 16);
}

const cartPoleGradient = () => gradientRow(4, 2, "tanh");
const projection = () => projectRow(576, 1536, false);

/** For so many rows of 9 heads, which see so many keys on average. */
function attention(shape: string, rows: number, meanKeys: number): Record<string, PlainWork> {
  return {
    [`attention values ${shape}`]: [() => attentionHead(meanKeys, 64).forward, rows * 9],
    [`attention gradient ${shape}`]: [() => attentionHead(meanKeys, 64).backward, rows * 9],
  };
}

function conv(
  shape: string,
  side: number,
  layers: Convolution[],
  rows: number,
  trainingRows = rows,
): Record<string, PlainWork> {
  return {
    [`conv forward ${shape}, batch 1`]: [() => convRow(side, layers).forward, 1],
    [`conv forward ${shape}, batch ${rows}`]: [() => convRow(side, layers).forward, rows],
    [`conv gradient ${shape}, batch ${trainingRows}`]: [() => convRow(side, layers).gradient, trainingRows],
  };
}

function cell(kind: RecurrentLayer["kind"]): Record<string, PlainWork> {
  const gradient = (inputs: number, size: number, toInputs: boolean) => () => {
    const step = cellStep(kind, inputs, size);
    return () => step.gradient(toInputs);
  };
  return {
    [`${kind} 4-64, batch 1`]: [() => cellStep(kind, 4, 64).forward, 1],
    [`${kind} 4-64, batch 64`]: [() => cellStep(kind, 4, 64).forward, 64],
    [`${kind} gradient 4-64, 128 x 8`]: [gradient(4, 64, false), 128 * 8],
    [`${kind} gradient 128-256, 16 x 8`]: [gradient(128, 256, true), 16 * 8],
  };
}

const padded = (...channels: number[]) => channels.map((each): Convolution => [each, 3, 1, 1]);
const natureCnn: Convolution[] = [
  [32, 8, 4, 0],
  [64, 4, 2, 0],
  [64, 3, 1, 0],
];

const plainWork: Record<string, PlainWork> = {
  "forward 64-128-64, batch 1": [forwardRow, 1],
  "forward 64-128-64, batch 64": [forwardRow, 64],
  "forward 64-128-64, batch 4096": [forwardRow, 4096],
  "simulate CartPole-v1 128 x 64": [cartPoleStep, 128 * 64],
  "simulate Pendulum-v1 1024 x 4": [pendulumStep, 1024 * 4],
  "simulate CartPole-v1 128 x 16, stepwise": [cartPoleStep, 128 * 16],
  "gae 1024 x 4096": [() => gae(1024, 4096, 0.99, 0.95).run, 1],
  "gae 4194304 x 1": [() => gae(4_194_304, 1, 0.99, 0.95).run, 1],
  "gradient 4-64-64 tanh, 2 choices, batch 64": [cartPoleGradient, 64],
  "gradient 4-64-64 tanh, 2 choices, batch 512": [cartPoleGradient, 512],
  "gradient 4-64-64 tanh, 2 choices, batch 32768": [cartPoleGradient, 32_768],
  "gradient 3-64-64 relu, 1 continuous, batch 256": [() => gradientRow(3, 1, "relu"), 256],
  "tail gradient 64-64 tanh, 2 choices, batch 256": [() => gradientRow(64, 2, "tanh", true), 256],
  "sum 8 gradients of 131072": [() => sumGradients(8, 131_072), 1],
  "dense 1024-128 relu, batch 1": [() => denseRow(1024, 128).forward, 1],
  "dense 1024-128 relu, batch 128": [() => denseRow(1024, 128).forward, 128],
  "dense gradient 1024-128 relu, batch 128": [() => denseRow(1024, 128).backward, 128],
  "dense 3136-512 relu, batch 64": [() => denseRow(3136, 512).forward, 64],
  "dense gradient 3136-512 relu, batch 64": [() => denseRow(3136, 512).backward, 64],
  "layer norm 16 relu, batch 4096": [() => layerNormRow(16).forward, 4096],
  "layer norm gradient 16 relu, batch 4096": [() => layerNormRow(16).backward, 4096],
  ...conv("4x10x10-16", 10, [[16, 3, 1, 0]], 64, 128),
  ...conv("4x10x10-16-16 padded", 10, padded(16, 16), 32),
  ...conv("4x10x10-32-32-32 residual", 10, padded(32, 32, 32), 16),
  ...conv("4x10x10-64-64 padded", 10, padded(64, 64), 16),
  ...conv("4x84x84-32-64-64", 84, natureCnn, 8),
  "gather 64 x 4x10x10": [() => gridRow(10).gather, 64],
  "store 8 x 4x84x84": [() => gridRow(84).store, 8],
  "ranges 8192 x 4x10x10": [() => gridRow(10).widenRanges, 8192],
  ...cell("gru"),
  ...cell("lstm"),
  "adam 9216": [() => adam(9216), 1],
  "entropy 512 x 151936": [entropyRow, 512],
  "top 16 of 1000000, masked": [topSixteen, 1],
  "project 1 x 576 x 1536 bf16": [projection, 1],
  "project 8 x 576 x 1536 bf16": [projection, 8],
  "project 32 x 576 x 1536 bf16": [projection, 32],
  "project 512 x 576 x 1536 bf16": [projection, 512],
  "project 512 x 576 x 1536 bf16, transposed": [() => projectRow(576, 1536, true), 512],
  ...attention("320 x (9 of 64), 3 kv, 9 paths", 320, 71),
  ...attention("512 x (9 of 64), 3 kv, 9 paths", 512, 200),
  ...attention("8192 x (9 of 64), 3 kv, 1 paths", 8192, 4096),
  ...attention("2560 x (9 of 64), 3 kv, 32 paths, cached, 1 row in 1000", 32, 80),
  ...attention("384 x (9 of 64), 3 kv, 9 paths, cached, 1 row in 1000", 9, 270),
};

function meanSeconds(run: () => unknown, budget: number): number {
  const start = performance.now();
  for (let calls = 1; ; calls *= 2) {
    for (let call = 0; call < calls; call++) run();
    const spent = (performance.now() - start) / 1000;
    if (spent > budget) return spent / (2 * calls - 1);
  }
}

/** How long plain JavaScript takes over a kernel's work: the best of several tries, so that V8 has compiled it. */
export function timePlainJavaScript(kernel: string, seconds: number): number {
  // JavaScript has one way to multiply, whatever the precision.
  const work = plainWork[kernel.replace(/ int[48]\b/, " bf16").replace(/, (in )?bf16$/, "")];
  if (!work) throw new Error(`The kernel "${kernel}" has no plain counterpart`);
  const [prepare, repeats] = work;
  const run = prepare();
  const tries = 5;
  return repeats * Math.min(...Array.from({ length: tries }, () => meanSeconds(run, seconds / tries)));
}
