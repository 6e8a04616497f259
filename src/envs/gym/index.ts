import type { Space } from "../spaces.js";
import type { BatchedEnvFactory } from "../types.js";

export interface GymOptions {
  /** Keyword arguments of `gymnasium.make`, as JSON can hold them. Default: none. */
  kwargs?: Record<string, unknown>;
  /** The Python to run. Default: `WHORL_PYTHON`, or else `python3` (`python` on Windows). */
  python?: string;
  /** The processes that the copies are shared among, at most one for each. Default: the cores available. */
  processes?: number;
  /** Stops the wait for Python to start. Default: none. */
  signal?: AbortSignal;
}

/** An `env` that runs an installed Gymnasium environment, such as "LunarLander-v3", in Python processes. */
export async function gymEnv<O extends Space = Space, A extends Space = Space>(
  id: string,
  options: GymOptions = {},
): Promise<BatchedEnvFactory<O, A>> {
  // Only now, so that `import "whorl"` stays light.
  const { connect } = await import("./open.js");
  return (await connect(id, options)) as BatchedEnvFactory<O, A>;
}
