import { formatCount, formatNumber } from "../../format.js";
import type { Findings } from "./findings.js";
import type { Frame } from "./frames.js";

/** Beyond this, a tanh network's units saturate, or the value loss swamps the policy's. */
const large = 1000;
/** With fewer steps than this, that something never happened means little. */
const fewestSteps = 20;

/** What only a long play shows: endless episodes, and values that are hard to learn from. */
export class Survey {
  readonly #lengths: number[];
  #steps = 0;
  #longestEnded = 0;
  #first: number[] | undefined;
  #observationsVary = false;
  #rewarded = false;
  #largestObservation = 0;
  #largestReward = 0;

  constructor(rows: number) {
    this.#lengths = new Array<number>(rows).fill(0);
  }

  add({ observations, rewards, ended }: Frame): void {
    this.#first ??= observations;
    for (const [index, value] of observations.entries()) {
      if (value !== this.#first[index]) this.#observationsVary = true;
      if (Math.abs(value) > Math.abs(this.#largestObservation)) this.#largestObservation = value;
    }
    if (rewards.length === 0) this.#lengths.fill(0);
    else this.#steps++;
    for (const [row, reward] of rewards.entries()) {
      if (reward !== 0) this.#rewarded = true;
      if (Math.abs(reward) > Math.abs(this.#largestReward)) this.#largestReward = reward;
      const length = (this.#lengths[row] as number) + 1;
      if (ended[row]) this.#longestEnded = Math.max(this.#longestEnded, length);
      this.#lengths[row] = ended[row] ? 0 : length;
    }
  }

  conclude(findings: Findings): void {
    if (Math.abs(this.#largestObservation) > large)
      findings.add("LARGE_OBSERVATION", "", `An observation held ${formatNumber(this.#largestObservation)}`);
    if (Math.abs(this.#largestReward) > large)
      findings.add("LARGE_REWARD", "", `A reward was ${formatNumber(this.#largestReward)}`);
    if (this.#steps < fewestSteps) return;

    const steps = `${formatCount(this.#steps)} steps of random actions`;
    const unfinished = Math.max(...this.#lengths);
    if (unfinished > this.#steps / 2 && unfinished > 10 * this.#longestEnded)
      findings.add(
        "NEVER_ENDS",
        "",
        `An episode had not ended after ${formatCount(unfinished)} steps of random actions`,
      );
    // A bandit, whose episodes have one step, needs no observation.
    if (!this.#observationsVary && this.#first?.length && this.#longestEnded !== 1)
      findings.add("CONSTANT_OBSERVATION", "", `The observation never changed in ${steps}`);
    if (!this.#rewarded) findings.add("NO_REWARD", "", `Every reward was 0 in ${steps}`);
  }
}
