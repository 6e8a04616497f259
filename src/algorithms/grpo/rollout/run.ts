// Runs a user's agent for one episode, and decides what its ending means.
import { inspect } from "node:util";
import { abortError, whenAborted } from "../../../core/abort.js";
import { isObject } from "../../../core/checks.js";
import { describe, type ErrorCode, WhorlError } from "../../../core/errors.js";
import { plainText } from "../../../core/format.js";
import { causeText } from "../../../llm/rewards/calls.js";
import type { Score } from "../../../llm/rewards/reward.js";
import type { RolloutRecord, Sample } from "../sampler.js";
import { type Ending, Episode, type EpisodeSetUp } from "./episode.js";
import { proxyAdvice } from "./proxy.js";
import type { Rollout, RolloutEndpoint } from "./types.js";

/** One episode to play. */
export interface Assignment {
  row: object;
  /** Of the row, for errors. */
  name: string;
  /** The task's, which a group shares. */
  taskSeed: number;
  /** The model's. */
  seed: number;
}

export interface RunSetUp extends Omit<EpisodeSetUp, "seed" | "onEnd"> {
  rollout: Rollout<object>;
  timeoutSeconds: number;
  /** Whether the trainer has `rewards`, so that the rollout need return none. */
  hasRewards: boolean;
  /** Gives the episode a key, until `close`. */
  open(episode: Episode): { endpoint: RolloutEndpoint; close(): void };
}

type Outcome = Ending | { kind: "returned"; value: unknown } | { kind: "threw"; error: unknown } | { kind: "timedOut" };

/** What the helpers of OpenAI's clients, such as runTools, throw at any reply that was cut off. */
const cutOffError = /the length limit was reached/;

/** A group's members run side by side, so one that added to `row.messages` would add to the others'. */
function copyOf<T>(value: T, copies = new Map<unknown, object>()): T {
  const isPlain = Array.isArray(value) || (isObject(value) && Object.getPrototypeOf(value) === Object.prototype);
  if (!isPlain) return value;
  if (copies.has(value)) return copies.get(value) as T;
  const copy = (Array.isArray(value) ? [...value] : { ...value }) as Record<string, unknown>;
  copies.set(value, copy);
  for (const key of Object.keys(copy)) copy[key] = copyOf(copy[key], copies);
  return copy as T;
}

/** A time limit that can be paused. */
function countdown(milliseconds: number, expire: () => void): (running: boolean) => void {
  let [left, since] = [milliseconds, 0];
  let timer: NodeJS.Timeout | undefined;
  return (running) => {
    if (timer) left -= performance.now() - since;
    clearTimeout(timer);
    [timer, since] = [running ? setTimeout(expire, Math.max(0, left)) : undefined, performance.now()];
  };
}

/** Waits for whichever comes first: the agent's return, its time limit, an abort, or an end that the endpoint calls. */
async function play({ row, taskSeed, seed }: Assignment, setUp: RunSetUp) {
  const unwanted = new AbortController();
  let [playing, end] = [true, (_: Outcome) => {}];
  const ended = new Promise<Outcome>((resolve) => {
    end = resolve;
  });
  const runClock = countdown(1000 * setUp.timeoutSeconds, () => end({ kind: "timedOut" }));
  const onWaiting = (waiting: boolean) => {
    runClock(playing && !waiting);
    setUp.onWaiting(waiting);
  };
  const episode = new Episode({ ...setUp, seed, onWaiting, onEnd: end });
  const { endpoint, close } = setUp.open(episode);
  const stopListening = whenAborted(setUp.signal, () => end({ kind: "failed", error: abortError(setUp.signal) }));
  runClock(true);
  (async () => setUp.rollout({ row: copyOf(row), endpoint, seed: taskSeed, signal: unwanted.signal }))().then(
    (value) => end({ kind: "returned", value }),
    (error) => end({ kind: "threw", error }),
  );

  const outcome = await ended;
  playing = false;
  runClock(false);
  stopListening();
  close();
  if (outcome.kind !== "returned" && outcome.kind !== "threw") unwanted.abort();
  return { episode, outcome };
}

const subjectOf = ({ name, row }: Assignment) =>
  `The rollout of ${name}, ${inspect(row, { breakLength: Infinity, compact: true, maxStringLength: 80 }).slice(0, 300)},`;

/** Undefined if its first prompt is too long, and skipped. */
export async function runEpisode(assignment: Assignment, setUp: RunSetUp): Promise<Sample | undefined> {
  const { episode, outcome } = await play(assignment, setUp);
  const told = (what: string) => plainText(`${subjectOf(assignment)} ${what}`);
  const failure: Failure = (code, what, options) => new WhorlError(code, told(what), options);
  const finish = async (result: Pick<RolloutRecord, "returned" | "unfinished">) => {
    await episode.settled();
    return { ...episode.toSample(result), row: assignment.row };
  };

  switch (outcome.kind) {
    case "returned":
      return finish({ returned: checkResult(outcome.value, setUp.hasRewards, failure) });
    case "unfinished":
      return finish({ unfinished: told(outcome.why) });
    case "threw": {
      const threw = `threw: ${causeText(outcome.error)}`;
      if (episode.limit) return finish({ unfinished: told(`reached ${episode.limit}, and then ${threw}`) });
      if (episode.wasCutOff && cutOffError.test(threw)) return finish({ unfinished: told(threw) });
      throw failure("ENV_FAILED", threw + adviceOn(episode), { cause: outcome.error });
    }
    case "timedOut":
      throw failure("ENV_FAILED", `took more than ${setUp.timeoutSeconds} s (rolloutTimeoutSeconds)`, {
        cause: new DOMException("The rollout timed out", "TimeoutError"),
      });
    case "longPrompt":
      if (setUp.settings.longPrompts === "skip") return undefined;
      throw failure(
        "INVALID_DATA",
        `began with a prompt that ${outcome.problem}. Set longPrompts to "skip" to leave such rows out`,
      );
    case "badCall": {
      const { status, cause = outcome.error } = outcome.error;
      if (status >= 500) throw failure("SERVER_FAILED", `made a call that failed: ${causeText(cause)}`, { cause });
      throw failure("ENV_FAILED", `made a call that was refused: ${causeText(outcome.error)}`, { cause });
    }
    case "failed":
      throw outcome.error;
  }
}

type Failure = (code: ErrorCode, what: string, options?: ErrorOptions) => WhorlError;

function adviceOn({ turns }: Episode): string {
  if (turns > 0) return "\nIf a poor reply can cause this, catch it in the rollout and return a low reward";
  return proxyAdvice();
}

/** The rewards by name. A bare number is named "rollout". */
function checkResult(value: unknown, hasRewards: boolean, failure: Failure): Map<string, Score> {
  const isNamed = isObject(value) && [Object.prototype, null].includes(Object.getPrototypeOf(value));
  const rewards = new Map(isNamed ? Object.entries(value) : value === undefined ? [] : [["rollout", value]]);
  if (rewards.size === 0 && !hasRewards)
    throw failure(
      "REWARD_FAILED",
      "returned no reward. It must return a number or named numbers, unless there are rewards",
    );
  for (const [name, reward] of rewards) {
    if (reward === null || Number.isFinite(reward)) continue;
    const problem = `returned ${describe(reward)}${isNamed ? ` as ${describe(name)}` : ""}`;
    const code = typeof reward === "number" ? "NON_FINITE" : "REWARD_FAILED";
    throw failure(code, `${problem}. A reward must be a finite number, or null to leave the episode unscored`);
  }
  return rewards as Map<string, Score>;
}
