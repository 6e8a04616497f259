import { at } from "../core/arrays.js";

/** Stands for the parent of first tokens, and for "none" in every list. Nodes count from 1, so arrays start out right. */
const root = 0;

/**
 * Which token each slot of a KV cache holds, as a tree of everything that sequences began with. A token that no
 * sequence holds stays until its slot is needed, so a fork finds its prefix.
 */
export class PrefixCache {
  /** The slots that no sequence holds. */
  available: number;
  /** Past this many, a slot that was never used is taken only if all others are held. Its memory is untouched till then. */
  usualSlots: number;
  readonly #capacity: number;
  #everUsed = 0;
  readonly #token: Int32Array;
  readonly #parent: Int32Array;
  readonly #firstChild: Int32Array;
  readonly #nextSibling: Int32Array;
  readonly #refCounts: Int32Array;
  readonly #filled: Uint8Array;
  /** The LRU list: a ring through the root of the nodes that are not held, in the order of their release. */
  readonly #older: Int32Array;
  readonly #newer: Int32Array;

  constructor(capacity: number) {
    this.#capacity = capacity;
    this.available = capacity;
    this.usualSlots = capacity;
    const perNode = () => new Int32Array(capacity + 1);
    [this.#token, this.#parent, this.#firstChild, this.#nextSibling] = [perNode(), perNode(), perNode(), perNode()];
    [this.#refCounts, this.#older, this.#newer] = [perNode(), perNode(), perNode()];
    this.#filled = new Uint8Array(capacity + 1);
  }

  /** How many of the available slots it would take to hold these tokens. */
  cost(tokens: ArrayLike<number>): number {
    let [node, held] = [root, 0];
    for (; held < tokens.length; held++) {
      node = this.#childOf(node, at(tokens, held));
      if (node === root || this.#refCounts[node] === 0) break;
    }
    return tokens.length - held;
  }

  /** The slot of a token that follows the held slot `after`, or -1 for none. One must be available. */
  hold(after: number, token: number): number {
    const parent = after + 1;
    let node = this.#childOf(parent, token);
    if (node === root) node = this.#insert(parent, token);
    else if (this.#refCounts[node] === 0) this.#unlinkFromLru(node);
    if (this.#refCounts[node] === 0) this.available--;
    this.#refCounts[node] = at(this.#refCounts, node) + 1;
    return node - 1;
  }

  /** From its end, so that a token is always evicted before those that it follows. */
  release(path: Int32Array): void {
    for (let place = path.length - 1; place >= 0; place--) {
      const node = at(path, place) + 1;
      this.#refCounts[node] = at(this.#refCounts, node) - 1;
      if (this.#refCounts[node] !== 0) continue;
      const newest = at(this.#older, root);
      [this.#older[node], this.#newer[node], this.#newer[newest], this.#older[root]] = [newest, root, node, node];
      this.available++;
    }
  }

  /** Whether the slot has its keys and values, or gets them in the step that is being planned. */
  isFilled(slot: number): boolean {
    return this.#filled[slot + 1] === 1;
  }

  setFilled(slot: number, filled: boolean): void {
    this.#filled[slot + 1] = Number(filled);
  }

  #childOf(parent: number, token: number): number {
    let node = at(this.#firstChild, parent);
    while (node !== root && this.#token[node] !== token) node = at(this.#nextSibling, node);
    return node;
  }

  #insert(parent: number, token: number): number {
    const evicts = this.#everUsed >= this.usualSlots && this.#newer[root] !== root;
    const node = evicts || this.#everUsed === this.#capacity ? this.#evictOldest() : ++this.#everUsed;
    [this.#token[node], this.#parent[node], this.#filled[node]] = [token, parent, 0];
    this.#nextSibling[node] = at(this.#firstChild, parent);
    this.#firstChild[parent] = node;
    return node;
  }

  #evictOldest(): number {
    const node = at(this.#newer, root);
    this.#unlinkFromLru(node);
    let [links, before] = [this.#firstChild, at(this.#parent, node)];
    while (links[before] !== node) [links, before] = [this.#nextSibling, at(links, before)];
    links[before] = at(this.#nextSibling, node);
    return node;
  }

  #unlinkFromLru(node: number): void {
    const [older, newer] = [at(this.#older, node), at(this.#newer, node)];
    [this.#newer[older], this.#older[newer]] = [newer, older];
  }
}
