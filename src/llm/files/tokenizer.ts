// Text to token ids and back, with the ids that transformers gives.
import { join } from "node:path";
import { Tokenizer as HuggingFaceTokenizer } from "@huggingface/tokenizers";
import { isObject } from "../../checks.js";
import { messageOf, WhorlError } from "../../errors.js";
import type { ChatMessage } from "../types.js";
import { ChatTemplate } from "./chat-template.js";
import { exists, invalid, type Json, readJson, readOptionalJson, unsupported } from "./folder.js";

/** What we use of the package, whose own declarations do not resolve under Node's module rules. */
interface Engine {
  encode(text: string, options: { add_special_tokens: boolean }): { ids: (number | undefined)[] };
  decode(ids: number[], options: { clean_up_tokenization_spaces: boolean }): string;
  token_to_id(token: string): number | undefined;
  id_to_token(id: number): string | undefined;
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

/** transformers' Llama tokenizer class frames plain text by two settings, whatever tokenizer.json says. */
function postProcessor(definition: Json, config: Json): unknown {
  if (!/^LlamaTokenizer(Fast)?$/.test(String(config.tokenizer_class))) return definition.post_processor ?? null;
  const { bos_token: bos = "<s>", eos_token: eos = "</s>" } = namedTokens(config);
  const token = (wanted: unknown, id: string) => (wanted ? [{ SpecialToken: { id, type_id: 0 } }] : []);
  const text = { Sequence: { id: "A", type_id: 0 } };
  const single = [...token(config.add_bos_token ?? true, bos), text, ...token(config.add_eos_token, eos)];
  return { type: "TemplateProcessing", single };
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

export class Tokenizer {
  readonly hasChatTemplate: boolean;
  readonly eosTokenId: number | undefined;
  readonly #engine: Engine;
  readonly #template: ChatTemplate | undefined;
  readonly #namedTokens: Record<string, string>;
  readonly #specialIds: ReadonlySet<unknown>;

  private constructor(definition: Json, config: Json, template: ChatTemplate | undefined) {
    const added = addedTokens(definition, config);
    const complete = { ...definition, added_tokens: added, post_processor: postProcessor(definition, config) };
    this.#engine = new HuggingFaceTokenizer(complete, {});
    this.#template = template;
    this.#namedTokens = namedTokens(config);
    this.#specialIds = new Set(added.filter(({ special }) => special).map(({ id }) => id));
    this.hasChatTemplate = template !== undefined;
    const eos = this.#namedTokens.eos_token;
    this.eosTokenId = eos === undefined ? undefined : this.#engine.token_to_id(eos);
  }

  static async load(folder: string): Promise<Tokenizer> {
    const definition = await readDefinition(folder);
    const config = await readConfig(folder);
    const template = await ChatTemplate.find(folder, config);
    try {
      return new Tokenizer(definition, config, template);
    } catch (problem) {
      throw invalid(join(folder, "tokenizer.json"), `it does not define a usable tokenizer (${messageOf(problem)})`);
    }
  }

  /** A plain prompt, with whatever special tokens the tokenizer adds, such as BOS. */
  encode(text: string): Int32Array {
    return this.#encode(text, true);
  }

  /** A conversation up to where the assistant speaks. The template alone places BOS, so it is never doubled. */
  encodeChat(messages: readonly ChatMessage[], variables: Record<string, unknown> = {}): Int32Array {
    if (!this.#template)
      throw new WhorlError("INVALID_ARGUMENT", "This model has no chat template, so its prompts must be plain text");
    return this.#encode(this.#template.render(messages, { ...this.#namedTokens, ...variables }), false);
  }

  /** Text that follows other tokens: no special token is added. */
  encodeContinuation(text: string): Int32Array {
    return this.#encode(text, false);
  }

  /** Models often have more rows than the tokenizer has tokens; those ids give no text. */
  decode(ids: ArrayLike<number>, { special = false }: { special?: boolean } = {}): string {
    const shown = Array.from(ids).filter(
      (id) => this.#engine.id_to_token(id) !== undefined && (special || !this.#specialIds.has(id)),
    );
    return shown.length === 0 ? "" : this.#engine.decode(shown, { clean_up_tokenization_spaces: false });
  }

  #encode(text: string, addSpecialTokens: boolean): Int32Array {
    const { ids } = this.#engine.encode(text, { add_special_tokens: addSpecialTokens });
    // A byte that the vocabulary lacks has no id, and transformers leaves it out.
    return Int32Array.from(ids.filter((id) => id !== undefined));
  }
}
