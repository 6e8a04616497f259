import { isDeepStrictEqual } from "node:util";
import type { ChosenDevice } from "../../core/addon/device.js";
import { defined, filePath, isObject, refuseUnknown } from "../../core/checks.js";
import { refuse, WhorlError } from "../../core/errors.js";
import type { BuiltinActionSpace, BuiltinId } from "../../envs/builtin.js";
import type { HostEnv } from "../../envs/source.js";
import { haveSameBounds, type Space } from "../../envs/spaces.js";
import type { Vectorization } from "../../envs/vector/vectorizer.js";
import { blamingFile, readMetadata } from "../../io/checkpoint.js";
import type { RecurrentOptions } from "../../policies/networks.js";
import type { Policy } from "../../policies/policy.js";
import type { EvaluateOptions, Evaluation, SaveResult, TrainingSummary } from "../../training/events.js";
import { TrainingLoop, type TrainOptions } from "../../training/loop.js";
import { type PpoState, readPpoState } from "./checkpoint.js";
import type { PpoMetrics } from "./metrics.js";
import {
  checkPpoOptions,
  defaultRolloutSteps,
  fixedSettings,
  type Placement,
  type PpoHyperparameters,
  type PpoOptions,
  placementChecks,
  type Settings,
  settingChecks,
} from "./options.js";
import { Ppo } from "./ppo.js";

interface CellChanges {
  /** Only its `sequenceLength` can change, and that may be given alone. Default: the checkpoint's. */
  recurrent?: PpoHyperparameters["recurrent"] | Partial<RecurrentOptions>;
}

export interface LoadOptions<Source> {
  /** Needed when the checkpoint was trained on a user's own environment. Default: its built-in one. */
  env?: Source;
  /** Options to change. The networks cannot, but for `sequenceLength`, nor how their inputs and actions are scaled. Default: none. */
  overrides?: Omit<PpoHyperparameters, (typeof fixedSettings)[number]> & CellChanges & Placement;
}

/** Any option of a trainer. Those left out are the checkpoint's. */
export type FromOptions<Source> = Partial<Omit<PpoOptions<Source>, "recurrent">> & CellChanges;

const optionNames = Object.keys({ ...settingChecks, ...placementChecks });
const fromAdvice = "To start a new run from these weights, use PpoTrainer.from (whorl train --from)";

/** TypeScript infers `A` from a user's environment and `Id` from a built-in one; the other stays at its widest. */
type ActionSpaceOf<A extends Space, Id extends BuiltinId> = BuiltinId extends Id ? A : BuiltinActionSpace<Id>;

/** Under this key, the constructor gets the checkpoint that will bring the weights. */
const loading = Symbol("loading");

/** Proximal policy optimisation (Schulman et al., 2017). */
export class PpoTrainer<O extends Space = Space, A extends Space = Space, Id extends BuiltinId = BuiltinId> {
  /** The device that was chosen. */
  readonly device: ChosenDevice;
  /** Why, for people to read. */
  readonly deviceReason: string;
  readonly #ppo: Ppo;
  readonly #loop: TrainingLoop<PpoMetrics>;

  /** Checks the options, and makes the networks. */
  constructor(options: PpoOptions<Id | HostEnv<O, A>>);
  /** @internal */
  constructor(options: unknown, source: { [loading]: PpoState });
  constructor(options: unknown, source?: { [loading]: PpoState }) {
    const stored = source?.[loading];
    this.#ppo = new Ppo(checkPpoOptions(options), stored);
    this.#loop = new TrainingLoop(this.#ppo);
    this.device = this.#ppo.choice.device;
    this.deviceReason = this.#ppo.choice.reason;
    if (!stored) this.#ppo.initialize();
  }

  /** Opens a checkpoint, to go on training or to use its policy. */
  static async load<O extends Space = Space, A extends Space = Space, Id extends BuiltinId = BuiltinId>(
    path: string,
    options: LoadOptions<Id | HostEnv<O, A>> = {},
  ): Promise<PpoTrainer<O, A, Id>> {
    return PpoTrainer.resume<O, A, Id>(path, options, false);
  }

