import { expect, test } from "vitest";
import { Codec } from "../../src/envs/codec.js";
import {
  checkSpace,
  gridsOf,
  haveSameBounds,
  requireSameSpaces,
  spaceFromJson,
  spaceToJson,
  stackedSpace,
} from "../../src/envs/spaces.js";
import { box, dict, discrete, grid } from "../../src/index.js";
import { expectError } from "../support/helpers.js";

const board = grid({ channels: 3, height: 3, width: 3 });
const pixels = grid({ channels: 2, height: 2, width: 3, low: 0, high: 255, channelsLast: true });
const actionSpace = discrete(2);
const codecOf = (observationSpace) => new Codec({ observationSpace, actionSpace });
const ramp = Array.from({ length: 27 }, (_, index) => 4 * index);

test("a grid has one channel, no bounds and its channels first, unless told", () => {
  const defaults = { channels: 1, low: -1 / 0, high: 1 / 0, channelsLast: false };
  expect(grid({ height: 2, width: 3 })).toEqual({ kind: "grid", height: 2, width: 3, ...defaults });
});

test.each([
  [() => grid({ height: 2 }), "INVALID_ARGUMENT", /width must be an integer from 1/],
  [() => grid({ height: 2, width: 2, shape: [2, 2] }), "UNKNOWN_OPTION", /"shape"/],
  [() => grid({ channels: 2, height: 1024, width: 1024 }), "INVALID_ARGUMENT", /channels x height x width .* 1048576/],
  [() => grid({ height: 2, width: 2, low: 1, high: 0 }), "INVALID_ARGUMENT", /from low 1 to high 0/],
  [() => grid({ height: 2, width: 2, high: [1] }), "INVALID_ARGUMENT", /high must be a number/],
  [
    () => new Codec({ observationSpace: board, actionSpace: dict({ board }) }),
    "INVALID_ARGUMENT",
    /actionSpace\.board/,
  ],
  [() => checkSpace({ ...board, stack: { frames: 2, of: board } }, "it"), "INVALID_ARGUMENT", /as its stack says/],
  [() => checkSpace({ ...board, stack: { frames: 0, of: board } }, "it"), "INVALID_ARGUMENT", /it\.stack\.frames/],
])("refuses %s", (make, code, message) => expectError(make, code, message));

test("grids are found among the network's inputs, where choices are one-hot", () => {
  expect(gridsOf(dict({ card: discrete(5), inner: dict({ board, speed: box({ shape: [2] }) }), pixels }))).toEqual([
    { start: 5, channels: 3, height: 3, width: 3, channelsLast: false, low: 0, high: 1 },
    { start: 34, channels: 2, height: 2, width: 3, channelsLast: true, low: 0, high: 255 },
  ]);
});

test.each([
  [{ low: -2 }, -2, -1],
  [{ high: 9 }, 0, 1],
  [{ low: 3, high: 3 }, 3, 4],
  [{ low: -3.4e38, high: 3.4e38 }, 0, 1],
])("a grid with the bounds %j has a range that can be divided by", (bounds, low, high) => {
  expect(gridsOf(grid({ height: 1, width: 1, ...bounds }))).toMatchObject([{ low, high }]);
});

test.each([Array, Uint8Array, Uint8ClampedArray, Int8Array, Uint16Array, Float32Array, Float64Array])(
  "a grid may be a %o, alone or in a batch",
  (type) => {
    const rows = new Float32Array(54);
    codecOf(board).encodeObservation(type.from(ramp), rows, 1);
    expect([...rows]).toEqual([...ramp.map(() => 0), ...ramp]);
    codecOf(board).encodeRows(type.from([...ramp, ...ramp.toReversed()]), rows, "observations");
    expect([...rows]).toEqual([...ramp, ...ramp.toReversed()]);

    const mixed = new Float32Array(58);
    codecOf(dict({ card: discrete(2), board })).encodeRows(type.from([1, ...ramp, 0, ...ramp]), mixed, "observations");
    expect([...mixed]).toEqual([0, 1, ...ramp, 1, 0, ...ramp]);
  },
);

