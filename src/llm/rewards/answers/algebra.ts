// Whether two expressions are equal, by nerdamer. It works each out at several points: exactly where the arithmetic is
// rational, and otherwise to 12 digits. Simplifying their difference would miss identities, and can take without end.

import { requireFromPackage } from "../../../core/installation.js";
import { timedOut, withinTime } from "../../../core/time-limit.js";
import { type Formula, toFormula } from "./formula.js";
import { isClose, magnitude, parseRational, type Rational } from "./rational.js";

interface Expression {
  expand(): Expression;
  evaluate(): Expression;
  toString(): string;
}

interface Nerdamer {
  (text: string, values?: Record<string, string>, options?: "numer"): Expression;
  flush(): void;
}

const packageName = "nerdamer-prime";
/** A formula's size is bounded before it gets here, so this is only for what that bound did not foresee. */
const timeLimitMs = 1000;

let loaded: Nerdamer | undefined;

function withinTimeLimit<T>(work: (nerdamer: Nerdamer) => T): T | undefined {
  loaded ??= requireFromPackage(packageName) as Nerdamer;
  const nerdamer = loaded;
  try {
    const result = withinTime(timeLimitMs, () => work(nerdamer));
    if (result !== timedOut) return result;
    // It was stopped with its settings half changed.
    delete requireFromPackage.cache[requireFromPackage.resolve(packageName)];
    loaded = undefined;
    return undefined;
  } finally {
    nerdamer.flush();
  }
}

interface Sample {
  real: Rational;
  imaginary: Rational;
  exact: boolean;
}

const zero: Rational = { numerator: 0n, denominator: 1n };
const roundingError = 1e-12;

/** Variables near 1.5, under 1, near -10 and 10, and whole. Each gets its own value from its name. */
const points: ((spread: number, isOdd: boolean) => string)[] = [
  (spread) => `${2 * spread + 129}/128`,
  (spread) => `${2 * spread + 9}/128`,
  (spread, isOdd) => `${isOdd ? "-" : ""}${2 * spread + 15}/128`,
  (spread, isOdd) => `${isOdd ? "-" : ""}${2 * spread + 261}/32`,
  (spread, isOdd) => `${isOdd ? "" : "-"}${2 * spread + 283}/32`,
  (spread) => `${3 + (spread % 9)}`,
];

function valuesAt(point: number, variables: readonly string[]): Record<string, string> {
  const entries = variables.map((name) => {
    const codes = Array.from(name, (character) => character.charCodeAt(0));
    const hash = codes.reduce((total, code) => (total * total + 31 * code + point) % 8191, point);
    const isOdd = codes.reduce((total, code) => total + code) % 2 === 1;
    return [name, points[point]?.(hash % 53, isOdd)];
  });
  return Object.fromEntries(entries);
}

function sampleAt(nerdamer: Nerdamer, formula: Formula, point: number): Sample | undefined {
  try {
    const given = nerdamer(formula.text, valuesAt(point, formula.variables), formula.isComplex ? "numer" : undefined);
    const exact = formula.isArithmetic && !formula.isComplex ? parseRational(given.toString()) : undefined;
    if (exact) return { real: exact, imaginary: zero, exact: true };
    const number = given.evaluate().expand().evaluate().toString();
    // It takes whatever it could not work out for a real number.
    if (/\^|\)\*\(|[a-hj-z]/.test(number)) return undefined;
    const [real, imaginary] = ["realpart", "imagpart"].map((part) =>
      parseRational(`${nerdamer(`${part}(${number})`)}`),
    );
    return real && imaginary && { real, imaginary, exact: false };
  } catch {
    // Such as a division by zero: it has no value here.
    return undefined;
  }
}

type Samples = (Sample | undefined)[];

/** A group's completions share a reference, and often an answer. */
const cache = new Map<string, Samples>();
const mostCached = 1000;

function samplesOf(plain: string): Samples {
  const known = cache.get(plain);
  if (known) return known;
  const formula = toFormula(plain);
  if (!formula) return [];
  const samples = withinTimeLimit((nerdamer) => {
    const first = sampleAt(nerdamer, formula, 0);
    return points.map((_, point) =>
      point === 0 || formula.variables.length === 0 ? first : sampleAt(nerdamer, formula, point),
    );
  });
  if (cache.size >= mostCached) cache.clear();
  cache.set(plain, samples ?? []);
  return samples ?? [];
}

function agree(given: Sample, expected: Sample, tolerance: number): boolean {
  if (given.exact && expected.exact) return isClose(given.real, expected.real, tolerance);
  const { real, imaginary } = expected;
  const isMostlyReal =
    magnitude(real.numerator) * imaginary.denominator >= magnitude(imaginary.numerator) * real.denominator;
  const larger = isMostlyReal ? real : imaginary;
  const scale = larger.numerator === 0n ? { numerator: 1n, denominator: 1n } : larger;
  const share = larger.numerator === 0n ? roundingError : Math.max(tolerance, roundingError);
  return isClose(given.real, real, share, scale) && isClose(given.imaginary, imaginary, share, scale);
}

/** Both are in plain notation. `tolerance` is a share of the expected value. */
export function sameExpression(given: string, expected: string, tolerance: number): boolean {
  if (!toFormula(given) || !toFormula(expected)) return false;
  const wanted = samplesOf(expected);
  const pairs = samplesOf(given).flatMap((sample, point) =>
    sample && wanted[point] ? [[sample, wanted[point]] as const] : [],
  );
  // As at school, ln(x²) is 2 ln x: points outside either's real domain do not count, unless there are no others.
  const real = pairs.filter((pair) => pair.every(({ imaginary }) => imaginary.numerator === 0n));
  // Long polynomials lose digits near their roots.
  const share = toFormula(expected)?.variables.length && !wanted[0]?.exact ? Math.max(tolerance, 1e-9) : tolerance;
  const compared = real.length > 0 ? real : pairs;
  return compared.length > 0 && compared.every(([one, other]) => agree(one, other, share));
}

/** Whether one is the other times a number that is not zero, as two forms of one equation are. */
export function areProportional(given: string, expected: string): boolean {
  if (!toFormula(given)?.variables.length || !toFormula(expected)) return false;
  const [first, ...others] = samplesOf(`(${given})/(${expected})`).filter((ratio) => ratio !== undefined);
  return (
    first !== undefined &&
    first.real.numerator !== 0n &&
    others.length > 1 &&
    others.every((ratio) => agree(ratio, first, 0))
  );
}
