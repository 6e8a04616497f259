// What lies between OpenAI's protocol and whatever writes the replies: a served model, or one rollout.
import type { ChatSettings } from "../chat/messages.js";
import type { Generated, Sampling, TextFacts } from "../generator.js";
import type { ChatMessage } from "../types.js";
import type { ApiError } from "./errors.js";

/** One reply that a client asks for, in any of the three APIs. It has been checked. */
export interface ModelCall {
  /** Chat messages, or the text or token ids of /v1/completions. */
  prompt: ChatMessage[] | string | Int32Array;
  chat: ChatSettings;
  /** The start of the reply, which `tool_choice` forces after these ids. Usually empty. */
  prefill(prompt: Int32Array): Int32Array;
  /** Only what the client chose. */
  sampling: Partial<Pick<Sampling, "temperature" | "topK" | "topP">>;
  stopStrings: readonly string[];
  maxTokens: number | undefined;
  seed: number | undefined;
  /** Which of the request's `n` replies this is, from 0. */
  choice: number;
}

export interface Client {
  /** Aborts when the client leaves, or the server closes. */
  signal: AbortSignal;
  /** Absent unless the client streams. Tokens that it is never told of are sent at the end. */
  onToken: ((tokenId: number, logprob: number) => void) | undefined;
}

/** A call that has been accepted. `generate` is called once all of its request's have been. */
export interface Turn {
  /** The ids that the model continues. They end with `prefill`. */
  prompt: Int32Array;
  /** What the call's `prefill` gave. */
  prefill: Int32Array;
  /** 32 bits. The ids of the reply's tool calls follow from it. */
  seed: number;
  /** Those that generation stops at. Default: the call's. */
  stopStrings?: readonly string[];
  generate(client: Client): Promise<Generated>;
  /** Hears the assistant's message before the client has the end of it. */
  onReply?(message: ChatMessage): void;
}

export interface Responder {
  /** The name in replies and in /v1/models. */
  readonly model: string;
  readonly facts: TextFacts;
  /** Whether it samples by settings of its own. Penalties and biases are then passed over, and not refused. */
  readonly overridesSampling?: boolean;
  /**
   * An `ApiError` goes to the client as it is, and an `INVALID_ARGUMENT` as a 400. Any other error is a 500. `sibling` is
   * the request's last turn, if it has the same prompt.
   */
  accept(call: ModelCall, request: { signal: AbortSignal; sibling: Turn | undefined }): Turn | Promise<Turn>;
  /** Hears each error that its client is sent. The `cause` of a 500 is what was thrown. */
  onError?(error: ApiError): void;
}
