// A set of rows in training's order, and what all the sets that a model reads have in common.
import { createHash } from "node:crypto";
import { Pacer } from "../../core/abort.js";
import { at } from "../../core/arrays.js";
import { messageOf, WhorlError } from "../../core/errors.js";
import { deriveSeed, Stream, shuffled } from "../../core/seeds.js";
import { placeOfRow } from "../../llm/datasets/rows.js";
import type { ModelFacts } from "../../llm/engine.js";
import type { GrpoSettings } from "./options.js";

export interface NamedRow<Row extends object = object> {
  row: Row;
  /** In its set. */
  index: number;
  /** For errors. */
  name: string;
}

export interface Rules {
  facts: ModelFacts;
  settings: GrpoSettings;
  /** Throws if a sequence of this length outgrows the memory budget. */
  requireRoom(tokens: number): void;
  /** Throws if a reward cannot read the row. */
  checkRow(row: object): void;
}

/** Rows, in an endless run of epochs, each in an order of its own. */
export class Rows {
  readonly name: string;
  /** The indices of the rows that were not skipped at the start. */
  kept: readonly number[];
  readonly #rows: readonly object[];
  readonly #seed: number;
  #epoch: { index: number; order: number[] } | undefined;

  constructor(rows: readonly object[], name: string, seed: number) {
    this.name = name;
    this.kept = [...rows.keys()];
    this.#rows = rows;
    this.#seed = seed;
  }

  get length(): number {
    return this.#rows.length;
  }

