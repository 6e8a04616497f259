// Scores responses with the user's check and reward model.
import { throwIfAborted } from "../../core/abort.js";
import { describe, messageOf, WhorlError } from "../../core/errors.js";
import { plainText } from "../../core/format.js";
import { type Call, type CallLimits, causeText, runCalls } from "../../llm/rewards/calls.js";
import { callReward, isBatched, type Reward, type Scorable, splitIntoCalls } from "../../llm/rewards/reward.js";
import type { SearchSettings } from "./options.js";

export interface Judging {
  /** Its result is checked, and may be a boolean. */
  check: Reward | undefined;
  rewardModel: Reward | undefined;
  limits: CallLimits;
  skipsFailures: boolean;
}

export interface Verdict {
  /** The check's 0 or 1; the score, where there is only a reward model. Null if the leaf was not scored. */
  correct: number | null;
  /** As `scoring` says. Null if the leaf was not scored. */
  score: number | null;
  /** Why a judge's failure dropped the leaf. */
  judgeError: string | null;
}

type Scoring = Pick<SearchSettings, "scoring" | "rmScale" | "rmCenter">;
type Role = "check" | "rewardModel";

/** A response, and what the judges have said of it so far. */
type Leaf = { response: Scorable; failure?: string } & { [Key in Role]?: number | null };

const results = {
  check: { expected: "0, 1, a boolean", fits: (result: unknown) => [0, 1, false, true].includes(result as number) },
  rewardModel: { expected: "a finite number", fits: Number.isFinite },
};

/** Whether the prompt's responses are checked. A reward model can do without, where a row has no answer to check. */
export function isChecked({ check }: Judging, { scoring }: Scoring, row: Record<string, unknown>): boolean {
  return check !== undefined && !(scoring === "rewardModel" && row.answer === null);
}

/** One call of a judge: on one leaf, or on several if it is `batched`. */
function callOf(
  role: Role,
  judge: Reward,
  leaves: readonly Leaf[],
  promptName: string,
  { timeoutSeconds }: CallLimits,
): Call {
  const failure = (what: string, options?: ErrorOptions) =>
    new WhorlError("REWARD_FAILED", plainText(`On a response to ${promptName}, ${role} ${what}`), options);
  const responses = leaves.map(({ response }) => response);
  return {
    start: (signal) => callReward(judge, responses, signal),
    accept(returned) {
      const list = (isBatched(judge) ? returned : [returned]) as ArrayLike<unknown> | null | undefined;
      if (list?.length !== leaves.length)
        throw failure(`returned ${describe(returned)}; it must return a result for each of ${leaves.length} responses`);
      for (const [index, leaf] of leaves.entries()) {
        const [result, { expected, fits }] = [list[index], results[role]];
        if (result !== null && !fits(result)) {
          const problem = `returned ${describe(result)} for ${describe(leaf.response.completion)}`;
          throw failure(`${problem}; it must return ${expected} or null`);
        }
        leaf[role] = result === null ? null : Number(result) + 0;
      }
    },
    threw: (cause) => failure(`failed: ${causeText(cause)}`, { cause }),
    timedOut: () => failure(`took more than ${timeoutSeconds} s (scoringTimeoutSeconds)`),
  };
}

/** The call in a run of its own, so that its failure or time-out ends no other. */
function skippingFailure(call: Call, leaves: readonly Leaf[], limits: CallLimits): Call {
  const drop = (error: unknown) => {
    for (const leaf of leaves) leaf.failure ??= messageOf(error);
  };
  return { ...call, start: (signal) => runCalls([call], limits, signal).catch(drop), accept() {} };
}

const logistic = (x: number) => 1 / (1 + Math.exp(-x));

function verdictOf({ check, rewardModel, failure }: Leaf, { scoring, rmScale, rmCenter }: Scoring): Verdict {
  if (failure !== undefined || check === null || rewardModel === null)
    return { correct: null, score: null, judgeError: failure ?? null };
  let score = check ?? null;
  if (rewardModel !== undefined) {
    score =
      scoring === "mixed"
        ? (check as number) + 0.5 * logistic(rewardModel)
        : logistic(rmScale * (rewardModel - rmCenter));
  }
  return { correct: check ?? score, score, judgeError: null };
}

/** For each prompt, a verdict on each of its responses. */
export async function judgeResponses(
  prompts: readonly { name: string; responses: Scorable[] }[],
  judging: Judging,
  settings: Scoring,
  signal: AbortSignal | undefined,
): Promise<Verdict[][]> {
  const { limits, skipsFailures } = judging;
  const calls: Call[] = [];
  const ask = (role: Role, leaves: Leaf[], name: string) => {
    const judge = judging[role] as Reward;
    for (const group of splitIntoCalls(judge, [leaves])) {
      const call = callOf(role, judge, group, name, limits);
      calls.push(skipsFailures ? skippingFailure(call, group, limits) : call);
    }
  };

  const forests = prompts.map(({ name, responses }) => {
    const leaves = responses.map((response): Leaf => ({ response }));
    const checked = leaves.filter(({ response }) => isChecked(judging, settings, response.row));
    for (const leaf of checked) leaf.check = 0; // which a response that was cut off keeps
    const finished = checked.filter(({ response }) => response.finishReason === "stop");
    if (judging.check) ask("check", finished, name);
    if (settings.scoring !== "binary") ask("rewardModel", leaves, name);
    return leaves;
  });
  // Where failures are skipped, each call's own time-out must come first.
  await runCalls(calls, { ...limits, timeoutSeconds: limits.timeoutSeconds + (skipsFailures ? 60 : 0) }, signal);
  throwIfAborted(signal);
  return forests.map((leaves) => leaves.map((leaf) => verdictOf(leaf, settings)));
}
