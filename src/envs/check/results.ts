// Reads the result of a reset or a step as training would, but goes on past each fault. What cannot be read becomes NaN.
import { isObject } from "../../core/checks.js";
import { describe, refuse, WhorlError } from "../../core/errors.js";
import { type Codec, flag, flatArray, isFloat32, notFloat32 } from "../codec.js";
import { choicesOf, dimensionsOf, type FlatSpace, partsOf, type Space } from "../spaces.js";
import { refuseOtherName } from "../validation.js";
import type { FindingCode, Findings } from "./findings.js";

export class ResultReader {
  readonly #findings: Findings;
  readonly #method: string;
  readonly #where: string;

  constructor(findings: Findings, method: string, where: string) {
    this.#findings = findings;
    this.#method = method;
    this.#where = where;
  }

  /** `optionalKeys` are those whose absence nothing else would reveal. */
  result(
    value: unknown,
    optionalKeys: readonly string[],
    codec?: Codec,
    rows?: number,
  ): Record<string, unknown> | undefined {
    if (!isObject(value)) return this.#fault("INVALID_RESULT", "", refuse("the result", "an object", value));
    for (const key of optionalKeys) this.#attempt("MISSPELT_KEY", key, () => refuseOtherName(value, key, codec, rows));
    if (value.info !== undefined && !isObject(value.info))
      this.#fault("INVALID_INFO", "", refuse("info", "an object", value.info));
    return value;
  }

  array(value: unknown, length: number, name: string): ArrayLike<unknown> | undefined {
    return this.#attempt("WRONG_SHAPE", name, () => flatArray(value, length, name));
  }

  number(value: unknown, name: string, index?: number): number {
    if (isFloat32(value)) return value;
    const problem = notFloat32(value, index === undefined ? name : `${name}[${index}]`);
    this.#fault(typeof value === "number" ? "NON_FINITE" : "WRONG_TYPE", name, problem);
    return Number.NaN;
  }

  flag(value: unknown, name: string): boolean {
    return this.#attempt("WRONG_TYPE", name, () => flag(value, name)) === 1;
  }

  /** One copy's observation, as a flat row. */
  observation(space: Space, value: unknown, name: string): number[] {
    const unreadable = () => new Array<number>(dimensionsOf(space)).fill(Number.NaN);
    if (space.kind === "discrete") return this.#part(space, [value], 0, name, false);
    if (space.kind !== "dict") {
      const values = this.array(value, dimensionsOf(space), name);
      return values ? this.#part(space, values, 0, name, true) : unreadable();
    }
    const keys = Object.keys(space.spaces).join(", ");
    if (!isObject(value)) {
      this.#fault("WRONG_SHAPE", name, refuse(name, `an object with the keys ${keys}`, value));
      return unreadable();
    }
    const extra = Object.keys(value).find((key) => !Object.hasOwn(space.spaces, key));
    if (extra !== undefined) {
      const message = `${name} must have only the keys ${keys}; got ${describe(extra)}`;
      this.#fault("WRONG_SHAPE", name, new WhorlError("INVALID_ENV", message));
    }
    return Object.entries(space.spaces).flatMap(([key, part]) => this.observation(part, value[key], `${name}.${key}`));
  }

  /** The flat row of a batch that begins at `values[first]`. */
  row(space: Space, values: ArrayLike<unknown>, first: number, name: string): number[] {
    let next = first;
    return partsOf(space).flatMap((part) => {
      const numbers = this.#part(part.space, values, next, name, true);
      next += numbers.length;
      return numbers;
    });
  }

  /** The masks of `rows` copies; those that `matters` leaves out, and those that are wrong, allow everything. */
  masks(
    codec: Codec,
    value: unknown,
    rows: number,
    name: "actionMask" | "actionMasks",
    matters: (row: number) => boolean,
  ) {
    if (value === undefined) return undefined;
    const width = codec.maskWidth;
    const masks = new Uint8Array(rows * width).fill(1);
    for (let row = 0; row < rows; row++) {
      if (!matters(row)) continue;
      const valid = this.#attempt("INVALID_MASK", name, () => {
        if (name === "actionMask") codec.encodeMask(value, masks, row);
        else codec.encodeMaskRow(value, rows, masks, row);
        return true;
      });
      if (!valid) masks.fill(1, row * width, (row + 1) * width);
    }
    return masks;
  }

  #part(space: FlatSpace, values: ArrayLike<unknown>, first: number, name: string, indexed: boolean): number[] {
    const counts = choicesOf(space);
    const isChoice = counts.length > 0;
    const bound = (side: "low" | "high", dimension: number) => {
      if (space.kind === "grid") return space[side];
      if (space.kind === "box") return space[side][dimension] as number;
      return side === "low" ? 0 : (counts[dimension] as number) - 1;
    };
    const numbers = new Array<number>(dimensionsOf(space));
    let strayed = false;
    for (let dimension = 0; dimension < numbers.length; dimension++) {
      const index = indexed ? first + dimension : undefined;
      const value = this.number(values[first + dimension], name, index);
      numbers[dimension] = value;
      const low = bound("low", dimension);
      const high = bound("high", dimension);
      // As float32, in which a value at a bound such as 0.6 may have been stored.
      const within = Math.fround(value) >= Math.fround(low) && Math.fround(value) <= Math.fround(high);
      if (strayed || Number.isNaN(value) || (within && (!isChoice || Number.isInteger(value)))) continue;
      strayed = true;
      const expected = `${isChoice ? "an integer " : ""}from ${low} to ${high}`;
      this.#fault("OUT_OF_BOUNDS", name, refuse(indexed ? `${name}[${index}]` : name, expected, value));
    }
    return numbers;
  }

  #attempt<T>(code: FindingCode, name: string, check: () => T): T | undefined {
    return this.#findings.attempt(code, `${this.#method} ${name}`, this.#where, check);
  }

  #fault(code: FindingCode, name: string, problem: Error): undefined {
    this.#findings.add(code, `${this.#method} ${name}`, `${this.#where}: ${problem.message}`);
  }
}

