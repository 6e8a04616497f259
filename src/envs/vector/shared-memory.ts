/// <reference lib="es2024.sharedmemory" />
// The memory that the workers share with the trainer's thread. A step passes through it alone, with no message.

import type { Codec } from "../codec.js";
import type { EnvModule } from "../source.js";
import type { Spaces } from "../spaces.js";
import type { VectorEnv } from "./vector-env.js";

/** The words of `control`. */
export const Control = {
  /** Raised to ask for a step. */
  asked: 0,
  /** Made equal to `asked` by the last worker to finish. */
  answered: 1,
  /** The workers that are still stepping. */
  stepping: 2,
  /** Set when a step has thrown. */
  threw: 3,
  /** Set once an environment has given a mask. */
  masked: 4,
  /** From here on, for each worker: the last step that it has finished. */
  finished: 5,
} as const;

const resultNames = ["observations", "starts", "rewards", "terminated", "truncated", "resets"] as const;

/** Rows of the arrays of a VectorEnv. */
export interface SharedRows extends Pick<VectorEnv, (typeof resultNames)[number] | "finalObservations"> {
  readonly masks: Uint8Array;
  readonly actions: Float32Array;
}

function shared<T>(type: { new (buffer: ArrayBufferLike): T; BYTES_PER_ELEMENT: number }, length: number): T {
  return new type(new SharedArrayBuffer(type.BYTES_PER_ELEMENT * length));
}

export function sharedControl(workers: number): Int32Array {
  return shared<Int32Array>(Int32Array, Control.finished + workers);
}

export function sharedRows(codec: Codec, size: number): SharedRows {
  return {
    observations: shared<Float32Array>(Float32Array, size * codec.observationWidth),
    finalObservations: shared<Float32Array>(Float32Array, size * codec.observationWidth),
    starts: shared<Uint8Array>(Uint8Array, size),
    rewards: shared<Float64Array>(Float64Array, size),
    terminated: shared<Uint8Array>(Uint8Array, size),
    truncated: shared<Uint8Array>(Uint8Array, size),
    resets: shared<Float64Array>(Float64Array, size),
    masks: shared<Uint8Array>(Uint8Array, size * codec.maskWidth).fill(1),
    actions: shared<Float32Array>(Float32Array, size * codec.actionDimensions),
  };
}

/** Views of the rows from `first` up to `end`. */
export function sliceRows(rows: SharedRows, first: number, end: number): SharedRows {
  const views = Object.entries(rows).map(([name, array]: [string, Uint8Array]) => {
    const width = array.length / rows.rewards.length;
    return [name, array.subarray(first * width, end * width)];
  });
  return Object.fromEntries(views);
}

/** All that a step or a reset gives, but the masks. */
export function copyResults(from: SharedRows | VectorEnv, to: SharedRows | VectorEnv): void {
  for (const name of resultNames) to[name].set(from[name]);
  if (from.truncated.includes(1)) to.finalObservations.set(from.finalObservations);
}

/** Waits, with the event loop running, until a word no longer holds `value`. */
export async function untilChanged(control: Int32Array, word: number, value: number): Promise<void> {
  while (Atomics.load(control, word) === value) await Atomics.waitAsync(control, word, value).value;
}

/** What a worker is told as it starts: which environments are its own, and where their rows are. */
export interface Shard {
  module: EnvModule;
  spaces: Spaces;
  evaluation: boolean;
  seed: number;
  worker: number;
  /** The index of the first of its environments. */
  first: number;
  /** Whether every worker can have a core, without which spinning only holds the others up. */
  spins: boolean;
  control: Int32Array;
  rows: SharedRows;
}
