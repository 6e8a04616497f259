// Steps a user's environments, for any algorithm. The built-in ones never come here: the addon steps those itself.
import { Pacer, unlessAborted } from "../core/abort.js";
import type { NativeModel } from "../core/addon/types.js";
import { debug } from "../core/debug.js";
import { describe } from "../core/errors.js";
import { deriveSeed, Stream } from "../core/seeds.js";
import type { Codec } from "../envs/codec.js";
import { outlineOfState, type StateOutline } from "../envs/saved-state.js";
import type { HostEnv } from "../envs/source.js";
import type { Spaces } from "../envs/spaces.js";
import { WorkerVectorEnv } from "../envs/vector/in-workers.js";
import { meansOf, type VectorEnv } from "../envs/vector/vector-env.js";
import { type Vectorization, Vectorizer, type VectorizeSettings } from "../envs/vector/vectorizer.js";
import type { ActionScaling } from "../policies/action-scaling.js";
import type { ModelSpec } from "../policies/model-spec.js";
import { actingWith } from "../policies/policy.js";
import type { StepContext, Warn } from "./algorithm.js";

/** An algorithm's side of collecting and evaluating. */
export interface Agent {
  readonly spec: ModelSpec;
  readonly scaling: ActionScaling | undefined;
  /** Writes an action for each environment, in the policy's units. `step` counts from the rollout's start. */
  act(envs: VectorEnv, actions: Float32Array, step: number): void;
  /** Follows a step in which an episode was truncated, while `envs.finalObservations` has where it stood. */
  storeFinals(envs: VectorEnv, step: number): void;
  /** The episodes under way have been dropped, and every environment starts a new one. */
  forgetEpisodes(): void;
  /** Of the last completed update. The caller disposes of it. */
  copyModel(): NativeModel;
}

/** What the environments answered. The first four have an entry for each environment, step after step. */
export interface Rollout {
  rewards: Float32Array;
  terminated: Uint8Array;
  truncated: Uint8Array;
  /** Marks the steps that an environment spent on its reset, if it is of a kind that does so. */
  skipped: Uint8Array | undefined;
  /** Where each environment stands after the last step. */
  lastObservations: Float32Array;
  lastStarts: Uint8Array;
  /** The mean of each number in the environments' `info`. */
  info: Record<string, number>;
  /** The time that `act` took. */
  actingMs: number;
  state: CollectorState;
}

/** Where the environments stood between two updates. */
export interface CollectorState {
  resets: Float64Array;
  /** Undefined before their first reset, and if they cannot be saved. */
  saved: string | undefined;
  /** What the first one saved at the start of its first episode. */
  firstState?: StateOutline | undefined;
  /** Whether any has ever given an action mask. */
  masked?: boolean | undefined;
}

type CollectorSettings = VectorizeSettings & { numEnvs: number; seed: number };

export function debugVectorization(choice: Vectorization | null): void {
  if (!choice) return;
  const place = choice.vectorize === "workers" ? `${choice.workers} workers` : "this thread";
  debug("vectorization", "info")?.(`The environments run in ${place}, since ${choice.reason}`);
}

/** Plays rollouts, and keeps the environments in step with the last completed update. */
export class Collector {
  /** As of the last completed update. */
  state: CollectorState;
  readonly #vectorizer: Vectorizer;
  readonly #seed: number;
  #envs: VectorEnv;
  /** Whether `state` came from a file, and so perhaps from another environment. */
  #isLoaded = false;
  /** Whether the environments stand where `state` says. */
  #isInStep = false;
  /** A call to the environments that an abort may have stopped waiting for. */
  #lastCall: Promise<unknown> | undefined;

