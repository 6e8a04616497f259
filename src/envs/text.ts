// Environments that a language model plays.

import { isObject, object } from "../core/checks.js";
import { describe, refuse, WhorlError } from "../core/errors.js";
import { dig } from "../core/json.js";
import { flag } from "./codec.js";
import type { Awaitable, EnvContext } from "./env.js";
import { stateFromText, stateToText } from "./saved-state.js";
import { badResult, checkMethods, envFailure, makeDistinct, refuseOtherName } from "./validation.js";

/** A call of a tool, in OpenAI's form. */
export interface TextToolCall {
  /** What the result's `tool_call_id` repeats. */
  id: string;
  /** The only kind. */
  type: "function";
  /** What to call. */
  function: {
    /** As the model wrote it, so perhaps that of no tool. */
    name: string;
    /** A JSON object, as text. It has not been checked against the tool's schema. */
    arguments: string;
  };
}

/** What a text environment shows. It may hold more, which the model does not read. */
export interface TextObservation {
  /** What the model reads next. In a chat, a string is the user's message, and messages may be the results of tools. */
  prompt:
    | string
    | readonly {
        /** Such as "system", "user", "assistant" or "tool". */
        role: string;
        /** What was said, or a tool's result. */
        content: string;
        /** The assistant's calls. Default: none. */
        tool_calls?: readonly TextToolCall[];
        /** Of the call that a tool's result answers. Default: the first call that has no result yet. */
        tool_call_id?: string;
      }[];
}

/** What a text environment's `reset` is given. */
export interface TextResetOptions {
  /** With `curriculum`, it decides the episode. Default: the next of a sequence of the environment's own. */
  seed?: number;
  /** Names the episode. Default: the environment's choice. */
  episodeId?: string;
  /** Which of the environment's tasks to draw from. Default: none. */
  taskId?: string;
  /** What another instance's `reset` returned under this name. Default: this instance's own. */
  curriculum?: unknown;
}

/** What a text environment's `reset` returns. */
export interface TextResetResult<O extends TextObservation = TextObservation> {
  /** The episode's first prompt. */
  observation: O;
  /** What the model may call in this episode, in OpenAI's form. Default: the trainer's `tools`. */
  tools?: readonly object[];
  /**
   * Whatever decided the episode beside the seed, as JSON. A trainer hands its first instance's to all the others, so
   * that a group follows one curriculum. Default: none.
   */
  curriculum?: unknown;
  /** Anything else about the episode. Default: none. */
  info?: object;
}

/** What a text environment's `step` returns. */
export interface TextStepResult<O extends TextObservation = TextObservation> {
  /** What the model reads next. Default: none, which will do once the episode has ended. */
  observation?: O;
  /** The reward for the reply. An episode's rewards are summed. */
  reward: number;
  /** True if the episode has reached its natural end. */
  terminated: boolean;
  /** True if the episode was stopped before its natural end, as by a limit on turns. Default false. */
  truncated?: boolean;
  /** The numbers and booleans in it are averaged, and logged. Default: none. */
  info?: object;
}

/** What else is known of a reply. */
export interface TextTurn {
  /** "length" if the reply was cut off. */
  finishReason: "stop" | "length";
  /** All that the model read before the reply, with special tokens. Its template may have opened a `<think>`. */
  promptText: string;
  /** The tools that the reply calls. Absent if the episode has no tools. */
  toolCalls?: TextToolCall[];
  /** The reply without its reasoning and its calls. Absent if the episode has no tools. */
  content?: string;
}

