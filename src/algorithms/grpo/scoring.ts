// Gives samples their scores and totals: from reward functions, and from what a rollout returned.
import { at } from "../../core/arrays.js";
import { finite, recordOf } from "../../core/checks.js";
import { describe, refuse, WhorlError } from "../../core/errors.js";
import { statisticsOf } from "../../core/statistics.js";
import type { TextFacts } from "../../llm/generator.js";
import type { Scorable, Score } from "../../llm/rewards/reward.js";
import { RewardScorer } from "../../llm/rewards/scorer.js";
import type { CheckedPrompt } from "../../llm/types.js";
import { totalRewards } from "./advantages.js";
import type { GrpoSettings } from "./options.js";
import type { Group, Sample, UncheckedResources, WarnOnce } from "./sampler.js";

/** Each is a column of the logs. */
const mostReturnedNames = 256;

export class Scoring {
  readonly #functions: RewardScorer<object> | undefined;
  /** The names that rollouts have returned so far. */
  readonly #returned = new Set<string>();
  readonly #weights: Map<string, number>;
  readonly #facts: TextFacts;
  readonly #warnOnce: WarnOnce;

  constructor(resources: UncheckedResources, facts: TextFacts, warnOnce: WarnOnce) {
    const { rollout, rewards, rewardWeights = {} } = resources;
    const limits = { concurrency: resources.scoringConcurrency, timeoutSeconds: resources.scoringTimeoutSeconds };
    if (rollout === undefined) {
      this.#functions = new RewardScorer({ rewards, rewardWeights, ...limits });
      this.#weights = new Map(Object.entries(this.#functions.weightsByName));
    } else {
      if (rewards !== undefined) this.#functions = new RewardScorer({ rewards, rewardWeights: {}, ...limits });
      if (rewardWeights instanceof Map) throw refuse("rewardWeights", "a plain object", rewardWeights);
      const given = recordOf(finite)(rewardWeights, "rewardWeights");
      this.#weights = new Map(Object.entries({ ...this.#functions?.weightsByName, ...given }));
    }
    this.#facts = facts;
    this.#warnOnce = warnOnce;
  }

  /** Of each of a sample's `scores`. A rollout may add to them at any step. */
  get names(): string[] {
    return [...(this.#functions?.names ?? []), ...this.#returned];
  }

  get weightsByName(): Record<string, number> {
    return Object.fromEntries(this.#weights);
  }

  checkRow(row: object): void {
    this.#functions?.checkRow(row);
  }

  /** The model is free meanwhile, so a reward function may call it. */
  async score(groups: readonly Group[], signal: AbortSignal): Promise<void> {
    const samples = groups.flatMap((group) => group.samples);
    for (const { rollout } of samples) for (const name of rollout?.returned?.keys() ?? []) this.#addName(name);
    const scoresOf = await this.#callFunctions(groups, signal);
    const functionNames = this.#functions?.names ?? [];
    // The sum's order must not depend on which name came first, or a resumed run would round otherwise.
    const summed = [...functionNames, ...[...this.#returned].sort()];
    const named = samples.map((sample) => {
      const scores = new Map(sample.rollout?.returned);
      for (const [index, score] of scoresOf.get(sample)?.entries() ?? []) scores.set(at(functionNames, index), score);
      return (name: string) => scores.get(name) ?? null;
    });
    const totals = totalRewards(
      named.map((scoreOf) => summed.map(scoreOf)),
      summed.map((name) => this.#weights.get(name) ?? 1),
    );
    for (const [index, sample] of samples.entries()) {
      sample.scores = this.names.map(at(named, index));
      sample.total = at(totals, index);
    }
    this.#warnOfWeights();
  }

  /** They have nothing to read of an episode that is unfinished, or had no reply. */
  async #callFunctions(groups: readonly Group[], signal: AbortSignal): Promise<Map<Sample, Score[]>> {
    if (!this.#functions) return new Map();
    const isReadable = ({ rollout }: Sample) => !rollout || (rollout.last && !rollout.unfinished);
    const read = groups.map(({ samples }) => samples.filter(isReadable)).filter((samples) => samples.length > 0);
    const inputs = read.map((samples) => rewardInputsOf(samples, this.#facts));
    const scores = await this.#functions.score(inputs, signal);
    return new Map(read.flat().map((sample, index) => [sample, at(scores, index)]));
  }

  #addName(name: string): void {
    if (this.#returned.has(name)) return;
    const failure = (why: string) =>
      new WhorlError("REWARD_FAILED", `The rollout returned a reward named ${describe(name)}, ${why}`);
    if (name === "total") throw failure("which is the name of their sum in the logs");
    if (this.#functions?.names.includes(name)) throw failure("and so is one of the rewards");
    if (this.#returned.size === mostReturnedNames) throw failure(`after ${mostReturnedNames} other names`);
    this.#returned.add(name);
  }

  #warnOfWeights(): void {
    const { names } = this;
    const unknown = [...this.#weights.keys()].find((name) => !names.includes(name));
    if (unknown === undefined || names.length === 0) return;
    const known = names.map(describe).join(", ");
    this.#warnOnce("weights", `rewardWeights has ${describe(unknown)}, but the rewards so far are ${known}`);
  }
}

/**
 * Left out, an unfinished episode would never be pushed against, and would flatter a mean. So it gets the lowest total
 * that a rollout has earned, which is returned. At most 0, or it would tie with successes for as long as all else succeeds.
 */
export function scoreUnfinished(
  groups: readonly Group[],
  earlier: number | null,
  { unfinishedReward }: GrpoSettings,
): number | null {
  const episodes = groups.flatMap(({ samples }) => samples).filter(({ rollout }) => rollout);
  const lowest = statisticsOf([earlier, ...episodes.map(({ total }) => total)]).min;
  for (const episode of episodes)
    if (episode.rollout?.unfinished) episode.total = unfinishedReward ?? (lowest === null ? null : Math.min(0, lowest));
  return lowest;
}

/** A group's completions, or its episodes' last replies, as reward functions read them. */
function rewardInputsOf(samples: readonly Sample[], { tokenizer }: TextFacts): Scorable<object>[] {
  const { row, prompt, rollout } = at(samples, 0) as Required<Sample>;
  const sharedText = rollout ? "" : tokenizer.decode(prompt, { special: true });
  return samples.map(({ asked, text, reply, tools, transcript, rollout, tokenIds, finishReason }) => ({
    prompt: asked as CheckedPrompt,
    promptText: rollout?.last?.promptText ?? sharedText,
    completion: text as string,
    completionIds: rollout?.last?.tokenIds ?? tokenIds,
    finishReason,
    toolCalls: reply?.toolCalls ?? [],
    ...(reply?.reasoning && { reasoning: reply.reasoning }),
    ...(tools?.length && { tools }),
    ...(transcript && { transcript: transcript.messages }),
    row,
  }));
}
