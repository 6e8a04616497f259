// Compares two JSON values field by field.
import { isObject } from "../../../core/checks.js";
import { sum } from "../../../core/statistics.js";

export interface Leniency {
  ignore: readonly string[];
  ignoreCase: boolean;
  ignoreOrder: boolean;
}

/** An object is a Map in the order of its keys, and has no nulls. */
type Plain = string | number | boolean | null | Plain[] | Map<string, Plain>;

const fieldPath = (path: string, key: string) => (path === "" ? key : `${path}.${key}`);

/** Without what does not count. A null is a missing field, since Parquet and CSV files cannot tell the two apart. */
function plain(value: unknown, path: string, leniency: Leniency): Plain {
  if (Array.isArray(value)) return value.map((entry) => plain(entry, path, leniency));
  if (isObject(value)) {
    const keys = Object.keys(value).filter(
      (key) => value[key] !== null && !leniency.ignore.includes(fieldPath(path, key)),
    );
    return new Map(keys.sort().map((key) => [key, plain(value[key], fieldPath(path, key), leniency)]));
  }
  if (typeof value !== "string") return value as Plain;
  const text = value.trim().normalize();
  return leniency.ignoreCase ? text.toLowerCase() : text;
}

/** The same for values that are equal in any order. */
function unorderedKey(value: Plain): string {
  if (Array.isArray(value)) return `[${value.map(unorderedKey).sort()}]`;
  if (value instanceof Map) return `{${[...value].map(([key, field]) => JSON.stringify(key) + unorderedKey(field))}}`;
  return JSON.stringify(value);
}

type Pair = [Plain | undefined, Plain | undefined];

const inOrder = (given: Plain[], wanted: Plain[]) =>
  Array.from({ length: Math.max(given.length, wanted.length) }, (_, index): Pair => [given[index], wanted[index]]);

/** Equal entries are paired first, and the rest as they come. */
function inAnyOrder(given: Plain[], wanted: Plain[]): Pair[] {
  const unpaired = new Map<string, number[]>();
  for (const [index, key] of wanted.map(unorderedKey).entries()) {
    if (!unpaired.get(key)?.push(index)) unpaired.set(key, [index]);
  }
  const twins = given.map((entry) => unpaired.get(unorderedKey(entry))?.pop());
  const taken = new Set(twins);
  const equal = twins.flatMap((twin, index): Pair[] => (twin === undefined ? [] : [[given[index], wanted[twin]]]));
  const rest = inOrder(
    given.filter((_, index) => twins[index] === undefined),
    wanted.filter((_, index) => !taken.has(index)),
  );
  return equal.concat(rest);
}

/** Undefined unless both are arrays, or both are objects. */
function pairsOf(given: Pair[0], wanted: Pair[1], ignoreOrder: boolean): Pair[] | undefined {
  if (Array.isArray(given) && Array.isArray(wanted)) return (ignoreOrder ? inAnyOrder : inOrder)(given, wanted);
  if (!(given instanceof Map && wanted instanceof Map)) return undefined;
  return Array.from(new Set([...given.keys(), ...wanted.keys()]), (key) => [given.get(key), wanted.get(key)]);
}

function countFields(value: Pair[0]): number {
  if (value === undefined) return 0;
  return typeof value === "object" && value !== null ? Math.max(1, sum([...value.values()].map(countFields))) : 1;
}

/**
 * The share of right fields among those that either value has, at any depth. So a guess costs as much as an omission,
 * and what both leave empty earns nothing.
 */
export function shareOfFields(reply: object, reference: object, leniency: Leniency): number {
  let [right, all] = [0, 0];
  function compare([given, wanted]: Pair): void {
    const pairs = pairsOf(given, wanted, leniency.ignoreOrder);
    if (pairs) {
      pairs.forEach(compare);
      return;
    }
    right += Number(given === wanted);
    all += Math.max(countFields(given), countFields(wanted));
  }
  compare([plain(reply, "", leniency), plain(reference, "", leniency)]);
  return all === 0 ? 1 : right / all;
}
