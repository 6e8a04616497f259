// What the addon's policies and whorl/infer's have in common, for their users. Nothing here needs Node's types.
import type { ActionMask } from "../envs/env.js";
import type { Action, Box, Dict, Frame, Grid, Observation, Space } from "../envs/spaces.js";

export interface MaskOptions<A extends Space> {
  /** The choices that are allowed. Default: all. */
  actionMask?: ActionMask<A>;
}

export interface ActOptions<A extends Space> extends MaskOptions<A> {
  /** Takes the likeliest action and not a random one. Default false. */
  deterministic?: boolean;
}

export interface BatchOptions<A extends Space> {
  /** Takes the likeliest actions and not random ones. Default false. */
  deterministic?: boolean;
  /** A mask for each observation, or undefined where all is allowed. Default: no masks. */
  actionMasks?: readonly (ActionMask<A> | undefined)[];
}

/** What a policy draws its action from, in the environment's units. For a dict, there is one for each key. */
export type Distribution<A extends Space> =
  A extends Dict<infer Parts>
    ? { [Key in keyof Parts]: Distribution<Parts[Key]> }
    : A extends Box | Grid
      ? {
          /** The centre of each number's normal distribution. Actions are clipped to the bounds, and this is not. */
          mean: Float32Array;
          /** Each one's standard deviation. */
          std: Float32Array;
        }
      : {
          /** Of each choice, and 0 where it is masked. A multi-discrete space's dimensions follow one another. */
          probabilities: Float32Array;
        };

/**
 * What a policy remembers of one episode: its recurrent state, and its frame stack. It takes single frames. It holds
 * no native memory, so it needs no disposal.
 */
export interface Episode<O extends Space = Space, A extends Space = Space> {
  /** Chooses an action for the episode's next observation, and remembers that observation. */
  act(observation: Observation<Frame<O>>, options?: ActOptions<A>): Action<A>;
  /** What `act` would draw from, if given this observation next. The episode stays as it is. */
  distribution(observation: Observation<Frame<O>>, options?: MaskOptions<A>): Distribution<A>;
  /** The critic's estimate, if this observation came next. The episode stays as it is. */
  value(observation: Observation<Frame<O>>): number;
}

export interface PolicyMethods<O extends Space = Space, A extends Space = Space> {
  /** Chooses an action for one observation. A recurrent policy does this only through `startEpisode`. */
  act(observation: Observation<O>, options?: ActOptions<A>): Action<A>;
  /** What `act` draws from: the probabilities of the choices, or the means and deviations of continuous numbers. */
  distribution(observation: Observation<O>, options?: MaskOptions<A>): Distribution<A>;
  /** The critic's estimate of the discounted return. Only `normalizeRewards: true` changes its units. */
  value(observation: Observation<O>): number;
  /** Begins an episode with nothing remembered. Any number can be under way at once. */
  startEpisode(): Episode<O, A>;
  /** Takes a step in each of several episodes at once, as their own `act` would. After an error, none has moved. */
  actBatch(
    observations: readonly Observation<Frame<O>>[],
    options: BatchOptions<A> & {
      /** For each observation, a different episode that this policy started. */
      episodes: readonly Episode<O, A>[];
    },
  ): Action<A>[];
  /** Chooses an action for each observation. */
  actBatch(observations: readonly Observation<O>[], options?: BatchOptions<A>): Action<A>[];
}
