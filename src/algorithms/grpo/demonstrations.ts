// What a row demonstrates, as the sequences that a supervised step learns.
import { Pacer } from "../../core/abort.js";
import { at } from "../../core/arrays.js";
import { unlessFailing, WhorlError } from "../../core/errors.js";
import { sum } from "../../core/statistics.js";
import { checkMessages } from "../../llm/chat/messages.js";
import { encodeTranscript } from "../../llm/chat/transcript.js";
import { isChat } from "../../llm/datasets/chat.js";
import {
  completionOf,
  hasDemonstration,
  isLearned,
  ownToolsOf,
  promptOf,
  type Transcript,
  transcriptOf,
} from "../../llm/datasets/transcripts.js";
import type { TextFacts } from "../../llm/generator.js";
import type { Sequence } from "../../llm/passes.js";
import { encodePrompt, joinTokens } from "../../llm/prompts.js";
import type { ChatMessage } from "../../llm/types.js";
import { type Example, outlineOf } from "./examples.js";
import type { PromptRow } from "./options.js";
import { largest, type NamedRow, type RowEncoder, type Rules, type TokenizedRows } from "./row-set.js";

export interface Demonstration extends NamedRow {
  /** One for each turn that is learned. The token tree computes what they have in common once. */
  turns: Sequence[];
  /** With the context. What the turns share counts once. */
  tokens: number;
}

export interface Demonstrations {
  /** At this place in an endless run of epochs. Undefined for a row that is skipped. */
  at(place: number): Demonstration | undefined;
}

/** A chat's turn may end with another token than a text does, as Gemma's do. */
function endOfReply({ prompt }: PromptRow, { settings, facts: { tokenizer, stopTokenIds } }: Rules) {
  const isTurn = typeof prompt === "string" ? settings.chat || tokenizer.isTemplated(prompt) : isChat(prompt);
  const following = isTurn ? unlessFailing(() => tokenizer.encodeNextTurn("?", -1)) : undefined;
  return following?.find((id) => stopTokenIds.includes(id)) ?? tokenizer.eosTokenId ?? stopTokenIds[0];
}

/** The prompt, the row's `completion` and the token that ends it, of which the last two are scored. */
function completed(named: NamedRow, prompt: Int32Array, rules: Rules): Demonstration {
  const [{ tokenizer }, stop] = [rules.facts, endOfReply(named.row as PromptRow, rules)];
  const completion = tokenizer.encodeContinuation(completionOf(named.row, named.name));
  const tokens = joinTokens(prompt, [...completion, ...(stop === undefined ? [] : [stop])]);
  return { ...named, turns: [{ tokens, firstScored: prompt.length }], tokens: tokens.length };
}

function turnsOf(
  named: NamedRow,
  { prompt, name, tools, templateOptions }: Transcript,
  facts: TextFacts,
): Demonstration {
  const sequences = encodeTranscript(prompt, name, facts, { tools, templateOptions });
  const turns: Sequence[] = [];
  for (const { tokens, mask } of sequences) {
    for (let start = mask.indexOf(1), end = 0; start >= 0; start = mask.indexOf(1, end)) {
      end = mask.includes(0, start) ? mask.indexOf(0, start) : mask.length;
      turns.push({ tokens: tokens.subarray(0, end), firstScored: start });
    }
  }
  return { ...named, turns, tokens: sum(sequences.map(({ tokens }) => tokens.length)) };
}

const saidIn = (message: ChatMessage) => [
  message.role,
  message.content,
  message.reasoning_content,
  message.tool_calls,
  isLearned(message),
];

const promptLengthOf = ({ turns }: Demonstration) => at(turns, 0).firstScored;
const longestOf = ({ turns }: Demonstration) => turns.reduce((most, { tokens }) => Math.max(most, tokens.length), 0);

