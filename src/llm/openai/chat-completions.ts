// POST /v1/chat/completions
import { boolean, oneOf, withDefault } from "../../core/checks.js";
import { checkMessages, checkTools } from "../chat/messages.js";
import type { Api, Delta, Reply } from "./api.js";
import { chatFields, chatOf, checkEffort } from "./chat-fields.js";
import { choicesFormat } from "./choices.js";
import {
  bookkeeping,
  checkFields,
  commonFields,
  noAlternatives,
  plainFormat,
  refused,
  replyCount,
  samplingOf,
  tokenLimit,
  usualVerbosity,
} from "./fields.js";

const textOnly = "the model reads and writes only text";

/** Many templates would drop a message of any other. */
const checkRole = oneOf(["system", "developer", "user", "assistant", "tool"]);

const fields = {
  ...commonFields,
  ...chatFields,
  messages(value: unknown, name: string) {
    const messages = checkMessages(value, name);
    for (const [index, { role }] of messages.entries()) checkRole(role, `${name}[${index}].role`);
    return messages;
  },
  tools: checkTools,
  n: replyCount,
  max_tokens: tokenLimit,
  max_completion_tokens: tokenLimit,
  logprobs: withDefault(false, boolean),
  reasoning_effort: checkEffort,
  store: bookkeeping,
  // It only makes a reply come sooner.
  prediction: bookkeeping,
  top_logprobs: noAlternatives,
  response_format: plainFormat,
  verbosity: usualVerbosity,
  modalities: refused(textOnly, ["text"]),
  audio: refused(textOnly),
  functions: refused("use tools", []),
  function_call: refused("use tool_choice", "auto", "none"),
  web_search_options: refused("the server runs no tools of its own"),
  moderation: refused("the server moderates nothing"),
};

const logprobsOf = ({ logprobs }: Delta) => logprobs && { content: logprobs, refusal: null };

const finishOf = ({ toolCalls, finishReason }: Reply) =>
  toolCalls.length > 0 && finishReason === "stop" ? "tool_calls" : finishReason;

const wording = {
  idPrefix: "chatcmpl-",
  object: "chat.completion",
  chunkObject: "chat.completion.chunk",
  whole(reply: Reply) {
    const calls = reply.toolCalls.length > 0;
    const message = {
      role: "assistant",
      content: calls && reply.content === "" ? null : reply.content,
      refusal: null,
      reasoning_content: reply.reasoning || undefined,
      tool_calls: calls ? reply.toolCalls : undefined,
    };
    return { message, logprobs: logprobsOf(reply), finish_reason: finishOf(reply) };
  },
  opening: () => ({ delta: { role: "assistant", content: "" } }),
  delta: (delta: Delta) => ({
    delta: { reasoning_content: delta.reasoning || undefined, content: delta.content || undefined },
    logprobs: logprobsOf(delta),
  }),
  closing: (reply: Reply) => [
    ...reply.toolCalls.map((call, index) => ({ delta: { tool_calls: [{ index, ...call }] } })),
    { delta: {}, finish_reason: finishOf(reply) },
  ],
};

export const chatCompletions: Api = (body, { model, facts }) => {
  const request = checkFields(body, fields);
  const { toolRules, ...chat } = chatOf(request.messages, request, request.reasoning_effort, facts);
  const call = { ...chat, ...samplingOf(request), maxTokens: request.max_completion_tokens ?? request.max_tokens };
  return {
    calls: Array.from({ length: request.n }, (_, choice) => ({ ...call, choice })),
    stream: request.stream,
    logprobs: request.logprobs,
    toolRules,
    ...choicesFormat(wording, { model, count: request.n, includeUsage: request.stream_options?.include_usage }),
  };
};
