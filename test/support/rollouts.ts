// Agents, and models for them, for the tests of rollouts.
import { once } from "node:events";
import { request } from "node:http";
import { json } from "node:stream/consumers";
import { expect, onTestFinished, vi } from "vitest";
import { Batcher } from "../../src/llm/batcher.js";
import { GrpoTrainer, LanguageModel } from "../../src/llm.js";
import { metricsOf } from "./helpers.js";
import { editWeights, openModel, recitingFolder, tinyFolder } from "./language.js";
import { randomValues, type TinyModelOptions, tinyTokens } from "./tiny-model.js";

/** A live batch's cache is as large as the budget, and setting up the usual one takes longer than a tiny model's step. */
export const openSmall = (folder?: string, options = {}) => openModel(folder, { memoryBudgetMb: 16, ...options });

export const callOf = (name: string, json = '{"at": 1}') =>
  `<tool_call>\n{"name": "${name}", "arguments": ${json}}\n</tool_call>`;

export const toolOf = (name: string) => ({ type: "function" as const, function: { name } });

/**
 * A model whose every reply is one of these, each a token of its own. Its layers are random, so the whole context sways
 * the choice and the gradient.
 */
export async function choosingFolder(replies: string[], options: TinyModelOptions = {}): Promise<string> {
  const addedTokens = Object.fromEntries(replies.map((reply) => [reply, false]));
  const [folder, hidden] = [tinyFolder({ dtype: "F32", addedTokens, ...options }), 40];
  const isReply = (token: number) => token > tinyTokens.assistant;
  // The first dimension says whether the last token was a reply, and the second is constant.
  const withFirstTwo = (count: number, seed: number, deviation: number, of: (token: number) => number[]) =>
    randomValues(count, seed, deviation).map((value, index) => of(Math.floor(index / hidden))[index % hidden] ?? value);
  await editWeights(folder, (name, count) => {
    if (name.includes("embed_tokens")) return withFirstTwo(count, 1, 1, (token) => [isReply(token) ? 8 : -8, 8]);
    if (name !== "lm_head.weight") return undefined;
    return withFirstTwo(count, 2, 0.1, (token) =>
      isReply(token) ? [-5, 0] : token === tinyTokens.eos ? [5, 0] : [0, -9],
    );
  });
  return folder;
}

export const user = (content: string) => ({ role: "user", content });

/** The least that a client can be. It throws what the server refuses. */
export async function post({ baseURL, apiKey, model }, path: string, body: object) {
  const sent = request(baseURL + path, {
    method: "POST",
    headers: { authorization: `Bearer ${apiKey}`, "content-type": "application/json" },
  });
  const [response] = await once(sent.end(JSON.stringify({ model, ...body })), "response");
  const [answer, status] = [await json(response), response.statusCode];
  if (status !== 200) throw Object.assign(new Error(answer.error.message), { status });
  return answer;
}

export const ask = async (endpoint, messages, more = {}) =>
  (await post(endpoint, "/chat/completions", { messages, ...more })).choices[0].message;

/** A reward that two different texts seldom share. */
export const scoreOf = (text: string) => Buffer.from(text).reduce((hash, byte) => (hash * 31 + byte) % 101, 0) / 100;

export const rows = [{ task: "a" }, { task: "b" }, { task: "c" }];

export async function rolloutTrainer(rollout, options = {}) {
  const model: LanguageModel = options.model ?? (await openSmall());
  const small = { promptsPerStep: 1, numGenerations: 4, maxReplyLength: 3, learningRate: 0.01 };
  return { model, trainer: new GrpoTrainer({ dataset: rows, ...small, ...options, model, rollout }) };
}

/** Collects the gradient that each of the model's optimizer steps is about to take. */
export function watchGradients(model: LanguageModel): Float32Array[] {
  const { native } = LanguageModel.engineOf(model);
  const [gradients, { step }] = [[], native];
  const value = (settings) => gradients.push(native.readGradient()) && step.call(native, settings);
  Object.defineProperty(native, "step", { value, configurable: true });
  return gradients;
}

/** Collects what the model reads and samples for each call, below all that is under test. */
export function watchCalls() {
  const [calls, { complete }] = [[], Batcher.prototype];
  const spy = vi.spyOn(Batcher.prototype, "complete").mockImplementation(async function (request, options) {
    const reply = await complete.call(this, request, options);
    calls.push({ ...request, ...options, ...reply });
    return reply;
  });
  onTestFinished(() => spy.mockRestore());
  return calls;
}

/** Of a run in which every step has something to learn. */
export async function gradientsOf(folder, options, steps = 2) {
  const model = await openSmall(folder, { device: "cpu" });
  const gradients = watchGradients(model);
  const trainer = new GrpoTrainer({ model, promptsPerStep: 2, numGenerations: 4, learningRate: 0.01, ...options });
  const metrics = await metricsOf(trainer, { steps });
  expect(Math.min(...metrics.map(({ gradientNorm }) => gradientNorm))).toBeGreaterThan(0);
  return { gradients, metrics };
}

/** Its metrics, warnings and table. */
export async function oneStep(rollout, options = {}) {
  const { trainer, model } = await rolloutTrainer(rollout, { numGenerations: 2, ...options });
  const [warnings, tables, steps] = [[], [], []];
  const listener = {
    onWarning: (warning) => warnings.push(warning),
    onTable: (table) => tables.push(table),
    onUpdate: (metrics) => steps.push(metrics),
  };
  await trainer.train({ steps: 1, listeners: [listener] });
  return { ...steps[0], warnings, transcript: tables[0].transcripts[0], table: tables[0], trainer, model };
}

export const saying = async (...replies) => openSmall(await choosingFolder(replies));

export const reciting = async (text, config) =>
  openSmall(await recitingFolder([...Buffer.from(text), tinyTokens.eos], config));
