import type { NativeModel, Weights } from "../core/addon/types.js";
import { WhorlError } from "../core/errors.js";
import { deriveSeed, Stream } from "../core/seeds.js";
import type { Space, Spaces } from "../envs/spaces.js";
import type { Actor, VectorEnv } from "../envs/vector/vector-env.js";
import type { Tensor } from "../io/safetensors.js";
import type { ActionScaling } from "./action-scaling.js";
import { type MlpSettings, type ModelSpec, parametersOf, stateSize } from "./model-spec.js";
import { createModel } from "./native-model.js";
import { policyMethods } from "./policy-methods.js";
import type { PolicyMethods } from "./policy-types.js";

/** Chooses actions, with its observation normaliser built in and a random stream of its own. */
export interface Policy<O extends Space = Space, A extends Space = Space> extends PolicyMethods<O, A> {
  /** A copy that further training leaves alone, and that outlives its trainer. */
  snapshot(): Policy<O, A> &
    Disposable & {
      /** Frees the native memory now; any later call is an error, also of its episodes. */
      dispose(): void;
    };
}

/** The part of a checkpoint that choosing actions needs, whichever algorithm wrote it. */
export interface TrainedPolicy extends Spaces {
  model: ModelSpec;
  /** Those that `model` names. */
  tensors: Map<string, Tensor>;
  /** The options that `model` was made from. */
  settings: MlpSettings;
  /** A built-in environment's id, or null. */
  env: string | null;
  steps: number;
  /** Whether its environment gave action masks. */
  masked: boolean;
}

interface Loaded {
  native: NativeModel;
  logStd: Float32Array;
}

function load(spec: ModelSpec, weights: Weights): Loaded {
  const { head } = spec;
  const { start = 0, end = 0 } = parametersOf(spec).find(({ name }) => "logStd" in head && name === head.logStd) ?? {};
  return { native: createModel(spec, weights, 1), logStd: weights.parameters.slice(start, end) };
}

/**
 * One set of weights, for a policy and all its snapshots. Native memory that is dropped is freed only at the event
 * loop's next turn, so a copy for each snapshot would pile up in a loop.
 */
class SharedModel {
  readonly #load: () => Loaded;
  #loaded: Loaded | undefined;
  #holders = 1;

  constructor(load: () => Loaded) {
    this.#load = load;
  }

  /** Made at the first use, so a policy that nobody asks costs training nothing. */
  get loaded(): Loaded {
    this.#loaded ??= this.#load();
    return this.#loaded;
  }

  share(): this {
    void this.loaded; // the trainer's weights will have moved on by the snapshot's first use
    this.#holders++;
    return this;
  }

  release(): void {
    if (--this.#holders === 0) this.#loaded?.native.dispose();
  }
}

interface ModelShape {
  readonly spec: ModelSpec;
  readonly scaling?: ActionScaling | undefined;
}

export class NativePolicy implements Policy {
  /** Random draws so far, which checkpoints store. */
  draws = 0;
  readonly act: Policy["act"];
  readonly distribution: Policy["distribution"];
  readonly value: Policy["value"];
  readonly startEpisode: Policy["startEpisode"];
  readonly actBatch: Policy["actBatch"];
  readonly #shape: ModelShape & { codec: Spaces };
  readonly #seed: number;
  #model: SharedModel | undefined;

  /** It has no weights until `follow`. */
  constructor(shape: ModelShape & { codec: Spaces }, seed: number) {
    this.#shape = shape;
    this.#seed = seed;
    const methods = policyMethods(shape.codec, shape.spec, shape.scaling, {
      act: (observations, masks, deterministic, actions, states) => {
        const { native } = this.#alive().loaded;
        native.act(observations, masks, seed, deterministic ? 0 : this.draws++, deterministic, actions, states);
      },
      forward: (row, outputs, value, state) => this.#alive().loaded.native.forward(row, outputs, value, state),
      logStd: () => this.#alive().loaded.logStd,
    });
    this.act = methods.act;
    this.distribution = methods.distribution;
    this.value = methods.value;
    this.actBatch = methods.actBatch;
    this.startEpisode = () => {
      this.#alive();
      return methods.startEpisode();
    };
  }

  follow(weights: () => Weights): void {
    this.#model?.release();
    this.#model = new SharedModel(() => load(this.#shape.spec, weights()));
  }

  snapshot(): NativePolicy {
    const model = this.#alive().share();
    const copy = new NativePolicy(this.#shape, deriveSeed(this.#seed, Stream.snapshot, this.draws++));
    copy.#model = model;
    return copy;
  }

  dispose(): void {
    this.#model?.release();
    this.#model = undefined;
  }

  [Symbol.dispose](): void {
    this.dispose();
  }

  #alive(): SharedModel {
    if (!this.#model) throw new WhorlError("DISPOSED", "This policy has been disposed");
    return this.#model;
  }
}

/** Chooses actions for all copies of an environment at once, and keeps the recurrent state of each. */
export function actingWith(model: NativeModel, { spec, scaling }: ModelShape, seed = 0, deterministic = false): Actor {
  const size = stateSize(spec);
  const states = new WeakMap<VectorEnv, Float32Array>();
  const stateOf = (envs: VectorEnv) => {
    const state = states.get(envs) ?? new Float32Array(envs.size * size);
    states.set(envs, state);
    for (let env = 0; env < envs.size; env++) if (envs.starts[env]) state.fill(0, env * size, (env + 1) * size);
    return state;
  };
  let draw = 0;
  return (envs, actions) => {
    const state = size > 0 ? stateOf(envs) : undefined;
    model.act(envs.observations, envs.masks, seed, draw++, deterministic, actions, state);
    scaling?.toEnvUnits(actions);
  };
}
