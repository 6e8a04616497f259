// examples/support-agent, on models that learn nothing. bench/agent.ts measures what the real one learns.
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { newOrders, pastOrders } from "../../examples/support-agent/orders.js";
import { demonstrations, rollout } from "../../examples/support-agent/train.js";
import { serveOpenAi } from "../../src/llm/openai/server.js";
import { encodePrompt } from "../../src/llm/prompts.js";
import { LanguageModel } from "../../src/llm.js";
import { project } from "../runs/support.js";
import { root } from "../support/helpers.js";
import { openModel } from "../support/language.js";
import { callOf } from "../support/rollouts.js";
import { tinyTokens } from "../support/tiny-model.js";

const [row] = newOrders;
const other = newOrders.findLast(({ city }) => city === row.city);
const find = callOf("find_order", `{"customer": "${row.customer}"}`);
const track = callOf("track_order", `{"order": "${row.number}"}`);
const answer = `It is in ${row.city}.`;

/** Plays an episode in which the model says these in turn. */
async function play(replies: string[]) {
  const model = await openModel();
  const { facts } = LanguageModel.engineOf(model);
  const prompts = [];
  const accept = (call) => {
    const tokenIds = Int32Array.of(...Buffer.from(replies[prompts.length]), tinyTokens.eos);
    const reply = { tokenIds, logprobs: new Float32Array(tokenIds.length), entropies: null, finishReason: "stop" };
    prompts.push(encodePrompt(call.prompt, "messages", facts, call.chat));
    return { prompt: prompts.at(-1), prefill: new Int32Array(), seed: prompts.length, generate: async () => reply };
  };
  const server = await serveOpenAi({ responderFor: () => ({ model: "tiny", facts, accept }) });
  onTestFinished(() => server.close());
  const endpoint = { baseURL: server.url, apiKey: "dummy", model: "tiny" };
  return { reward: await rollout({ row, endpoint, seed: 0, signal: new AbortController().signal }), prompts, facts };
}

test.each([
  ["both tools in turn, and the city", [find, track, answer], 1],
  ["a lucky guess", [find, answer], 0],
  ["a guessed order number", [track, answer], 0],
  ["both calls at once", [`${find}\n${track}`, answer], 0],
  ["another's order in the same city", [find, callOf("track_order", `{"order": "${other.number}"}`), answer], 0],
  ["two cities", [find, track, `${answer} Or in ${pastOrders[0].city}.`], 0],
  ["the tool's result, copied", [find, track, `{"city": "${row.city}"}`], 0],
  ["a third call", [find, track, `${answer}\n${track}`], 0],
])("the reward for %s", async (_, replies, reward) => {
  expect((await play(replies)).reward).toBe(reward);
});

test("a demonstration gives the model the very prompts that the agent does", async () => {
  const { prompts, facts } = await play([find, track, answer]);
  const { tools, messages } = demonstrations.at(-1);
  const blanked = (ids) =>
    facts.tokenizer.decode(ids, { special: true }).replace(/(Where|Which).*\?|"(\d+|[A-Z][\w ]+)"/g, "_");
  expect(blanked(encodePrompt(messages.slice(0, -1), "messages", facts, { tools }))).toBe(blanked(prompts[2]));
});

test("the held-out orders share no name, number or city with those that are trained on", () => {
  const wordsOf = (orders) => orders.flatMap(({ customer, number, city }) => [...customer.split(" "), number, city]);
  const seen = new Set(wordsOf(pastOrders));
  expect(wordsOf(newOrders).filter((word) => seen.has(word))).toEqual([]);
  expect(new Set([...pastOrders, ...newOrders].map(({ number }) => number)).size).toBe(500);
});

test("whorl grpo takes it through a warm-up and GRPO", async () => {
  const small = "--set supervisedSteps=1 --set promptsPerStep=1 --set numGenerations=2 --steps 2 --eval-rows 2";
  const module = join(root, "examples/support-agent/train.ts");
  const result = await project({ "rows.csv": "" }).json(`grpo --model tiny --threads 1 --rollout ${module} ${small}`);
  expect(result).toMatchObject({ steps: 2, before: 0, warmedUp: 0, after: 0 });
});
