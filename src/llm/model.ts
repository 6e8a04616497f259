import { randomInt } from "node:crypto";
import type { AbortOptions } from "../core/abort.js";
import { type ChosenDevice, checkDevice, chooseThreads, type Device, type DeviceChoice } from "../core/addon/device.js";
import { at } from "../core/arrays.js";
import {
  abortSignal,
  type Check,
  callable,
  checkOptions,
  filePath,
  integer,
  listOf,
  localPath,
  number,
  optional,
  withDefault,
} from "../core/checks.js";
import { refuse, WhorlError } from "../core/errors.js";
import { deriveSeed } from "../core/seeds.js";
import { batcherOf } from "./batcher.js";
import { type ChatSettings, chatOptionChecks } from "./chat/messages.js";
import { parseReply, type ReplyContext, ReplyParser } from "./chat/reply.js";
import { Engine } from "./engine.js";
import { type MergeOptions, mergeChecks, writeMergedModel } from "./files/merge.js";
import { writeAdapter } from "./files/peft.js";
import { completeAll, type Generated, registerGenerator, type TextFacts } from "./generator.js";
import { type GgufOptions, ggufChecks, type SavedGguf } from "./gguf/options.js";
import { type DownloadProgress, findModelFolder, revisionName } from "./hub/find-model.js";
import { loadEngine } from "./load.js";
import { NativeGenerator } from "./native-generator.js";
import { scoreSequences } from "./passes.js";
import { precisionChecks } from "./precision.js";
import { checkTokenIds, encodePrompt, renderPrompt } from "./prompts.js";
import type { Scored } from "./scheduler.js";
import { checkStopStrings } from "./stopping.js";
import { streamTokens } from "./stream.js";
import type { ChatOptions, FinishReason, Prompt, Reply, TokenIds } from "./types.js";

export const defaultModel = "HuggingFaceTB/SmolLM2-135M-Instruct";

export interface LoadModelOptions extends AbortOptions {
  /** Default "auto": the GPU, if it and cuBLAS are usable. */
  device?: Device;
  /** Default: the cores available. It never changes the result. */
  threads?: number;
  /**
   * What the matrix products and the KV cache round their inputs to; sums are always float32. Default "auto": bfloat16
   * if the weights are stored in it, or quantised, and this machine is faster with it.
   */
  precision?: "auto" | "float32" | "bfloat16";
  /** Rounds the frozen weights to 8 or 4 bits while they load, on the CPU only. Default: none. */
  quantize?: "int8" | "int4";
  /** A folder with a LoRA adapter in PEFT's format. Default: none. */
  adapter?: string;
  /** A branch, a tag or a commit of a hub model. Default "main". */
  revision?: string;
  /**
   * For the KV cache and training's activations, in millions of bytes. Default: it follows the machine's
   * memory, and long sequences may take half of what the weights leave.
   */
  memoryBudgetMb?: number;
  /** Hears of a download as it goes. Default: none. */
  onProgress?: (progress: DownloadProgress) => void;
}

export interface GenerateOptions extends AbortOptions, ChatOptions {
  /** What to complete. */
  prompts: readonly Prompt[];
  /** Completions of each prompt. Default 1. */
  samples?: number;
  /** The most tokens of one completion. Default 256. */
  maxTokens?: number;
  /** Zero takes the likeliest token, and scores it at a temperature of 1. Default 1. */
  temperature?: number;
  /** Draws among this many of the likeliest tokens. Default 0: all. */
  topK?: number;
  /** Draws among the fewest likeliest tokens that hold this share of the probability. Default 1. */
  topP?: number;
  /** With a prompt's place in `prompts` and the sample's number, it decides the completion. Default: a new one at each call. */
  seed?: number;
  /** A completion ends with any of these. Default: the model's own. */
  stopTokenIds?: TokenIds;
  /** A completion ends once its text holds any of these. Default: none. */
  stopStrings?: readonly string[];
}

export interface StreamOptions extends Omit<GenerateOptions, "prompts" | "samples" | "seed"> {
  /** What to complete. */
  prompt: Prompt;
  /** It gives the completion that `generate` makes first with the same seed. Default: a new one at each call. */
  seed?: number;
}

/** What a model wrote after a prompt. */
export interface Completion extends Reply {
  /** With the stop token, or the token that completed a stop string. */
  tokenIds: Int32Array;
  /** Of each token, at the temperature and over the whole vocabulary, whatever `topK` and `topP` are. */
  logprobs: Float32Array;
  /** Of the same distributions, in nats. */
  entropies: Float32Array;
  /** Why it ended. */
  finishReason: FinishReason;
}

/** What is new in a stream. Its pieces' texts, contents, reasonings and calls join into those of the completion. */
export interface CompletionPiece extends Reply {
  /** The whole of it. Absent in all pieces but the last. */
  completion?: Completion;
}

