// What comes before a model's first layer: the spaces of a file, and the scaling of an observation.
import { sum } from "../../core/statistics.js";
import { mapParts, type Space, widthOf } from "../../envs/spaces.js";
import type { ModelSpec } from "../model-spec.js";
import type { ReadTensor } from "./file.js";
import { checkSize, requireEqual, requireOneOf } from "./layers.js";

/** `spaceFromJson` in a tenth of the bytes. It checks no more than keeps a damaged file from doing harm. */
export function readSpace(json: unknown): Space {
  let width = 0;
  const size = (value: unknown) => checkSize(value, 1, 2 ** 20);
  const product = (lengths: readonly number[]) => lengths.reduce((total, length) => total * size(length), 1);
  const read = (space: Space, depth: number): Space => {
    checkSize(depth, 0, 16);
    requireOneOf("A space's kind", space.kind, ["dict", "box", "grid", "discrete", "multiDiscrete"]);
    if (space.kind === "dict") return { ...space, spaces: mapParts(space, (part) => read(part, depth + 1)) };
    if (space.kind === "grid") product([space.channels, space.height, space.width]);
    else if (space.kind !== "box") product(space.kind === "discrete" ? [space.n] : space.counts);
    const length = size(space.kind === "box" ? product(space.shape) : widthOf(space));
    width = size(width + length);
    if (space.kind !== "box") return space;
    // Equal bounds are stored once, and an infinite one is null.
    const expand = (bounds: unknown, missing: number) =>
      Array.from({ length }, (_, i) => (Array.isArray(bounds) ? bounds[i] : bounds) ?? missing);
    const [low, high] = [expand(space.low, -Infinity), expand(space.high, Infinity)];
    if (low.some((least, i) => !(least - (high[i] as number) <= 0))) throw Error("bad bounds");
    return { ...space, low, high };
  };
  const space = read(json as Space, 0);
  const { stack } = space as Exclude<Space, { kind: "discrete" }>;
  if (!stack) return space;
  const whole = width;
  width = 0;
  const of = read(stack.of, 0);
  requireEqual("A stack's size", size(stack.frames) * width, whole);
  return { ...space, stack: { ...stack, of } } as Space;
}

/** Returns a function that scales a row, and orders it as the grids, channels last, and then the other numbers. */
export function scalerOf({ inputs, normalizer, grids = [], ranges }: ModelSpec, tensor: ReadTensor) {
  // For each number of the result: where it comes from, and what is done to it.
  const sources = new Int32Array(inputs);
  const [shifts, result] = [new Float32Array(inputs), new Float32Array(inputs)];
  const scales = new Float64Array(inputs).fill(1);
  const inGrid = new Uint8Array(inputs);
  let [next, end, firstChannel] = [0, 0, 0];

  const seen = ranges ? tensor(ranges, 2 * sum(grids.map(({ channels }) => channels))) : undefined;
  for (const { start, channels, height, width, channelsLast, low, high } of grids) {
    for (const side of [channels, height, width]) checkSize(side);
    const cells = height * width;
    end = checkSize(checkSize(start, end) + cells * channels, 1, inputs);
    inGrid.fill(1, start, end);
    for (let i = 0; i < cells * channels; i++, next++) {
      const channel = i % channels;
      const place = 2 * (firstChannel + channel);
      const least = Math.fround(seen?.[place] ?? low);
      const range = Math.fround(seen?.[place + 1] ?? high) - least;
      sources[next] = start + (channelsLast ? i : channel * cells + (i - channel) / channels);
      shifts[next] = least;
      scales[next] = range > 0 ? 1 / range : 0;
    }
    firstChannel += channels;
  }

  const [gridEnd, features] = [next, inputs - next];
  for (let i = 0; i < inputs; i++) if (!inGrid[i]) sources[next++] = i;
  if (normalizer) {
    requireOneOf("The normaliser", normalizer.kind, ["standard", "unitFree"]);
    const moments = tensor(normalizer.moments, 1 + 2 * features);
    const floor = normalizer.kind === "unitFree" ? 0 : moments[0] ? 1e-8 : 1;
    for (let i = 0; i < features; i++) {
      const variance = moments[1 + features + i] as number;
      if (variance < 0) throw Error("negative variance");
      shifts[gridEnd + i] = moments[1 + i] as number;
      scales[gridEnd + i] = variance + floor && (variance + floor) ** -0.5;
    }
  }

  const [gridLimit, featureLimit] = [seen ? 10 : Infinity, normalizer ? 10 : Infinity];
  return (row: Float32Array): Float32Array => {
    for (let i = 0; i < inputs; i++) {
      const limit = i < gridEnd ? gridLimit : featureLimit;
      const scaled = ((row[sources[i] as number] as number) - (shifts[i] as number)) * (scales[i] as number);
      result[i] = Math.min(Math.max(scaled, -limit), limit);
    }
    return result;
  };
}
