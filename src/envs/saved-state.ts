// Users' saved states as text. devalue keeps the types that JSON loses, and parsing it runs no code.

import { isTypedArray } from "node:util/types";
import { parse, stringify } from "devalue";
import { messageOf, WhorlError } from "../errors.js";

const reducers = {
  Buffer: (value: unknown) => Buffer.isBuffer(value) && new Uint8Array(value),
  // Otherwise a few bytes of a WebAssembly memory would bring all the rest with them.
  View: (value: unknown) => isTypedArray(value) && value.byteLength < value.buffer.byteLength && value.slice(),
};

const revivers = {
  Buffer: (bytes: Uint8Array) => Buffer.from(bytes),
  View: (copy: unknown) => copy,
};

export function stateToText(state: unknown): string {
  return stringify(state, reducers);
}

export function stateFromText<T>(text: string): T {
  try {
    return parse(text, revivers);
  } catch (cause) {
    throw corruptState(cause);
  }
}

export function corruptState(cause: unknown): WhorlError {
  return new WhorlError("CHECKPOINT_CORRUPT", `An environment's saved state is corrupt: ${messageOf(cause)}`, {
    cause,
  });
}
