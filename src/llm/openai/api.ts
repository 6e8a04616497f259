// What each of OpenAI's APIs provides: the calls in a request, and the wording of their replies.
import { randomBytes } from "node:crypto";
import type { FinishReason, ToolCall } from "../types.js";
import type { ApiError } from "./errors.js";
import type { ModelCall, Responder } from "./responder.js";

export interface TokenLogprob {
  token: string;
  logprob: number;
  bytes: number[] | null;
  top_logprobs: [];
}

/** What some tokens add to a reply. */
export interface Delta {
  content: string;
  reasoning: string;
  /** Null unless they were asked for. */
  logprobs: TokenLogprob[] | null;
}

export interface Reply extends Delta {
  toolCalls: ToolCall[];
  finishReason: FinishReason;
}

export interface Usage {
  prompt: number;
  completion: number;
}

/** Each of a stream's replies has its deltas and then its `finish`. Replies overlap, and `index` tells them apart. */
export interface StreamWriter {
  /** Comes before anything else. */
  begin(): void;
  delta(index: number, delta: Delta): void;
  finish(index: number, reply: Reply): void;
  end(usage: Usage): void;
  fail(error: ApiError): void;
}

export type Send = (data: object | "[DONE]", event?: string) => void;

export interface ApiRequest {
  calls: ModelCall[];
  stream: boolean;
  logprobs: boolean;
  /** Absent where replies are plain text. */
  toolRules?: ToolRules;
  /** The body of a reply that is not streamed. */
  whole(replies: Reply[], usage: Usage): object;
  streamTo(send: Send): StreamWriter;
}

export interface ToolRules {
  parallel: boolean;
  /** A call that fails this stays text. */
  accepts: ((call: ToolCall["function"]) => boolean) | undefined;
}

/** Checks a request's body. */
export type Api = (body: unknown, responder: Responder) => ApiRequest;

export const newId = (prefix: string) => prefix + randomBytes(16).toString("hex");
export const unixTime = () => Math.floor(Date.now() / 1000);
