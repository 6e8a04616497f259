import { createHash } from "node:crypto";
import { Pacer } from "../abort.js";
import { describe, refuse, WhorlError } from "../errors.js";
import type { ModelFacts } from "../llm/engine.js";
import type { TextFacts } from "../llm/generator.js";
import { asModelSeesIt, encodePrompt, joinTokens } from "../llm/prompts.js";
import type { Sequence } from "../llm/token-tree.js";
import { deriveSeed, Stream, shuffled } from "../seeds.js";
import type { GrpoSettings, PromptRow } from "./options.js";

export interface Example<Row> {
  row: Row;
  /** For errors. */
  name: string;
  prompt: Int32Array;
}

/** The most tokens of a prompt, and the words that say why. */
export function promptLimit({ maxPromptLength, maxCompletionLength }: GrpoSettings, { architecture }: TextFacts) {
  const longest = Math.min(maxPromptLength ?? Infinity, architecture.positions - maxCompletionLength);
  const limit =
    longest === maxPromptLength ? "maxPromptLength allows" : "the model's limit and maxCompletionLength allow";
  return { longest, allows: `${limit} ${Math.max(0, longest)}` };
}

/** A dataset's usable rows, as the model reads them. */
export class PromptSet<Row extends PromptRow> {
  readonly examples: Example<Row>[] = [];
  /** Rows whose prompts are too long. */
  skipped = 0;
  /** Of the prompts, in their order. */
  digest = "";
  #epoch: { index: number; order: Example<Row>[] } | undefined;

  /** Every row is checked at the start, so that none ends a run that is half done. */
  static async prepare<Row extends PromptRow>(
    rows: readonly Row[],
    setName: string,
    facts: ModelFacts,
    settings: GrpoSettings,
    signal: AbortSignal | undefined,
  ): Promise<PromptSet<Row>> {
    const set = new PromptSet<Row>();
    const { longest, allows } = promptLimit(settings, facts);
    const [pacer, digest] = [new Pacer(signal), createHash("sha256")];
    for (const [index, row] of rows.entries()) {
      if (pacer.due) await pacer.pause();
      const name = `${setName}[${index}]`;
      const prompt = encodePrompt(asModelSeesIt(row.prompt, `${name}.prompt`, settings), `${name}.prompt`, facts);
      if (prompt.length <= longest) {
        set.examples.push({ row, name, prompt });
        digest.update(Int32Array.of(prompt.length)).update(prompt);
      } else if (settings.longPrompts === "skip") {
        set.skipped++;
      } else {
        const problem = `${name}.prompt has ${prompt.length} tokens, and ${allows}`;
        throw new WhorlError(
          "INVALID_DATA",
          `${problem}. Set longPrompts to "skip" to leave such rows out. It begins ${describe(facts.tokenizer.decode(encodePrompt(row.prompt, name, facts).subarray(0, 100)))}`,
        );
      }
    }
    if (set.examples.length === 0) {
      throw new WhorlError("INVALID_DATA", `Every prompt of ${setName} is too long: ${allows} tokens`);
    }
    set.digest = digest.digest("hex");
    return set;
  }

  /** The example at this place in an endless run of epochs, each in an order of its own. */
  at(place: number, seed: number): Example<Row> {
    const index = Math.floor(place / this.examples.length);
    if (this.#epoch?.index !== index)
      this.#epoch = { index, order: shuffled(this.examples, deriveSeed(seed, Stream.order, index)) };
    return this.#epoch.order[place % this.examples.length] as Example<Row>;
  }
}

/** The prompt, the row's `completion` and a stop token, of which the last two are scored. */
export function demonstration({ row, name, prompt }: Example<PromptRow>, facts: ModelFacts): Sequence {
  const completion = "completion" in row ? row.completion : undefined;
  if (typeof completion !== "string" || completion === "") {
    throw refuse(
      `${name}.completion`,
      "the text to learn, since there are supervisedSteps",
      completion,
      "INVALID_DATA",
    );
  }
  const stop = facts.tokenizer.eosTokenId ?? facts.stopTokenIds[0];
  const tokens = joinTokens(prompt, [
    ...facts.tokenizer.encodeContinuation(completion),
    ...(stop === undefined ? [] : [stop]),
  ]);
  const { positions } = facts.architecture;
  if (tokens.length > positions) {
    throw new WhorlError(
      "INVALID_DATA",
      `${name} has ${tokens.length} tokens with its completion, and the model's limit is ${positions}`,
    );
  }
  return { tokens, firstScored: prompt.length };
}
