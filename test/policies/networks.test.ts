import { describe, expect, test } from "vitest";
import { flopsPerStep } from "../../src/algorithms/ppo/device.js";
import { workloadFlopsPerStep, workloads } from "../../src/algorithms/ppo/workloads.js";
import { ActorCritic, box, dict, discrete, grid, PpoTrainer } from "../../src/index.js";
import { checkStoredSpec, modelSpec } from "../../src/policies/build-spec.js";
import { mlpSpec, parameterCount, parametersOf } from "../../src/policies/model-spec.js";
import { chooseDeviceFor } from "../../src/policies/native-model.js";
import { expectError } from "../support/helpers.js";
import { board, mixed, networks, scene } from "../support/networks.js";

const numbers = box({ shape: [5] });
const spacesOf = (observationSpace, actionSpace = discrete(3)) => ({ observationSpace, actionSpace });
const specOf = (observationSpace, options = {}) => modelSpec(spacesOf(observationSpace), options);
const outline = (layers = []) => layers.map(({ kind, outputs }) => `${kind} ${outputs}`).join(", ");
const firstStack = ({ shared }) => shared[0].stacks[0];

test.each([[[]], [[7, 4]]])("hidden %j alone gives the MLPs that files without a spec mean", (hidden) => {
  const settings = { hidden, activation: "relu", normalizeObservations: "auto", normalizeActions: true };
  expect(specOf(numbers, settings)).toStrictEqual(mlpSpec(5, 3, [3], settings));
  expect(modelSpec(spacesOf(numbers, box({ shape: [2] })), settings)).toStrictEqual(mlpSpec(5, 2, [], settings));
});

describe("the default convolutions", () => {
  const sides = [1, 2, 3, 4, 6, 7, 8, 10, 13, 20, 35, 36, 37, 64, 84, 160, 210, 255, 256, 480, 1024, 20_000];
  test("suit a grid of any size, and cost in proportion to it", () => {
    for (const height of sides) {
      for (const width of sides.filter((side) => side * height <= 2 ** 20)) {
        const spec = specOf(grid({ channels: 1, height, width }));
        const size = `${height} x ${width}`;
        expect(firstStack(spec).length > 0, size).toBe(height * width >= 9);
        expect(parameterCount(spec), size).toBeLessThan(6e6);
        expect(flopsPerStep(spec, { epochs: 0 }), size).toBeLessThan(2e7 + 2e4 * height * width);
      }
    }
  });

  test("are the Nature CNN at 84 x 84", () => {
    const spec = specOf(grid({ channels: 4, height: 84, width: 84 }));
    expect(firstStack(spec)).toMatchObject([
      { channels: 32, kernel: 8, stride: 4, padding: 0, activation: "relu" },
      { channels: 64, kernel: 4, stride: 2, padding: 0 },
      { channels: 64, kernel: 3, stride: 1, padding: 0 },
    ]);
    expect(outline(spec.shared)).toBe("grids 3136, dense 512");
  });

  test("are each grid's own in a dict", () => {
    const parts = { board, image: grid({ channels: 1, height: 40, width: 40 }) };
    const shapes = (stack) => stack.map(({ channels, kernel, stride }) => [channels, kernel, stride]);
    const alone = Object.values(parts).map((part) => shapes(firstStack(specOf(part))));
    expect(specOf(dict(parts)).shared[0].stacks.map(shapes)).toEqual(alone);
    expect(alone[0]).not.toEqual(alone[1]);
  });
});

const conv = [{ channels: 2, kernel: 3 }];
const gru = { cell: "gru", size: 4 };

test.each([
  [numbers, { recurrent: gru }, "", "gru 4, dense 8, dense 6, dense 3", "gru 4, dense 8, dense 6, dense 1"],
  [numbers, { recurrent: gru, shareEncoder: true, criticHidden: [] }, "gru 4", "dense 8, dense 6, dense 3", "dense 1"],
  [board, { conv, recurrent: gru }, "grids 40, dense 8, gru 4", "dense 6, dense 3", "dense 6, dense 1"],
  [board, { conv, criticHidden: [8] }, "grids 40, dense 8", "dense 6, dense 3", "dense 1"],
  [
    board,
    { conv, recurrent: gru, hidden: [], criticHidden: [5] },
    "grids 40",
    "gru 4, dense 3",
    "dense 5, gru 4, dense 1",
  ],
  [board, { conv, recurrent: gru, hidden: [] }, "grids 40, gru 4", "dense 3", "dense 1"],
  [
    dict({ board, numbers }),
    { conv: [], hidden: [], shareEncoder: false },
    "",
    "grids 131, dense 3",
    "grids 131, dense 1",
  ],
])("layers lie in their documented order (%#)", (space, options, ...expected) => {
  const { shared, actor, critic } = specOf(space, { hidden: [8, 6], ...options });
  expect([shared, actor, critic].map(outline)).toEqual(expected);
});

