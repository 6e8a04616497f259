import leven from "leven";
import { describe, refuse, WhorlError } from "./errors.js";

/** Returns the value, typed, or throws an error that calls it `name`. */
export type Check<T> = (value: unknown, name: string) => T;

export type Checks<T> = { readonly [Key in keyof T]-?: Check<T[Key]> };

// The mark lets a bundle such as whorl/infer leave out the checks that it never uses.
/* @__NO_SIDE_EFFECTS__ */
export function satisfying<T>(expected: string, holds: (value: unknown) => boolean): Check<T> {
  return (value, name) => {
    if (!holds(value)) throw refuse(name, expected, value);
    return value as T;
  };
}

export function integer(low: number, high = Number.MAX_SAFE_INTEGER): Check<number> {
  const expected =
    high === Number.MAX_SAFE_INTEGER ? `an integer of at least ${low}` : `an integer from ${low} to ${high}`;
  return satisfying(expected, (value) => Number.isInteger(value) && isWithin(value, low, high));
}

/** Comes before a stored file's other checks, which would blame a later release's fields. */
export function refuseLaterVersion(version: unknown, newest: number, subject = "it"): void {
  if (typeof version !== "number" || version <= newest) return;
  const message = `${subject} is of version ${version}, and this whorl reads up to ${newest}. Upgrade whorl`;
  throw new WhorlError("INVALID_DATA", message);
}

export function number(low: number, high: number): Check<number> {
  return satisfying(`a number from ${low} to ${high}`, (value) => isWithin(value, low, high));
}

function isWithin(value: unknown, low: number, high: number): boolean {
  return typeof value === "number" && value >= low && value <= high;
}

export const text = satisfying<string>("a string", (value) => typeof value === "string");

/** A string that is not empty. Errors say that it must be `expected`. */
export const nonEmpty = (expected: string) =>
  satisfying<string>(expected, (value) => typeof value === "string" && value !== "");

export const finite = satisfying<number>("a finite number", Number.isFinite);
export const boolean = satisfying<boolean>("true or false", (value) => typeof value === "boolean");
export const filePath = satisfying<string>("a path", (value) => typeof value === "string" && /^[^\0]+$/.test(value));
/** For what is written on this machine only. A URL would otherwise make a folder named "s3:". */
export const localPath: Check<string> = (value, name) => {
  const scheme = /^[a-z][\w+.-]+:\/\//i.exec(filePath(value, name))?.[0];
  if (scheme) throw refuse(name, "a path on this machine", `${scheme}...`);
  return value as string;
};
export const abortSignal = satisfying<AbortSignal>("an AbortSignal", (value) => value instanceof AbortSignal);

export function callable<T>(): Check<T> {
  return satisfying("a function", (value) => typeof value === "function");
}

export function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value) && !ArrayBuffer.isView(value);
}

export function isThenable<T>(value: T | PromiseLike<T>): value is PromiseLike<T> {
  return typeof (value as Partial<PromiseLike<T>> | null | undefined)?.then === "function";
}

export const object = satisfying<Record<string, unknown>>("an object", isObject);

const simplify = (name: string) => name.slice(0, 64).toLowerCase().replace(/[-_]/g, "");

/** For objects that may hold anything else: refuses a key that is one slip away from an absent one of `names`. */
export function refuseMisspelt(value: Record<string, unknown>, names: readonly string[]): void {
  for (const name of names.filter((wanted) => !(wanted in value))) {
    const slip = Object.keys(value).find((key) => leven(simplify(key), simplify(name)) <= 1);
    if (slip !== undefined)
      throw new WhorlError("UNKNOWN_OPTION", `Unknown key ${describe(slip)}. Did you mean "${name}"?`);
  }
}

/** " Did you mean ...?" when one of `names` is close to `given`; otherwise "". */
export function suggestion(given: string, names: readonly string[]): string {
  const wanted = simplify(given);
  const distanceTo = (name: string) => {
    const candidate = simplify(name);
    const overlaps = wanted.length >= 4 && (candidate.includes(wanted) || wanted.includes(candidate));
    return leven(wanted, candidate) / Math.max(wanted.length, candidate.length) / (overlaps ? 2 : 1);
  };
  const [nearest] = names.toSorted((a, b) => distanceTo(a) - distanceTo(b));
  return nearest !== undefined && distanceTo(nearest) <= 0.6 ? ` Did you mean "${nearest}"?` : "";
}

export function oneOf<const T extends string>(names: readonly T[]): Check<T> {
  return (value, name) => {
    if (names.includes(value as T)) return value as T;
    const hint = typeof value === "string" ? suggestion(value, names) : "";
    throw new WhorlError(
      "INVALID_ARGUMENT",
      `${name} must be one of ${names.join(", ")}; got ${describe(value)}${hint && `.${hint}`}`,
    );
  };
}

export function listOf<T>(check: Check<T>, longest: number): Check<T[]> {
  return (value, name) => {
    if (!Array.isArray(value) || value.length > longest)
      throw refuse(name, `an array of at most ${longest} entries`, value);
    return Array.from(value, (entry, index) => check(entry, `${name}[${index}]`));
  };
}

/** An object with any keys, whose values all pass `check`. */
export function recordOf<T>(check: Check<T>): Check<Record<string, T>> {
  return (value, name) =>
    Object.fromEntries(
      Object.entries(object(value, name)).map(([key, entry]) => [key, check(entry, `${name}.${key}`)]),
    );
}

export function withDefault<T>(fallback: T, check: Check<T>): Check<T> {
  return (value, name) => (value === undefined ? fallback : check(value, name));
}

export function optional<T>(check: Check<T>): Check<T | undefined> {
  return withDefault<T | undefined>(undefined, check);
}

export function nullable<T>(check: Check<T>): Check<T | null> {
  return (value, name) => (value === null ? null : check(value, name));
}

/** Refuses anything but an object whose keys are all `known`. Cheap enough for a kernel's every call. */
export function refuseUnknown(options: unknown, known: readonly string[], name = "options"): void {
  for (const key of Object.keys(object(options, name))) {
    if (known.includes(key)) continue;
    const hint = suggestion(key, known) || ` The options are ${known.join(", ")}.`;
    throw new WhorlError(
      "UNKNOWN_OPTION",
      `Unknown option ${describe(key)}${name === "options" ? "" : ` in ${name}`}.${hint}`,
    );
  }
}

/** Checks each option and fills in the defaults. Errors call the keys `name.key`, if there is a name. */
export function checkOptions<T>(options: unknown, checks: Checks<T>, name?: string): T {
  refuseUnknown(options, Object.keys(checks), name);
  const given = options as Record<string, unknown>;
  const entries = Object.entries<Check<unknown>>(checks);
  return Object.fromEntries(
    entries.map(([key, check]) => [key, check(given[key], name ? `${name}.${key}` : key)]),
  ) as T;
}

/** The fields that were given: those that are not undefined. */
export function defined<Fields extends object>(fields: Fields): Partial<Fields> {
  return Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== undefined)) as Partial<Fields>;
}