const loadChecks = {
  device: checkDevice,
  threads: chooseThreads,
  ...precisionChecks,
  adapter: optional(filePath),
  revision: optional(revisionName),
  memoryBudgetMb: optional(number(1e-3, 1e9)),
  onProgress: optional(callable<LoadModelOptions["onProgress"]>()),
  signal: optional(abortSignal),
};

export const checkTemperature = number(1e-6, 1e6);
export const checkTemperatureOrZero: Check<number> = (value, name) => (value === 0 ? 0 : checkTemperature(value, name));
export const checkTopK = withDefault(0, integer(0, 2 ** 31 - 1));
export const checkTopP = withDefault(1, number(0, 1));

const mostCompletions = 2 ** 20;

/** What `generate` and `stream` both take. */
const completionChecks = (facts: TextFacts) => ({
  maxTokens: withDefault(256, integer(1, 2 ** 20)),
  temperature: withDefault(1, checkTemperatureOrZero),
  topK: checkTopK,
  topP: checkTopP,
  seed: withDefault(randomInt(2 ** 47), integer(0)),
  stopTokenIds: withDefault(facts.stopTokenIds, (ids, name) => [...checkTokenIds(ids, name, facts)]),
  stopStrings: checkStopStrings,
  ...chatOptionChecks,
  signal: optional(abortSignal),
});

/** A prompt is checked as it is encoded, which takes the other options. */
const unchecked: Check<unknown> = (value) => value;

function encodeWithRoom(value: unknown, name: string, facts: TextFacts, settings: ChatSettings, maxTokens: number) {
  const prompt = encodePrompt(value, name, facts, settings);
  const { positions } = facts.architecture;
  if (prompt.length + maxTokens <= positions) return prompt;
  const problem = `${name} has ${prompt.length} tokens and maxTokens is ${maxTokens}`;
  throw new WhorlError("INVALID_ARGUMENT", `${problem}, which together pass the model's limit of ${positions}`);
}

/** A language model from Hugging Face, and perhaps a LoRA adapter on it. Its calls run off the event loop, in the order they are made, and streams together. */
export class LanguageModel {
  /** The device that was chosen. */
  readonly device: ChosenDevice;
  /** Why, for people to read. */
  readonly deviceReason: string;
  readonly #engine: Engine;
  readonly #generator: NativeGenerator;

