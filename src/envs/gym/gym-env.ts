import { availableParallelism } from "node:os";
import { throwIfAborted } from "../../core/abort.js";
import { limits } from "../../core/addon/limits.js";
import {
  abortSignal,
  checkOptions,
  filePath,
  integer,
  oneOf,
  optional,
  satisfying,
  withDefault,
} from "../../core/checks.js";
import { WhorlError } from "../../core/errors.js";
import type { BatchedEnvFactory } from "../env.js";
import { checkParams } from "../params.js";
import type { Space } from "../spaces.js";

const imageRules = ["auto", "channelsFirst", "channelsLast", "flat"] as const;

export interface GymOptions {
  /** Keyword arguments of `gymnasium.make`, as JSON can hold them. Default: none. */
  kwargs?: Record<string, unknown>;
  /**
   * Which observations become grids. "auto" goes by each Box's type and shape. "channelsFirst" and "channelsLast" take
   * every Box of two or three dimensions for an image in that layout, and "flat" takes none. Default "auto".
   */
  images?: (typeof imageRules)[number];
  /** The Python to run. Default: `WHORL_PYTHON`, or else `python3` (`python` on Windows). */
  python?: string;
  /** The processes that the copies are shared among, at most one for each. Default: the cores available. */
  processes?: number;
  /** Stops the wait for Python to start. Default: none. */
  signal?: AbortSignal;
}

const gymId = satisfying<string>(
  'a Gymnasium id, such as "LunarLander-v3"',
  (value) => typeof value === "string" && /^([\w.]{1,200}:)?[\w./-]{1,200}$/.test(value),
);

/** An `env` that runs an installed Gymnasium environment, such as "LunarLander-v3", in Python processes. */
export async function gymEnv<O extends Space = Space, A extends Space = Space>(
  id: string,
  options: GymOptions = {},
): Promise<BatchedEnvFactory<O, A>> {
  const { kwargs, images, python, processes, signal } = checkOptions(options, {
    kwargs: withDefault({}, checkParams),
    images: withDefault("auto", oneOf(imageRules)),
    python: withDefault(process.env.WHORL_PYTHON || (process.platform === "win32" ? "python" : "python3"), filePath),
    processes: withDefault(Math.min(availableParallelism(), limits.threads), integer(1, limits.threads)),
    signal: optional(abortSignal),
  });
  gymId(id, "id");
  // Only now, so that `import "whorl"` stays light.
  const [{ PythonPool }, { GymBatch }] = await Promise.all([import("./python.js"), import("./batch.js")]);
  const pool = new PythonPool(python, { id, kwargs, images });
  throwIfAborted(signal);
  const spaces = await pool.inspect(signal).catch((cause) => {
    if (!(cause instanceof WhorlError) || cause.code === "ABORTED") throw cause;
    throw new WhorlError(cause.code, `Could not open gym:${id}: ${cause.message}`, { cause });
  });
  return {
    batched: (context) => new GymBatch(pool, spaces, processes, context),
  } as BatchedEnvFactory as BatchedEnvFactory<O, A>;
}

/** The options that `whorl train gym:ID` starts from. */
export const tunedOptions = new Map<string, object>([
  [
    "LunarLander-v3",
    {
      totalSteps: 1_000_000,
      hidden: [64, 64],
      numEnvs: 32,
      rolloutSteps: 256,
      minibatchSize: 256,
      epochs: 10,
      learningRate: { from: 1e-3, to: 0 },
      gamma: 0.999,
      gaeLambda: 0.98,
      entropyCoef: 0.01,
    },
  ],
]);
