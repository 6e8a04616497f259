// Takes what a model writes apart into reasoning, content and tool calls, whole or a token at a time.
import type { Tokenizer } from "../files/tokenizer.js";
import type { TextFacts } from "../generator.js";
import type { ChatMessage, Reply, TokenIds, Tool, ToolCall } from "../types.js";
import { type CallFormat, splitCalls } from "./call-formats.js";
import { callId } from "./messages.js";
import { findMarker, TextStream } from "./text-stream.js";

export interface ReplyContext {
  facts: TextFacts;
  /** It may have opened the reasoning. */
  prompt: Int32Array;
  /** Without them, no calls are looked for. */
  tools?: readonly Tool[] | undefined;
  /** With the prompt, it decides the calls' ids. */
  seed: number;
  /** Default: the model's own. */
  stopTokenIds?: readonly number[] | undefined;
  stopStrings?: readonly string[] | undefined;
  /** From `toolCallPrefill`: tokens after `prompt` that begin the reply. They are no part of `text`. */
  prefill?: Int32Array | undefined;
  /** A call that it turns down stays content, as a malformed one does. */
  accepts?: ((call: ToolCall["function"]) => boolean) | undefined;
}

export const think = { opening: "<think>", closing: "</think>" };

/** Whether the prompt ends within reasoning, which its template or a continued message opened. */
export function endsInReasoning(prompt: Int32Array, tokenizer: Tokenizer): boolean {
  // The turn begins after the last marker. Gemma's newlines are added tokens too.
  const turn = prompt.findLastIndex((id) => !["", think.opening].includes(tokenizer.addedToken(id)?.trim() ?? ""));
  const text = tokenizer.decode(prompt.subarray(turn + 1), { special: true });
  const at = text.lastIndexOf(think.opening);
  if (at < 0 || text.includes(think.closing, at)) return false;
  // Amid a line of plain text, it is an instruction about the tag.
  return at === 0 || text[at - 1] === "\n" || text.trimEnd().endsWith(think.opening);
}

/** The start of a reply that makes the model call the named tool, or any. It closes reasoning that the prompt opened. */
export function toolCallPrefill({ tokenizer }: TextFacts, prompt: Int32Array, name?: string): Int32Array {
  const [before, after] = tokenizer.chatTemplate.callFormats[0].around;
  const closing = endsInReasoning(prompt, tokenizer) ? `\n${think.closing}\n\n` : "";
  return tokenizer.encodeContinuation(closing + (name === undefined ? before : before + name + after));
}

const emptyReply = (): Reply => ({ text: "", content: "", reasoning: "", toolCalls: [] });

/**
 * Its pieces join into the whole reply. It holds back half a character, and what may begin a stop string or a marker.
 * From a call's marker on, it holds all but `text` until the end, since only then is it known what is a call.
 */
export class ReplyParser {
  readonly #context: ReplyContext;
  readonly #stream: TextStream;
  readonly #formats: readonly CallFormat[];
  /** Markers that are special tokens have no text, and wait here for the text before them. */
  readonly #specialMarkers = new Map<number, string>();
  readonly #waiting: { at: number; marker: string }[] = [];
  #textLength = 0;

  #state: "start" | "reasoning" | "content" | "calls" = "start";
  /** Not yet given out: white space, and then what may be a marker. */
  #space = "";
  #held = "";
  /** Whether this part of the reply has had more than white space, and whether that at its start is dropped. */
  #hasWords = false;
  #trimsStart = false;
  #piece = emptyReply();