test("a residual block follows an ordinary convolution only where the shape must change", () => {
  const block = { channels: 3, kernel: 3, residual: true };
  const stack = firstStack(specOf(board, { conv: [block, block, { ...block, stride: 2 }, { ...block, channels: 4 }] }));
  expect(stack.map(({ kind }) => kind).join(" ")).toBe("conv residual residual conv residual conv residual");
  expect(stack[1]).toMatchObject({ layers: [{ padding: 1, activation: stack[1].activation }, { activation: "none" }] });
});

test.each(networks)("$name: tensors have names of their own, and the spec survives JSON", ({ spaces, options }) => {
  const spec = modelSpec(spaces, options);
  const names = parametersOf(spec).map(({ name }) => name);
  expect(new Set(names).size).toBe(names.length);
  expect(checkStoredSpec(JSON.parse(JSON.stringify(spec)), spaces, options)).toStrictEqual(spec);
});

test.each([
  [board, { conv: [{ channels: 2, kernel: 7 }] }, /conv\[0\].kernel must be at most 6, since the grid is 7 x 6/],
  [board, { conv: [...conv, ...conv, ...conv] }, /conv\[2\].kernel must be at most 2, .* 3 x 2 by then \(from 7 x 6\)/],
  [board, { conv: [{ channels: 2, kernel: 2, padding: "same" }] }, /conv\[0\].kernel must be odd/],
  [board, { conv: [{ channels: 2, kernel: 2, residual: true }] }, /conv\[0\].kernel must be odd/],
  [board, { conv: [{ channels: 2, kernel: 3, padding: 3 }] }, /conv\[0\].padding must be "same", or .* 0 to 2/],
  [board, { conv: [{ kernel: 3 }] }, /conv\[0\].channels must be/],
  [board, { conv: conv[0] }, /conv must be an array/],
  [grid({ channels: 1, height: 64, width: 64 }), { conv: [{ channels: 512, kernel: 1 }] }, /conv leaves 2097152/],
  [numbers, { conv }, /conv must be left out, since observationSpace has no grid/],
  [numbers, { shareEncoder: true }, /shareEncoder must be false/],
  [numbers, { recurrent: "LSTM" }, /recurrent must be one of gru, lstm; .* Did you mean "lstm"/],
  [numbers, { recurrent: true }, /recurrent must be "gru", "lstm"/],
  [numbers, { recurrent: { size: 8 } }, /recurrent.cell must be/],
  [numbers, { recurrent: { ...gru, sequenceLength: 0 } }, /recurrent.sequenceLength must be/],
  [numbers, { criticHidden: [0] }, /criticHidden\[0\] must be/],
])("options that cannot work are refused by name (%#)", (space, options, message) =>
  expectError(() => new PpoTrainer({ env: scene(spacesOf(space)), ...options }), "INVALID_ARGUMENT", message),
);

test.each([
  ["grid observations", spacesOf(board), {}],
  ["recurrent cells", spacesOf(numbers), { recurrent: "lstm" }],
  ["layerNorm", spacesOf(numbers), { layerNorm: true }],
  ["mixed actions", spacesOf(numbers, mixed), {}],
])('"cuda" refuses %s even with no GPU, and "auto" keeps them on the CPU', async (missing, spaces, options) => {
  const reason = `the GPU has no kernels for ${missing}`;
  expect(chooseDeviceFor(modelSpec(spaces, options), "auto", undefined)).toEqual({ device: "cpu", reason });
  const refused = (make) => expectError(make, "INVALID_ARGUMENT", new RegExp(`^device .*${reason}`));
  await refused(() => new PpoTrainer({ env: scene(spaces), ...options, device: "cuda" }));
  if (!options.recurrent) await refused(() => new ActorCritic({ ...spaces, ...options, device: "cuda" }));
});

test("the workloads' operations count shared layers once", () => {
  const passes = 2 * (1 + 3 * 4);
  expect(workloadFlopsPerStep(workloads.conv)).toBe(passes * (8 * 8 * 16 * 36 + 1024 * 128 + 128 * 5));
  expect(workloadFlopsPerStep(workloads.recurrent)).toBe(passes * (2 * (256 * 68 + 64 * 64) + 64 * 3));
  const residual = specOf(board, { conv: [{ channels: 2, kernel: 3, stride: 2, residual: true }], hidden: [] });
  expect(flopsPerStep(residual, { epochs: 0 })).toBe(2 * (4 * 3 * 2 * 9 * (3 + 2 + 2) + 24 * 4));
});
