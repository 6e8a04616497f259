import { expect, test } from "vitest";
import { box, discrete, multiDiscrete } from "../../src/index.js";
import { expectError } from "../support/helpers.js";

test("a box takes its shape from its bounds, or its bounds to its shape", () => {
  expect(box({ low: Float32Array.of(0, 1), high: 2 })).toEqual({ kind: "box", shape: [2], low: [0, 1], high: [2, 2] });
  expect(box({ low: 0, shape: [1, 2] })).toEqual({ kind: "box", shape: [1, 2], low: [0, 0], high: [1 / 0, 1 / 0] });
});

test.each([
  [() => box({ low: 0, high: 1 }), /shape must be given/],
  [() => box({ low: [0, 2], high: 1 }), /low 2 to high 1, at index 1/],
  [() => box({ low: 1 / 0, shape: [1] }), /No finite number/],
  [() => box({ low: [0], shape: [2] }), /low must be a number, or 2 of them/],
  [() => box({ low: Number.NaN, shape: [1] }), /low must be a number; got NaN/],
  [() => box({ shape: [2 ** 15, 2 ** 15] }), /size of a box must be from 1 to 1048576/],
  [() => discrete(0), /n must be an integer from 1/],
  [() => multiDiscrete([]), /sum of counts/],
  [() => multiDiscrete([2, 1.5]), /counts\[1\]/],
])("refuses %s", (make, message) => expectError(make, "INVALID_ARGUMENT", message));
