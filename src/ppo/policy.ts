import { boolean, refuseUnknown } from "../checks.js";
import { type Codec, flatArray } from "../envs/codec.js";
import type { Action, Observation, Space } from "../envs/spaces.js";
import type { ActionMask } from "../envs/types.js";
import { addon } from "../native/addon.js";
import type { ModelSpec, NativeModel, Weights } from "../native/types.js";
import { deriveSeed, Stream } from "../seeds.js";

export interface ActOptions {
  /** Takes the likeliest action and not a random one. Default false. */
  deterministic?: boolean;
  /** The choices that are allowed. Default: all. */
  actionMask?: ActionMask;
}

/** Chooses actions, with its observation normaliser built in and a random stream of its own. */
export interface Policy<O extends Space = Space, A extends Space = Space> {
  /** Chooses an action for one observation. */
  act(observation: Observation<O>, options?: ActOptions): Action<A>;
  /** The critic's estimate of the discounted return; of the normalised rewards, with `normalizeRewards`. */
  value(observation: Observation<O>): number;
  /** A copy that further training leaves alone, and that outlives its trainer. */
  snapshot(): Policy<O, A> &
    Disposable & {
      /** Frees the native memory now; any later call is an error. */
      dispose(): void;
    };
}

const actOptionNames = ["deterministic", "actionMask"] satisfies (keyof ActOptions)[];

export function createModel(spec: ModelSpec, { parameters, moments }: Weights, threads: number): NativeModel {
  const model = new (addon().Model)(spec, threads);
  model.write(parameters, moments);
  return model;
}

export class NativePolicy implements Policy {
  /** Random draws so far, which checkpoints store. */
  draws = 0;
  readonly #codec: Codec;
  readonly #spec: ModelSpec;
  readonly #seed: number;
  readonly #model: NativeModel;
  readonly #observation: Float32Array;
  readonly #mask: Uint8Array;
  readonly #action: Float32Array;
  readonly #value = new Float32Array(1);
  #newerWeights: (() => Weights) | undefined;

  constructor(codec: Codec, spec: ModelSpec, seed: number, weights: () => Weights) {
    this.#codec = codec;
    this.#spec = spec;
    this.#seed = seed;
    this.#model = new (addon().Model)(spec, 1);
    this.#newerWeights = weights;
    this.#observation = new Float32Array(codec.observationWidth);
    this.#mask = new Uint8Array(codec.maskWidth);
    this.#action = new Float32Array(codec.actionDimensions);
  }

  /** The weights are fetched at the next use, so a policy that nobody asks costs training nothing. */
  follow(weights: () => Weights): void {
    this.#newerWeights = weights;
  }

  act(observation: Observation<Space>, options: ActOptions = {}): Action<Space> {
    refuseUnknown(options, actOptionNames);
    const { deterministic = false, actionMask } = options;
    const codec = this.#codec;
    codec.encodeObservation(observation, this.#observation, 0);
    if (actionMask !== undefined) {
      codec.encodeMask(flatArray(actionMask, codec.maskWidth, "actionMask"), 0, this.#mask, 0, "actionMask");
    }
    const draw = boolean(deterministic, "deterministic") ? 0 : this.draws++;
    this.#current().act(this.#observation, actionMask && this.#mask, this.#seed, draw, deterministic, this.#action);
    return codec.decodeAction(this.#action, 0);
  }

  value(observation: Observation<Space>): number {
    this.#codec.encodeObservation(observation, this.#observation, 0);
    this.#current().forward(this.#observation, undefined, this.#value);
    return this.#value[0] as number;
  }

  snapshot(): NativePolicy {
    const weights = this.#current().read();
    return new NativePolicy(
      this.#codec,
      this.#spec,
      deriveSeed(this.#seed, Stream.snapshot, this.draws++),
      () => weights,
    );
  }

  dispose(): void {
    this.#newerWeights = undefined;
    this.#model.dispose();
  }

  [Symbol.dispose](): void {
    this.dispose();
  }

  #current(): NativeModel {
    if (this.#newerWeights) {
      const { parameters, moments } = this.#newerWeights();
      this.#model.write(parameters, moments);
      this.#newerWeights = undefined;
    }
    return this.#model;
  }
}
