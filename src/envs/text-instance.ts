import { isObject, object, refuseMisspelt } from "../checks.js";
import { describe, refuse, WhorlError } from "../errors.js";
import { flag } from "./codec.js";
import type { TextEnv, TextEnvFactory, TextResetOptions } from "./text.js";
import type { EnvContext } from "./types.js";
import { badResult, envFailure, isThenable } from "./vector.js";

function checkEnv(env: unknown): TextEnv {
  if (isThenable(env)) throw refuse("the environment", "ready at once (await its set-up first, or in reset)", env);
  const members = object(env, "the environment");
  refuseMisspelt(members, ["saveState", "loadState"]);
  const saves = members.saveState !== undefined || members.loadState !== undefined;
  for (const method of ["reset", "step", ...(saves ? ["saveState", "loadState"] : [])]) {
    if (typeof members[method] !== "function") throw refuse(method, "a function", members[method]);
  }
  return env as TextEnv;
}

function checkReset(result: unknown) {
  const { observation, curriculum } = object(result, "the result");
  const { prompt } = object(observation, "observation");
  if (typeof prompt === "string" || (Array.isArray(prompt) && isObject(prompt[0]))) return { prompt, curriculum };
  throw refuse("observation.prompt", "a string or chat messages", prompt);
}

/** `next` is undefined once the episode has ended. */
function checkStep(result: unknown): { reward: number; next: string | undefined; info: unknown } {
  const fields = object(result, "the result");
  refuseMisspelt(fields, ["truncated", "info"]);
  const { observation, reward, terminated, truncated = false, info } = fields;
  if (typeof reward !== "number") throw refuse("reward", "a number", reward);
  if (!Number.isFinite(reward)) throw new WhorlError("NON_FINITE", `reward must be finite; got ${describe(reward)}`);
  if (flag(terminated, "terminated") + flag(truncated, "truncated") > 0) return { reward, next: undefined, info };
  const { prompt } = object(observation, "observation");
  if (typeof prompt !== "string") throw refuse("observation.prompt", "a string, while the episode goes on", prompt);
  return { reward, next: prompt, info };
}

/** One instance of a user's text environment. Its results are checked, and its failures name it. */
export class TextInstance {
  readonly name: string;
  readonly #env: TextEnv;

  constructor(factory: TextEnvFactory, context: EnvContext) {
    this.name = `${context.evaluation ? "evaluation environment" : "environment"} ${context.index}`;
    try {
      this.#env = checkEnv(factory(context));
    } catch (problem) {
      throw badResult(`the factory of ${this.name}`, problem);
    }
  }

  get canSave(): boolean {
    return this.#env.saveState !== undefined;
  }

  reset(options: TextResetOptions) {
    return this.#call("reset", () => this.#env.reset(options), checkReset);
  }

  step(reply: string) {
    return this.#call("step", () => this.#env.step(reply), checkStep);
  }

  /** As JSON text, so that it is a copy. */
  saveState(): Promise<string> {
    return this.#call(
      "saveState",
      () => this.#env.saveState?.(),
      (state) => JSON.stringify(state ?? null),
    );
  }

  async loadState(text: string): Promise<void> {
    await this.#call("loadState", () => this.#env.loadState?.(JSON.parse(text) as never), Boolean);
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
