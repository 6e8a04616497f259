// An agent sends its whole history with every call, and tokenising is slow, so the tokens of each turn are kept.
import { concatenate } from "../../core/arrays.js";

type AddedToken = Readonly<Record<string, unknown>>;

/** About 10 MB at most, with the ids. */
const mostCharacters = 2 ** 21;
const entryOverhead = 64;

/** Matches before each special token where a text can be cut without changing its tokens, if there are any. */
function safeCuts(added: readonly AddedToken[]): RegExp | undefined {
  // Such a token takes in the white space before it.
  if (added.some(({ lstrip }) => lstrip)) return undefined;
  const inner = new Set(added.flatMap(({ content }) => String(content).slice(1).split("")));
  const starts = added
    .filter(({ special, normalized, content }) => special && !normalized && content)
    .map(({ content }) => String(content))
    .filter((content) => !inner.has(content.charAt(0)))
    .map((content) => content.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  return starts.length > 0 ? new RegExp(`(?=${starts.join("|")})`) : undefined;
}

/** Gives what `encode` gives, which must add no tokens of its own. */
export function withTurnCache(added: readonly AddedToken[], encode: (text: string) => Int32Array) {
  const cuts = safeCuts(added);
  const cache = new Map<string, Int32Array>();
  let size = 0;
  const encodeTurn = (turn: string) => {
    const known = cache.get(turn);
    if (known) return known;
    const ids = encode(turn);
    if (turn.length > mostCharacters) return ids;
    if (size + turn.length > mostCharacters) {
      cache.clear();
      size = 0;
    }
    size += turn.length + entryOverhead;
    // A slice would keep its whole prompt in memory.
    cache.set(structuredClone(turn), ids);
    return ids;
  };
  return (text: string): Int32Array =>
    cuts ? concatenate(Int32Array, text.split(cuts).map(encodeTurn)) : encode(text);
}
