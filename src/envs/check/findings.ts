import { messageOf } from "../../core/errors.js";
import { framesOf } from "../worker-thread.js";

const error = (remedy: string) => ({ severity: "error", remedy }) as const;
const warning = (remedy: string) => ({ severity: "warning", remedy }) as const;

const kinds = {
  THREW: error("Fix what the stack points to. Training may take any action that the space and the mask allow"),
  HUNG: error(
    "Look for a loop that never ends or a promise that nothing settles. If it is only slow, raise the timeout",
  ),
  CRASHED: error("Throw from the method that fails, and catch errors in timers and callbacks. Never exit the process"),
  INVALID_MEMBER: error(
    "Return { observationSpace, actionSpace, reset, step }, with both saveState and loadState or neither",
  ),
  INVALID_SPACE: error(
    "Make spaces with box(), discrete(), multiDiscrete() or dict(), or with grid() for observations",
  ),
  SPACES_DIFFER: error("Give every copy the same spaces, whatever its index, and for evaluation too"),
  SHARED_STATE: error("Make a new object at each call of the factory, and keep what changes inside it"),
  INVALID_RESULT: error(
    "Return { observation } from reset, and { observation, reward, terminated, truncated } from step",
  ),
  MISSPELT_KEY: error("Rename the key, since whorl would not read it"),
  WRONG_SHAPE: error("Give flat arrays of the length that the space says, or change the space"),
  WRONG_TYPE: error("Give numbers for observations and rewards, and booleans for terminated and truncated"),
  NON_FINITE: error("Look for a division by zero, the root or logarithm of a negative number, or an overflow"),
  OUT_OF_BOUNDS: error("Keep the observation within its space, or widen the space"),
  INVALID_MASK: error("Give true or false for each choice of a discrete action, and allow one in each dimension"),
  NOT_REPRODUCIBLE: error("Draw all randomness from the seed given to reset, and none from Math.random or the clock"),
  INVALID_STATE: error("Return plain data, typed arrays, Maps, Sets or bigints from saveState"),
  STATE_NOT_RESTORED: error("Save and load all that changes, with the state of the random numbers"),
  SEED_IGNORED: warning("Use the seed in reset, unless every episode is meant to be the same"),
  INCOMPLETE_RESET: warning("Set every variable in reset, unless episodes are meant to depend on earlier ones"),
  NEVER_ENDS: warning("Return truncated: true at a time limit. If episodes are only long, check more steps"),
  CONSTANT_OBSERVATION: warning("Show the policy the state that it should act on"),
  LARGE_OBSERVATION: warning("Subtract the part that never changes, such as the start time from a timestamp"),
  FLAT_IMAGE: warning(
    "If it is a board or an image, make it with grid(), so that the networks see what lies side by side",
  ),
  NO_REWARD: warning("Reward progress too, since a new policy acts at random and learns only from what it reaches"),
  LARGE_REWARD: warning("Subtract the part that every step earns, or scale the rest up"),
  ACTION_SCALE: warning("Let the action be the distance from the lower bound, and add that in step"),
  INVALID_INFO: warning("Make info an object. Only its finite numbers are logged"),
  NOT_FOR_WORKERS: warning('Leave vectorize at "thread", or do without what only the main thread has'),
};

/** What a finding is about, for programs to act on. A code never changes its meaning. */
export type FindingCode = keyof typeof kinds;

/** One thing that is wrong with an environment, or doubtful. */
export interface Finding {
  /** An error breaks the contract of an environment. A warning is of something that may be meant. */
  readonly severity: "error" | "warning";
  /** What it is about, for programs to act on. */
  readonly code: FindingCode;
  /** Where it was first seen, with the value. */
  readonly message: string;
  /** What to do about it. */
  readonly remedy: string;
  /** Where the environment's code threw, hung or exited. Absent otherwise. */
  readonly stack?: string;
}

export function finding(code: FindingCode, message: string, cause?: unknown): Finding {
  const { severity, remedy } = kinds[code];
  const frames = framesOf(cause instanceof Error ? cause.stack : undefined, 0);
  return { severity, code, message, remedy, ...(frames.length > 0 && { stack: frames.join("\n") }) };
}

/** Passes on each fault once, however often it comes. */
export class Findings {
  readonly #seen = new Set<string>();
  readonly #report: (found: Finding) => void;

  constructor(report: (found: Finding) => void) {
    this.#report = report;
  }

  /** `subject` tells faults with the same code apart. */
  add(code: FindingCode, subject: string, message: string, cause?: unknown): void {
    const key = `${code} ${subject}`;
    if (this.#seen.has(key)) return;
    this.#seen.add(key);
    this.#report(finding(code, message, cause));
  }

  /** Gives what a check returns, or makes a finding of what it throws. */
  attempt<T>(code: FindingCode, subject: string, where: string, check: () => T): T | undefined {
    try {
      return check();
    } catch (problem) {
      this.add(code, subject, `${where}: ${messageOf(problem)}`);
      return undefined;
    }
  }
}
