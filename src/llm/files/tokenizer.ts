// Text to token ids and back, with the ids that transformers gives. A folder's tokenizer files are combined as it does.

import { join } from "node:path";
import { Tokenizer as HuggingFaceTokenizer } from "@huggingface/tokenizers";
import { isObject, satisfying } from "../../core/checks.js";
import { describe, messageOf, unlessFailing, WhorlError } from "../../core/errors.js";
import { asText } from "../../core/json.js";
import type { ChatSettings } from "../chat/messages.js";
import { withTurnCache } from "../chat/turn-cache.js";
import type { ChatMessage } from "../types.js";
import { ChatTemplate, type Ending, type TemplateData } from "./chat-template.js";
import { exists, invalid, type Json, readJson, readOptionalJson, unsupported } from "./folder.js";

export interface TokenizerFiles {
  /** In the form of tokenizer.json. */
  definition: Json;
  config: Json;
  namedTokens: Record<string, string>;
  specialIds: ReadonlySet<unknown>;
}

/** bos_token, eos_token and the like, each stored as text or as an object with its text in `content`. */
function namedTokens(config: Json): Record<string, string> {
  return Object.fromEntries(
    Object.entries(config).flatMap(([key, value]) => {
      const text = isObject(value) ? value.content : value;
      return key.endsWith("_token") && typeof text === "string" ? [[key, text]] : [];
    }),
  );
}

/** The added tokens of tokenizer.json, which those of tokenizer_config.json extend and override. */
function addedTokens(definition: Json, config: Json): Json[] {
  const defined = Array.isArray(definition.added_tokens) ? definition.added_tokens.filter(isObject) : [];
  const byId = new Map(defined.map((token) => [token.id, token]));
  for (const [id, token] of Object.entries(isObject(config.added_tokens_decoder) ? config.added_tokens_decoder : {}))
    if (isObject(token)) byId.set(Number(id), { ...token, id: Number(id) });
  return [...byId.values()];
}

function isByteLevel(step: unknown): boolean {
  if (!isObject(step)) return false;
  return step.type === "ByteLevel" || [step.pretokenizers, step.decoders].flat().some(isByteLevel);
}

/**
 * Under Llama's tokenizer class, transformers marks a SentencePiece vocabulary's spaces by two settings, whatever
 * tokenizer.json says. Older files would put a space after every special token. Mistral's models name that class too,
 * but for them transformers goes by tokenizer.json.
 */
function sentencePieceSteps(definition: Json, config: Json, modelType: unknown): Json {
  const isMistral = /^(mistral|ministral|mixtral)3?$/.test(asText(modelType));
  const isLlama = !isMistral && /^LlamaTokenizer(Fast)?$/.test(asText(config.tokenizer_class));
  if (!isLlama || isByteLevel(definition.pre_tokenizer) || isByteLevel(definition.decoder)) return {};
  const prefixed = config.add_prefix_space ?? true;
  const scheme = !prefixed ? "never" : config.legacy ? "always" : "first";
  const decoders = [
    { type: "Replace", pattern: { String: "▁" }, content: " " },
    { type: "ByteFallback" },
    { type: "Fuse" },
    ...(prefixed ? [{ type: "Strip", content: " ", start: 1, stop: 0 }] : []),
  ];
  return {
    normalizer: null,
    pre_tokenizer: { type: "Metaspace", replacement: "▁", prepend_scheme: scheme, split: false },
    decoder: { type: "Sequence", decoders },
  };
}

export const gpt2Words = String.raw`'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`;

const splitAt = (pattern: string) => ({
  type: "Split",
  pattern: { Regex: pattern },
  behavior: "Isolated",
  invert: false,
});

/**
 * The package's built-in patterns use JavaScript's digits (0 to 9 only) and white space (with U+FEFF, without U+0085).
 * A pattern that is spelt out gets Unicode's, as in transformers.
 */
function preTokenizer(step: unknown): unknown {
  if (!isObject(step)) return null;
  if (Array.isArray(step.pretokenizers)) return { ...step, pretokenizers: step.pretokenizers.map(preTokenizer) };
  if (step.type === "Digits") return splitAt(step.individual_digits ? "\\p{N}" : "\\p{N}+");
  if (step.type !== "ByteLevel" || step.use_regex === false || step.add_prefix_space) return step;
  return { type: "Sequence", pretokenizers: [splitAt(gpt2Words), { ...step, use_regex: false }] };
}

