// POST /v1/responses, without what needs a stored conversation.
import { boolean, listOf, object, oneOf, optional, text, withDefault } from "../../core/checks.js";
import { refuse } from "../../core/errors.js";
import type { Api, Reply, Send } from "./api.js";
import { chatFields, chatOf, checkEffort } from "./chat-fields.js";
import {
  bookkeeping,
  checkFields,
  commonFields,
  noAlternatives,
  plainFormat,
  refused,
  samplingOf,
  tokenLimit,
  usualVerbosity,
} from "./fields.js";
import type { Responder } from "./responder.js";
import { messagesOf, RecentItems, toolsOf } from "./response-input.js";
import { responseWriter } from "./response-output.js";

const stateless = refused("the server keeps no conversations, so send the whole of it as input");
const logprobsPart = "message.output_text.logprobs";

const reasoningFields = {
  effort: checkEffort,
  // The reasoning is always given, and in full.
  summary: bookkeeping,
  generate_summary: bookkeeping,
  context: refused("the model's chat template decides which reasoning it sees again", "auto"),
  mode: refused("the model has one mode", "standard"),
};

const fields = {
  ...commonFields,
  ...chatFields,
  input(value: unknown, name: string): unknown[] {
    if (typeof value === "string") return [{ role: "user", content: value }];
    if (Array.isArray(value) && value.length > 0) return value;
    throw refuse(name, "a string, or an array of one item or more", value);
  },
  instructions: optional(text),
  tools: toolsOf,
  max_output_tokens: tokenLimit,
  store: withDefault(true, boolean),
  metadata: withDefault({}, object),
  include: withDefault([], listOf(oneOf([logprobsPart, "reasoning.encrypted_content"]), 16)),
  reasoning: optional((value, name) => checkFields(value, reasoningFields, name)),
  text: optional((value, name) => checkFields(value, { format: plainFormat, verbosity: usualVerbosity }, name)),
  // It bounds the calls of built-in tools, and there are none.
  max_tool_calls: bookkeeping,
  top_logprobs: noAlternatives,
  previous_response_id: stateless,
  conversation: stateless,
  prompt: refused("the server keeps no prompts, so send instructions and input"),
  background: refused("the server keeps no responses", false),
  truncation: refused("the server drops nothing from the input", "disabled"),
  context_management: refused("the server drops nothing from the input", []),
  moderation: refused("the server moderates nothing"),
};

/** By responder, so that one rollout never reads another's, and its items go when it does. */
const recentItems = new WeakMap<Responder, RecentItems>();

export const responses: Api = (body, responder) => {
  const request = checkFields(body, fields);
  const { instructions, store } = request;
  const recent = recentItems.get(responder) ?? new RecentItems();
  recentItems.set(responder, recent);
  const system = instructions ? [{ role: "system", content: instructions }] : [];
  const messages = [...system, ...messagesOf(recent.resolve(request.input))];
  const { toolRules, ...chat } = chatOf(messages, request, request.reasoning?.effort, responder.facts);

  const given = body as Record<string, unknown>;
  const settings = {
    model: responder.model,
    instructions: instructions ?? null,
    max_output_tokens: request.max_output_tokens ?? null,
    metadata: request.metadata,
    parallel_tool_calls: request.parallel_tool_calls,
    temperature: request.temperature ?? null,
    top_p: request.top_p ?? null,
    tool_choice: given.tool_choice ?? "auto",
    tools: given.tools ?? [],
  };
  const streamTo = (send: Send) => responseWriter(settings, send, (item) => store && recent.add(item));
  return {
    calls: [{ ...chat, ...samplingOf(request), maxTokens: request.max_output_tokens, choice: 0 }],
    stream: request.stream,
    logprobs: request.include.includes(logprobsPart),
    toolRules,
    streamTo,
    whole([reply], usage) {
      const writer = streamTo(() => {});
      writer.delta(0, reply as Reply);
      writer.finish(0, reply as Reply);
      return writer.end(usage);
    },
  };
};