  /** @internal As `load`. An environment whose code is edited starts new episodes, since the saved ones are of the old code. */
  static async resume<O extends Space, A extends Space, Id extends BuiltinId>(
    path: string,
    options: LoadOptions<Id | HostEnv<O, A>>,
    isEdited: boolean,
  ): Promise<PpoTrainer<O, A, Id>> {
    refuseUnknown(options, ["env", "overrides"]);
    const { overrides = {} } = options;
    refuseUnknown(overrides, optionNames, "overrides");
    const state = await readPpoState(filePath(path, "path"));
    if (isEdited && state.host) state.host = { ...state.host, saved: undefined, firstState: undefined };
    const changes = changesTo(state, { ...overrides, env: options.env });
    return PpoTrainer.#open<O, A, Id>(state, { ...state.settings, ...changes }, async (trainer) => {
      const ppo = trainer.#ppo;
      const warnings: string[] = [];
      refuseIdleOverrides(state, ppo.settings);
      if (!blamingFile(path, () => ppo.restore(state)) && !isEdited) {
        warnings.push(
          "The environments' state was not restored, so they start new episodes and this run will differ from an unbroken one. An exact resume needs the same numEnvs, and saveState and loadState",
        );
      }
      for (const space of ["observationSpace", "actionSpace"] as const) {
        if (!haveSameBounds(ppo.codec[space], state[space]))
          warnings.push(`The ${space} of env has other bounds than the checkpoint's. ${fromAdvice}`);
      }
      trainer.#loop.resume(await readMetadata(path), warnings);
    });
  }

  /**
   * Starts a new run from a checkpoint's networks and normalisers, as for the next stage of a curriculum. Counters,
   * schedules, the optimiser and episodes start afresh.
   */
  static async from<O extends Space = Space, A extends Space = Space, Id extends BuiltinId = BuiltinId>(
    path: string,
    options: FromOptions<Id | HostEnv<O, A>> = {},
  ): Promise<PpoTrainer<O, A, Id>> {
    refuseUnknown(options, ["env", ...optionNames]);
    const state = await readPpoState(filePath(path, "path"));
    // A default rollout suited the old run's length.
    const { rolloutSteps, ...others } = state.settings;
    const inherited =
      rolloutSteps === defaultRolloutSteps(state.model.grids ?? [], state.settings) ? others : state.settings;
    return PpoTrainer.#open<O, A, Id>(state, { ...inherited, ...changesTo(state, options) }, (trainer) => {
      blamingFile(path, () => trainer.#ppo.adopt(state));
      if (options.initialLogStd !== undefined) trainer.#ppo.resetDeviations();
    });
  }

  static async #open<O extends Space, A extends Space, Id extends BuiltinId>(
    state: PpoState,
    options: object,
    fill: (trainer: PpoTrainer<O, A, Id>) => unknown,
  ): Promise<PpoTrainer<O, A, Id>> {
    const trainer = new PpoTrainer<O, A, Id>({ env: state.env, ...options }, { [loading]: state });
    try {
      await fill(trainer);
    } catch (error) {
      trainer.dispose();
      throw error;
    }
    return trainer;
  }

  /** Environment steps trained on so far. */
  get steps(): number {
    return this.#ppo.steps;
  }

  /** Updates completed so far. Each learns from one rollout. */
  get updates(): number {
    return this.#ppo.updates;
  }

  /** The options in force, with their defaults filled in. */
  get options(): Settings {
    return structuredClone(this.#ppo.settings);
  }

  /** Where the environments run, and why. Null until "auto" has held its trials, in the first `train` or `evaluate`. */
  get vectorization(): Vectorization | null {
    return this.#ppo.vectorization;
  }

  /** Always the policy of the last completed update, even while the next one runs. */
  get policy(): Policy<O, ActionSpaceOf<A, Id>> {
    return this.#ppo.policy as Policy as never;
  }

  /** Collects rollouts and learns from them. Another call is refused while one runs. */
  async train(options: TrainOptions<PpoMetrics> = {}): Promise<TrainingSummary> {
    return this.#loop.train(options);
  }

  /** Plays whole episodes with the policy, on environments of their own. It never changes what training does next. */
  async evaluate(options: EvaluateOptions = {}): Promise<Evaluation> {
    return this.#loop.evaluate(options);
  }

  /**
   * Writes the last completed update to one safetensors file, replacing it whole or not at all.
   * `exactResume` is false when the environment has no `saveState`.
   */
  async save(path: string): Promise<SaveResult> {
    return this.#loop.save(path);
  }

  /** Stops training, frees the native memory and closes the environments. Any later call is an error. */
  dispose(): void {
    void this.#loop.dispose();
  }

  [Symbol.dispose](): void {
    this.dispose();
  }

  /** As `dispose`, and waits for saves to end and the environments to close. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.#loop.dispose();
  }
}

/** The options that were given, once seen to suit the checkpoint. */
function changesTo(state: PpoState, given: object): object {
  const changes = defined({ ...given } as Record<string, unknown>);
  if (changes.env === undefined && state.env === null) {
    throw refuse("env", "given, since this checkpoint was trained on a user's own environment", undefined);
  }
  const stored = { ...state.settings, criticHidden: state.settings.criticHidden ?? state.settings.hidden };
  if (isObject(changes.recurrent) && stored.recurrent)
    changes.recurrent = { ...stored.recurrent, ...defined(changes.recurrent) };
  for (const name of fixedSettings) {
    if (!(name in changes)) continue;
    const asked = settingChecks[name](changes[name], name);
    const isSame =
      name === "recurrent"
        ? isSameCell(asked as RecurrentOptions | null, stored.recurrent)
        : isDeepStrictEqual(asked ?? (name === "conv" ? stored.conv : stored.hidden), stored[name]);
    if (!isSame) throw refuse(name, `${JSON.stringify(stored[name])}, as in the checkpoint`, changes[name]);
    const length = name === "recurrent" && (asked as RecurrentOptions | null)?.sequenceLength;
    changes[name] = length ? { ...stored.recurrent, sequenceLength: length } : state.settings[name];
  }
  return changes;
}

function isSameCell(asked: RecurrentOptions | null, stored: RecurrentOptions | null): boolean {
  return asked?.cell === stored?.cell && (asked?.size ?? stored?.size) === stored?.size;
}

/** Overrides that would be shown in `options`, and change nothing. */
function refuseIdleOverrides({ settings: stored, steps }: PpoState, { initialLogStd, totalSteps }: Settings): void {
  const refusal = (why: string) => new WhorlError("INVALID_ARGUMENT", `${why}. ${fromAdvice}`);
  if (initialLogStd !== stored.initialLogStd)
    throw refusal("initialLogStd cannot change on a resume, which keeps the deviations that were learned");
  // A run ends up to a rollout past its totalSteps.
  const lastStart = steps - stored.numEnvs * stored.rolloutSteps;
  if (totalSteps !== null && totalSteps !== stored.totalSteps && totalSteps <= lastStart)
    throw refusal(`totalSteps counts the whole run, which has ${steps} steps already; got ${totalSteps}`);
}