async function readConfig(folder: string): Promise<Json> {
  const config = (await readOptionalJson(join(folder, "tokenizer_config.json"))) ?? {};
  // Folders from before added_tokens_decoder keep their special tokens in a file of their own.
  if (config.added_tokens_decoder) return config;
  return { ...config, ...(await readOptionalJson(join(folder, "special_tokens_map.json"))) };
}

async function readDefinition(folder: string): Promise<Json> {
  const path = join(folder, "tokenizer.json");
  for (const older of (await exists(path)) ? [] : ["tokenizer.model", "vocab.json"]) {
    if (!(await exists(join(folder, older)))) continue;
    const advice = "Load the tokenizer in transformers and call save_pretrained to convert it";
    throw unsupported(folder, `it has ${older} but no tokenizer.json. ${advice}`);
  }
  return readJson(path);
}

export async function readTokenizerFiles(folder: string): Promise<TokenizerFiles> {
  const stored = await readDefinition(folder);
  const config = await readConfig(folder);
  const model = await readOptionalJson(join(folder, "config.json"));
  const added = addedTokens(stored, config);
  const definition = {
    ...stored,
    added_tokens: added,
    pre_tokenizer: preTokenizer(stored.pre_tokenizer),
    post_processor: stored.post_processor ?? null,
    ...sentencePieceSteps(stored, config, model?.model_type),
  };
  const specialIds = new Set(added.filter(({ special }) => special).map(({ id }) => id));
  return { definition, config, namedTokens: namedTokens(config), specialIds };
}

/** What we use of the package, whose own declarations do not resolve under Node's module rules. */
interface Codec {
  encode(text: string, options: { add_special_tokens: boolean }): { ids: number[]; tokens: string[] };
  decode(ids: number[], options: { clean_up_tokenization_spaces: boolean }): string;
  token_to_id(token: string): number | undefined;
  id_to_token(id: number): string | undefined;
}

export const checkTemplateTime = satisfying<string>(
  'a time such as "2026-07-04T00:00:00"',
  (value) => typeof value === "string" && !Number.isNaN(Date.parse(`${value}Z`)),
);

/** What a tokenizer is made from, which can be sent to another thread. */
export interface TokenizerData extends TokenizerFiles {
  template: TemplateData | undefined;
}

export class Tokenizer {
  readonly data: TokenizerData;
  readonly hasChatTemplate: boolean;
  readonly eosTokenId: number | undefined;
  /** What the template puts between the user's words and the assistant's. */
  #generationPrompt: string | undefined;
  readonly #codec: Codec;
  readonly #template: ChatTemplate | undefined;
  readonly #addedTokens: ReadonlyMap<unknown, unknown>;
  readonly #encodeTurns: (text: string) => Int32Array;
  readonly #specialIds: ReadonlySet<unknown>;

  private constructor(data: TokenizerData) {
    const { definition, namedTokens, specialIds, template } = data;
    this.data = data;
    this.#codec = new HuggingFaceTokenizer(definition, {});
    this.#template = template && new ChatTemplate(template);
    const added = definition.added_tokens as Json[];
    this.#addedTokens = new Map(added.map(({ id, content }) => [id, content]));
    this.#encodeTurns = withTurnCache(added, (text) => this.#encode(text, false));
    this.#specialIds = specialIds;
    this.hasChatTemplate = template !== undefined;
    // What frames an empty text frames every text.
    const { ids, tokens } = this.#codec.encode("", { add_special_tokens: true });
    const unknown = tokens.find((_, index) => ids[index] === undefined);
    if (unknown !== undefined) throw new Error(`${describe(unknown)} is not in its vocabulary`);
    const eos = namedTokens.eos_token;
    this.eosTokenId = eos === undefined ? undefined : this.#codec.token_to_id(eos);
  }

  static from(data: TokenizerData): Tokenizer {
    return new Tokenizer(data);
  }

  static async load(folder: string): Promise<Tokenizer> {
    const files = await readTokenizerFiles(folder);
    const template = await ChatTemplate.find(folder, files.config, files.namedTokens);
    try {
      return new Tokenizer({ ...files, template });
    } catch (problem) {
      throw invalid(join(folder, "tokenizer.json"), `it does not define a usable tokenizer (${messageOf(problem)})`);
    }
  }

  /** What the chat template shows as now: the local time of loading, until a resumed run sets its own. Null if it shows none. */
  get templateTime(): string | null {
    return this.#template?.time ?? null;
  }