  constructor(context: ReplyContext) {
    const { facts, prompt, tools, stopStrings = [], prefill } = context;
    const { tokenizer } = facts;
    this.#context = context;
    this.#stream = new TextStream(tokenizer, stopStrings);
    this.#formats = tools?.length ? tokenizer.chatTemplate.callFormats : [];
    for (const marker of [think.opening, think.closing, ...this.#formats.flatMap(({ tokens }) => tokens)]) {
      const id = tokenizer.specialId(marker);
      if (id !== undefined) this.#specialMarkers.set(id, marker);
    }
    if (endsInReasoning(prompt, tokenizer)) this.#begin("reasoning", 0);
    if (prefill) this.#read(tokenizer.decode(prefill, { special: true }));
  }

  /** What this token adds, which may be nothing yet. */
  push(tokenId: number): Reply {
    this.#write([tokenId], false);
    return this.#takePiece();
  }

  /** What was held back, and what any last tokens add. */
  end(tokenIds: TokenIds = []): Reply {
    this.#write(tokenIds, true);
    const rest = this.#space + this.#held;
    if (this.#state === "calls") this.#readCalls(rest);
    else if (this.#state === "reasoning") this.#piece.reasoning += rest.trimEnd();
    else this.#piece.content += rest;
    [this.#space, this.#held] = ["", ""];
    return this.#takePiece();
  }

  #takePiece(): Reply {
    const piece = this.#piece;
    this.#piece = emptyReply();
    return piece;
  }

  #write(tokenIds: TokenIds, areLast: boolean): void {
    const { facts, stopTokenIds = facts.stopTokenIds } = this.#context;
    const count = tokenIds.length - (stopTokenIds.includes(tokenIds.at(-1) as number) ? 1 : 0);
    let [text, run] = ["", [] as number[]];
    for (const id of tokenIds.slice(0, count)) {
      const marker = this.#specialMarkers.get(id);
      run.push(id);
      if (marker === undefined) continue;
      text += this.#stream.write(run, false);
      this.#waiting.push({ at: this.#stream.decodedLength, marker });
      run = [];
    }
    text += this.#stream.write(run, areLast);
    this.#piece.text += text;

    const start = this.#textLength;
    this.#textLength += text.length;
    let from = 0;
    for (let next = this.#waiting[0]; next && next.at <= this.#textLength; next = this.#waiting[0]) {
      this.#read(text.slice(from, next.at - start));
      if (this.#isInPlace(next.marker)) this.#read(next.marker);
      from = next.at - start;
      this.#waiting.shift();
    }
    this.#read(text.slice(from));
  }

  /** Out of its place, a special marker is left out, as other special tokens are. */
  #isInPlace(marker: string): boolean {
    const state = this.#state;
    if (marker === think.opening) return state === "start" && this.#held === "";
    if (marker === think.closing) return state === "reasoning";
    return state === "calls" || (state !== "reasoning" && this.#formats.some((format) => format.marker === marker));
  }

  #read(text: string): void {
    this.#held += text;
    if (this.#state === "start") this.#readStart();
    if (this.#state === "reasoning" && this.#giveUpTo([think.closing], "reasoning"))
      this.#begin("content", think.closing.length);
    if (this.#state !== "content") return;
    const isCall = ({ marker, isBare }: CallFormat) =>
      !isBare || (!this.#hasWords && this.#held.trimStart().startsWith(marker));
    const markers = this.#formats.filter(isCall).map(({ marker }) => marker);
    if (this.#giveUpTo(markers, "content")) this.#state = "calls";
  }

  #readStart(): void {
    const words = this.#held.trimStart();
    this.#space += this.#held.slice(0, this.#held.length - words.length);
    this.#held = words;
    if (words.startsWith(think.opening)) this.#begin("reasoning", think.opening.length);
    else if (!think.opening.startsWith(words)) this.#state = "content";
  }

  /** Drops the marker that begins a part, and the white space around it. */
  #begin(state: "reasoning" | "content", markerLength: number): void {
    this.#state = state;
    this.#space = "";
    this.#held = this.#held.slice(markerLength);
    this.#hasWords = false;
    this.#trimsStart = true;
  }

  /** Gives out what is certain to come before any of `markers`, and says whether one has come. */
  #giveUpTo(markers: readonly string[], part: "reasoning" | "content"): boolean {
    if (this.#trimsStart && !this.#hasWords) this.#held = this.#held.trimStart();
    const { at, isWhole } = findMarker(this.#held, markers);
    const before = this.#held.slice(0, at);
    // White space before a marker belongs to it.
    const words = part === "content" && this.#formats.length === 0 ? before : before.trimEnd();
    if (words !== "") {
      this.#piece[part] += this.#space + words;
      this.#space = "";
      this.#hasWords = true;
    }
    this.#space += before.slice(words.length);
    this.#held = this.#held.slice(at);
    return isWhole;
  }

  #readCalls(rest: string): void {
    const { prompt, seed, accepts } = this.#context;
    const { calls, around } = splitCalls(rest, this.#formats, { wasStopped: this.#stream.isStopped, accepts });
    const markers = [...this.#specialMarkers.values()];
    const texts = around.map((text) => markers.reduce((left, marker) => left.replaceAll(marker, ""), text));
    if (calls.length === 0) this.#piece.content += texts.join("");
    else {
      const lines = texts.map((text) => text.trim()).filter(Boolean);
      this.#piece.content += (this.#hasWords ? ["", ...lines] : lines).join("\n");
    }
    const turn = calls.length > 0 ? callId(`${seed} `, prompt) : "";
    this.#piece.toolCalls = calls.map((call, index) => ({
      id: callId(`${turn} ${index}`),
      type: "function",
      function: call,
    }));
  }
}

export function parseReply(tokenIds: TokenIds, context: ReplyContext): Reply {
  return new ReplyParser(context).end(tokenIds);
}

/** The reply as the assistant's turn of a conversation. */
export function replyMessage({ content, reasoning, toolCalls }: Omit<Reply, "text">): ChatMessage {
  return {
    role: "assistant",
    content,
    ...(reasoning !== "" && { reasoning_content: reasoning }),
    ...(toolCalls.length > 0 && { tool_calls: toolCalls }),
  };
}