  private constructor(engine: Engine, choice: DeviceChoice) {
    if (!(engine instanceof Engine)) throw new WhorlError("INVALID_ARGUMENT", "Use LanguageModel.load to make a model");
    this.#engine = engine;
    this.#generator = new NativeGenerator(engine);
    registerGenerator(this, this.#generator);
    this.device = choice.device;
    this.deviceReason = choice.reason;
  }

  /**
   * Opens a Hugging Face folder, or a hub id, which is downloaded to the standard cache. Default
   * "HuggingFaceTB/SmolLM2-135M-Instruct".
   */
  static async load(folderOrHubId: string = defaultModel, options: LoadModelOptions = {}): Promise<LanguageModel> {
    const source = filePath(folderOrHubId, "The model's folder or hub id");
    const { revision, onProgress, ...settings } = checkOptions(options, loadChecks);
    const folder = await findModelFolder(source, { revision, onProgress, signal: settings.signal });
    const { engine, choice } = await loadEngine(source, folder, settings);
    return new LanguageModel(engine, choice);
  }

  /** The precision that was chosen, or that of a run that was resumed with this model. */
  get precision(): "float32" | "bfloat16" {
    return this.#engine.precision;
  }

  /** @internal */
  static engineOf(model: unknown): Engine {
    if (typeof model === "object" && model !== null && #engine in model) return model.#engine;
    throw refuse("model", "a LanguageModel", model);
  }

  /**
   * The token ids that `generate` makes of a prompt. Chat messages end with the opening of the assistant's turn, or
   * within a last message of the assistant's.
   */
  encode(prompt: Prompt, options: ChatOptions = {}): Int32Array {
    this.#engine.requireAlive();
    return encodePrompt(prompt, "prompt", this.#engine.facts, checkOptions(options, chatOptionChecks));
  }

  /** The very text that the model reads for a prompt, with its special tokens. */
  render(prompt: Prompt, options: ChatOptions = {}): string {
    this.#engine.requireAlive();
    return renderPrompt(prompt, "prompt", this.#engine.facts, checkOptions(options, chatOptionChecks));
  }

  /** Leaves special tokens out. */
  decode(tokenIds: TokenIds): string {
    this.#engine.requireAlive();
    const { facts } = this.#engine;
    return facts.tokenizer.decode(checkTokenIds(tokenIds, "tokenIds", facts));
  }

  /** Entry i is the log probability of token i + 1, given tokens 0 to i. */
  async logprobs(tokenIds: TokenIds, options: AbortOptions = {}): Promise<Float32Array> {
    const engine = this.#engine;
    const { signal } = checkOptions(options, { signal: optional(abortSignal) });
    const tokens = checkTokenIds(tokenIds, "tokenIds", engine.facts);
    const { positions } = engine.facts.architecture;
    if (tokens.length > positions) throw refuse("tokenIds", `at most ${positions} long, the model's limit`, tokens);
    const sequences = tokens.length > 1 ? [{ tokens, firstScored: 1 }] : [];
    const [scores] = await engine.exclusive(signal, () =>
      scoreSequences(engine, sequences, { temperature: 1, adapted: true, signal }),
    );
    return scores?.logprobs ?? new Float32Array();
  }

  /** For each prompt, its completions. */
  async generate(options: GenerateOptions): Promise<Completion[][]> {
    const { facts } = this.#engine;
    const { prompts, samples, maxTokens, seed, tools, templateOptions, signal, ...sampling } = checkOptions(options, {
      prompts: listOf(unchecked, mostCompletions),
      samples: withDefault(1, integer(1, mostCompletions)),
      ...completionChecks(facts),
    });
    integer(0, mostCompletions)(prompts.length * samples, "The number of prompts times samples");
    const requests = prompts.flatMap((given, index) => {
      const prompt = encodeWithRoom(given, `prompts[${index}]`, facts, { tools, templateOptions }, maxTokens);
      return Array.from({ length: samples }, (_, sample) => ({
        prompt,
        maxTokens,
        seed: deriveSeed(seed, index, sample),
      }));
    });
    const completions = (await completeAll(this.#generator, requests, sampling, signal)).map((generated, index) => ({
      ...generated,
      ...parseReply(generated.tokenIds, { ...at(requests, index), ...sampling, facts, tools }),
    }));
    return prompts.map((_, index) => completions.slice(index * samples, (index + 1) * samples));
  }

  /**
   * One completion, piece by piece as it is written. It begins when you first ask for a piece, runs together with the
   * model's other streams, and stops when you leave the loop.
   */
  stream(options: StreamOptions): AsyncGenerator<CompletionPiece, void, undefined> {
    const { facts } = this.#engine;
    this.#engine.requireAlive();
    const { prompt, maxTokens, seed, tools, templateOptions, signal, ...sampling } = checkOptions(options, {
      prompt: unchecked,
      ...completionChecks(facts),
    });
    const request = {
      prompt: encodeWithRoom(prompt, "prompt", facts, { tools, templateOptions }, maxTokens),
      maxTokens,
      seed: deriveSeed(seed, 0, 0),
    };
    const tokens = streamTokens(batcherOf(this), request, { sampling, signal });
    return piecesOf(tokens, { ...request, ...sampling, facts, tools });
  }

  /** Writes the adapter to a folder in PEFT's format. */
  async saveAdapter(folder: string): Promise<void> {
    localPath(folder, "folder");
    const adapter = await this.#engine.readAdapter();
    if (!adapter)
      throw new WhorlError("INVALID_ARGUMENT", "This model has no adapter to save: load or train one first");
    await writeAdapter(folder, adapter, this.#engine.facts.architecture, this.#engine.facts.source);
  }

  /** Writes a whole Hugging Face model, with the adapter added into its weights, to a new folder. */
  async saveMerged(folder: string, options: MergeOptions = {}): Promise<void> {
    localPath(folder, "folder");
    const checked = checkOptions(options, mergeChecks);
    const { facts } = this.#engine;
    const adapter = await this.#engine.readAdapter(checked.signal);
    await writeMergedModel(facts.folder, folder, adapter, facts.architecture, checked);
  }

  /** Writes one file for llama.cpp and Ollama: the weights with the adapter added in, the tokenizer and the chat template. */
  async saveGguf(path: string, options: GgufOptions = {}): Promise<SavedGguf> {
    localPath(path, "path");
    const checked = checkOptions(options, ggufChecks);
    const adapter = await this.#engine.readAdapter(checked.signal);
    const { writeGguf } = await import("./gguf/save.js");
    return writeGguf(path, this.#engine.facts, adapter, checked);
  }

  /** Frees the native memory; any later call is an error. */
  dispose(): void {
    this.#engine.dispose();
  }

  [Symbol.dispose](): void {
    this.dispose();
  }
}

async function* piecesOf(tokens: AsyncIterable<number | Generated>, context: ReplyContext) {
  const parser = new ReplyParser(context);
  for await (const next of tokens) {
    if (typeof next === "number") {
      const piece = parser.push(next);
      if (piece.text || piece.content || piece.reasoning) yield piece;
    } else {
      yield { ...parser.end(), completion: { ...(next as Scored), ...parseReply(next.tokenIds, context) } };
    }
  }
}
