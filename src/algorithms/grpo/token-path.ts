import type { Generated } from "../../llm/generator.js";
import { joinTokens } from "../../llm/prompts.js";

/** A prompt and all that follows it: the model's replies, and what it was told in between. */
export class TokenPath {
  readonly prompt: Int32Array;
  readonly #tokenIds: number[] = [];
  readonly #logprobs: number[] = [];
  readonly #entropies: number[] = [];
  readonly #mask: number[] = [];

  constructor(prompt: Int32Array) {
    this.prompt = prompt;
  }

  /** Of what follows the prompt. */
  get length(): number {
    return this.#tokenIds.length;
  }

  /** With the prompt. */
  get tokens(): Int32Array {
    return joinTokens(this.prompt, this.#tokenIds);
  }

  /** Without `scores`, the tokens are not the model's, and are masked. */
  append(tokenIds: Int32Array, scores?: Generated): void {
    for (const [place, token] of tokenIds.entries()) {
      this.#tokenIds.push(token);
      this.#logprobs.push(scores?.logprobs[place] ?? 0);
      this.#entropies.push(scores?.entropies?.[place] ?? 0);
      this.#mask.push(scores ? 1 : 0);
    }
  }

  /** What follows each one's prompt, end to end. */
  static join(paths: readonly TokenPath[], hasEntropies: boolean) {
    return {
      tokenIds: Int32Array.from(paths.flatMap((path) => path.#tokenIds)),
      logprobs: Float32Array.from(paths.flatMap((path) => path.#logprobs)),
      entropies: hasEntropies ? Float32Array.from(paths.flatMap((path) => path.#entropies)) : null,
      mask: Uint8Array.from(paths.flatMap((path) => path.#mask)),
    };
  }
}
