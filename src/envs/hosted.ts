import { builtinEnv } from "./builtin-env.js";
import type { EnvSource, HostEnv } from "./source.js";

/** Any environment as one that JavaScript steps. */
export function hosted(source: EnvSource): HostEnv {
  return typeof source === "string" ? () => builtinEnv(source) : source;
}
