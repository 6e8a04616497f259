import { isFloat32Array, isFloat64Array } from "node:util/types";
import { at } from "../../core/arrays.js";
import { callable, finite, integer, isObject, number, refuseUnknown, withDefault } from "../../core/checks.js";
import { describe, type ErrorCode, refuse, WhorlError } from "../../core/errors.js";
import { plainText } from "../../core/format.js";
import type { CheckedPrompt } from "../types.js";
import { type Call, type CallLimits, causeText, runCalls } from "./calls.js";
import {
  callReward,
  checkRowFor,
  isBatched,
  type Reward,
  type Scorable,
  type Score,
  splitIntoCalls,
} from "./reward.js";

export const checkRewardConcurrency = withDefault(8, integer(1, 65_536));
/** By default, what a judge's server has for one request. Node's timers fire at once beyond 24 days. */
export const checkRewardTimeout = withDefault(600, number(0.001, 86_400));

interface Scored<Row> {
  readonly input: Scorable<Row>;
  readonly scores: Score[];
}

/** Calls named reward functions, and lets nothing through but a finite number or null for each completion. */
export class RewardScorer<Row> {
  readonly names: string[];
  readonly weights: number[];
  readonly #rewards: Reward<Row>[];
  readonly #limits: CallLimits;

  constructor(options: { rewards: unknown; rewardWeights: unknown; concurrency: unknown; timeoutSeconds: unknown }) {
    const { rewards, rewardWeights = {} } = options;
    if (!isObject(rewards) || Object.keys(rewards).length === 0) {
      throw refuse(
        "rewards",
        "an object of one or more named functions, such as { correct: numericAnswer() }",
        rewards,
      );
    }
    this.#rewards = Object.entries(rewards).map(([name, reward]) => callable<Reward<Row>>()(reward, `rewards.${name}`));
    this.names = Object.keys(rewards);
    if (this.names.includes("total")) throw refuse("A reward's name", "any but that of their sum in the logs", "total");
    // A Map has no keys of its own, so its weights would all be read as 1.
    if (rewardWeights instanceof Map) throw refuse("rewardWeights", "a plain object", rewardWeights);
    refuseUnknown(rewardWeights, this.names, "rewardWeights");
    const given = new Map(Object.entries(rewardWeights as object));
    this.weights = this.names.map((name) => withDefault(1, finite)(given.get(name), `rewardWeights.${name}`));
    if (this.weights.every((weight) => weight === 0)) {
      throw new WhorlError("INVALID_ARGUMENT", "rewardWeights are all 0, which leaves nothing to train on");
    }
    this.#limits = {
      concurrency: checkRewardConcurrency(options.concurrency, "scoringConcurrency"),
      timeoutSeconds: checkRewardTimeout(options.timeoutSeconds, "scoringTimeoutSeconds"),
    };
  }

  get weightsByName(): Record<string, number> {
    return Object.fromEntries(this.names.map((name, index) => [name, at(this.weights, index)]));
  }

  /** Refuses a row whose answer a built-in grader cannot read. */
  checkRow(row: Row): void {
    for (const reward of this.#rewards) checkRowFor(reward, row);
  }

  /** The scores of all the groups' completions in order, indexed [completion][function]. */
  async score(groups: readonly (readonly Scorable<Row>[])[], signal?: AbortSignal): Promise<Score[][]> {
    const unscored = (input: Scorable<Row>): Scored<Row> => ({ input, scores: this.names.map(() => null) });
    const scored = groups.map((inputs) => inputs.map(unscored));
    const calls = this.#rewards.flatMap((reward, column) =>
      splitIntoCalls(reward, scored).map((covered) => this.#call(column, covered)),
    );
    await runCalls(calls, this.#limits, signal);
    return scored.flat().map(({ scores }) => scores);
  }

  #call(column: number, covered: readonly Scored<Row>[]): Call {
    const [reward, inputs] = [at(this.#rewards, column), covered.map(({ input }) => input)];
    const subject = () =>
      (isBatched(reward) ? `a batch of ${inputs.length} that starts with ` : "") + promptName(at(inputs, 0).prompt);
    const failure = (what: string, options?: ErrorOptions, code: ErrorCode = "REWARD_FAILED") =>
      new WhorlError(code, plainText(`The reward ${describe(this.names[column])} ${what}`), options);
    return {
      start: (signal) => callReward(reward, inputs, signal),
      accept(returned) {
        const results = isBatched(reward) ? returned : [returned];
        const isList = Array.isArray(results) || isFloat32Array(results) || isFloat64Array(results);
        if (!isList || results.length !== inputs.length)
          throw failure(`returned ${describe(results)} for ${subject()}; it must return a score for each completion`);
        for (const [index, { input, scores }] of covered.entries()) {
          const result: unknown = results[index];
          if (result !== null && !Number.isFinite(result)) {
            const problem =
              `returned ${describe(result)} for ${promptName(input.prompt)} and the completion ` +
              `${describe(input.completion)}; it must return a finite number, or null to skip the completion`;
            throw failure(problem, undefined, typeof result === "number" ? "NON_FINITE" : "REWARD_FAILED");
          }
          scores[column] = result as Score;
        }
      },
      threw: (cause) => failure(`failed on ${subject()}: ${causeText(cause)}`, { cause }),
      timedOut: () =>
        failure(`took more than ${this.#limits.timeoutSeconds} s (scoringTimeoutSeconds) on ${subject()}`, {
          cause: new DOMException("The reward timed out", "TimeoutError"),
        }),
    };
  }
}

/** A conversation is known by the user's last message, since its system message is usually every row's. */
function promptName(prompt: CheckedPrompt): string {
  if (typeof prompt === "string") return `the prompt ${describe(prompt)}`;
  const messages = [...prompt].filter((entry) => typeof entry !== "number");
  const message = messages.findLast(({ role }) => role === "user") ?? messages.at(-1);
  if (message) return `the prompt ${describe(message.content)}`;
  return `the prompt [${prompt.slice(0, 12).join(", ")}${prompt.length > 12 ? ", ..." : ""}]`;
}
