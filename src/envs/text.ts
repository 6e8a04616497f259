import type { Awaitable, EnvContext } from "./types.js";

export interface TextObservation {
  /** What the model reads next. The first may be a conversation; later ones follow the model's reply, and are strings. */
  prompt: string | readonly { role: string; content: string }[];
}

export interface TextResetOptions {
  /** With `curriculum`, it decides the episode. Default: the next of a sequence of the environment's own. */
  seed?: number;
  episodeId?: string;
  taskId?: string;
  /** What another instance's `reset` returned under this name. It takes the place of this instance's own. */
  curriculum?: unknown;
}

export interface TextResetResult<O extends TextObservation = TextObservation> {
  observation: O;
  /**
   * Whatever decided the episode beside the seed, as JSON. A trainer hands its first instance's to all the others,
   * so that a group follows one curriculum.
   */
  curriculum?: unknown;
  info?: object;
}

export interface TextStepResult<O extends TextObservation = TextObservation> {
  /** It may be left out once the episode has ended. */
  observation?: O;
  /** An episode's rewards are summed. */
  reward: number;
  terminated: boolean;
  /** The episode was cut short. Default false. */
  truncated?: boolean;
  /** The numbers and booleans in it are averaged, and logged. */
  info?: object;
}

/** An environment that a language model plays, for one turn or several. */
export interface TextEnv<O extends TextObservation = TextObservation> {
  /** A trainer always gives a seed. */
  reset(options: TextResetOptions): Awaitable<TextResetResult<O>>;
  step(reply: string): Awaitable<TextStepResult<O>>;
  /** With `loadState`, makes a resumed run equal to an unbroken one. Called between episodes; returns plain data. */
  saveState?(): Awaitable<unknown>;
  loadState?(state: never): Awaitable<void>;
  close?(): Awaitable<void>;
}

/** Makes a new instance at each call. */
export type TextEnvFactory = (context: EnvContext) => TextEnv;
