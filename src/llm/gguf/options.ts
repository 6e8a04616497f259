import type { AbortOptions } from "../../core/abort.js";
import { abortSignal, boolean, type Checks, oneOf, optional } from "../../core/checks.js";
import { type PromptingOptions, promptingChecks } from "../files/shipped-template.js";

/** The options of `saveGguf`. */
export interface GgufOptions extends PromptingOptions, AbortOptions {
  /**
   * The type of the matrices. "q8_0" takes about half the space of "float16", and "bfloat16" rounds away much of a light
   * training. Default "float16", or "float32" with `adapterOnly`.
   */
  dtype?: "float16" | "q8_0" | "bfloat16" | "float32";
  /** Writes only the adapter, which llama.cpp applies to a GGUF of the base model. Default false. */
  adapterOnly?: boolean;
  /** Writes the model without its adapter. Default false. */
  baseOnly?: boolean;
}

/** What `saveGguf` wrote. */
export interface SavedGguf {
  /** A model with the adapter added in, a model without one, or an adapter. */
  contents: "merged" | "base" | "adapter";
  /** The type of the matrices. */
  dtype: "float16" | "q8_0" | "bfloat16" | "float32";
  /** The file's size. */
  bytes: number;
  /** Where llama.cpp will not do quite what whorl does, for people to read. Most models have none. */
  warnings: string[];
}

export const ggufChecks: Checks<GgufOptions> = {
  dtype: optional(oneOf(["float16", "q8_0", "bfloat16", "float32"] as const)),
  adapterOnly: optional(boolean),
  baseOnly: optional(boolean),
  ...promptingChecks,
  signal: optional(abortSignal),
};
