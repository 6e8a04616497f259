// Many copies of an environment behind one interface, wherever they run.

import { WhorlError } from "../../core/errors.js";
import { Codec } from "../codec.js";
import type { Awaitable } from "../env.js";
import { corruptState, savedStateText, stateFromText } from "../saved-state.js";
import type { Spaces } from "../spaces.js";

/** The sum and the count of each number that `info` has held. */
export type InfoTally = Map<string, { sum: number; count: number }>;

const mostKeys = 256;

export function addToTally(tally: InfoTally, key: string, sum: number, count: number): void {
  const entry = tally.get(key);
  if (entry) {
    entry.sum += sum;
    entry.count += count;
  } else if (tally.size < mostKeys) {
    tally.set(key, { sum, count });
  }
}

export function meansOf(tally: InfoTally): Record<string, number> {
  return Object.fromEntries([...tally].map(([key, { sum, count }]) => [key, sum / count]));
}

/** Undefined when the work is already done, so that synchronous environments pay for no promise. */
export type Pending = Promise<void> | undefined;

/** Waits for all of them even if one fails, so that nothing is still running afterwards. */
export async function allFinished(work: readonly Promise<unknown>[]): Promise<void> {
  for (const result of await Promise.allSettled(work)) {
    if (result.status === "rejected") throw result.reason;
  }
}

interface SavedState {
  members: unknown[];
  observations: Float32Array;
  masks: Uint8Array | undefined;
  resetting: Uint8Array | undefined;
  starts: Uint8Array | undefined;
}

function readSavedState(text: string): SavedState {
  const { members, observations, masks, resetting, starts } = stateFromText<Partial<SavedState> | null>(text) ?? {};
  const areFlags = [masks, resetting, starts].every((flags) => flags === undefined || flags instanceof Uint8Array);
  if (Array.isArray(members) && observations instanceof Float32Array && areFlags)
    return { members, observations, masks, resetting, starts };
  throw corruptState("it lacks a part, or has one of the wrong type");
}

/** A user's environments as the trainer sees them: stepped together, checked, and read from flat arrays. */
export abstract class VectorEnv {
  readonly size: number;
  readonly codec: Codec;
  /** What the next actions are chosen from. `masks` exists once an environment has given one. */
  readonly observations: Float32Array;
  masks: Uint8Array | undefined;
  /** Where the observation is an episode's first. */
  readonly starts: Uint8Array;
  /** What came of the last step. It is truncated only where it is not terminated. */
  readonly rewards: Float64Array;
  readonly terminated: Uint8Array;
  readonly truncated: Uint8Array;
  readonly finalObservations: Float32Array;
  /** Where the next step only resets, and is no transition. Undefined unless resets take a step. */
  resetting: Uint8Array | undefined;
  /** Each member's count of resets, which numbers the seeds. A member is one copy, or a whole batch. */
  readonly resets: Float64Array;

  protected constructor(spaces: Spaces, size: number, members: number) {
    this.size = size;
    this.codec = new Codec(spaces);
    this.observations = new Float32Array(size * this.codec.observationWidth);
    this.finalObservations = new Float32Array(this.observations.length);
    this.starts = new Uint8Array(size);
    this.rewards = new Float64Array(size);
    this.terminated = new Uint8Array(size);
    this.truncated = new Uint8Array(size);
    this.resets = new Float64Array(members);
  }

  /** Starts a new episode everywhere. */
  abstract reset(): Pending;
  abstract step(actions: Float32Array): Pending;
  abstract close(): Promise<void>;
  /** The numbers that `info` held since the last call. */
  abstract takeInfo(): Awaitable<InfoTally>;
  abstract get canSave(): boolean;
  abstract saveMembers(): Promise<unknown[]>;
  abstract loadMembers(states: readonly unknown[]): Promise<void>;

  /** Everything needed to go on from here, as text; undefined if the environments cannot be saved. */
  async saveState(): Promise<string | undefined> {
    if (!this.canSave) return undefined;
    const members = await this.saveMembers();
    const { observations, masks, resetting, starts } = this;
    return savedStateText({ members, observations, masks, resetting, starts } satisfies SavedState);
  }

  async loadState(text: string): Promise<void> {
    const saved = readSavedState(text);
    const fits =
      saved.members.length === this.resets.length &&
      saved.observations.length === this.observations.length &&
      (!saved.masks || saved.masks.length === this.size * this.codec.maskWidth) &&
      [saved.resetting, saved.starts].every((flags) => !flags || flags.length === this.size);
    if (!fits) {
      throw new WhorlError("INVALID_ENV", "The saved state is of another environment");
    }
    await this.loadMembers(saved.members);
    this.observations.set(saved.observations);
    this.starts.fill(0).set(saved.starts ?? []);
    this.masks?.fill(1);
    if (saved.masks) this.maskRows().set(saved.masks);
    if (saved.resetting) this.resetting?.set(saved.resetting);
  }

  protected maskRows(): Uint8Array {
    this.masks ??= new Uint8Array(this.size * this.codec.maskWidth).fill(1);
    return this.masks;
  }
}

/** Does some work with environments, and then closes them. */
export async function thenClose<T>(envs: VectorEnv, work: () => Promise<T>): Promise<T> {
  let result: T;
  try {
    result = await work();
  } catch (error) {
    envs.close().catch(() => {}); // the first error is the one worth reporting
    throw error;
  }
  await envs.close();
  return result;
}

/** Fills `actions` for the environments' present observations. */
export type Actor = (envs: VectorEnv, actions: Float32Array) => void;
