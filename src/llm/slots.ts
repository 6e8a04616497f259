/** The places of a key-value cache. A slot is free again once every path through it has been released. */
export class Slots {
  readonly #users: Int32Array;
  /** Those freed last are taken first, so that no more memory is touched than need be. */
  readonly #free: number[];

  constructor(capacity: number) {
    this.#users = new Int32Array(capacity);
    this.#free = Array.from({ length: capacity }, (_, index) => capacity - 1 - index);
  }

  /** A path of `length` slots that begins with `prefix`; undefined if too few are free. */
  extend(prefix: Int32Array, length: number): Int32Array | undefined {
    if (length - prefix.length > this.#free.length) return undefined;
    const path = Int32Array.from({ length }, (_, place) => prefix[place] ?? (this.#free.pop() as number));
    for (const slot of path) this.#users[slot] = (this.#users[slot] as number) + 1;
    return path;
  }

  release(path: Int32Array): void {
    for (const slot of path.toReversed()) {
      this.#users[slot] = (this.#users[slot] as number) - 1;
      if (this.#users[slot] === 0) this.#free.push(slot);
    }
  }
}
