import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { awaitTask } from "../../../../src/core/addon/background.js";
import { backpropagate, scoreSequences } from "../../../../src/llm/passes.js";
import { GrpoTrainer, LanguageModel, VllmGenerator } from "../../../../src/llm.js";
import { expectClose, metricsOf, scratchFolder } from "../../../support/helpers.js";
import { adapterOf, giveAdapter, tinyFolder } from "../../../support/language.js";
import {
  ask,
  gradientsOf,
  openSmall,
  rolloutTrainer,
  rows,
  scoreOf,
  user,
  watchCalls,
  watchGradients,
} from "../../../support/rollouts.js";
import { startVllm } from "../../../support/vllm.js";

describe("a rollout's gradient is, bit for bit, that of the same episode in a text environment", () => {
  test.each([
    {},
    { lossType: "grpo", beta: 0.1, temperature: 0.7, topK: 50, importanceSamplingLevel: "sequence", numIterations: 2 },
  ])("of random bytes and special tokens, with %j", async (loss) => {
    const rollout = async ({ endpoint, seed }) => {
      const messages = [user(`Task ${seed % 100}`)];
      let reward = 0;
      for (let turn = 0; turn < 3; turn++) {
        // Training's sampling wins.
        const reply = await ask(endpoint, messages, { temperature: 0, top_p: 0.1, seed: 5, presence_penalty: 1 });
        messages.push(reply, user(`You said ${reply.content.length}`));
        reward += scoreOf(reply.content);
      }
      return reward;
    };
    const env = () => {
      let turns = 0;
      return {
        reset({ seed }) {
          turns = 0;
          return { observation: { prompt: `Task ${seed % 100}` } };
        },
        step: (reply) => ({
          observation: { prompt: `You said ${reply.length}` },
          reward: scoreOf(reply),
          terminated: ++turns === 3,
        }),
      };
    };
    const [folder, options] = [tinyFolder(), { ...loss, maxReplyLength: 6, maxCompletionLength: 100 }];
    const played = await gradientsOf(folder, { ...options, env });
    const rolled = await gradientsOf(folder, { ...options, rollout, dataset: rows });
    expect(rolled.gradients).toEqual(played.gradients);
    expect(rolled.metrics[0]).toMatchObject({ turnsMean: 3, branchesMean: 1, tokens: played.metrics[0].tokens });
  });
});

/** It continues, retries, forks, rewrites its history and runs sub-agents. Every prompt holds the episode's number. */
function tangledAgent(rewards: number[]) {
  let started = 0;
  return async ({ endpoint }) => {
    const episode = started++;
    const first = [user(`#${episode} ${"pad ".repeat(2 * episode)}`)];
    await ask(endpoint, first);
    const kept = await ask(endpoint, first);
    const replies = await Promise.all([
      ask(endpoint, [...first, kept, user("left")]),
      ask(endpoint, [...first, kept, user("right")], { n: 2 }),
      ask(endpoint, [...first, { role: "assistant", content: "rewritten" }, user("again")]),
      ask(endpoint, [user(`A helper of #${episode}`)]),
    ]);
    rewards[episode] = scoreOf(replies.map(({ content }) => content).join());
    return rewards[episode];
  };
}

const total = (values) => values.reduce((sum, value) => sum + value, 0);

