// A shop's support agent, written with the AI SDK. It works with any OpenAI-compatible server.
import { createOpenAI } from "@ai-sdk/openai";
import { generateText, stepCountIs, tool } from "ai";
import { z } from "zod";
import { orders } from "./orders.js";

export const system = "You answer questions about orders.";

export const tools = {
  find_order: tool({
    description: "Gives a customer's order number.",
    inputSchema: z.object({ customer: z.string() }),
    execute: ({ customer }) => {
      const found = orders.find((order) => order.customer === customer);
      return found ? { order: found.number } : { error: "No such customer" };
    },
  }),
  track_order: tool({
    description: "Gives the city that an order is in.",
    inputSchema: z.object({ order: z.string() }),
    execute: ({ order }) => {
      const found = orders.find(({ number }) => number === order);
      return found ? { city: found.city } : { error: "No such order" };
    },
  }),
};

export function runAgent(
  question: string,
  server: { baseURL: string; apiKey: string; model: string },
  signal?: AbortSignal,
) {
  const openai = createOpenAI({ baseURL: server.baseURL, apiKey: server.apiKey });
  return generateText({
    model: openai(server.model),
    system,
    prompt: question,
    tools,
    stopWhen: stepCountIs(3),
    abortSignal: signal,
  });
}
