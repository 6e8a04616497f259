// Tools and template options, which /v1/chat/completions and /v1/responses both take.
import { boolean, type Check, defined, isObject, oneOf, optional, withDefault } from "../../core/checks.js";
import { describe, refuse } from "../../core/errors.js";
import { dig } from "../../core/json.js";
import { checkTemplateOptions } from "../chat/messages.js";
import { toolCallPrefill } from "../chat/reply.js";
import type { TextFacts } from "../generator.js";
import { joinTokens } from "../prompts.js";
import type { ChatMessage, Tool } from "../types.js";
import type { ApiRequest } from "./api.js";
import { type Checked, unsupported } from "./fields.js";
import type { ModelCall } from "./responder.js";
import { strictnessOf } from "./strict-tools.js";

type ToolChoice = "auto" | "none" | "required" | { name: string };

const checkToolChoice: Check<ToolChoice> = (value, name) => {
  if (!isObject(value)) return oneOf(["auto", "none", "required"])(value, name);
  if (value.type !== "function") throw unsupported(name, `its type is ${describe(value.type)}, and not "function"`);
  // The two APIs put it in different places.
  const tool = value.name ?? dig(value, "function", "name");
  if (typeof tool !== "string") throw refuse(name, "an object that names a function", value);
  return { name: tool };
};

export const chatFields = {
  tool_choice: withDefault<ToolChoice>("auto", checkToolChoice),
  parallel_tool_calls: withDefault(true, boolean),
  chat_template_kwargs: checkTemplateOptions,
};

/** Whether the model is to think. "medium" is OpenAI's default, and so leaves it to the template. */
export const checkEffort = optional((value, name): false | undefined => {
  if (value === "none" || value === "medium") return value === "none" ? false : undefined;
  throw unsupported(name, 'the model thinks for as long as it likes, or with "none" not at all');
});

export const noPrefill = () => new Int32Array();

/** As much of a call as is certain. Left to begin the arguments, a small model often copies their schema. */
function openingOfCall(facts: TextFacts, prompt: Int32Array, tool: Tool | undefined): Int32Array {
  const { tokenizer } = facts;
  const opening = toolCallPrefill(facts, prompt, tool?.function.name);
  const key = dig(tool?.function.parameters, "required", 0);
  // In some formats, other things come between the name and the arguments.
  if (typeof key !== "string" || !tokenizer.decode(opening).endsWith('":')) return opening;
  const quote = dig(tool?.function.parameters, "properties", key, "type") === "string" ? ' "' : "";
  return joinTokens(opening, tokenizer.encodeContinuation(` {${JSON.stringify(key)}:${quote}`));
}

/** With "none" the model is shown no tools. A call is forced by writing its opening for the model. */
export function chatOf(
  messages: ChatMessage[],
  request: Checked<typeof chatFields> & { tools: Tool[] | undefined },
  thinks: false | undefined,
  facts: TextFacts,
): Pick<ModelCall, "prompt" | "chat" | "prefill"> & Pick<ApiRequest, "toolRules"> {
  const { tool_choice: choice, chat_template_kwargs: given } = request;
  const tools = choice === "none" ? undefined : request.tools;
  const named = typeof choice === "object" ? choice.name : undefined;
  const forced = choice === "required" || named !== undefined;
  const candidates = tools?.filter((tool) => named === undefined || tool.function.name === named) ?? [];
  if (forced && candidates.length === 0)
    throw refuse("tool_choice", "a choice among the request's tools", named ?? choice);
  if (forced && messages.at(-1)?.role === "assistant")
    throw unsupported("tool_choice", "a call cannot be forced where the assistant's last message is continued");

  const templateOptions = thinks === undefined ? given : { enable_thinking: thinks, ...given };
  if (templateOptions) facts.tokenizer.chatTemplate.checkOptions(templateOptions, "chat_template_kwargs");
  return {
    prompt: messages,
    chat: defined({ tools, templateOptions }),
    prefill: forced
      ? (prompt) => openingOfCall(facts, prompt, candidates.length === 1 ? candidates[0] : undefined)
      : noPrefill,
    toolRules: {
      parallel: request.parallel_tool_calls && named === undefined,
      accepts: strictnessOf(tools ?? []),
    },
  };
}
