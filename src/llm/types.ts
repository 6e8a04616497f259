/** A function that a model may call, in OpenAI's form. */
export interface Tool {
  /** The only kind. */
  type: "function";
  /** What the model is told of it. */
  function: {
    /** What the model calls it by. */
    name: string;
    /** What it does. Default: none. */
    description?: string;
    /** A JSON Schema of its arguments. Default: none. */
    parameters?: Record<string, unknown>;
    /** The chat template may show it, but nothing holds the model to the schema. Default: none. */
    strict?: boolean | null;
  };
}

/** A `Tool`. The `openai` package's type has custom tools too, so they compile, but they are refused. */
export type ToolInput =
  | Tool
  | {
      /** Refused. */
      type: "custom";
    };

/** A model's call of a tool, in OpenAI's form. */
export interface ToolCall {
  /** What the result's `tool_call_id` repeats. */
  id: string;
  /** The only kind. */
  type: "function";
  /** What to call. */
  function: {
    /** As the model wrote it, so perhaps that of no tool. */
    name: string;
    /** A JSON object, as text. It has not been checked against the tool's schema. */
    arguments: string;
  };
}

/** One turn of a conversation. */
export interface ChatMessage {
  /** Such as "system", "user", "assistant" or "tool". */
  role: string;
  /** What was said, or a tool's result. */
  content: string;
  /** The assistant's calls. Default: none. */
  tool_calls?: ToolCall[];
  /** Of the call that a tool's result answers. Default: the first call that has no result yet. */
  tool_call_id?: string;
  /** Of the speaker or the tool. Default: none. */
  name?: string;
  /** What the assistant thought before it spoke. Default: none. */
  reasoning_content?: string;
}

/** A part of a message's content. */
export interface ContentPart {
  /** Such as "text". */
  type: string;
  /** Default: none, which is refused. */
  text?: string;
}

/** A `ToolCall`, or a call as transformers has it. */
export interface ToolCallInput {
  /** Default: one is made. */
  id?: string;
  /** Default "function", the only kind. */
  type?: string;
  /** What was called. Default: none, which is refused. */
  function?: {
    /** The tool's. */
    name: string;
    /** An object, or its JSON. Default: none. */
    arguments?: string | object;
  };
}

/** A `ChatMessage`, or a message as the `openai` package or transformers has it. */
export interface MessageInput {
  /** Such as "system", "user", "assistant" or "tool". "developer" is read as "system". */
  role: string;
  /** Text, or parts of text. Images, audio and files are refused. Default: no text, which only the assistant may have. */
  content?: string | readonly ContentPart[] | null;
  /** The assistant's calls. Default: none. */
  tool_calls?: readonly ToolCallInput[] | null;
  /** Of the call that a tool's result answers. Default: the first call that has no result yet. */
  tool_call_id?: string | null;
  /** Of the speaker or the tool. Default: none. */
  name?: string | null;
  /** What the assistant thought before it spoke. Default: none. */
  reasoning_content?: string | null;
}

/** What a chat template takes besides the messages. */
export interface ChatOptions {
  /** What the model may call. Default: none. */
  tools?: readonly ToolInput[];
  /** Variables of the chat template, such as `{ enable_thinking: false }`. Default: none. */
  templateOptions?: Readonly<Record<string, unknown>>;
}

/** What a model wrote, taken apart. */
export interface Reply {
  /** All of it, without special tokens, the stop token, or the stop string and what follows it. */
  text: string;
  /** The text without the reasoning and the calls. A call that is malformed or cut off stays here. */
  content: string;
  /** What it wrote between `<think>` and `</think>` before its answer, or "". */
  reasoning: string;
  /** Its calls, in order. Empty unless it was given `tools`. */
  toolCalls: ToolCall[];
}

export type TokenIds = Int32Array | readonly number[];

/** Plain text, a conversation for the model's chat template, or token ids that are used as they are. */
export type Prompt = string | readonly MessageInput[] | TokenIds;

/** A prompt as whorl hands it out: its messages have been brought to one form. */
export type CheckedPrompt = string | readonly ChatMessage[] | TokenIds;

/** "stop" after a stop token or a stop string, and "length" when the tokens allowed ran out. */
export type FinishReason = "stop" | "length";
