// Eight streaming clients of `whorl serve model`, beside `generate` and llama-server. The model is the real one, so that
// every token has text to send. Each server has a process of its own, and the clients share its cores.
import { once } from "node:events";
import { type IncomingMessage, request } from "node:http";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { root } from "../scripts/lib/run.js";
import { sum } from "../src/core/statistics.js";
import { findModelFolder } from "../src/llm/hub/find-model.js";
import { defaultModel } from "../src/llm/model.js";
import { LanguageModel } from "../src/llm.js";
import type { Comparison } from "./comparison.js";
import { bestOf, type Contender } from "./contenders.js";
import { threads } from "./language-workload.js";
import { ggufOf, llamaProgram } from "./llama-cpp.js";
import { startServer } from "./servers.js";

const maxTokens = 128;
const topics = ["a lighthouse", "a glacier", "a bakery", "a comet", "a violin", "a desert", "a library", "a harbour"];

/** They begin otherwise in each round, so that a server finds next to nothing of them in its cache. */
const conversations = (round: number) =>
  topics.map((topic) => [
    { role: "system", content: `${round}. You are a patient writer, who gives long and detailed answers.` },
    { role: "user", content: `Write a story of ten paragraphs about ${topic}.` },
  ]);

/** New tokens a second, from the first request to the last token. The first round warms it up. */
async function timed(writeAll: (round: number) => Promise<number[]>, close: () => void): Promise<Contender> {
  let round = 0;
  await writeAll(round);
  return {
    async rate() {
      const started = performance.now();
      return (1000 * sum(await writeAll(++round))) / (performance.now() - started);
    },
    close,
  };
}

async function generating(): Promise<Contender> {
  const model = await LanguageModel.load(defaultModel, { threads, device: "cpu" });
  const writeAll = async (round: number) => {
    const groups = await model.generate({ prompts: conversations(round), maxTokens, temperature: 0 });
    return groups.flat().map(({ tokenIds }) => tokenIds.length);
  };
  return timed(writeAll, () => model.dispose());
}

/** How many tokens the reply had. Greedy, which spares llama-server its chain of samplers. */
async function streamReply(origin: string, messages: object[]): Promise<number> {
  const headers = { "content-type": "application/json" };
  const settings = { max_tokens: maxTokens, temperature: 0, stream: true, stream_options: { include_usage: true } };
  const sent = request(`${origin}/v1/chat/completions`, { method: "POST", headers, agent: false });
  sent.end(JSON.stringify({ model: defaultModel, messages, ...settings }));
  const [response] = (await once(sent, "response")) as [IncomingMessage];
  const events = await text(response);
  const tokens = /"completion_tokens":\s*(\d+)/.exec(events)?.[1];
  if (tokens === undefined) throw new Error(`${origin} gave no usage: ${events.slice(-300)}`);
  return Number(tokens);
}

async function serving(command: string[], listening: RegExp): Promise<Contender> {
  const { origin, close } = await startServer(command, listening);
  const writeAll = (round: number) =>
    Promise.all(conversations(round).map((messages) => streamReply(origin, messages)));
  return timed(writeAll, close);
}

function whorlServer(flags = ""): Promise<Contender> {
  const args = `serve model ${defaultModel} --port 0 --device cpu --threads ${threads} ${flags}`.trim().split(" ");
  return serving([process.execPath, join(root, "dist/cli/main.js"), ...args], /(http:\S+)\/v1/);
}

async function llamaServer(type: string, flashAttention: string): Promise<Contender> {
  const file = await ggufOf(await findModelFolder(defaultModel, {}), "smollm2-135m", type);
  const flags = `--host 127.0.0.1 --port 0 --offline --threads ${threads} --threads-batch ${threads} --cache-ram 0
    --parallel ${topics.length} --ctx-size ${256 * topics.length} --flash-attn ${flashAttention}`;
  return serving([llamaProgram("llama-server"), "--model", file, ...flags.split(/\s+/)], /listening on (http:\S+)\s/);
}

const bestLlamaServer = (types: string[]) =>
  bestOf(
    types.flatMap((type) => ["on", "off"].map((flashAttention) => () => llamaServer(type, flashAttention))),
    1,
  );

export const servingComparisons: Comparison[] = [
  {
    name: "Serving 8 streams / generate, batch 8",
    unit: "tokens/s",
    turns: 21,
    target: 0.9,
    ours: () => whorlServer(),
    peer: generating,
  },
  {
    name: "Serving 8 streams / llama-server",
    unit: "tokens/s",
    turns: 5,
    target: 1.5,
    ours: () => whorlServer(),
    peer: () => bestLlamaServer(["f16", "bf16"]),
  },
  {
    name: "Serving 8 streams in int8 / llama-server in Q8_0",
    unit: "tokens/s",
    turns: 5,
    target: 1.5,
    ours: () => whorlServer("--quantize int8"),
    peer: () => bestLlamaServer(["q8_0"]),
  },
];