  /** `onSpaces` may be called once one copy has shown its spaces, to refuse the work before the others take memory. */
  constructor(env: HostEnv, settings: CollectorSettings, onSpaces?: (spaces: Spaces) => void) {
    this.#vectorizer = new Vectorizer(env, settings, settings.numEnvs);
    this.#seed = deriveSeed(settings.seed, Stream.training);
    this.#envs = this.#vectorizer.make(settings.numEnvs, false, this.#seed, onSpaces);
    this.state = { resets: this.#envs.resets.slice(), saved: undefined };
  }

  get codec(): Codec {
    return this.#envs.codec;
  }

  /** Whether the environments' place in their episodes is part of `state`. */
  get canSave(): boolean {
    return this.#envs.canSave;
  }

  /** Null until `chooseVectorization` has held the trials of "auto". */
  get vectorization(): Vectorization | null {
    return this.#vectorizer.choice;
  }

  /** Holds those trials, if they are still due. */
  async chooseVectorization(agent: Agent, signal: AbortSignal): Promise<void> {
    if (this.vectorization) return;
    const model = agent.copyModel();
    await this.#vectorizer.choose(actingWith(model, agent), signal).finally(() => model.dispose());
    debugVectorization(this.vectorization);
  }

  /** New copies of the environment, no more than there are in training. The caller closes them. */
  makeEvaluationEnvs(episodes: number, seed: number): VectorEnv {
    return this.#vectorizer.make(Math.min(this.#envs.size, episodes), true, seed);
  }

  /** Unless the rollout is given to `commit`, the next one starts where this one did. */
  async collect(steps: number, agent: Agent, { signal, warn }: StepContext): Promise<Rollout> {
    if (!this.#isInStep) await this.#catchUp(agent, signal, warn);
    this.#isInStep = false;

    const envs = this.#envs;
    const { size, codec } = envs;
    const actions = new Float32Array(size * codec.actionDimensions);
    const rewards = new Float32Array(steps * size);
    const terminated = new Uint8Array(steps * size);
    const truncated = new Uint8Array(steps * size);
    const skipped = envs.resetting && new Uint8Array(steps * size);
    const pacer = new Pacer(signal);
    let actingMs = 0;
    for (let step = 0; step < steps; step++) {
      if (pacer.due) await pacer.pause();
      const began = performance.now();
      agent.act(envs, actions, step);
      agent.scaling?.toEnvUnits(actions);
      actingMs += performance.now() - began;
      if (envs.resetting) skipped?.set(envs.resetting, step * size);
      const pending = envs.step(actions);
      if (pending) await this.#wait(pending, signal);
      for (let env = 0, sample = step * size; env < size; env++, sample++) {
        rewards[sample] = envs.rewards[env] as number;
        terminated[sample] = envs.terminated[env] as number;
        truncated[sample] = envs.truncated[env] as number;
      }
      if (envs.truncated.includes(1)) agent.storeFinals(envs, step);
    }

    return {
      rewards,
      terminated,
      truncated,
      skipped,
      lastObservations: envs.observations.slice(),
      lastStarts: envs.starts.slice(),
      actingMs,
      state: await this.#capture(signal),
      info: meansOf(await this.#wait(Promise.resolve(envs.takeInfo()), signal)),
    };
  }

  /** Call it once the update that learned from the rollout is complete. */
  commit({ state }: Rollout): void {
    this.state = state;
    this.#isInStep = true;
  }

  /** Goes on from a checkpoint's state. Other environments than it was of start new episodes. */
  restore(stored: CollectorState, isOfSameEnvs: boolean): void {
    // They still count on from the old resets, so that no seed comes twice.
    const most = stored.resets.reduce((largest, count) => Math.max(largest, count), 0);
    this.state = isOfSameEnvs
      ? stored
      : { resets: this.state.resets.fill(most), saved: undefined, masked: stored.masked };
    this.#isLoaded = true;
  }

  close(): Promise<void> {
    return this.#envs.close();
  }

  /** Brings the environments to `state`: at the start, and after a load, an abort or a failure. */
  async #catchUp(agent: Agent, signal: AbortSignal, warn: Warn): Promise<void> {
    // Until "auto" has chosen, the copies are workers that have not been started.
    if (this.vectorization?.vectorize === "thread" && this.#envs instanceof WorkerVectorEnv)
      this.#envs = this.#vectorizer.make(this.#envs.size, false, this.#seed);
    const [envs, state] = [this.#envs, this.state];
    await unlessAborted(Promise.allSettled([this.#lastCall]), signal);
    if (this.#isLoaded && state.saved !== undefined && envs.canSave) await this.#warnOfAnotherStart(signal, warn);
    this.#isLoaded = false;
    await this.#wait(Promise.resolve(envs.takeInfo()), signal);
    envs.resets.set(state.resets);
    if (state.saved !== undefined && envs.canSave) return this.#wait(envs.loadState(state.saved), signal);
    agent.forgetEpisodes();
    await this.#wait(Promise.resolve(envs.reset()), signal);
    // So that this update can be undone like any other.
    if (envs.canSave) this.state = { ...(await this.#capture(signal)), firstState: await this.#outline(signal) };
  }

  /** `loadState` would put an old level back into a new one. What still differs after many resets is not chance. */
  async #warnOfAnotherStart(signal: AbortSignal, warn: Warn): Promise<void> {
    const stored = this.state.firstState;
    if (!stored) return;
    this.#envs.resets.fill(0);
    let changes: [path: string, now: string][] | undefined;
    for (let resets = 0; resets < 12 && changes?.length !== 0; resets++) {
      await this.#wait(Promise.resolve(this.#envs.reset()), signal);
      const now = await this.#outline(signal);
      changes ??= Object.entries(now).filter(([path, value]) => Object.hasOwn(stored, path) && stored[path] !== value);
      changes = changes.filter(([path, value]) => now[path] === value);
    }
    const [path, now] = changes?.[0] ?? [];
    if (path === undefined) return;
    warn(
      `This environment starts with ${describe(path)} at ${describe(now)}, and the checkpoint's started with ${describe(stored[path])}. load puts the saved episodes back, so training may go on in the old environment while evaluation uses the new. To move to a new one, use PpoTrainer.from (whorl train --from)`,
    );
  }

  async #outline(signal: AbortSignal): Promise<StateOutline> {
    return outlineOfState((await this.#wait(this.#envs.saveMembers(), signal))[0]);
  }

  async #capture(signal: AbortSignal): Promise<CollectorState> {
    const [envs, state] = [this.#envs, this.state];
    const masked = state.masked || envs.masks !== undefined;
    return { ...state, masked, resets: envs.resets.slice(), saved: await this.#wait(envs.saveState(), signal) };
  }

  #wait<T>(call: Promise<T>, signal: AbortSignal): Promise<T> {
    this.#lastCall = call;
    return unlessAborted(call, signal);
  }
}
