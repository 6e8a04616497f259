// What was said in an episode, for rewards, judges and people to read. Each call repeats the history, which is told once.
import { at } from "../../../core/arrays.js";
import type { ChatMessage } from "../../../llm/types.js";
import type { Transcript } from "../sampler.js";

/** One call's messages, and the model's answer to them. */
export interface Exchange {
  messages: readonly ChatMessage[];
  answer: ChatMessage;
}

/** Agents refresh a system message and shorten old results, so only the user's words must be the same. */
function carriesOn(later: Exchange, { messages }: Exchange): boolean {
  return (
    later.messages[messages.length]?.role === "assistant" &&
    messages.every(({ role, content }, index) => {
      const repeated = later.messages[index];
      return repeated?.role === role && (role !== "user" || repeated.content === content);
    })
  );
}

const gistOf = ({ content, tool_calls = [] }: ChatMessage) =>
  JSON.stringify([content.trim(), tool_calls.map((call) => call.function.name)]);

/** The episode's conversations, one after another in the order of their last replies. */
export function transcriptOfCalls(exchanges: readonly Exchange[]): Transcript {
  const conversations: (Exchange & { promptLength: number })[] = [];
  for (const exchange of exchanges.toReversed()) {
    const { messages, answer } = exchange;
    const longer = conversations.find((later) => carriesOn(later, exchange));
    if (!longer) {
      conversations.push({ messages, answer, promptLength: messages.length });
      continue;
    }
    longer.promptLength = Math.min(longer.promptLength, messages.length);
    // Clients drop the reasoning from the history, but the model did write it.
    if (gistOf(at(longer.messages, messages.length)) === gistOf(answer))
      longer.messages = longer.messages.with(messages.length, answer);
  }
  return {
    messages: conversations.toReversed().flatMap(({ messages, answer }) => [...messages, answer]),
    promptLength: conversations.at(-1)?.promptLength ?? 0,
  };
}
