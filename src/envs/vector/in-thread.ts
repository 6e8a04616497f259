// Vector environments whose copies run in the calling thread.

import { isObject, isThenable, object, oneOf, withDefault } from "../../core/checks.js";
import { refuse } from "../../core/errors.js";
import { deriveSeed } from "../../core/seeds.js";
import { flag, flatArray, isFloat32, notFloat32 } from "../codec.js";
import type {
  AnyResetResult,
  AnyStepResult,
  Awaitable,
  BatchedEnv,
  BatchedResetResult,
  BatchedStepResult,
  Env,
} from "../env.js";
import type { HostEnv } from "../source.js";
import type { Spaces } from "../spaces.js";
import {
  badResult,
  envFailure,
  inspectEnv,
  makeDistinct,
  refuseOtherName,
  requireIdenticalSpaces,
} from "../validation.js";
import { type Interceptor, intercepted } from "../watchdog.js";
import { addToTally, allFinished, type InfoTally, type Pending, VectorEnv } from "./vector-env.js";

type Member = Env | BatchedEnv;

/** Environments that run in this thread. */
export abstract class InThreadVectorEnv<M extends Member = Member> extends VectorEnv {
  protected closed = false;
  protected readonly members: readonly M[];
  /** The index of the first member among all the copies, some of which may be in other threads. */
  protected readonly first: number;
  readonly #seed: number;
  readonly #checkedKeys = new Set<string>();
  #info: InfoTally = new Map();

  protected constructor(members: readonly M[], size: number, seed: number, first: number, firstName: string) {
    super(inspectEnv(members[0], firstName), size, members.length);
    this.members = members;
    this.first = first;
    this.#seed = seed;
    for (let index = 1; index < members.length; index++) {
      requireIdenticalSpaces(inspectEnv(members[index], this.nameOf(index)), this.codec, this.nameOf(index), firstName);
    }
  }

  protected abstract nameOf(member: number): string;

  get canSave(): boolean {
    return this.members.every((member) => member.saveState);
  }

  saveMembers(): Promise<unknown[]> {
    return this.#callEach("saveState", (member) => member.saveState?.());
  }

  async loadMembers(states: readonly unknown[]): Promise<void> {
    await this.#callEach("loadState", (member, index) => member.loadState?.(states[index] as never));
  }

  async close(): Promise<void> {
    this.closed = true;
    await this.#callEach("close", (member) => member.close?.());
  }

  takeInfo(): InfoTally {
    const info = this.#info;
    this.#info = new Map();
    return info;
  }

