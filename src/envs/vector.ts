import { isDeepStrictEqual } from "node:util";
import { isObject, object, refuseMisspelt } from "../checks.js";
import { messageOf, refuse, WhorlError } from "../errors.js";
import { deriveSeed } from "../seeds.js";
import { Codec } from "./codec.js";
import { stateFromText, stateToText } from "./saved-state.js";
import { checkSpace, requireSameSpaces, type Spaces } from "./spaces.js";
import type { BatchedEnv, Env } from "./types.js";

/** Undefined when the work is already done, so that synchronous environments pay for no promise. */
export type Pending = Promise<void> | undefined;

export function isThenable<T>(value: T | PromiseLike<T>): value is PromiseLike<T> {
  return typeof (value as Partial<PromiseLike<T>> | null | undefined)?.then === "function";
}

/** Waits for all of them even if one fails, so that nothing is still running afterwards. */
export async function allFinished(work: readonly Promise<unknown>[]): Promise<void> {
  for (const result of await Promise.allSettled(work)) {
    if (result.status === "rejected") throw result.reason;
  }
}

/** The user's code threw. */
export function envFailure(call: string, cause: unknown): WhorlError {
  return new WhorlError("ENV_FAILED", `${call} threw: ${messageOf(cause)}`, { cause });
}

/** The user's code returned something that a check refused. */
export function badResult(call: string, problem: unknown): WhorlError {
  if (!(problem instanceof WhorlError)) return envFailure(call, problem);
  return new WhorlError(
    problem.code === "NON_FINITE" ? "NON_FINITE" : "INVALID_ENV",
    `In the result of ${call}: ${problem.message}`,
  );
}

type Member = Env | BatchedEnv;

/** What a factory must return, for numbers or for text. `optional` names the other keys that it may have. */
export function checkMethods(env: unknown, optional: readonly string[] = []): Record<string, unknown> {
  if (isThenable(env)) throw refuse("the environment", "ready at once (await its set-up first, or in reset)", env);
  const members = object(env, "the environment");
  refuseMisspelt(members, [...optional, "saveState", "loadState"]);
  const saves = members.saveState !== undefined || members.loadState !== undefined;
  for (const method of ["reset", "step", ...(saves ? ["saveState", "loadState"] : [])]) {
    if (typeof members[method] !== "function") throw refuse(method, "a function", members[method]);
  }
  return members;
}

/** Checks what a factory returned, and gives its spaces. */
export function inspectEnv(env: unknown, name: string): Spaces {
  try {
    const member = checkMethods(env, ["autoreset"]);
    return {
      observationSpace: checkSpace(member.observationSpace, "observationSpace"),
      actionSpace: checkSpace(member.actionSpace, "actionSpace"),
    };
  } catch (problem) {
    throw badResult(`the factory of ${name}`, problem);
  }
}

const mostInfoKeys = 256;

interface SavedState {
  members: unknown[];
  observations: Float32Array;
  masks: Uint8Array | undefined;
  resetting: Uint8Array | undefined;
}

/** A user's environments as the trainer sees them: stepped together, checked, and read from flat arrays. */
export abstract class VectorEnv<M extends Member = Member> {
  readonly size: number;
  readonly codec: Codec;
  /** What the next actions are chosen from. `masks` exists once an environment has given one. */
  readonly observations: Float32Array;
  masks: Uint8Array | undefined;
  /** What came of the last step. It is truncated only where it is not terminated. */
  readonly rewards: Float64Array;
  readonly terminated: Uint8Array;
  readonly truncated: Uint8Array;
  readonly finalObservations: Float32Array;
  /** Where the next step only resets, and is no transition. Undefined unless resets take a step. */
  resetting: Uint8Array | undefined;
  /** Each member's count of resets, which numbers the seeds. */
  readonly resets: Float64Array;

  protected closed = false;
  protected readonly members: readonly M[];
  readonly #seed: number;
  readonly #spellingChecked = new Set<string>();
  readonly #info = new Map<string, { sum: number; count: number }>();