/** From the papers' formulas, with each call a sequence by itself. It shares only the model with the trainer. */
async function expectedGradients(model, calls, rewards, settings) {
  const engine = LanguageModel.engineOf(model);
  const { algorithm, lossType, beta, importanceSamplingLevel, numIterations, topEntropyQuantile } = settings;
  const sequences = calls.map(({ prompt, tokenIds }) => ({
    tokens: Int32Array.of(...prompt, ...tokenIds),
    firstScored: prompt.length,
  }));
  const pass = { temperature: 1, signal: undefined };
  const score = (adapted) => scoreSequences(engine, sequences, { ...pass, adapted });
  const [old, reference, count] = [await score(true), await score(false), rewards.length];
  const tokens = calls.flatMap(({ prompt, tokenIds }, call) => {
    const episode = Number(/#(\d)/.exec(Buffer.from([...prompt]).toString("latin1"))[1]);
    return [...tokenIds.keys()].map((place) => ({ episode, call, place }));
  });
  const logprob = (scores, { call, place }) => scores[call].logprobs[place];
  const ofEpisode = (episode) => tokens.filter((token) => token.episode === episode);
  const logRatio = (over, under, episode) =>
    total(ofEpisode(episode).map((one) => logprob(over, one) - logprob(under, one)));
  const isRloo = algorithm === "rloo";
  const shaped = rewards.map((reward, episode) => reward - (isRloo ? beta * logRatio(old, reference, episode) : 0));
  const advantages = shaped.map(
    (reward) => reward - (isRloo ? (total(shaped) - reward) / (count - 1) : total(shaped) / count),
  );

  const gradients = [];
  engine.native.setOptimizer(true);
  for (let iteration = 0; iteration < numIterations; iteration++) {
    const now = await score(true);
    const entropyOf = ({ call, place }) => now[call].entropies[place];
    const threshold = tokens.map(entropyOf).sort((a, b) => a - b)[
      Math.ceil((1 - topEntropyQuantile) * (tokens.length - 1))
    ];
    const byToken = calls.map(() => []);
    for (const token of tokens) {
      const { episode } = token;
      const [length, advantage] = [ofEpisode(episode).length, advantages[episode]];
      const divisor = { grpo: length * count, dapo: tokens.length, dr_grpo: count * 1024 }[lossType] ?? count;
      const ratio = Math.exp(
        importanceSamplingLevel === "token"
          ? logprob(now, token) - logprob(old, token)
          : logRatio(now, old, episode) / (isRloo ? 1 : length),
      );
      const isClipped = advantage > 0 ? ratio > 1 + settings.epsilonHigh : ratio < 1 - settings.epsilon;
      const surrogate = isClipped || entropyOf(token) < threshold ? 0 : -advantage * ratio;
      const kl = isRloo ? 0 : -beta * Math.expm1(logprob(reference, token) - logprob(now, token));
      byToken[token.call][token.place] = (surrogate + kl) / divisor;
    }
    await backpropagate(engine, sequences, (call) => byToken[call], pass);
    gradients.push(engine.native.readGradient());
    await awaitTask(engine.native.step(settings), undefined);
  }
  return gradients;
}

test.each([
  [{ lossType: "dapo" }, false],
  [{ lossType: "grpo", beta: 0.3, numIterations: 2, topEntropyQuantile: 0.5 }, false],
  [{ lossType: "dr_grpo", importanceSamplingLevel: "sequence", numIterations: 2 }, false],
  [{ algorithm: "rloo", beta: 0.01, numIterations: 2, learningRate: 1e-4 }, false],
  [{ lossType: "grpo", importanceSamplingLevel: "sequence", numIterations: 2 }, true],
])("an episode of branches in many passes is one trajectory, with %j (vLLM: %s)", async (loss, isServed) => {
  const folder = tinyFolder();
  const [model, other] = [await openSmall(folder, { memoryBudgetMb: 0.6 }), await openSmall(folder)];
  for (const each of [model, other]) giveAdapter(each);
  const { native } = LanguageModel.engineOf(model);
  const [{ backward }, calls, gradients, rewards] = [native, watchCalls(), watchGradients(model), []];
  let passes = 0;
  Object.defineProperty(native, "backward", { value: (values) => ++passes && backward.call(native, values) });
  const server = isServed && (await startVllm(folder));
  const generator = server
    ? await VllmGenerator.connect({ urls: server.url, model: "tiny", tokenizer: folder, adapterDir: scratchFolder() })
    : undefined;
  // A large epsilon keeps Adam from turning rounding into whole steps.
  const adam = { learningRate: 0.002, adamEpsilon: 1e-3 };
  const { trainer } = await rolloutTrainer(tangledAgent(rewards), { ...adam, ...loss, model, generator });
  const [metrics] = await metricsOf(trainer, { steps: 1 });

  expect(metrics).toMatchObject({ turnsMean: 7, branchesMean: 6 });
  expect(metrics.generatedTokens).toBe(total(calls.map(({ tokenIds }) => tokenIds.length)));
  expect(passes / gradients.length).toBeGreaterThan(4);
  if (isServed) expect(metrics.logprobGapMax).toBeLessThan(1e-4);
  const expected = await expectedGradients(other, calls, rewards, trainer.options);
  expect(gradients).toHaveLength(expected.length);
  for (const [iteration, gradient] of expected.entries()) {
    const size = gradient.reduce((most, value) => Math.max(most, Math.abs(value)), 0);
    const scaled = (values) => values.map((value) => value / size);
    expectClose(scaled(gradients[iteration]), scaled(gradient), 1e-4, `iteration ${iteration}`);
  }
});

describe("however rollouts interleave", () => {
  /** Two sub-agents of two turns each run between its own two turns. */
  const agent =
    (pause) =>
    async ({ endpoint, row }) => {
      const converse = async (opening, between = async () => "on") => {
        await pause();
        const first = await ask(endpoint, [user(opening)]);
        await pause();
        return first.content + (await ask(endpoint, [user(opening), first, user(await between())])).content;
      };
      return scoreOf(await converse(row.task, async () => (await Promise.all([converse("x"), converse("y")])).join()));
    };
  const jitter = () => setTimeout(Math.random() * 10);

  test("32 at once never mix: each is given its own replies, transcript and reward", async () => {
    const [told, keys] = [new Map(), new Set()];
    const rollout = async ({ endpoint }) => {
      const episode = keys.add(endpoint.apiKey).size;
      while (keys.size < 32) await jitter();
      // All begin alike, so that only the key tells them apart.
      const messages = [user("Go")];
      for (let turn = 0; turn < 3; turn++) {
        await jitter();
        const { role, content } = await ask(endpoint, messages);
        messages.push({ role, content }, user(`#${episode}`));
      }
      told.set(episode, messages.slice(0, -1));
      return { episode };
    };
    const transcriptEpisode = ({ transcript }) => Number(transcript[2].content.slice(1));
    const options = { promptsPerStep: 4, numGenerations: 8, rewards: { transcriptEpisode }, sampleTable: { rows: 32 } };
    const { trainer } = await rolloutTrainer(rollout, options);
    const [tables, calls] = [[], watchCalls()];
    await trainer.train({ steps: 1, listeners: [{ onTable: (table) => tables.push(table) }] });

    expect(tables[0].rows).toHaveLength(32);
    for (const [index, row] of tables[0].rows.entries()) {
      const [fromTranscript, episode] = row.slice(-3);
      expect(fromTranscript).toBe(episode);
      expect(tables[0].transcripts[index]).toEqual(told.get(episode));
    }
    expect(new Set(calls.map(({ seed }) => seed)).size).toBe(96);
    // Each later prompt holds the tokens of exactly the calls before it.
    const spelt = (...parts) => `${parts.flatMap((ids) => [...ids]).join()},`;
    const earlier = calls.map(
      (later) => calls.filter((call) => spelt(later.prompt).startsWith(spelt(call.prompt, call.tokenIds))).length,
    );
    expect(earlier.sort()).toEqual([0, 1, 2].flatMap((count) => Array(32).fill(count)));
  });

  test("the weights are the same, one at a time, all at once, and after a resume", async () => {
    const [options, path] = [{ promptsPerStep: 2, numGenerations: 2 }, join(scratchFolder(), "run.safetensors")];
    const alone = await rolloutTrainer(
      agent(() => {}),
      { ...options, rolloutConcurrency: 1 },
    );
    await alone.trainer.train({ steps: 2 });

    const { trainer } = await rolloutTrainer(agent(jitter), { ...options, evalDataset: rows.slice(2) });
    await trainer.train({ steps: 1 });
    await trainer.evaluate();
    await trainer.save(path);
    const model = await openSmall();
    await (await GrpoTrainer.load(path, { model, dataset: rows, rollout: agent(jitter) })).train({ steps: 1 });
    expect(adapterOf(model)).toEqual(adapterOf(alone.model));
  });
});