  /** Each new key is checked, since some come only at an episode's end, or only when a move is forbidden. */
  protected checkResult(result: unknown, optionalKeys: readonly string[]): void {
    if (typeof result !== "object" || result === null) throw refuse("the result", "an object", result);
    for (const key in result) {
      if (key === "observation" || key === "reward" || key === "terminated" || this.#checkedKeys.has(key)) continue;
      const fields = object(result, "the result");
      if (fields[key] === undefined || fields[key] === null) continue;
      for (const name of optionalKeys) refuseOtherName(fields, name, this.codec, this.size / this.members.length);
      this.#checkedKeys.add(key);
    }
  }

  protected noteInfo(info: unknown): void {
    if (!isObject(info)) return;
    for (const key of Object.keys(info)) {
      const value = info[key];
      if (typeof value === "number" && Number.isFinite(value)) addToTally(this.#info, key, value, 1);
    }
  }

  protected nextSeed(member: number): number {
    const count = this.resets[member] as number;
    this.resets[member] = count + 1;
    return deriveSeed(this.#seed, this.first + member, count);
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

const optionalEnvKeys = ["truncated", "actionMask", "info"];

/** Copies that each have their own `step`. Those that return promises run concurrently. */
export class ListVectorEnv extends InThreadVectorEnv<Env> {
  constructor(envs: readonly Env[], seed: number, first: number) {
    super(envs, envs.length, seed, first, `environment ${first}`);
  }

  reset(): Pending {
    return this.#forAll(undefined);
  }

  step(actions: Float32Array): Pending {
    return this.#forAll(actions);
  }

  protected nameOf(index: number): string {
    return `environment ${this.first + index}`;
  }

  #forAll(actions: Float32Array | undefined): Pending {
    let waiting: Promise<void>[] | undefined;
    try {
      for (let index = 0; index < this.size; index++) {
        const pending = actions ? this.#stepOne(index, actions) : this.#resetOne(index);
        if (!pending) continue;
        waiting ??= [];
        waiting.push(pending);
      }
    } catch (error) {
      if (!waiting) throw error;
      waiting.push(Promise.reject(error));
    }
    return waiting && allFinished(waiting);
  }

  #resetOne(index: number): Pending {
    let result: Awaitable<AnyResetResult>;
    try {
      result = (this.members[index] as Env).reset({ seed: this.nextSeed(index) });
    } catch (cause) {
      throw this.#failure("reset", index, cause);
    }
    if (!isThenable(result)) return this.#afterReset(index, result);
    return this.#later("reset", index, result, this.#afterReset);
  }

  #stepOne(index: number, actions: Float32Array): Pending {
    let result: Awaitable<AnyStepResult>;
    try {
      result = (this.members[index] as Env).step(this.codec.decodeAction(actions, index));
    } catch (cause) {
      throw this.#failure("step", index, cause);
    }
    if (!isThenable(result)) return this.#afterStep(index, result);
    return this.#later("step", index, result, this.#afterStep);
  }

  #later<T>(
    method: string,
    index: number,
    result: PromiseLike<T>,
    next: (index: number, result: T) => Pending,
  ): Pending {
    return Promise.resolve(result).then(
      (value) => next.call(this, index, value),
      (cause) => Promise.reject(this.#failure(method, index, cause)),
    );
  }

  #failure(method: string, index: number, cause: unknown): Error {
    return envFailure(`${method}() of ${this.nameOf(index)}`, cause);
  }

  #afterReset(index: number, result: AnyResetResult): undefined {
    try {
      this.checkResult(result, optionalEnvKeys);
      this.#observe(index, result);
      this.starts[index] = 1;
      this.noteInfo(result.info);
    } catch (problem) {
      throw badResult(`reset() of ${this.nameOf(index)}`, problem);
    }
  }

  #afterStep(index: number, result: AnyStepResult): Pending {
    try {
      this.checkResult(result, optionalEnvKeys);
      const { reward, info } = result;
      if (!isFloat32(reward)) throw notFloat32(reward, "reward");
      const terminated = flag(result.terminated, "terminated");
      const truncated = flag(result.truncated ?? false, "truncated") & ~terminated;
      this.starts[index] = 0;
      this.rewards[index] = reward;
      this.terminated[index] = terminated;
      this.truncated[index] = truncated;
      if (info !== undefined) this.noteInfo(info);
      if (!terminated && !truncated) return this.#observe(index, result);
      this.codec.encodeObservation(result.observation, this.finalObservations, index);
    } catch (problem) {
      throw badResult(`step() of ${this.nameOf(index)}`, problem);
    }
    // An abort may have stopped the wait for this step, and the environment been closed since.
    return this.closed ? undefined : this.#resetOne(index);
  }

  #observe(index: number, { observation, actionMask }: AnyResetResult): undefined {
    const { codec } = this;
    codec.encodeObservation(observation, this.observations, index);
    if (actionMask === undefined) this.allowAll(index);
    else codec.encodeMask(actionMask, this.maskRows(), index);
  }
}

const optionalBatchKeys = ["truncated", "actionMasks", "info"];
const batchName = "the batched environment";
const autoresetRule = withDefault("same-step", oneOf(["same-step", "next-step"]));

/** One object that steps every copy. */
export class BatchedVectorEnv extends InThreadVectorEnv<BatchedEnv> {
  readonly #batch: BatchedEnv;
  readonly #actions: Float32Array | Int32Array;

  constructor(batch: BatchedEnv, size: number, seed: number) {
    super([batch], size, seed, 0, batchName);
    this.#batch = batch;
    this.#actions = this.codec.newActions(size);
    if (autoresetRule(batch.autoreset, "autoreset") === "next-step") this.resetting = new Uint8Array(size);
  }

  reset(): Pending {
    this.resetting?.fill(0);
    this.starts.fill(1);
    return this.#call("reset", () => this.#batch.reset({ seed: this.nextSeed(0) }), this.#observe);
  }