  get(index: number): NamedRow {
    const row = at(this.#rows, index);
    const place = placeOfRow(row);
    return { row, index, name: `${place === undefined ? "" : `${place}: `}${this.name}[${index}]` };
  }

  /** The row at this place in the run of epochs. */
  at(place: number): NamedRow {
    const index = Math.floor(place / this.kept.length);
    if (this.#epoch?.index !== index)
      this.#epoch = { index, order: shuffled(this.kept, deriveSeed(this.#seed, Stream.order, index)) };
    return this.get(at(this.#epoch.order, place % this.kept.length));
  }

  first(count: number): NamedRow[] {
    return this.kept.slice(0, count).map((index) => this.get(index));
  }
}

export function requireScorable({ row, name }: NamedRow, checkRow: Rules["checkRow"]): void {
  try {
    checkRow(row);
  } catch (cause) {
    throw new WhorlError("INVALID_DATA", `${name}: ${messageOf(cause)}`, { cause });
  }
}

/** The `count` indices of the largest sizes. */
export function largest(sizes: ReadonlyMap<number, number>, count: number): number[] {
  return [...sizes]
    .sort(([, one], [, other]) => other - one)
    .slice(0, count)
    .map(([index]) => index);
}

/** Calls `tryNext` until it has given so many values. */
export async function collect<T>(count: number, tryNext: () => T | undefined, signal: AbortSignal): Promise<T[]> {
  const [values, pacer] = [[] as T[], new Pacer(signal)];
  while (values.length < count) {
    if (pacer.due) await pacer.pause();
    const value = tryNext();
    if (value !== undefined) values.push(value);
  }
  return values;
}

/** How a row becomes tokens. */
export interface RowEncoder<Item> {
  /** What is too long, if a row is. */
  noun: "prompt" | "transcript";
  /** Says what the limit on its length is. */
  allows: string;
  /**
   * Cheap, and throws for a row that is plainly unusable. The spelling stands in for the tokens, and the shape is what a
   * chat template may refuse the row for.
   */
  outline(row: NamedRow): { spelling: string; shape: string };
  encode(row: NamedRow): Item;
  /** For the digest. */
  tokensOf(item: Item): Int32Array[];
  /** The length of the longest sequence that training on it takes. */
  roomFor(item: Item): number;
  fits(item: Item): boolean;
  /** For an item that does not fit. */
  tooLong(item: Item, advice?: string): WhorlError;
}

/**
 * A set's rows, as the model reads them. Those likeliest to be unusable are tokenised at the start, where one is an
 * error. The others wait for their turn, where one is skipped, so that no row ends a run that is half done.
 */
export class TokenizedRows<Item> {
  /** Of what the model reads, in the rows' order. */
  digest = "";
  readonly warnings: string[] = [];
  readonly rows: Rows;
  readonly #encoder: RowEncoder<Item>;
  readonly #rules: Rules;
  /** By index, once tokenised. Undefined for a row that cannot be used. */
  readonly #items = new Map<number, Item | undefined>();
  #warnedInTurn = false;

  constructor(rows: Rows, encoder: RowEncoder<Item>, rules: Rules) {
    this.rows = rows;
    this.#encoder = encoder;
    this.#rules = rules;
  }

  /** Checks what is cheap to check of every row, and tokenises the `count` longest and the first of each shape. */
  async check(count: number, signal: AbortSignal): Promise<void> {
    const [rows, encoder, { settings, requireRoom, checkRow }] = [this.rows, this.#encoder, this.#rules];
    const [pacer, digest] = [new Pacer(signal), createHash("sha256")];
    const [sizes, firstOfShape] = [new Map<number, number>(), new Map<string, number>()];
    for (const index of rows.kept) {
      if (pacer.due) await pacer.pause();
      const { spelling, shape } = encoder.outline(rows.get(index));
      sizes.set(index, Buffer.byteLength(spelling));
      if (!firstOfShape.has(shape)) firstOfShape.set(shape, index);
    }
    const checked = new Set([...largest(sizes, count), ...firstOfShape.values()]);

    const kept: number[] = [];
    let mostTokens = 0;
    for (const index of rows.kept) {
      if (pacer.due) await pacer.pause();
      const row = rows.get(index);
      if (checked.has(index)) {
        const item = encoder.encode(row);
        if (!encoder.fits(item)) {
          if (settings.longPrompts === "skip") continue;
          throw encoder.tooLong(item, 'Set longPrompts to "skip" to leave such rows out.');
        }
        this.#items.set(index, item);
        mostTokens = Math.max(mostTokens, encoder.roomFor(item));
        for (const tokens of encoder.tokensOf(item)) digest.update(Int32Array.of(tokens.length)).update(tokens);
      } else {
        digest.update(`${encoder.outline(row).spelling}\0`);
      }
      requireScorable(row, checkRow);
      kept.push(index);
    }
    rows.kept = kept;
    this.digest = digest.digest("hex");
    if (mostTokens > 0) requireRoom(mostTokens);

    if (kept.length < rows.length) {
      const share = `${checked.size < rows.length ? "At least " : ""}${rows.length - kept.length} of ${rows.length}`;
      this.warnings.push(`${share} rows of ${rows.name} are skipped, since their ${encoder.noun}s are too long`);
    }
    if (this.#items.size === 0 && (await this.first(1, signal)).items.length === 0)
      throw new WhorlError(
        "INVALID_DATA",
        `Every ${encoder.noun} of ${rows.name} is too long: ${encoder.allows} tokens`,
      );
  }

  /** The first `count` usable rows, and how many rows are known to be skipped. */
  async first(count: number, signal: AbortSignal): Promise<{ items: Item[]; skipped: number }> {
    const [items, pacer] = [[] as Item[], new Pacer(signal)];
    let skipped = this.rows.length - this.rows.kept.length;
    for (const index of this.rows.kept) {
      if (items.length === count) break;
      if (pacer.due) await pacer.pause();
      const item = this.get(index);
      if (item) items.push(item);
      else skipped++;
    }
    return { items, skipped };
  }

  /** The row at this place in the run of epochs. Undefined if it is skipped. */
  at(place: number): Item | undefined {
    return this.get(this.rows.at(place).index);
  }

  get(index: number): Item | undefined {
    if (!this.#items.has(index)) {
      const [row, encoder] = [this.rows.get(index), this.#encoder];
      const usable = () => {
        const item = encoder.encode(row);
        if (!encoder.fits(item)) throw encoder.tooLong(item);
        this.#rules.requireRoom(encoder.roomFor(item));
        return item;
      };
      this.#items.set(index, this.orSkip(row.name, usable));
    }
    return this.#items.get(index);
  }

  orSkip<T>(name: string, use: () => T): T | undefined {
    try {
      return use();
    } catch (problem) {
      if (!(problem instanceof WhorlError)) throw problem;
      if (!this.#warnedInTurn)
        this.warnings.push(`${name} is skipped, as is any later row that cannot be used: ${messageOf(problem)}`);
      this.#warnedInTurn = true;
      return undefined;
    }
  }
}
