// Between the values that users handle and the flat float32 rows that networks do. Errors here name
// only the field; the caller adds whose it was.
import { isObject } from "../core/checks.js";
import { describe, refuse, WhorlError } from "../core/errors.js";
import { sum } from "../core/statistics.js";
import { isByteArray, isNumberArray } from "./frames.js";
import {
  type Action,
  boundsOf,
  choicesOf,
  type Dict,
  dimensionsOf,
  type FlatSpace,
  mapParts,
  type Observation,
  partsOf,
  type Space,
  type Spaces,
  widthOf,
} from "./spaces.js";

function notFlat(value: unknown, length: number, name: string): WhorlError {
  const problem = refuse(name, `a flat array of length ${length}`, value);
  const first: unknown = Array.isArray(value) ? value[0] : undefined;
  if (!Array.isArray(first) && !ArrayBuffer.isView(first)) return problem;
  return new WhorlError("INVALID_ARGUMENT", `${problem.message} that holds arrays. Flatten it, as with .flat(2)`);
}

export function flatArray(value: unknown, length: number, name: string): ArrayLike<unknown> {
  if (typeof value !== "object" || (value as ArrayLike<unknown> | null)?.length !== length)
    throw notFlat(value, length, name);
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

/** The observation whose flat row begins at `values[first]`, made of new arrays. Nothing is checked. */
export function observationAt(space: Space, values: ArrayLike<unknown>, first: number): Observation<Space> {
  if (space.kind === "discrete") return values[first] as number;
  if (space.kind === "grid" && isNumberArray(values)) return values.slice(first, first + dimensionsOf(space));
  if (space.kind !== "dict") return Array.prototype.slice.call(values, first, first + dimensionsOf(space));
  let next = first;
  return mapParts(space, (part) => {
    const observation = observationAt(part, values, next);
    next += dimensionsOf(part);
    return observation;
  });
}

/** A space that holds no other, and its place in the observation. */
interface Part {
  readonly path: string;
  readonly dimensions: number;
  readonly choices: readonly number[];
}

/** Fewer numbers than this are quicker to copy one by one. */
const fewestInBulk = 24;

function areFinite(values: Float32Array, start: number, end: number): boolean {
  // A sum of float32s cannot overflow a float64, and needs no branch for each of them.
  let total = 0;
  let index = start;
  for (; index + 4 <= end; index += 4) {
    total +=
      (values[index] as number) +
      (values[index + 1] as number) +
      ((values[index + 2] as number) + (values[index + 3] as number));
  }
  for (; index < end; index++) total += values[index] as number;
  return Number.isFinite(total);
}

/** Copies a typed array's numbers all at once. False if they must go one by one, which also names any that is bad. */
function copiedInBulk(values: unknown, first: number, count: number, target: Float32Array, start: number): boolean {
  if (count < fewestInBulk || !isNumberArray(values)) return false;
  target.set(count === values.length ? values : values.subarray(first, first + count), start);
  return isByteArray(values) || areFinite(target, start, start + count);
}

/** Writes the part that begins at `values[first]` from `target[start]` on, and returns where it ends. */
function encodePart(
  { path, dimensions, choices }: Part,
  values: ArrayLike<unknown>,
  first: number,
  target: Float32Array,
  start: number,
  nameAt: (index: number, path: string) => string,
): number {
  let offset = start;
  if (choices.length === 0) {
    if (copiedInBulk(values, first, dimensions, target, start)) return start + dimensions;
    for (let index = first; index < first + dimensions; index++) {
      const value = values[index];
      if (!isFloat32(value)) throw notFloat32(value, nameAt(index, path));
      target[offset++] = value;
    }
    return offset;
  }
  let index = first;
  for (const count of choices) {
    const value = values[index] as number;
    if (!Number.isInteger(value) || value < 0 || value >= count) {
      throw refuse(nameAt(index, path), `an integer from 0 to ${count - 1}`, value);
    }
    target.fill(0, offset, offset + count);
    target[offset + value] = 1;
    offset += count;
    index++;
  }
  return offset;
}

/** Writes a value from `target[start]` on, and returns where it ends. */
type Encoder = (value: unknown, target: Float32Array, start: number) => number;

export function encoderOf(space: Space, name: string): Encoder {
  if (space.kind === "dict") return dictEncoder(space, name);
  const part = { path: "", dimensions: dimensionsOf(space), choices: choicesOf(space) };
  const single = space.kind === "discrete";
  const nameAt = (index: number) => (single ? name : `${name}[${index}]`);
  return (value, target, start) =>
    encodePart(part, single ? [value] : flatArray(value, part.dimensions, name), 0, target, start, nameAt);
}

const keysOf = (spaces: object) => Object.keys(spaces).join(", ");

/** Refuses anything but an object whose keys are all the dict's. */
function keyed({ spaces }: Dict, value: unknown, name: string): Record<string, unknown> {
  // A Map seems to have no keys, and as a mask would allow everything.
  if (!isObject(value) || value instanceof Map) throw refuse(name, `an object with the keys ${keysOf(spaces)}`, value);
  for (const key in value) {
    if (Object.hasOwn(spaces, key)) continue;
    throw new WhorlError("INVALID_ARGUMENT", `${name} must have only the keys ${keysOf(spaces)}; got ${describe(key)}`);
  }
  return value;
}

function dictEncoder(space: Dict, name: string): Encoder {
  const fields = Object.entries(space.spaces).map(([key, part]) => ({
    key,
    encode: encoderOf(part, `${name}.${key}`),
  }));
  return (value, target, start) => {
    const parts = keyed(space, value, name);
    let offset = start;
    for (const { key, encode } of fields) offset = encode(parts[key], target, offset);
    return offset;
  };
}

const absent = "absent, since the actions are continuous";

/** Writes the flags for these choices that begin at `values[first]`, from `target[start]` on. */
function encodeFlags(
  choices: readonly number[],
  values: ArrayLike<unknown>,
  first: number,
  target: Uint8Array,
  start: number,
  name: string,
): void {
  const entryName = `Each entry of ${name}`;
  let index = first;
  let offset = start;
  for (const count of choices) {
    let anyAllowed = 0;
    for (const end = index + count; index < end; index++) {
      const allowed = flag(values[index], entryName);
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

type MaskEncoder = (value: unknown, target: Uint8Array, start: number) => void;

export function maskEncoderOf(space: Space, name: string): MaskEncoder {
  const choices = choicesOf(space);
  const width = sum(choices);
  const encodeFlat: MaskEncoder = (value, target, start) => {
    if (value === undefined) target.fill(1, start, start + width);
    else if (width === 0) throw refuse(name, absent, value);
    else encodeFlags(choices, flatArray(value, width, name), 0, target, start, name);
  };
  if (space.kind !== "dict" || width === 0) return encodeFlat;
  let end = 0;
  const fields = Object.entries(space.spaces).map(([key, part]) => {
    const offset = end;
    end += sum(choicesOf(part));
    return { key, offset, encode: maskEncoderOf(part, `${name}.${key}`) };
  });
  return (value, target, start) => {
    if (value === undefined || Array.isArray(value) || ArrayBuffer.isView(value))
      return encodeFlat(value, target, start);
    const masks = keyed(space, value, name);
    for (const { key, offset, encode } of fields)
      encode(Object.hasOwn(masks, key) ? masks[key] : undefined, target, start + offset);
  };
}

/** A space that holds no other, and its place in the action. A row has all the choices, and then the other numbers. */
export interface ActionPart {
  /** Such as ".arm.angle", or "". */
  readonly path: string;
  readonly space: FlatSpace;
  /** The index of its first number in a row. */
  readonly start: number;
  /** The index of its first logit or mean among the actor's outputs. For a choice, also that in a row of masks. */
  readonly output: number;
}

/** In the order of the keys. */
export function actionPartsOf(actionSpace: Space): ActionPart[] {
  const choices = choicesOf(actionSpace);
  const nextChoice = { start: 0, output: 0 };
  const nextNumber = { start: choices.length, output: sum(choices) };
  return partsOf(actionSpace).map(({ path, space }) => {
    if (space.kind === "grid") {
      throw new WhorlError(
        "INVALID_ARGUMENT",
        `actionSpace${path} must be made by box(), discrete(), multiDiscrete() or dict(); got a grid, which is for observations only`,
      );
    }
    const next = space.kind === "box" ? nextNumber : nextChoice;
    const part = { path, space, ...next };
    next.start += dimensionsOf(space);
    next.output += widthOf(space);
    return part;
  });
}

/** Reads an action from the row that begins at `actions[first]`. */
type Decoder = (actions: Float32Array, first: number) => Action<Space>;

/** `parts` yields the space's own, in order. */
export function decoderOf(space: Space, parts: Iterator<ActionPart>): Decoder {
  if (space.kind === "dict") {
    const fields = Object.entries(space.spaces).map(([key, part]) => ({ key, decode: decoderOf(part, parts) }));
    const blank = mapParts(space, (): Action<Space> => 0);
    return (actions, first) => {
      const action = { ...blank };
      for (const { key, decode } of fields) action[key] = decode(actions, first);
      return action;
    };
  }
  const { start } = parts.next().value as ActionPart;
  if (space.kind === "discrete") return (actions, first) => (actions[first + start] as number) | 0;
  const size = dimensionsOf(space);
  if (space.kind !== "box") {
    return (actions, first) => {
      const action = new Int32Array(size);
      for (let index = 0; index < size; index++) action[index] = actions[first + start + index] as number;
      return action;
    };
  }
  const { low, high } = space;
  return (actions, first) => {
    const action = new Float32Array(size);
    for (let index = 0; index < size; index++)
      action[index] = clip(actions[first + start + index] as number, low[index] as number, high[index] as number);
    return action;
  };
}

const clip = (value: number, low: number, high: number) => Math.min(Math.max(value, low), high);

export class Codec {
  readonly observationSpace: Space;
  readonly actionSpace: Space;
  /** The numbers in one observation as the user gives it, and as the network takes it. */
  readonly observationDimensions: number;
  readonly observationWidth: number;
  readonly actionDimensions: number;
  readonly actionParts: readonly ActionPart[];
  /** An entry for each choice; 0 for continuous actions, which take no mask. */
  readonly maskWidth: number;
  readonly #encode: Encoder;
  readonly #encodeMask: MaskEncoder;
  readonly #decode: Decoder;
  readonly #parts: readonly Part[];
  readonly #observesChoices: boolean;
  readonly #actionChoices: readonly number[];
  readonly #actionBounds: ReturnType<typeof boundsOf>;
  /** For each of an action's numbers in the order of the keys, its index in a row. */
  readonly #actionOrder: readonly number[];

  constructor({ observationSpace, actionSpace }: Spaces) {
    this.observationSpace = observationSpace;
    this.actionSpace = actionSpace;
    this.observationDimensions = dimensionsOf(observationSpace);
    this.observationWidth = widthOf(observationSpace);
    this.actionDimensions = dimensionsOf(actionSpace);
    this.actionParts = actionPartsOf(actionSpace);
    this.#actionChoices = choicesOf(actionSpace);
    this.maskWidth = sum(this.#actionChoices);
    this.#encode = encoderOf(observationSpace, "observation");
    this.#encodeMask = maskEncoderOf(actionSpace, "actionMask");
    this.#decode = decoderOf(actionSpace, this.actionParts.values());
    this.#parts = partsOf(observationSpace).map(({ path, space }) => ({
      path,
      dimensions: dimensionsOf(space),
      choices: choicesOf(space),
    }));
    this.#observesChoices = choicesOf(observationSpace).length > 0;
    this.#actionBounds = boundsOf(actionSpace);
    this.#actionOrder = this.actionParts.flatMap(({ space, start }) =>
      Array.from({ length: dimensionsOf(space) }, (_, index) => start + index),
    );
  }

  /** Writes one observation as row `row` of `target`. */
  encodeObservation(value: unknown, target: Float32Array, row: number): void {
    this.#encode(value, target, row * this.observationWidth);
  }

  /** The same, for the flat row that begins at `values[first]`, where a dict's parts follow one another. */
  encodeRow(values: ArrayLike<unknown>, first: number, target: Float32Array, row: number, name: string): void {
    const nameAt = (index: number, path: string) => `${name}[${index}]${path && ` (${path.slice(1)})`}`;
    let index = first;
    let offset = row * this.observationWidth;
    for (const part of this.#parts) {
      offset = encodePart(part, values, index, target, offset, nameAt);
      index += part.dimensions;
    }
  }

  /** The same, for all the rows that `values` holds. */
  encodeRows(values: ArrayLike<unknown>, target: Float32Array, name: string): void {
    if (!this.#observesChoices && copiedInBulk(values, 0, values.length, target, 0)) return;
    for (let row = 0, first = 0; first < values.length; row++, first += this.observationDimensions)
      this.encodeRow(values, first, target, row, name);
  }

  /** Writes one `actionMask`, flat or by key, as row `row` of `target`. Undefined allows everything. */
  encodeMask(value: unknown, target: Uint8Array, row: number): void {
    this.#encodeMask(value, target, row * this.maskWidth);
  }

  /** The same, for row `row` of a batch's `actionMasks`, which has `rows`. */
  encodeMaskRow(masks: unknown, rows: number, target: Uint8Array, row: number): void {
    const [name, start] = ["actionMasks", row * this.maskWidth];
    if (this.maskWidth === 0) throw refuse(name, absent, masks);
    encodeFlags(this.#actionChoices, flatArray(masks, rows * this.maskWidth, name), start, target, start, name);
  }

  /** Fills `target` with a batch's actions: each in the order of its keys, and within the space's bounds. */
  decodeActions<T extends Float32Array | Int32Array>(actions: Float32Array, target: T): T {
    const [order, choices] = [this.#actionOrder, this.#actionChoices.length];
    const { low, high } = this.#actionBounds;
    for (let first = 0; first < target.length; first += order.length) {
      for (let index = 0; index < order.length; index++) {
        const place = order[index] as number;
        const action = actions[first + place] as number;
        target[first + index] =
          place < choices ? action : clip(action, low[place - choices] as number, high[place - choices] as number);
      }
    }
    return target;
  }

  newActions(rows: number): Float32Array | Int32Array {
    const { kind } = this.actionSpace;
    return new (kind === "box" || kind === "dict" ? Float32Array : Int32Array)(rows * this.actionDimensions);
  }

  /** Row `row` of `actions`, as a value that its receiver may keep. */
  decodeAction(actions: Float32Array, row: number): Action<Space> {
    return this.#decode(actions, row * this.actionDimensions);
  }
}

/** A value's numbers, with a dict's parts in the order of its keys. Nothing is checked. */
export function flatRow(space: Space, value: unknown): number[] {
  if (space.kind !== "dict")
    return space.kind === "discrete" ? [value as number] : Array.from(value as ArrayLike<number>);
  return Object.entries(space.spaces).flatMap(([key, part]) => flatRow(part, (value as Record<string, unknown>)[key]));
}
