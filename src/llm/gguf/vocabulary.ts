// A tokenizer as GGUF's metadata, from tokenizer.json: byte-level BPE, or BPE in the style of SentencePiece.
import { join } from "node:path";
import { isObject } from "../../core/checks.js";
import { describe, unlessFailing } from "../../core/errors.js";
import { invalid, type Json, unsupported } from "../files/folder.js";
import { readTokenizerFiles, type Tokenizer } from "../files/tokenizer.js";
import type { Metadata } from "./format.js";
import { byteLevelRule, spacePrefix } from "./pre-tokenizers.js";

/** A control token is left out of a reply's text. It and a user-defined one are matched whole, before any merge. */
const tokenTypes = { normal: 1, unknown: 2, control: 3, userDefined: 4, unused: 5, byte: 6 };

/** The keys that go under tokenizer.ggml, and where llama.cpp will differ all the same. */
interface Vocabulary {
  keys: Metadata;
  warnings: string[];
}

/** One for each of the model's rows. Many models have more rows than tokens, and Gemma 3 1B has fewer. */
function listTokens(model: Json, added: readonly Json[], rows: number, isSentencePiece: boolean) {
  const ids = new Map(Object.entries(model.vocab as Record<string, number>));
  for (const { content } of added) ids.delete(content as string);
  for (const { content, id } of added) ids.set(content as string, id as number);
  const tokens = Array.from({ length: rows }, (_, id) => `[PAD${id}]`);
  const types = new Int32Array(rows).fill(tokenTypes.unused);
  for (const [text, id] of ids) {
    if (!(id < rows)) continue;
    tokens[id] = text;
    types[id] = isSentencePiece && /^<0x[0-9A-F]{2}>$/.test(text) ? tokenTypes.byte : tokenTypes.normal;
  }
  for (const { content, id, special } of added as { content: string; id: number; special?: boolean }[]) {
    if (tokens[id] !== content) continue;
    if (special) types[id] = isSentencePiece && content === model.unk_token ? tokenTypes.unknown : tokenTypes.control;
    // Gemma adds its runs of spaces, which merges reach too. As user-defined tokens they would be printed as "▁".
    else if (!(isSentencePiece && content.includes("▁"))) types[id] = tokenTypes.userDefined;
  }
  const idOf = (text: unknown) => {
    const id = ids.get(text as string);
    return id !== undefined && id < rows ? id : undefined;
  };
  return { tokens, types, idOf };
}

/** llama.cpp joins the pair that gives the token of the highest score, so a token scores by its first merge. */
function scoresOf(merges: readonly string[][], rows: number, idOf: (text: string) => number | undefined): Float32Array {
  const scores = new Float32Array(rows).fill(-1e9);
  for (let rank = merges.length - 1; rank >= 0; rank--) {
    const id = idOf((merges[rank] as string[]).join(""));
    if (id !== undefined) scores[id] = -rank;
  }
  return scores;
}

/** llama.cpp has one setting for whether chats and plain prompts begin with BOS. Where they differ, chats come first. */
function describeFraming(tokenizer: Tokenizer, namedBos: number | undefined, eos: number | undefined): Vocabulary {
  const framing = tokenizer.encode("");
  const [first] = tokenizer.encode("a");
  const added = framing[0] === first ? first : undefined;
  const chat = unlessFailing(() => tokenizer.encodeChat([{ role: "user", content: "a" }]));
  const addsBos = added !== undefined && (chat?.[0] ?? added) === added;
  const missing = describe(tokenizer.decode(framing.subarray(addsBos ? 1 : 0), { special: true }));
  return {
    // Without a BOS of its own, a model would get whichever token has llama.cpp's default id.
    keys: { bos_token_id: addsBos ? added : (namedBos ?? eos), add_bos_token: addsBos, add_eos_token: false },
    warnings:
      framing.length > (addsBos ? 1 : 0)
        ? [`whorl adds ${missing} to a prompt that is not a chat, and llama.cpp will not`]
        : [],
  };
}

/** llama.cpp has three keys for stop tokens, and Ollama reads a list. */
function describeStops(stops: readonly number[], tokens: readonly string[]): Vocabulary {
  const [eos, eot, eom, ...others] = stops;
  const names = others.map((id) => describe(tokens[id])).join(", ");
  return {
    keys: { eos_token_id: eos, eot_token_id: eot, eom_token_id: eom, eos_token_ids: Int32Array.from(stops) },
    warnings: others.length > 0 ? [`A GGUF names only three stop tokens, so llama.cpp may not stop at ${names}`] : [],
  };
}

/** `stopTokenIds` are those of the model's configs. */
export async function describeVocabulary(
  folder: string,
  tokenizer: Tokenizer,
  rows: number,
  stopTokenIds: readonly number[],
): Promise<Vocabulary> {
  const { definition, namedTokens } = await readTokenizerFiles(folder);
  const model = isObject(definition.model) ? definition.model : {};
  const isBpe = Array.isArray(model.merges) && !model.continuing_subword_prefix && !model.end_of_word_suffix;
  const [rule, prefix] = [byteLevelRule(definition, model), spacePrefix(definition, model)];
  if (!isBpe || !(rule || prefix)) {
    const known = "those of GPT-2, SmolLM, Llama, Qwen, Mistral and Gemma";
    const problem = `whorl knows no GGUF tokenizer that splits text as this one does; it knows ${known}`;
    throw unsupported(join(folder, "tokenizer.json"), problem);
  }
  const added = definition.added_tokens as Json[];
  const merges = (model.merges as unknown[]).map((merge) => {
    const pair = typeof merge === "string" ? merge.split(" ") : merge;
    if (Array.isArray(pair) && pair.length === 2 && pair.every((part) => typeof part === "string")) return pair;
    throw invalid(join(folder, "tokenizer.json"), `each merge must be two tokens, and one is ${describe(merge)}`);
  });
  const { tokens, types, idOf } = listTokens(model, added, rows, !rule);

  // The tokenizer's own comes first, since llama.cpp gives that one to the template as eos_token.
  const stops = [...new Set([idOf(namedTokens.eos_token) ?? [], stopTokenIds].flat())];
  const parts = [describeFraming(tokenizer, idOf(namedTokens.bos_token), stops[0]), describeStops(stops, tokens)];
  const warnings = parts.flatMap((part) => part.warnings);
  const stripping = added.find(({ lstrip, rstrip }) => lstrip || rstrip);
  if (stripping)
    warnings.push(
      `whorl drops the spaces beside tokens such as ${describe(stripping.content)}, and llama.cpp keeps them`,
    );
  // llama.cpp puts the space after every special token, or nowhere.
  const addsSpace = prefix === "always" || (prefix === "first" && !tokenizer.hasChatTemplate);
  if (prefix === "first")
    warnings.push(
      addsSpace
        ? "llama.cpp puts a space after each special token in a prompt, and whorl does not"
        : "whorl puts a space before a prompt that is not a chat. In llama.cpp, begin such a prompt with one",
    );
  const kind: Metadata = rule
    ? { model: "gpt2", pre: rule, merges: merges.map((pair) => pair.join(" ")) }
    : { model: "llama", pre: "default", scores: scoresOf(merges, rows, idOf), add_space_prefix: addsSpace };
  const keys: Metadata = {
    ...kind,
    tokens,
    token_type: types,
    clean_spaces: false,
    unknown_token_id: idOf(model.unk_token),
    padding_token_id: idOf(namedTokens.pad_token),
  };
  return { keys: Object.assign(keys, ...parts.map((part) => part.keys)), warnings };
}
