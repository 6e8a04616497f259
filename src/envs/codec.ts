// Between the values that users handle and the flat float32 rows that networks do. Errors here name
// only the field; the caller adds whose it was.
import { refuse, WhorlError } from "../errors.js";
import { choicesOf, dimensionsOf, type Space, type Spaces, widthOf } from "./spaces.js";

export function flatArray(value: unknown, length: number, name: string): ArrayLike<unknown> {
  if (typeof value !== "object" || (value as ArrayLike<unknown> | null)?.length !== length) {
    throw refuse(name, `a flat array of length ${length}`, value);
  }
  return value as ArrayLike<unknown>;
}

export function isFloat32(value: unknown): value is number {
  return typeof value === "number" && Number.isFinite(Math.fround(value));
}

export function notFloat32(value: unknown, name: string): WhorlError {
  if (typeof value !== "number") return refuse(name, "a number", value);
  return refuse(name, Number.isFinite(value) ? "within the range of float32" : "finite", value, "NON_FINITE");
}

/** 1 or 0. */
export function flag(value: unknown, name: string): number {
  if (value === false || value === 0) return 0;
  if (value === true || (typeof value === "number" && value > 0)) return 1;
  throw refuse(name, "true or false", value);
}

export class Codec {
  readonly observationSpace: Space;
  readonly actionSpace: Space;
  /** The numbers in one observation as the user gives it, and as the network takes it. */
  readonly observationDimensions: number;
  readonly observationWidth: number;
  readonly actionDimensions: number;
  readonly maskWidth: number;
  readonly #observationChoices: readonly number[];
  readonly #actionChoices: readonly number[];

  constructor({ observationSpace, actionSpace }: Spaces) {
    this.observationSpace = observationSpace;
    this.actionSpace = actionSpace;
    this.observationDimensions = dimensionsOf(observationSpace);
    this.observationWidth = widthOf(observationSpace);
    this.actionDimensions = dimensionsOf(actionSpace);
    this.maskWidth = widthOf(actionSpace);
    this.#observationChoices = choicesOf(observationSpace);
    this.#actionChoices = choicesOf(actionSpace);
  }

  /** Writes one observation as row `row` of `target`. */
  encodeObservation(value: unknown, target: Float32Array, row: number): void {
    const single = this.observationSpace.kind === "discrete";
    const values = single ? [value] : flatArray(value, this.observationDimensions, "observation");
    this.encodeRow(values, 0, target, row, "observation");
  }

  /** The same, for the observation that begins at `values[first]`. */
  encodeRow(values: ArrayLike<unknown>, first: number, target: Float32Array, row: number, name: string): void {
    const width = this.observationWidth;
    let offset = row * width;
    if (this.#observationChoices.length === 0) {
      for (let index = first; index < first + width; index++) {
        const value = values[index];
        if (!isFloat32(value)) throw notFloat32(value, `${name}[${index}]`);
        target[offset++] = value;
      }
      return;
    }
    target.fill(0, offset, offset + width);
    let index = first;
    for (const count of this.#observationChoices) {
      const value = values[index] as number;
      if (!Number.isInteger(value) || value < 0 || value >= count) {
        throw refuse(values.length === 1 ? name : `${name}[${index}]`, `an integer from 0 to ${count - 1}`, value);
      }
      target[offset + value] = 1;
      offset += count;
      index++;
    }
  }

  /** Writes the mask that begins at `values[first]` as row `row` of `target`. */
  encodeMask(values: ArrayLike<unknown>, first: number, target: Uint8Array, row: number, name: string): void {
    if (this.#actionChoices.length === 0) throw refuse(name, "absent, since the actions are continuous", values);
    let index = first;
    let offset = row * this.maskWidth;
    for (const count of this.#actionChoices) {
      let anyAllowed = 0;
      for (const end = index + count; index < end; index++) {
        const allowed = flag(values[index], `Each entry of ${name}`);
        target[offset++] = allowed;
        anyAllowed |= allowed;
      }
      if (!anyAllowed) {
        throw new WhorlError(
          "INVALID_ARGUMENT",
          `${name} must allow an action; entries ${index - count} to ${index - 1} are all false`,
        );
      }
    }
  }

  /** Copies actions from `actions[first]` on to fill `target`, within the space's bounds. */
  boundActions<T extends Float32Array | Int32Array>(actions: Float32Array, first: number, target: T): T {
    const space = this.actionSpace;
    for (let index = 0; index < target.length; index++) {
      const action = actions[first + index] as number;
      const dimension = index % this.actionDimensions;
      target[index] =
        space.kind === "box"
          ? Math.min(Math.max(action, space.low[dimension] as number), space.high[dimension] as number)
          : action;
    }
    return target;
  }

  newActions(rows: number): Float32Array | Int32Array {
    return new (this.actionSpace.kind === "box" ? Float32Array : Int32Array)(rows * this.actionDimensions);
  }

  /** Row `row` of `actions`, as a value that its receiver may keep. */
  decodeAction(actions: Float32Array, row: number): number | Float32Array | Int32Array {
    if (this.actionSpace.kind === "discrete") return (actions[row] as number) | 0;
    return this.boundActions(actions, row * this.actionDimensions, this.newActions(1));
  }
}
