// Stacks frames, for the wrapper and for policies alike. It is bundled into whorl/infer, so it imports only types.
import type { Space } from "./spaces.js";

/** Any typed array of numbers, as far as reading it goes. */
type NumberArray = Float64Array | Float32Array | Uint8Array;

export function isNumberArray(value: unknown): value is NumberArray {
  return ArrayBuffer.isView(value) && typeof (value as NumberArray)[0] === "number";
}

export function isByteArray(value: unknown): value is Uint8Array {
  return value instanceof Uint8Array || value instanceof Uint8ClampedArray;
}

/** A part of a frame: `runs` times `size` numbers. In a stack, each run is there once for every frame, oldest first. */
export interface FramePart {
  readonly runs: number;
  readonly size: number;
}

/** The parts of a frame of this space, in a row whose choices are one-hot, as a network's are, or else single numbers. */
export function framePartsOf(space: Space, oneHot: boolean): FramePart[] {
  if (space.kind === "dict") return Object.values(space.spaces).flatMap((part) => framePartsOf(part, oneHot));
  if (space.kind === "box") return [{ runs: 1, size: space.low.length }];
  if (space.kind === "grid") {
    const { channels, height, width, channelsLast } = space;
    return [channelsLast ? { runs: height * width, size: channels } : { runs: 1, size: channels * height * width }];
  }
  const counts = space.kind === "discrete" ? [space.n] : space.counts;
  return [{ runs: 1, size: oneHot ? counts.reduce((total, count) => total + count, 0) : counts.length }];
}

/** Makes `frame` the newest in `stack`, in place. An episode's first frame stands in for all those before it. */
export function pushFrame(parts: readonly FramePart[], frame: NumberArray, stack: NumberArray, isFirst: boolean): void {
  const frames = stack.length / frame.length;
  let first = 0;
  for (const { runs, size } of parts) {
    const [count, stride, start] = [runs * size, frames * size, frames * first];
    // One move shifts every run. What spills from a run into the one before is then overwritten.
    if (!isFirst) stack.copyWithin(start, start + size, start + frames * count);
    for (let slot = isFirst ? start : start + stride - size; slot < start + stride; slot += size) {
      if (runs === 1 && size > 64) stack.set(frame.subarray(first, first + size), slot);
      else {
        for (let offset = 0; offset < size; offset++) {
          for (let from = first + offset, to = slot + offset; from < first + count; from += size, to += stride)
            stack[to] = frame[from] as number;
        }
      }
    }
    first += count;
  }
}
