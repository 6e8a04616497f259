import { boundsOf, choicesOf, type Space, unbounded } from "../envs/spaces.js";

/** Where an action lies when the actor says 0, and how far it moves for each 1. */
export function centerAndScale(low: number, high: number): [center: number, scale: number] {
  const hasRange = low < high && high - low < unbounded;
  return hasRange ? [(low + high) / 2, (high - low) / 2] : [Math.min(Math.max(0, low), high), 1];
}

/** An environment's action is `centers + scales * ` the actor's, so that the actor sees every range as -1 to 1. */
export class ActionScaling {
  /** For each continuous number. */
  readonly centers: Float64Array;
  readonly scales: Float64Array;
  /** The choices that come before those numbers in a row. */
  readonly #choices: number;

  static of(space: Space, { normalizeActions }: { normalizeActions: boolean }): ActionScaling | undefined {
    const { low, high } = boundsOf(space);
    return normalizeActions && low.length > 0 ? new ActionScaling(low, high, choicesOf(space).length) : undefined;
  }

  private constructor(lows: readonly number[], highs: readonly number[], choices: number) {
    this.#choices = choices;
    this.centers = new Float64Array(lows.length);
    this.scales = new Float64Array(lows.length);
    for (const [index, low] of lows.entries())
      [this.centers[index], this.scales[index]] = centerAndScale(low, highs[index] as number);
  }

  /** In place, for any number of rows. */
  toEnvUnits(actions: Float32Array): void {
    const { centers, scales } = this;
    for (let first = this.#choices; first < actions.length; first += this.#choices + centers.length) {
      for (let i = 0; i < centers.length; i++)
        actions[first + i] = (centers[i] as number) + (scales[i] as number) * (actions[first + i] as number);
    }
  }
}