test("a bad number is named, wherever it lies", async () => {
  const rows = new Float32Array(54);
  for (const index of ramp.keys()) {
    const observation = Float32Array.from(ramp.with(index, index % 2 ? Number.NaN : -1 / 0));
    const alone = () => codecOf(board).encodeObservation(observation, rows, 1);
    await expectError(alone, "NON_FINITE", new RegExp(`observation\\[${index}\\] must be finite`));
    const batch = () => codecOf(board).encodeRows(Float32Array.of(...ramp, ...observation), rows, "observations");
    await expectError(batch, "NON_FINITE", new RegExp(`observations\\[${27 + index}\\] must be finite`));
  }
  codecOf(board).encodeObservation(new Float32Array(27).fill(3e38), rows, 0);
  expect(rows[26]).toBe(Math.fround(3e38));
});

test.each([
  [Float64Array.from(ramp.with(4, 1e39)), "NON_FINITE", /observation\[4\] must be within the range of float32/],
  [new BigInt64Array(27), "INVALID_ARGUMENT", /observation\[0\] must be a number; got 0n/],
  [ramp.with(2, "1"), "INVALID_ARGUMENT", /observation\[2\] must be a number; got "1"/],
  [new Uint8Array(26), "INVALID_ARGUMENT", /a flat array of length 27; got a Uint8Array of length 26$/],
  [[[[0]], [[0]], [[0]]], "INVALID_ARGUMENT", /length 3 that holds arrays\. Flatten it/],
  [[new Uint8Array(27)], "INVALID_ARGUMENT", /Flatten it/],
])("refuses the observation %o", (observation, code, message) =>
  expectError(() => codecOf(board).encodeObservation(observation, new Float32Array(27), 0), code, message),
);

test.each([pixels, discrete(3), dict({ board, speed: box({ low: [0, -1 / 0] }) })])(
  "a stack of %j survives a check and JSON",
  (of) => {
    const space = stackedSpace(of, 3);
    expect(space.stack).toEqual({ frames: 3, of });
    expect(checkSpace(space, "it")).toEqual(space);
    expect(spaceFromJson(JSON.parse(JSON.stringify(spaceToJson(space))), "it")).toEqual(space);
    expect(dict({ space }).spaces.space.stack).toBeUndefined();
  },
);

const flat = box({ low: 0, high: 255, shape: [2, 3, 2] });
const { stack: _, ...releasedStack } = stackedSpace(flat, 2);
const compare = (found, wanted) =>
  requireSameSpaces({ observationSpace: found, actionSpace }, { observationSpace: wanted, actionSpace }, "env", "it");

test.each([
  [pixels, flat],
  [dict({ view: pixels, card: discrete(2) }), dict({ view: flat, card: discrete(2) })],
  [stackedSpace({ ...pixels, channelsLast: false }, 2), releasedStack],
  [stackedSpace(flat, 2), releasedStack],
])("%j serves networks that were trained on boxes", (found, wanted) => {
  compare(found, wanted);
  expect(haveSameBounds(found, wanted)).toBe(true);
});

test("other bounds are noticed", () => expect(haveSameBounds({ ...pixels, high: 1 }, flat)).toBe(false));

test.each([
  [flat, pixels, /must be grid\({ channels: 2, height: 2, width: 3, channelsLast: true }\).*got a box of 12$/],
  [{ ...pixels, channelsLast: false }, pixels, /got grid\({ channels: 2, height: 2, width: 3 }\)$/],
  [board, flat, /must be a box of 12/],
  [dict({ view: pixels }), dict({ sight: flat }), /must be dict\({ sight/],
  [stackedSpace(pixels, 2), releasedStack, /another order .* images: "flat"/],
])("%j does not serve %j", (found, wanted, message) =>
  expectError(() => compare(found, wanted), "INVALID_ENV", message),
);
