// What a target is made of. Its process runs in an empty folder of its own, so paths are relative.
import { mkdirSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import type { Random } from "./random.js";

export interface Case {
  input: Buffer;
  /** Refuses the input with a WhorlError, or by returning false. It asserts what must hold of one that it accepts. */
  run(): unknown;
}

export interface Sample {
  name: string;
  /** Without `random`, the valid case. */
  draw(random?: Random): Case;
}

export type Mutation = (input: Buffer, random: Random) => Buffer;
export type Reader = (input: Buffer) => unknown;

export const jsonBytes = (value: unknown) => Buffer.from(JSON.stringify(value));

export function sample(name: string, valid: Buffer | string, mutate: Mutation, read: Reader): Sample {
  return {
    name,
    draw(random) {
      const input = random ? mutate(Buffer.from(valid), random) : Buffer.from(valid);
      return { input, run: () => read(input) };
    },
  };
}

/** The file is valid again afterwards, so that the samples of one folder's files do not meet each other's damage. */
export function fileSample(path: string, valid: Buffer | string, mutate: Mutation, read: (path: string) => unknown) {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, valid);
  return sample(path, valid, mutate, async (input) => {
    writeFileSync(path, input);
    try {
      return await read(path);
    } finally {
      writeFileSync(path, valid);
    }
  });
}

/** Stops the clocks while a sample is made, so that it is the same in every run. */
export async function timeless<T>(make: () => Promise<T>): Promise<T> {
  const clocks = [Date, performance].map((clock) => ({ clock, now: clock.now }));
  for (const { clock } of clocks) clock.now = () => 1_700_000_000_000;
  try {
    return await make();
  } finally {
    for (const { clock, now } of clocks) clock.now = now;
  }
}
