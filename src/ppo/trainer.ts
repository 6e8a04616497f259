import { abortSignal, checkOptions, filePath, object, optional, refuseUnknown } from "../checks.js";
import type { BuiltinActionSpace, BuiltinId } from "../envs/builtin.js";
import type { HostEnv } from "../envs/source.js";
import { requireSameSpaces, type Space } from "../envs/spaces.js";
import type { Vectorization } from "../envs/vectorization.js";
import { refuse, WhorlError } from "../errors.js";
import type { ChosenDevice } from "../native/device.js";
import { blamingFile, SerialWriter } from "../storage/checkpoint.js";
import type { EvaluateOptions, Evaluation, SaveResult, TrainingSummary } from "../tracking/events.js";
import { Lifetime } from "../tracking/lifetime.js";
import { TrainingLoop, type TrainOptions, trainChecks } from "../tracking/loop.js";
import { type PpoState, ppoFormat, readPpoState, toCheckpoint } from "./checkpoint.js";
import { Learner } from "./learner.js";
import type { PpoMetrics } from "./metrics.js";
import {
  checkPpoOptions,
  type Placement,
  type PpoHyperparameters,
  type PpoOptions,
  placementChecks,
  settingChecks,
} from "./options.js";
import type { Policy } from "./policy.js";

export interface LoadOptions<Source> {
  /** Needed when the checkpoint was trained on a user's own environment. Default: its built-in one. */
  env?: Source;
  /** Options to change. The networks and the observation normaliser cannot. Default: none. */
  overrides?: Omit<PpoHyperparameters, "hidden" | "activation" | "normalizeObservations"> & Placement;
}

/** TypeScript infers `A` from a user's environment and `Id` from a built-in one; the other stays at its widest. */
type ActionSpaceOf<A extends Space, Id extends BuiltinId> = BuiltinId extends Id ? A : BuiltinActionSpace<Id>;

/** Tells the constructor that `load` will bring the weights. */
const loading = Symbol("loading");

/** Proximal policy optimisation (Schulman et al., 2017). */
export class PpoTrainer<O extends Space = Space, A extends Space = Space, Id extends BuiltinId = BuiltinId> {
  /** The device that was chosen. */
  readonly device: ChosenDevice;
  /** Why, for people to read. */
  readonly deviceReason: string;
  readonly #learner: Learner;
  readonly #lifetime = new Lifetime("trainer");
  readonly #writer = new SerialWriter();
  #loop: TrainingLoop<PpoMetrics> | undefined;
  #lostEpisodes = false;
  #closing: Promise<void> | undefined;

  /** Checks the options, and makes the networks. */
  constructor(options: PpoOptions<Id | HostEnv<O, A>>);
  /** @internal */
  constructor(options: unknown, purpose: typeof loading);
  constructor(options: unknown, purpose?: typeof loading) {
    const { env, placement, settings } = checkPpoOptions(options);
    this.#learner = new Learner(env, settings, placement);
    this.device = this.#learner.choice.device;
    this.deviceReason = this.#learner.choice.reason;
    if (purpose !== loading) this.#learner.initialize();
  }

