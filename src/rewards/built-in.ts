import { type Checks, checkOptions, isObject } from "../checks.js";
import { WhorlError } from "../errors.js";

/** A reward that suits any dataset, and that a user's own reward can call. It gives 1 or 0. */
export type BuiltInReward = (input: {
  /** The text to score. */
  completion: string;
  /** It holds the right answer. Default: none, which will do for a reward of form. */
  row?: unknown;
}) => number;

/** A factory that was listed as a reward without being called gets a reward's input as its first argument. */
export function refuseUncalled(factory: string, argument: unknown): void {
  if (isObject(argument) && "completion" in argument) {
    throw new WhorlError("INVALID_ARGUMENT", `${factory} makes a reward, so call it: ${factory}(...)`);
  }
}

export function factoryOptions<T>(factory: string, options: unknown, checks: Checks<T>): T {
  refuseUncalled(factory, options);
  return checkOptions(options, checks);
}
