// Checks of what a user's environment returns, and the errors that name the call at fault.

import { isObject, isThenable, object, refuseMisspelt } from "../core/checks.js";
import { describe, messageOf, refuse, WhorlError } from "../core/errors.js";
import type { Codec } from "./codec.js";
import { checkSpace, requireSameSpaces, type Spaces } from "./spaces.js";

/** The user's code threw. */
export function envFailure(call: string, cause: unknown): WhorlError {
  return new WhorlError("ENV_FAILED", `${call} threw: ${messageOf(cause)}`, { cause });
}

/** The user's code returned something that a check refused. */
export function badResult(call: string, problem: unknown): WhorlError {
  if (!(problem instanceof WhorlError)) return envFailure(call, problem);
  return new WhorlError(
    problem.code === "NON_FINITE" ? "NON_FINITE" : "INVALID_ENV",
    `In the result of ${call}: ${problem.message}`,
  );
}

const maskName = /^((actions?_?)?masks?|(legal|valid|allowed|available|possible)_?(actions|moves))$/i;
/** These may as well mean something else, unless they have a mask's length. */
const vagueMaskName = /mask|^(legal|valid|allowed|available|possible)$/i;
const truncationName = /trunc(at(ed?|ion))?s?$|^(timed?_?outs?|time_?limit|time_?up)$/i;

const isList = (value: unknown): value is ArrayLike<unknown> =>
  Array.isArray(value) || (ArrayBuffer.isView(value) && "length" in value);

/**
 * Refuses a result that holds its optional `name` under a key that would go unread, as other libraries' names would.
 * It is the result of `rows` copies, whose masks `codec` describes.
 */
export function refuseOtherName(result: Record<string, unknown>, name: string, codec?: Codec, rows = 1): void {
  const maskLength = rows * (codec?.maskWidth ?? 0);
  /** Of a value that may be a mask; undefined for any other. */
  const lengthOf = (value: unknown) => {
    const space = codec?.actionSpace;
    if (isList(value)) return value.length;
    if (space?.kind !== "dict" || !isObject(value)) return undefined;
    return Object.keys(value).some((key) => Object.hasOwn(space.spaces, key)) ? maskLength : undefined;
  };
  refuseMisspelt(result, [name]);
  const isTruncation = name === "truncated";
  if (name in result || name === "info" || (!isTruncation && maskLength === 0)) return;
  for (const [key, value] of Object.entries(result)) {
    const isMeant = isTruncation
      ? (typeof value === "boolean" || isList(value)) && truncationName.test(key)
      : lengthOf(value) !== undefined &&
        (maskName.test(key) || (lengthOf(value) === maskLength && vagueMaskName.test(key)));
    if (isMeant) throw new WhorlError("UNKNOWN_OPTION", `Unknown key ${describe(key)}. Did you mean "${name}"?`);
  }
  if (isTruncation || !isObject(result.info)) return;
  for (const [key, value] of Object.entries(result.info)) {
    const length = lengthOf(value);
    if (length !== undefined && (/^actions?_?masks?$/i.test(key) || (length === maskLength && /^masks?$/i.test(key))))
      throw new WhorlError("UNKNOWN_OPTION", `info.${key} is not read as a mask. Return it beside info, as "${name}"`);
  }
}

/** What a factory must return, for numbers or for text. `optional` names the other keys that it may have. */
export function checkMethods(env: unknown, optional: readonly string[] = []): Record<string, unknown> {
  if (isThenable(env)) throw refuse("the environment", "ready at once (await its set-up first, or in reset)", env);
  const members = object(env, "the environment");
  refuseMisspelt(members, [...optional, "saveState", "loadState"]);
  const saves = members.saveState !== undefined || members.loadState !== undefined;
  for (const method of ["reset", "step", ...(saves ? ["saveState", "loadState"] : [])]) {
    if (typeof members[method] !== "function") throw refuse(method, "a function", members[method]);
  }
  return members;
}

/** Checks what a factory returned, and gives its spaces. */
export function inspectEnv(env: unknown, name: string): Spaces {
  try {
    const member = checkMethods(env, ["autoreset"]);
    return {
      observationSpace: checkSpace(member.observationSpace, "observationSpace"),
      actionSpace: checkSpace(member.actionSpace, "actionSpace"),
    };
  } catch (problem) {
    throw badResult(`the factory of ${name}`, problem);
  }
}

/** Copies share one network and one rule for clipping actions. */
export function requireIdenticalSpaces(found: Spaces, wanted: Spaces, foundIn: string, wantedBy: string): void {
  requireSameSpaces(found, wanted, foundIn, wantedBy);
  if (JSON.stringify(found.actionSpace) === JSON.stringify(wanted.actionSpace)) return;
  throw new WhorlError("INVALID_ENV", `The actionSpace of ${foundIn} must have the shape and bounds of ${wantedBy}'s`);
}

/** Calls a user's factory, and sees that it returns none of the objects `made` before. */
export function makeDistinct<T extends object>(
  factory: () => T,
  made: WeakSet<object>,
  name = "The environment's factory",
): T {
  let member: T;
  try {
    member = factory();
  } catch (cause) {
    throw envFailure(name, cause);
  }
  if (made.has(member)) {
    throw new WhorlError(
      "INVALID_ENV",
      "env must make a new environment at each call; it returned the same object twice",
    );
  }
  if (isObject(member)) made.add(member);
  return member;
}
