// A name with dots, such as `lora.rank`, changes one field of an option. It stays a name, in a job's spec too, until the
// preset, module or checkpoint that has the other fields is at hand.
import { isObject } from "./checks.js";

type Options = Record<string, unknown>;

const deepest = 16;
const pathOf = (name: string) => name.split(".", deepest);
const isFieldOf = (name: string, whole: string) => name.startsWith(`${whole}.`);

function withField(options: unknown, path: readonly string[], value: unknown): unknown {
  const [name, ...rest] = path;
  if (name === undefined) return value;
  const fields = isObject(options) ? options : {};
  return { ...fields, [name]: withField(fields[name], rest, value) };
}

/** `recurrent: "gru"` is short for an object, and keeps its meaning when another field joins it. */
const inFull = (name: string, value: unknown) =>
  name === "recurrent" && typeof value === "string" ? { cell: value } : value;

/** A copy of `options` with each setting made in turn. A field goes into its option only if that was given whole. */
export function withSettings(options: object | undefined, settings: readonly (readonly [string, unknown])[]): Options {
  const made = new Map<string, unknown>(Object.entries(options ?? {}));
  for (const [name, value] of settings) {
    for (const [other, given] of made) {
      // True only switches an option on, and so does any field of it.
      if (isFieldOf(other, name) || (isFieldOf(name, other) && given === true)) made.delete(other);
    }
    const whole = made.has(name) ? undefined : [...made.keys()].find((other) => isFieldOf(name, other));
    if (whole === undefined) made.set(name, value);
    else made.set(whole, withField(inFull(whole, made.get(whole)), pathOf(name.slice(whole.length + 1)), value));
  }
  return Object.fromEntries(made);
}

/** `requested` without dots: an option of which it names only fields has its other fields from `base`. */
export function wholeOptions(requested: object | undefined, base: object = {}): Options {
  const settings = Object.entries(requested ?? {}).map(([name, value]) => ({ path: pathOf(name), value }));
  const options = new Map<string, unknown>();
  // A field wins over its whole in any order, since a spec's keys may be reordered on their way.
  for (const { path, value } of settings.sort((a, b) => a.path.length - b.path.length)) {
    const [name = "", ...fields] = path;
    options.set(name, withField(inFull(name, options.get(name) ?? (base as Options)[name]), fields, value));
  }
  return Object.fromEntries(options);
}