  set templateTime(time: string | null) {
    if (this.#template?.time && time !== null) this.#template.time = time;
  }

  /** A plain prompt, with whatever special tokens the tokenizer adds, such as BOS. */
  encode(text: string): Int32Array {
    return this.#encode(text, true);
  }

  get chatTemplate(): ChatTemplate {
    if (this.#template) return this.#template;
    throw new WhorlError("INVALID_ARGUMENT", "This model has no chat template, so its prompts must be plain text");
  }

  /** A conversation up to where the assistant speaks, which by default is within its last message if that is its own. */
  renderChat(messages: readonly ChatMessage[], settings: ChatSettings = {}, ending?: Ending): string {
    const usual = messages.at(-1)?.role === "assistant" ? "continued" : "opening";
    return this.chatTemplate.render(messages, settings, ending ?? usual);
  }

  /** The tokens of `renderChat`. The template alone places BOS, so it is never doubled. */
  encodeChat(messages: readonly ChatMessage[], settings: ChatSettings = {}, ending?: Ending): Int32Array {
    return this.#encodeTurns(this.renderChat(messages, settings, ending));
  }

  /**
   * What the template puts between a reply that ended with `lastToken` and the assistant's next, around the user's text
   * or these messages, such as tools' results. The history is not rendered, since templates may rewrite it.
   */
  encodeNextTurn(next: string | readonly ChatMessage[], lastToken: number, settings: ChatSettings = {}): Int32Array {
    const reply = "whorl-reply";
    const messages = [
      { role: "user", content: "?" },
      { role: "assistant", content: reply },
      ...(typeof next === "string" ? [{ role: "user", content: next }] : next),
    ];
    const rendered = this.renderChat(messages, settings);
    if (!rendered.includes(reply))
      throw new WhorlError("UNSUPPORTED_MODEL", "This model's chat template drops the assistant's earlier turns");
    const ids = this.#encode(rendered.slice(rendered.indexOf(reply) + reply.length), false);
    // The reply may have closed its own turn, which Llama does with another token when it waits for a result.
    const awaitsResult = typeof next !== "string" && this.addedToken(lastToken) === "<|eom_id|>";
    return (ids[0] === lastToken || awaitsResult) && this.#specialIds.has(ids[0]) ? ids.subarray(1) : ids;
  }

  /** Whether a text has been through the chat template: it begins with a special token, or hands the turn to the assistant. */
  isTemplated(text: string): boolean {
    if (this.#specialIds.has(this.#encode(text.slice(0, 100), false)[0])) return true;
    const content = "whorl-question";
    // A template's faults are reported with the prompt that meets them.
    const afterContent = () => this.renderChat([{ role: "user", content }]).split(content)[1];
    this.#generationPrompt ??= unlessFailing(afterContent)?.trim() ?? "";
    return this.#generationPrompt !== "" && text.includes(this.#generationPrompt);
  }

  /** Text that follows other tokens: no special token is added. */
  encodeContinuation(text: string): Int32Array {
    return this.#encode(text, false);
  }

  /** The tokens that a text has after another. Alone, SentencePiece would begin it with a space. */
  encodeAfter(before: string, text: string): Int32Array {
    const [start, whole] = [this.#encodeTurns(before), this.#encodeTurns(before + text)];
    return start.every((id, index) => id === whole[index]) ? whole.subarray(start.length) : this.#encode(text, false);
  }

  /** The text of a token that was added to the vocabulary whole, as the markers of turns are. */
  addedToken(id: number): string | undefined {
    return this.#addedTokens.get(id) as string | undefined;
  }

  /** Undefined unless this text is a special token. */
  specialId(text: string): number | undefined {
    const id = this.#codec.token_to_id(text);
    return this.#specialIds.has(id) ? id : undefined;
  }

  /** Whether `decode` shows it by default. */
  hasText(id: number): boolean {
    return this.#codec.id_to_token(id) !== undefined && !this.#specialIds.has(id);
  }

  /** Models often have more rows than the tokenizer has tokens; those ids give no text. */
  decode(ids: ArrayLike<number>, { special = false }: { special?: boolean } = {}): string {
    const shown = Array.from(ids).filter((id) => this.hasText(id) || (special && this.#specialIds.has(id)));
    return shown.length === 0 ? "" : this.#codec.decode(shown, { clean_up_tokenization_spaces: false });
  }

  #encode(text: string, addSpecialTokens: boolean): Int32Array {
    return Int32Array.from(this.#codec.encode(text, { add_special_tokens: addSpecialTokens }).ids);
  }
}