  step(actions: Float32Array): Pending {
    return this.#call(
      "step",
      () => this.#batch.step(this.codec.decodeActions(actions, this.#actions)),
      this.#afterStep,
    );
  }

  protected nameOf(): string {
    return batchName;
  }

  #call<T>(method: string, invoke: () => Awaitable<T>, take: (result: T) => void): Pending {
    const fail = (cause: unknown): never => {
      throw envFailure(`${method}() of ${this.nameOf()}`, cause);
    };
    const finish = (result: T): undefined => {
      try {
        this.checkResult(result, optionalBatchKeys);
        take.call(this, result);
      } catch (problem) {
        throw badResult(`${method}() of ${this.nameOf()}`, problem);
      }
    };
    let result: Awaitable<T>;
    try {
      result = invoke();
    } catch (cause) {
      return fail(cause);
    }
    return isThenable(result) ? Promise.resolve(result).then(finish, fail) : finish(result);
  }

  #afterStep(result: BatchedStepResult): void {
    const { codec, size, resetting } = this;
    const rewards = flatArray(result.rewards, size, "rewards");
    const terminated = flatArray(result.terminated, size, "terminated");
    const truncated = result.truncated && flatArray(result.truncated, size, "truncated");
    for (let env = 0; env < size; env++) {
      // A step that only resets reports nothing, whatever its arrays hold.
      const idle = resetting?.[env] === 1;
      const reward = idle ? 0 : rewards[env];
      if (!isFloat32(reward)) throw notFloat32(reward, `rewards[${env}]`);
      const ended = idle ? 0 : flag(terminated[env], "Each entry of terminated");
      const cut = idle || ended || !truncated ? 0 : flag(truncated[env], "Each entry of truncated");
      this.rewards[env] = reward;
      this.terminated[env] = ended;
      this.truncated[env] = cut;
      this.starts[env] = resetting ? Number(idle) : ended | cut;
      if (resetting) resetting[env] = ended | cut;
      if (!cut) continue;
      const name = resetting ? "observations" : "finalObservations";
      const finals = flatArray(result[name], size * codec.observationDimensions, `${name}, on a truncated step,`);
      codec.encodeRow(finals, env * codec.observationDimensions, this.finalObservations, env, name);
    }
    this.#observe(result);
  }

  #observe(result: BatchedResetResult): void {
    const { codec, size } = this;
    const observations = flatArray(result.observations, size * codec.observationDimensions, "observations");
    codec.encodeRows(observations, this.observations, "observations");
    const masks = result.actionMasks;
    for (let env = 0; env < size; env++) {
      if (!masks || this.resetting?.[env]) this.allowAll(env);
      else codec.encodeMaskRow(masks, size, this.maskRows(), env);
    }
    this.noteInfo(result.info);
  }
}

interface MakeOptions {
  /** The index of the first copy, where others are made elsewhere. */
  first?: number;
  /** May refuse the first copy's spaces, before the others are made. */
  onSpaces?: ((spaces: Spaces) => void) | undefined;
}

/** Makes copies of a user's environment. */
export class EnvMaker {
  readonly #source: HostEnv;
  readonly #made = new WeakSet<object>();
  readonly #around: Interceptor | undefined;

  constructor(source: HostEnv, around?: Interceptor) {
    this.#source = source;
    this.#around = around;
  }

  make(
    numEnvs: number,
    evaluation: boolean,
    seed: number,
    { first = 0, onSpaces }: MakeOptions = {},
  ): InThreadVectorEnv {
    const around = this.#around;
    const source = this.#source;
    const members: Pick<Env, "close">[] = [];
    const create = <T extends object>(copy: number, factory: () => T): T => {
      const name = first + copy > 0 ? `The factory of environment ${first + copy}` : undefined;
      const member = makeDistinct(around ? () => around("factory", copy, factory) : factory, this.#made, name);
      if (isObject(member)) members.push(member);
      if (copy === 0) {
        const spaces = inspectEnv(member, typeof source === "function" ? `environment ${first}` : batchName);
        onSpaces?.(spaces);
      }
      return around ? intercepted(member, copy, around) : member;
    };
    try {
      if (typeof source !== "function")
        return new BatchedVectorEnv(
          create(0, () => source.batched({ numEnvs, evaluation })),
          numEnvs,
          seed,
        );
      return new ListVectorEnv(
        Array.from({ length: numEnvs }, (_, copy) => create(copy, () => source({ index: first + copy, evaluation }))),
        seed,
        first,
      );
    } catch (error) {
      // The first error is the one worth reporting.
      void Promise.allSettled(members.map(async (member) => member.close?.()));
      throw error;
    }
  }
}