export function demonstrationEncoder(rules: Rules): RowEncoder<Demonstration> {
  const { facts, settings } = rules;
  const { maxPromptLength } = settings;
  const { positions } = facts.architecture;
  const forPrompts = maxPromptLength === null ? "" : `maxPromptLength allows a prompt ${maxPromptLength} tokens, and `;
  return {
    noun: "transcript",
    allows: `${forPrompts}the model's limit is ${positions}`,
    outline({ row, name }) {
      const transcript = transcriptOf(row, name, settings);
      const { spelling, shape } = outlineOf(transcript ?? (row as PromptRow));
      if (!transcript) return { spelling: spelling + completionOf(row, name), shape };
      const prompt = checkMessages(transcript.prompt, transcript.name);
      const mostCalls = prompt.reduce((most, message) => Math.max(most, message.tool_calls?.length ?? 0), 0);
      return {
        spelling: JSON.stringify([prompt.map(saidIn), transcript.tools]),
        shape: `${shape} ${Math.min(2, mostCalls)}`,
      };
    },
    encode(named) {
      const { row, name } = named;
      const transcript = transcriptOf(row, name, settings);
      if (transcript) return turnsOf(named, transcript, facts);
      const { prompt, ...options } = promptOf(row as PromptRow, name, settings);
      return completed(named, encodePrompt(prompt, `${name}.prompt`, facts, options), rules);
    },
    tokensOf: ({ turns }) => turns.map(({ tokens }) => tokens),
    roomFor: longestOf,
    fits: (demonstration) =>
      longestOf(demonstration) <= positions && promptLengthOf(demonstration) <= (maxPromptLength ?? Infinity),
    tooLong(demonstration, advice) {
      const longest = longestOf(demonstration);
      const problem =
        longest > positions
          ? `${longest} tokens with its completion, and the model's limit is ${positions}`
          : `a prompt of ${promptLengthOf(demonstration)} tokens, and maxPromptLength allows ${maxPromptLength}`;
      return new WhorlError("INVALID_DATA", `${demonstration.name} has ${problem}${advice ? `. ${advice}` : ""}`);
    },
  };
}

/**
 * A warm-up on the prompts that are then trained on, in their order. A row teaches the reply to its prompt, or with
 * tools its whole transcript. This checks that every row has one, and tokenises the `count` longest.
 */
export async function warmUpOn(
  examples: TokenizedRows<Example>,
  rules: Rules,
  count: number,
  signal: AbortSignal,
): Promise<Demonstrations> {
  const [encoder, { settings }] = [demonstrationEncoder(rules), rules];
  const isOneText = ({ row, name }: NamedRow) => {
    const { completion } = row as { completion?: unknown };
    const hasOptions = settings.tools ?? settings.templateOptions ?? ownToolsOf(row as PromptRow, name, settings);
    return !hasOptions && (typeof completion === "string" || !hasDemonstration(row));
  };
  const demonstrate = (example: Example) => {
    const demonstration = isOneText(example) ? completed(example, example.prompt, rules) : encoder.encode(example);
    if (!encoder.fits(demonstration)) throw encoder.tooLong(demonstration);
    rules.requireRoom(longestOf(demonstration));
    return demonstration;
  };

  const [pacer, sizes] = [new Pacer(signal), new Map<number, number>()];
  for (const index of examples.rows.kept) {
    if (pacer.due) await pacer.pause();
    const named = examples.rows.get(index);
    const spelling = isOneText(named)
      ? outlineOf({ prompt: (named.row as PromptRow).prompt }).spelling + completionOf(named.row, named.name)
      : encoder.outline(named).spelling;
    sizes.set(index, Buffer.byteLength(spelling));
  }
  // Should the longest all be skipped, this one shows that some row can be learned.
  for (const example of (await examples.first(1, signal)).items) demonstrate(example);
  for (const index of largest(sizes, count)) {
    if (pacer.due) await pacer.pause();
    const example = examples.get(index);
    if (example) demonstrate(example);
  }
  return {
    at(place) {
      const example = examples.at(place);
      return example && examples.orSkip(example.name, () => demonstrate(example));
    },
  };
}
