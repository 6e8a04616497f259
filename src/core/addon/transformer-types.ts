// The addon's transformer. native/bindings/transformer_bindings.cpp documents each call.
import type { BackgroundTask } from "./background.js";

/** What a forward pass keeps for the backward one. "layerInputs" is gradient checkpointing. */
export type Keep = "nothing" | "layerInputs" | "everything";

export interface TokenScores {
  tokens: Int32Array;
  logprobs: Float32Array;
  entropies: Float32Array;
  /** Of draws with `excluded`: each one's chance of taking none of those, had it been free to. */
  remaining?: Float32Array;
}

/** Each target is a token that follows some row, and their rows do not fall. */
export interface TokenTree {
  tokens: Int32Array;
  parents: Int32Array;
  targetRows: Int32Array;
  targetTokens: Int32Array;
}

/** Span i has `spanRows[i]` tokens, which take the last slots of its path. The paths lie end to end. */
export interface Batch {
  tokens: Int32Array;
  spanRows: Int32Array;
  pathLengths: Int32Array;
  paths: Int32Array;
}

export interface Draws {
  rows: Int32Array;
  seeds: Int32Array;
  /** For each draw. */
  settings: { temperature: number; topK: number; topP: number }[];
  /** For each draw, the tokens that it may not take. */
  excluded?: Int32Array[] | undefined;
}

/** Zero switches off `maxGradNorm`. */
export interface StepSettings {
  learningRate: number;
  weightDecay: number;
  maxGradNorm: number;
  adamBeta1: number;
  adamBeta2: number;
  adamEpsilon: number;
}

export interface NativeTransformer {
  /** The next whole rows of a matrix. Tensors and linear layers have the names that Hugging Face gives them. */
  appendRows(name: string, dtype: string, rows: Uint8Array, stored: string): void;
  storeVector(name: string, values: Float32Array): void;
  prefersBf16(): boolean;
  setArithmetic(bf16: boolean): void;
  /** The parameters are A and then B of each target. Without them, they are drawn from the seed. */
  setAdapter(rank: number, scale: number, targets: string[], parameters: Float32Array | undefined, seed: number): void;
  readAdapter(): Float32Array;
  bytesPerToken(): Record<Keep | "cached" | "recorded", number>;
  beginGeneration(
    slots: number,
    rows: number,
    pathSlots: number,
    draws: number,
    recorded: number,
    mostRecorded: number,
  ): void;
  extend(batch: Batch, draws: Draws): BackgroundTask<TokenScores>;
  score(
    tree: TokenTree,
    temperature: number,
    adapted: boolean,
    keep: Keep,
  ): BackgroundTask<TokenScores & { replayed: boolean }>;
  backward(logprobGradient: Float32Array): BackgroundTask<boolean>;
  releaseMemory(): void;
  setOptimizer(wanted: boolean): void;
  readGradient(): Float32Array;
  /** Resolves to the gradient's norm. */
  step(settings: StepSettings): BackgroundTask<number>;
  commit(): void;
  rollBack(): void;
  stateNames(): string[];
  read(name: string): Float32Array | Float64Array;
  write(name: string, values: Float32Array | Float64Array): void;
  dispose(): void;
}