/** An environment that a language model plays, for one turn or several. */
export interface TextEnv<O extends TextObservation = TextObservation> {
  /** Starts an episode, and returns its first prompt. A trainer always gives a seed. */
  reset(options: TextResetOptions): Awaitable<TextResetResult<O>>;
  /** Takes what the model wrote in this turn. A trainer always gives `turn`. Default: a reply that ended by itself. */
  step(reply: string, turn?: TextTurn): Awaitable<TextStepResult<O>>;
  /**
   * Returns plain data for a checkpoint, so that a resumed run equals an unbroken one. It is called between episodes.
   */
  saveState?(): Awaitable<unknown>;
  /** Restores a state that `saveState` returned. Give both methods or neither. */
  loadState?(state: never): Awaitable<void>;
  /** Called when the instance is no longer needed. */
  close?(): Awaitable<void>;
}

/** A function that makes a new instance of a text environment at each call. */
export type TextEnvFactory = (context: EnvContext) => TextEnv;

function promptOf(observation: unknown): TextObservation["prompt"] {
  const { prompt } = object(observation, "observation");
  if (typeof prompt === "string" || (Array.isArray(prompt) && isObject(prompt[0]))) return prompt;
  throw refuse("observation.prompt", "a string or chat messages", prompt);
}

function checkReset(result: unknown) {
  const { observation, curriculum, tools } = object(result, "the result");
  const hasMisplacedTools = tools === undefined && dig(observation, "tools", 0, "type") === "function";
  return { prompt: promptOf(observation), curriculum, tools, hasMisplacedTools };
}

/** `next` is undefined once the episode has ended. */
function checkStep(result: unknown): { reward: number; next: TextObservation["prompt"] | undefined; info: unknown } {
  const fields = object(result, "the result");
  for (const name of ["truncated", "info"]) refuseOtherName(fields, name);
  const { observation, reward, terminated, truncated = false } = fields;
  // It is read when the episode has ended, and the environment may have changed it by then.
  const info = isObject(fields.info) ? { ...fields.info } : undefined;
  if (typeof reward !== "number") throw refuse("reward", "a number", reward);
  if (!Number.isFinite(reward)) throw new WhorlError("NON_FINITE", `reward must be finite; got ${describe(reward)}`);
  if (flag(terminated, "terminated") + flag(truncated, "truncated") > 0) return { reward, next: undefined, info };
  return { reward, next: promptOf(observation), info };
}

/** One instance of a user's text environment. Its results are checked, and its failures name it. */
export class TextInstance {
  readonly name: string;
  readonly #env: TextEnv;

  /** `made` holds what the factory has returned before. */
  constructor(factory: TextEnvFactory, context: EnvContext, made: WeakSet<object>) {
    this.name = `${context.evaluation ? "evaluation environment" : "environment"} ${context.index}`;
    this.#env = makeDistinct(() => factory(context), made);
    try {
      checkMethods(this.#env);
    } catch (problem) {
      throw badResult(`the factory of ${this.name}`, problem);
    }
  }

  get canSave(): boolean {
    return this.#env.saveState !== undefined;
  }

  /** The environment gets a copy of `options`, since others are handed the same curriculum. */
  reset(options: TextResetOptions) {
    return this.#call("reset", () => this.#env.reset(structuredClone(options)), checkReset);
  }

  step(reply: string, turn: TextTurn) {
    return this.#call("step", () => this.#env.step(reply, turn), checkStep);
  }

  /** As text, so that it is a copy. */
  saveState(): Promise<string> {
    return this.#call("saveState", () => this.#env.saveState?.(), stateToText);
  }

  async loadState(text: string): Promise<void> {
    const state = stateFromText<never>(text);
    await this.#call("loadState", () => this.#env.loadState?.(state), Boolean);
  }

  async close(): Promise<void> {
    await this.#call("close", () => this.#env.close?.(), Boolean);
  }

  async #call<T>(method: string, call: () => unknown, check: (result: unknown) => T): Promise<T> {
    let result: unknown;
    try {
      result = await call();
    } catch (cause) {
      throw envFailure(`${method}() of ${this.name}`, cause);
    }
    try {
      return check(result);
    } catch (problem) {
      throw badResult(`${method}() of ${this.name}`, problem);
    }
  }
}