  protected constructor(members: readonly M[], size: number, seed: number) {
    const spaces = inspectEnv(members[0], this.nameOf(0));
    for (let index = 1; index < members.length; index++) {
      const other = inspectEnv(members[index], this.nameOf(index));
      requireSameSpaces(other, spaces, this.nameOf(index), this.nameOf(0));
      if (!isDeepStrictEqual(other.actionSpace, spaces.actionSpace)) {
        throw new WhorlError(
          "INVALID_ENV",
          `The actionSpace of ${this.nameOf(index)} must have the shape and bounds of ${this.nameOf(0)}'s`,
        );
      }
    }
    this.members = members;
    this.size = size;
    this.#seed = seed;
    this.codec = new Codec(spaces);
    this.observations = new Float32Array(size * this.codec.observationWidth);
    this.finalObservations = new Float32Array(this.observations.length);
    this.rewards = new Float64Array(size);
    this.terminated = new Uint8Array(size);
    this.truncated = new Uint8Array(size);
    this.resets = new Float64Array(members.length);
  }

  /** Starts a new episode everywhere. */
  abstract reset(): Pending;
  abstract step(actions: Float32Array): Pending;
  protected abstract nameOf(member: number): string;

  get canSave(): boolean {
    return this.members.every((member) => member.saveState);
  }

  /** Everything needed to go on from here, as text; undefined if the environments cannot be saved. */
  async saveState(): Promise<string | undefined> {
    if (!this.canSave) return undefined;
    const members = await this.#callEach("saveState", (member) => member.saveState?.());
    const { observations, masks, resetting } = this;
    try {
      return stateToText({ members, observations, masks, resetting } satisfies SavedState);
    } catch (cause) {
      const message = `saveState() must return plain data, typed arrays, Maps, Sets or bigints: ${messageOf(cause)}`;
      throw new WhorlError("INVALID_ENV", message, { cause });
    }
  }

  async loadState(text: string): Promise<void> {
    const saved = stateFromText<SavedState>(text);
    if (saved.members.length !== this.members.length || saved.observations.length !== this.observations.length) {
      throw new WhorlError("INVALID_ENV", "The saved state is of another environment");
    }
    await this.#callEach("loadState", (member, index) => member.loadState?.(saved.members[index] as never));
    this.observations.set(saved.observations);
    this.masks?.fill(1);
    if (saved.masks) this.maskRows().set(saved.masks);
    if (saved.resetting) this.resetting?.set(saved.resetting);
  }

  async close(): Promise<void> {
    this.closed = true;
    await this.#callEach("close", (member) => member.close?.());
  }

  /** The mean of each number that `info` held since the last call. */
  takeInfo(): Record<string, number> {
    const means = Object.fromEntries([...this.#info].map(([key, { sum, count }]) => [key, sum / count]));
    this.#info.clear();
    return means;
  }

  /** Each method's first result is checked for optional keys that would otherwise be silently missed. */
  protected checkResult(result: unknown, method: string, optionalKeys: readonly string[]): void {
    if (typeof result === "object" && result !== null && this.#spellingChecked.has(method)) return;
    refuseMisspelt(object(result, "the result"), optionalKeys);
    this.#spellingChecked.add(method);
  }

  protected noteInfo(info: unknown): void {
    if (!isObject(info)) return;
    for (const key of Object.keys(info)) {
      const value = info[key];
      if (typeof value !== "number" || !Number.isFinite(value)) continue;
      const tally = this.#info.get(key);
      if (tally) {
        tally.sum += value;
        tally.count++;
      } else if (this.#info.size < mostInfoKeys) {
        this.#info.set(key, { sum: value, count: 1 });
      }
    }
  }

  protected nextSeed(member: number): number {
    const count = this.resets[member] as number;
    this.resets[member] = count + 1;
    return deriveSeed(this.#seed, member, count);
  }

  protected maskRows(): Uint8Array {
    this.masks ??= new Uint8Array(this.size * this.codec.maskWidth).fill(1);
    return this.masks;
  }

  protected allowAll(env: number): void {
    this.masks?.fill(1, env * this.codec.maskWidth, (env + 1) * this.codec.maskWidth);
  }

  async #callEach(method: string, call: (member: M, index: number) => unknown): Promise<unknown[]> {
    const calls = this.members.map(async (member, index) => {
      try {
        return await call(member, index);
      } catch (cause) {
        throw envFailure(`${method}() of ${this.nameOf(index)}`, cause);
      }
    });
    await allFinished(calls);
    return Promise.all(calls);
  }
}
