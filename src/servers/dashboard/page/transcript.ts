import type { Message } from "../api.js";
import { h } from "./dom.js";
import { formatCount } from "./format.js";
import { disclosure } from "./widgets.js";

const counted = (count: number, noun: string) => `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;

/** All that a search should find. */
export const textsOf = (messages: Message[]) =>
  messages.flatMap(({ reasoning, content, calls }) => [
    reasoning,
    content,
    ...calls.map((call) => `${call.name}(${call.arguments})`),
  ]);

function messageItem({ role, name, reasoning, content, calls }: Message): HTMLElement {
  const part = (kind: string, label: string, text: string) =>
    h(`div.part.${kind}`, {}, label && h("span.badge", {}, label), h("div.text", {}, text));
  const parts = [
    reasoning && part("reasoning", "reasoning", reasoning),
    content && part("content", "", content),
    ...calls.map((call) => part("call", "call", `${call.name}(${call.arguments})`)),
  ].filter(Boolean);
  const speaker = h("div.speaker", {}, role, name && h("div.dim", {}, name));
  return h("li", { dataset: { role } }, speaker, h("div", {}, parts.length > 0 ? parts : h("span.dim", {}, "–")));
}

/** A whole conversation, which folds away. `key` keeps it open or shut when the table is drawn again. */
export function transcriptOf(messages: Message[], key: string): HTMLElement {
  const calls = messages.flatMap((message) => message.calls).length;
  const size = counted(messages.length, "message") + (calls > 0 ? `, ${counted(calls, "tool call")}` : "");
  const summary = h("summary", {}, `Transcript: ${size}`);
  return disclosure("transcript", "closed", key, summary, h("ol", {}, messages.map(messageItem)));
}
