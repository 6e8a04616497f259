import { isObject, isThenable, oneOf, optional, refuseMisspelt } from "../../checks.js";
import { refuse } from "../../errors.js";
import { Codec } from "../codec.js";
import { checkSpace, discrete, type Space } from "../spaces.js";
import { checkMethods } from "../vector.js";
import type { Findings } from "./findings.js";
import type { Layout } from "./frames.js";

const where = "The factory's result";

/** Checks what a factory returned. Undefined if it is not even an object. */
export function readMembers(env: unknown, rows: number, findings: Findings): Layout | undefined {
  const member = <T>(name: string, check: () => T) => findings.attempt("INVALID_MEMBER", name, where, check);
  if (!isObject(env) || isThenable(env)) {
    if (isThenable(env)) env.then(undefined, () => {});
    return member("", () => void checkMethods(env));
  }
  const saves = env.saveState !== undefined || env.loadState !== undefined;
  const optionalMethods = [...(saves ? ["saveState", "loadState"] : []), ...(env.close === undefined ? [] : ["close"])];
  for (const name of ["reset", "step", ...optionalMethods]) {
    if (typeof env[name] !== "function")
      findings.add("INVALID_MEMBER", name, `${where}: ${refuse(name, "a function", env[name]).message}`);
  }
  for (const name of ["autoreset", "saveState", "loadState"])
    findings.attempt("MISSPELT_KEY", name, where, () => refuseMisspelt(env, [name]));
  const autoreset = member("autoreset", () => optional(oneOf(["same-step", "next-step"]))(env.autoreset, "autoreset"));

  const space = <T>(name: string, use: (valid: Space) => T) =>
    findings.attempt("INVALID_SPACE", name, where, () => use(checkSpace(env[name], name)));
  const observationSpace = space("observationSpace", (valid) => valid);
  const codec = space("actionSpace", (actionSpace) => new Codec({ observationSpace: discrete(1), actionSpace }));
  if (codec) noteActionScale(codec.actionSpace, findings);
  return { observationSpace, codec, rows, resetsTakeAStep: autoreset === "next-step" };
}

/** A new policy's actions are near 0 with a deviation of 1, and should neither miss most of the range nor leave it. */
function noteActionScale(space: Space, findings: Findings): void {
  if (space.kind !== "box") return;
  for (const [index, low] of space.low.entries()) {
    const high = space.high[index] as number;
    const width = high - low;
    if (low < 1 && high > -1 && width >= 0.2 && (width <= 20 || width === Number.POSITIVE_INFINITY)) continue;
    findings.add("ACTION_SCALE", "", `Action ${index} lies from ${low} to ${high}, but a new policy's are about 0 ± 1`);
  }
}