/** What came of one reset or step, for each copy in turn. A reset has no rewards. */
export interface TimeStep {
  observations: number[];
  rewards: number[];
  ended: boolean[];
  masks?: Uint8Array;
}

/** As much of an environment's spaces as is valid. */
export interface Layout {
  observationSpace: Space | undefined;
  /** Only its actions and masks count. */
  codec: Codec | undefined;
  rows: number;
  resetsTakeAStep: boolean;
}

type TimeStepReader = (read: ResultReader, layout: Layout, value: unknown, previous?: TimeStep) => TimeStep | undefined;

/** `previous` is given for a step, and not for a reset. */
export const readSingle: TimeStepReader = (read, { observationSpace, codec }, value, previous) => {
  const result = read.result(value, ["truncated", "actionMask", "info"], codec);
  if (!result) return undefined;
  const observations = observationSpace ? read.observation(observationSpace, result.observation, "observation") : [];
  const rewards = previous ? [read.number(result.reward, "reward")] : [];
  const flags = previous
    ? [read.flag(result.terminated, "terminated"), read.flag(result.truncated ?? false, "truncated")]
    : [];
  // The older name is a fault, and is followed so that it is not reported a second time as an endless episode.
  const ended = flags.includes(true) || (result.terminated === undefined && result.done === true);
  const masks = codec && read.masks(codec, result.actionMask, 1, "actionMask", () => !ended);
  return { observations, rewards, ended: [ended], masks };
};

export const readBatch: TimeStepReader = (
  read,
  { observationSpace, codec, rows, resetsTakeAStep },
  value,
  previous,
) => {
  const result = read.result(value, ["truncated", "actionMasks", "info"], codec, rows);
  if (!result) return undefined;
  const copies = Array.from({ length: rows }, (_, row) => row);
  const observe = (name: string, wanted: number[]) => {
    if (!observationSpace || wanted.length === 0) return [];
    const width = dimensionsOf(observationSpace);
    const values = read.array(result[name], rows * width, name);
    return values ? wanted.flatMap((row) => read.row(observationSpace, values, row * width, name)) : [];
  };
  const timeStep: TimeStep = {
    observations: observe("observations", copies),
    rewards: [],
    ended: copies.map(() => false),
  };

  if (previous) {
    // A step that only resets reports nothing, whatever its arrays hold.
    const idle = (row: number) => resetsTakeAStep && previous.ended[row];
    const flagsOf = (name: string, values = read.array(result[name], rows, name)) =>
      copies.map((row) => values !== undefined && !idle(row) && read.flag(values[row], `Each entry of ${name}`));
    const rewards = read.array(result.rewards, rows, "rewards");
    const terminated = flagsOf("terminated");
    const truncated = result.truncated ? flagsOf("truncated") : [];
    timeStep.rewards = copies.map((row) =>
      !rewards ? Number.NaN : idle(row) ? 0 : read.number(rewards[row], "rewards", row),
    );
    timeStep.ended = copies.map((row) => terminated[row] === true || truncated[row] === true);
    const cutShort = copies.filter((row) => truncated[row] && !terminated[row]);
    if (!resetsTakeAStep) observe("finalObservations", cutShort);
  }
  const acts = (row: number) => !(resetsTakeAStep && timeStep.ended[row]);
  return { ...timeStep, masks: codec && read.masks(codec, result.actionMasks, rows, "actionMasks", acts) };
};

/** The first difference between two plays, in words. */
export function differenceOf(first: readonly (TimeStep | undefined)[], second: readonly (TimeStep | undefined)[]) {
  for (const [call, timeStep] of first.entries()) {
    const other = second[call];
    if (!timeStep || !other) return undefined;
    const fields = { observations: "observation", rewards: "reward", ended: "ending", masks: "mask" } as const;
    for (const [field, noun] of Object.entries(fields) as [keyof TimeStep, string][]) {
      const [values = [], others = []] = [timeStep[field], other[field]];
      const index = Array.from<unknown>(values).findIndex((value, at) => !Object.is(value, others[at]));
      if (index < 0) continue;
      const name = values.length > 1 ? `${noun}[${index}]` : `the ${noun}`;
      return `in result ${call + 1}, ${name} was ${values[index]} and then ${others[index]}`;
    }
  }
  return undefined;
}
