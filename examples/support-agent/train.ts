// Trains the agent in agent.ts to use its two tools in turn.
// Run with: npx whorl grpo --rollout examples/support-agent/train.ts
import { isDeepStrictEqual } from "node:util";
import { asSchema } from "ai";
import type { Rollout } from "whorl/llm";
import { runAgent, system, tools } from "./agent.js";
import { newOrders, type Order, orders, pastOrders } from "./orders.js";

export const dataset = pastOrders;
export const evalDataset = newOrders;
export const options = {
  // A short warm-up, with each demonstration once in each step.
  supervisedSteps: 12,
  supervisedBatchSize: 6,
  supervisedLearningRate: 3e-4,
  totalSteps: 40,
  learningRate: 3e-4,
  maxReplyLength: 48,
};

/** 1 for one right call of each tool in turn, and then the right city and no other, in words. Otherwise 0. */
export const rollout: Rollout<Order> = async ({ row, endpoint, signal }) => {
  const { text, steps, finishReason } = await runAgent(`Where is ${row.customer}'s order?`, endpoint, signal);
  const calls = steps.map(({ toolCalls }) => toolCalls.map(({ toolName, input }) => ({ [toolName]: input })));
  const wanted = [[{ find_order: { customer: row.customer } }], [{ track_order: { order: row.number } }], []];
  const named = orders.every(({ city }) => new RegExp(`\\b${city}\\b`).test(text) === (city === row.city));
  return Number(isDeepStrictEqual(calls, wanted) && named && finishReason === "stop" && !/[<{]/.test(text));
};

// The model cannot write a tool call at first, so six conversations show it how. They list the tools as the agent does.
const listed = Object.entries(tools).map(([name, { description, inputSchema }]) => ({
  type: "function",
  function: { name, description, parameters: asSchema<object>(inputSchema).jsonSchema },
}));
const use = (name: string, input: object, output: object) => [
  { role: "assistant", tool_calls: [{ function: { name, arguments: input } }] },
  { role: "tool", content: JSON.stringify(output) },
];
const find = ({ customer, number }: Order) => use("find_order", { customer }, { order: number });
const track = ({ number, city }: Order) => use("track_order", { order: number }, { city });
const chat = (question: string, turns: object[], answer: string) => ({
  tools: listed,
  messages: [
    { role: "system", content: system },
    { role: "user", content: question },
    ...turns,
    { role: "assistant", content: answer },
  ],
});

export const demonstrations = pastOrders
  .filter((_, index) => index % 73 === 0)
  .map((order, index) => {
    const { customer, number, city } = order;
    if (index < 2) return chat(`What is ${customer}'s order number?`, find(order), `It is ${number}.`);
    if (index < 4) return chat(`Where is order ${number}?`, track(order), `It is in ${city}.`);
    return chat(`Which city is ${customer}'s order in?`, [...find(order), ...track(order)], `It is in ${city}.`);
  });
