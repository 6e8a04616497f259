import { throwIfAborted } from "../core/abort.js";
import { at } from "../core/arrays.js";
import type { Batcher, CompleteOptions } from "./batcher.js";
import type { Generated, Request } from "./generator.js";

/**
 * A request's tokens as they come, and then its result. The model does not wait for the reader, so a slow one holds up
 * nobody, and may call the model itself. Leaving early cancels the request, and waits until it has stopped.
 */
export async function* streamTokens(
  batcher: Batcher,
  request: Request,
  { sampling, signal }: Omit<CompleteOptions, "onToken">,
): AsyncGenerator<number | Generated, void, undefined> {
  const left = new AbortController();
  const cancelled = signal ? AbortSignal.any([signal, left.signal]) : left.signal;
  const tokens: number[] = [];
  let [ended, wake] = [false, () => {}];
  const onToken = (tokenId: number) => {
    tokens.push(tokenId);
    wake();
  };
  const result = batcher.complete(request, { sampling, signal: cancelled, onToken });
  const settled = Promise.allSettled([result]).then(() => {
    ended = true;
    wake();
  });
  try {
    for (let read = 0; read < tokens.length || !ended; ) {
      throwIfAborted(signal);
      if (read < tokens.length) yield at(tokens, read++);
      else {
        await new Promise<void>((resolve) => {
          wake = resolve;
        });
      }
    }
    throwIfAborted(signal);
    yield await result;
  } finally {
    left.abort();
    await settled;
  }
}