  /** Opens a checkpoint, to go on training or to use its policy. */
  static async load<O extends Space = Space, A extends Space = Space, Id extends BuiltinId = BuiltinId>(
    path: string,
    options: LoadOptions<Id | HostEnv<O, A>> = {},
  ): Promise<PpoTrainer<O, A, Id>> {
    refuseUnknown(options, ["env", "overrides"]);
    const { overrides = {} } = options;
    refuseUnknown(overrides, Object.keys({ ...settingChecks, ...placementChecks }), "overrides");
    const state = await readPpoState(filePath(path, "path"));
    const trainer = new PpoTrainer<O, A, Id>(optionsFor(state, options.env, overrides), loading);
    try {
      requireSameSpaces(trainer.#learner.codec, state, "env", "the checkpoint");
      trainer.#lostEpisodes = !blamingFile(path, () => trainer.#learner.restore(state));
    } catch (error) {
      trainer.dispose();
      throw error;
    }
    return trainer;
  }

  /** Environment steps trained on so far. */
  get steps(): number {
    return this.#learner.steps;
  }

  /** Updates completed so far. Each learns from one rollout. */
  get updates(): number {
    return this.#learner.updates;
  }

  /** The options in force, with their defaults filled in. */
  get options(): Required<PpoHyperparameters> {
    return structuredClone(this.#learner.settings);
  }

  /** Where the environments run, and why. Null until "auto" has held its trials, in the first `train` or `evaluate`. */
  get vectorization(): Vectorization | null {
    return this.#learner.vectorization;
  }

  /** Always the policy of the last completed update, even while the next one runs. */
  get policy(): Policy<O, ActionSpaceOf<A, Id>> {
    return this.#learner.policy as Policy as never;
  }

  /** Collects rollouts and learns from them. Another call is refused while one runs. */
  async train(options: TrainOptions<PpoMetrics> = {}): Promise<TrainingSummary> {
    const { steps, signal, onUpdate, listeners } = checkOptions(options, trainChecks<PpoMetrics>());
    const learner = this.#alive();
    if (this.#loop) throw new WhorlError("BUSY", "This trainer is already training");
    const { totalSteps, numEnvs, rolloutSteps, learningRate } = learner.settings;
    if (steps === undefined && totalSteps === null)
      throw refuse("steps", "given, since the trainer has no totalSteps", steps);
    const rollouts = Math.ceil((steps ?? Math.max(0, (totalSteps ?? 0) - learner.steps)) / (numEnvs * rolloutSteps));

    const loop = new TrainingLoop<PpoMetrics>([{ onUpdate }, ...listeners], {
      counters: learner,
      targetSteps: learner.steps + rollouts * numEnvs * rolloutSteps,
      config: { trainer: "ppo", env: learner.builtinId, device: this.device, ...this.options },
      evaluate: (evaluateOptions) => this.evaluate({ signal, ...evaluateOptions }),
      save: (path, score) => this.#save(path, score),
    });
    if (this.#lostEpisodes) {
      loop.warn(
        "The environments' state was not restored, so they start new episodes and this run will differ from an unbroken one. An exact resume needs the same numEnvs, and saveState and loadState",
      );
      this.#lostEpisodes = false;
    }
    const lastStart = learner.steps + (rollouts - 1) * numEnvs * rolloutSteps;
    if (rollouts > 0 && typeof learningRate === "object" && learningRate.to === 0 && lastStart >= (totalSteps ?? 0)) {
      loop.warn(
        `The learning rate's schedule ends at 0, so nothing is learned after totalSteps (${totalSteps}). Raise totalSteps, in the overrides of load if need be`,
      );
    }
    this.#loop = loop;
    try {
      return await this.#lifetime.during(signal, (either) => loop.run(either, (warn) => learner.update(either, warn)));
    } finally {
      this.#loop = undefined;
    }
  }

  /** Plays whole episodes with the policy, on environments of their own. It never changes what training does next. */
  async evaluate(options: EvaluateOptions = {}): Promise<Evaluation> {
    const learner = this.#alive();
    const signal = optional(abortSignal)(object(options, "options").signal, "signal");
    const evaluation = await this.#lifetime.during(signal, (either) =>
      learner.evaluate({ ...options, signal: either }),
    );
    await this.#loop?.evaluated(evaluation);
    return evaluation;
  }

  /**
   * Writes the last completed update to one safetensors file, replacing it whole or not at all.
   * `exactResume` is false when the environment has no `saveState`.
   */
  async save(path: string): Promise<SaveResult> {
    return this.#save(path, undefined);
  }

  /** Stops training, frees the native memory and closes the environments. Any later call is an error. */
  dispose(): void {
    this[Symbol.asyncDispose]().catch(() => {}); // only a caller who waits can be told
  }

  [Symbol.dispose](): void {
    this.dispose();
  }

  /** As `dispose`, and waits for the environments to close. */
  [Symbol.asyncDispose](): Promise<void> {
    this.#lifetime.end();
    this.#closing ??= this.#learner.dispose();
    return this.#closing;
  }

  #alive(): Learner {
    this.#lifetime.requireAlive();
    return this.#learner;
  }

  async #save(path: string, score: number | undefined): Promise<SaveResult> {
    filePath(path, "path");
    const state = this.#alive().capture();
    await this.#writer.write(path, ppoFormat, { ...toCheckpoint(state), score });
    await this.#loop?.saved({ path, steps: state.steps, score });
    return { exactResume: this.#learner.savesEnvs };
  }
}

function optionsFor(state: PpoState, env: unknown, overrides: PpoHyperparameters): unknown {
  if (env === undefined && state.env === null) {
    throw refuse("env", "given, since this checkpoint was trained on a user's own environment", env);
  }
  const changes = Object.fromEntries(Object.entries(overrides).filter(([, value]) => value !== undefined));
  for (const name of ["hidden", "activation", "normalizeObservations"] as const) {
    const stored = state.settings[name];
    if (name in changes && String(settingChecks[name](changes[name], name)) !== String(stored)) {
      throw refuse(name, `${JSON.stringify(stored)}, as in the checkpoint`, changes[name]);
    }
  }
  return { ...state.settings, ...changes, env: env ?? state.env };
}
