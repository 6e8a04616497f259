import { expect, test } from "vitest";
import { fromFloat32, overflowsAt, toFloat32 } from "../../../src/llm/files/dtypes.js";

const bytesOf = (bits: ArrayLike<number>) => new Uint8Array(Uint16Array.from(bits).buffer);

test("known bit patterns, also at an odd address", () => {
  const half = toFloat32(bytesOf([0x3c00, 0xc100, 1, 0x7bff, 0xfc00, 0x7e00, 0x8000]), "F16");
  expect([...half]).toEqual([1, -2.5, 2 ** -24, 65_504, Number.NEGATIVE_INFINITY, Number.NaN, -0]);
  expect([...toFloat32(Uint8Array.of(9, 0x80, 0x3f, 0x20, 0xc0).subarray(1), "BF16")]).toEqual([1, -2.5]);
  expect([...toFloat32(Uint8Array.of(9, 0, 0, 0x20, 0xc0).subarray(1), "F32")]).toEqual([-2.5]);
});

test.each([
  ["BF16", 0x7f80],
  ["F16", 0x7c00],
] as const)("%s rounds to the nearer of any two neighbours, and a tie to the even one", (dtype, infinity) => {
  const round = (values: number[]) => [...new Uint16Array(fromFloat32(Float32Array.from(values), dtype).buffer)];
  const patterns = Array.from({ length: infinity }, (_, bits) => bits);
  const values = [...toFloat32(bytesOf(patterns), dtype)];
  const ties = values.map((value, bits) => (bits + 1 < infinity ? (value + values[bits + 1]) / 2 : overflowsAt[dtype]));
  const nudged = (step: number) => {
    const words = new Int32Array(Float32Array.from(ties).buffer).map((word) => word + step);
    return [...new Float32Array(words.buffer)];
  };
  expect(round(values.map((value) => -value))).toEqual(patterns.map((bits) => bits | 0x8000));
  expect(round(nudged(-1))).toEqual(patterns);
  expect(round(ties)).toEqual(patterns.map((bits) => bits + (bits % 2)));
  expect(round(nudged(1))).toEqual(patterns.map((bits) => bits + 1));
  expect(round([1e-44, Number.POSITIVE_INFINITY])).toEqual([0, infinity]);
  expect(toFloat32(bytesOf(round([Number.NaN])), dtype)[0]).toBeNaN();
});
