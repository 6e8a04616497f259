import { refuseUnknown } from "../checks.js";
import { addon } from "../native/addon.js";
import { availableCores } from "../native/machine.js";

export interface TokenEntropyOptions {
  /** Rows of `vocab` logits each. -Infinity rules a token out. */
  logits: Float32Array;
  vocab: number;
  /** One token for each row, whose log probability is returned too. */
  tokenIds?: Int32Array;
  /** Divides the logits. Default 1. */
  temperature?: number;
  /** Default: the cores available. */
  threads?: number;
}

const optionNames = ["logits", "vocab", "tokenIds", "temperature", "threads"] satisfies (keyof TokenEntropyOptions)[];

/** The entropy of each row's softmax, in nats, and the chosen token's log probability, in one pass. */
export function tokenEntropy(options: TokenEntropyOptions & { tokenIds: Int32Array }): {
  entropy: Float32Array;
  logprob: Float32Array;
};
export function tokenEntropy(options: TokenEntropyOptions): { entropy: Float32Array; logprob?: Float32Array };
export function tokenEntropy(options: TokenEntropyOptions): { entropy: Float32Array; logprob?: Float32Array } {
  refuseUnknown(options, optionNames);
  const { logits, vocab, tokenIds, temperature = 1, threads = availableCores() } = options;
  return addon().tokenEntropy(logits, vocab, tokenIds, temperature, threads);
}
