// Finds out what a chat template does with tools, by trying it, and makes up for what it lacks.
import { unlessFailing } from "../../core/errors.js";
import type { ChatMessage, ToolCall } from "../types.js";
import { type CallFormat, hermes, templateFormats } from "./call-formats.js";
import { toolPrelude } from "./default-format.js";
import { jsonVariable } from "./jinja.js";
import { callId } from "./messages.js";

export interface ToolSupport {
  /** How its calls are written, by the template or by the prelude. */
  format: CallFormat;
  /** Jinja to go before the template's own, or "". */
  prelude: string;
  /** Whether a turn may have several calls. */
  parallelCalls: boolean;
  /** Whether it takes ids other than nine letters and digits. */
  anyIds: boolean;
}

const tool = {
  type: "function",
  function: {
    name: "whorl_tool",
    description: "whorl-description",
    parameters: { type: "object", properties: { key: { type: "string", description: "A key" } }, required: ["key"] },
  },
};
const question = { role: "user", content: "?" };

function exchange(...ids: string[]): object[] {
  const called = { name: tool.function.name, arguments: { key: "whorl-argument" } };
  return [
    question,
    { role: "assistant", content: "", tool_calls: ids.map((id) => ({ id, type: "function", function: called })) },
    ...ids.map((id) => ({ role: "tool", tool_call_id: id, content: "whorl-result" })),
  ];
}

export function findToolSupport(render: (variables: Record<string, unknown>) => string): ToolSupport {
  const shown = (messages: object[], variables: object = { tools: [tool] }) =>
    unlessFailing(() => render({ messages, ...variables })) ?? "";
  // SmolLM3's first template took them by the second name alone.
  const variable = ["tools", "xml_tools"].find((name) =>
    shown([question], { [name]: [tool] }).includes(tool.function.description),
  );
  const oneCall = shown(exchange("a1b2c3d4e"));
  // The prelude puts calls into the content, so their results follow a plain turn.
  const showsResults = shown(exchange("a1b2c3d4e").with(1, { role: "assistant", content: "!" })).includes(
    "whorl-result",
  );
  const format = templateFormats.find(({ around }) => oneCall.includes(around.join(tool.function.name)));
  const showsAll = ['{"key": "whorl-argument"}', "whorl-result"].every((text) => oneCall.includes(text));
  if (variable === "tools" && format && showsAll) {
    const parallelCalls = shown(exchange("a1b2c3d4e", "f5g6h7i8j")).split("whorl-argument").length > 2;
    return { format, prelude: "", parallelCalls, anyIds: shown(exchange("call_1")) !== "" };
  }
  const asksForHermes = variable && /<tool_call>\s*\{"name"/.test(shown([question], { [variable]: [tool] }));
  const prelude = toolPrelude({
    toolsVariable: asksForHermes && showsResults ? variable : undefined,
    showsResults,
    showsSystem: shown([{ role: "system", content: "whorl-system" }, question], {}).includes("whorl-system"),
  });
  return { format: hermes, prelude, parallelCalls: true, anyIds: true };
}

/** A turn for each call, followed by its result, for templates such as Llama's that take one call at a time. */
export function oneCallPerTurn(messages: readonly ChatMessage[]): ChatMessage[] {
  const turns: ChatMessage[] = [];
  let waiting: ToolCall[] = [];
  const take = (count: number) => {
    for (const call of waiting.slice(0, count)) turns.push({ role: "assistant", content: "", tool_calls: [call] });
    waiting = waiting.slice(count);
  };
  for (const message of messages) {
    take(message.role === "tool" ? 1 + waiting.findIndex(({ id }) => id === message.tool_call_id) : waiting.length);
    const [first, ...others] = message.tool_calls ?? [];
    turns.push(first ? { ...message, tool_calls: [first] } : message);
    if (first) waiting = others;
  }
  take(waiting.length);
  return turns;
}

/** As templates take them: arguments are objects, and calls and ids are as this template needs. */
export function forTemplate(messages: readonly ChatMessage[], { parallelCalls, anyIds }: ToolSupport): object[] {
  const idOf = (id: string) => (anyIds || /^[a-z\d]{9}$/i.test(id) ? id : callId(id));
  return (parallelCalls ? messages : oneCallPerTurn(messages)).map((message) => {
    if (message.role === "tool" && !anyIds) return { ...message, tool_call_id: idOf(message.tool_call_id ?? "") };
    const tool_calls = message.tool_calls?.map(({ id, type, function: called }) => ({
      id: idOf(id),
      type,
      function: { name: called.name, arguments: jsonVariable(called.arguments) },
    }));
    return tool_calls ? { ...message, tool_calls } : message;
  });
}
