import { once } from "node:events";
import { request } from "node:http";
import { join } from "node:path";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { GrpoTrainer, LanguageModel } from "../../../../src/llm.js";
import { expectError, metricsOf, scratchFolder } from "../../../support/helpers.js";
import { adapterOf, onNativeCall, tinyFolder, warningsOf } from "../../../support/language.js";
import {
  ask,
  callOf,
  choosingFolder,
  oneStep,
  openSmall,
  post,
  reciting,
  rolloutTrainer,
  rows,
  saying,
  scoreOf,
  toolOf,
  user,
  watchCalls,
} from "../../../support/rollouts.js";
import { tinyChatTemplate } from "../../../support/tiny-model.js";

const oneCall = async ({ endpoint }) => scoreOf((await ask(endpoint, [user("Hi")])).content);
const assistant = (content) => ({ role: "assistant", content });

describe("a call", () => {
  const twoTurns =
    (edit, more = {}) =>
    async ({ endpoint }) => {
      const reply = await ask(endpoint, [user("Hi")], more);
      await ask(endpoint, [user("Hi"), edit(reply), user("On")], more);
      return 1;
    };
  const same = (reply) => reply;

  test.each([
    ["continues a reply that is given back", same, {}, 1],
    ["continues one that was cut off", same, { max_tokens: 2 }, 1],
    ["branches after one that was trimmed", ({ content }) => assistant(content.trim()), {}, 2],
    ["branches after one that was added to", ({ content }) => assistant(`${content}!`), {}, 2],
    ["branches after a stop string, which the client never saw", same, { stop: "b" }, 2],
    ["continues if the stop string is put back", ({ content }) => assistant(`${content}b`), { stop: "b" }, 1],
  ])("%s", async (_, edit, more, branchesMean) => {
    const [model, calls] = [await reciting("ab "), watchCalls()];
    const step = await oneStep(twoTurns(edit, more), { model, maxReplyLength: null });
    expect(step).toMatchObject({ branchesMean, turnsMean: 2 });
    expect(step.transcript.map(({ role }) => role)).toEqual(["user", "assistant", "user", "assistant"]);
    const { prompt } = calls.findLast((call) => call.prompt.length > 8);
    expect(prompt).toEqual(model.encode([user("Hi"), edit(assistant(step.table.rows[0][2])), user("On")]));
  });

  test("keeps the ids that were sampled, where the text would be tokenised otherwise", async () => {
    const folder = await choosingFolder(["a", "b"].map((letter) => `<${letter}`).concat("<a<|eos|>"));
    const [model, calls] = [await openSmall(folder), watchCalls()];
    await oneStep(twoTurns(same), { model, numGenerations: 8 });
    const continued = calls.filter(({ prompt }) => prompt.includes(261));
    expect(continued.length).toBeGreaterThan(0);
    expect(model.encode([user("Hi"), assistant("<a")].concat(user("On")))).not.toContain(261);
  });

  test("branches where the template drops reasoning, which the transcript still shows", async () => {
    const step = await oneStep(
      twoTurns(({ content }) => assistant(content)),
      { model: await saying("<think>Hm</think>Yes") },
    );
    const answer = { ...assistant("Yes"), reasoning_content: "Hm" };
    expect(step).toMatchObject({ branchesMean: 2, transcript: [user("Hi"), answer, user("On"), answer] });
  });

  test.each([
    ["text", (text) => text],
    ["token ids", (text) => [...Buffer.from(text)]],
  ])("of /v1/completions continues %s", async (_, encode) => {
    const rollout = async ({ endpoint }) => {
      const complete = async (text) => (await post(endpoint, "/completions", { prompt: encode(text) })).choices[0].text;
      await complete(`Q${await complete("Q")} so`);
      return 1;
    };
    const step = await oneStep(rollout, { model: await reciting("abcd") });
    expect(step.branchesMean).toBe(1);
    expect(step.transcript.slice(1)).toEqual([assistant("abc"), user(" so"), assistant("abc")]);
  });

  test("is not trained on the tokens that tool_choice forces", async () => {
    const rollout = async ({ endpoint }) => {
      const more = { tools: [toolOf("look")], tool_choice: toolOf("look") };
      const reply = await ask(endpoint, [user("Hi")], more);
      await ask(endpoint, [user("Hi"), reply, { role: "tool", content: "Dark" }], more);
      return 1;
    };
    const step = await oneStep(rollout, { model: await saying(' {"at": 1}}\n</tool_call>') });
    expect(step).toMatchObject({ completionLengthMean: 4, branchesMean: 1 });
    expect(step.transcript[1].tool_calls).toMatchObject([{ function: { name: "look" } }]);
  });

  test("gets the trainer's stop strings and template options too", async () => {
    const chatTemplate = `{{ greeting }}${tinyChatTemplate}`;
    const [model, calls] = [await openSmall(tinyFolder({ chatTemplate })), watchCalls()];
    const rollout = ({ endpoint }) => ask(endpoint, [user("Hi")], { stop: "x", max_tokens: 1000 }).then(() => 1);
    await oneStep(rollout, { model, stopStrings: ["y"], templateOptions: { greeting: "Z" } });
    expect(calls[0]).toMatchObject({ maxTokens: 3, sampling: { stopStrings: ["y", "x"] } });
    expect(calls[0].prompt[0]).toBe(90);
  });
});

describe("at a limit", () => {
  test("of the model's context, a reply is cut off, and the next is empty", async () => {
    const seen = [];
    const rollout = async ({ endpoint }) => {
      for (const length of [1, 26, 28]) seen.push((await ask(endpoint, [user("x".repeat(length))])).content);
      return 1;
    };
    const model = await reciting("abc", { max_position_embeddings: 32 });
    expect(await oneStep(rollout, { model, rolloutConcurrency: 1 })).toMatchObject({
      limitedFraction: 1,
      turnsMean: 2,
    });
    expect(seen.slice(0, 3)).toEqual(["abc", "ab", ""]);
  });

  test.each([
    [1, /reached a limit .*maxTurns/],
    [2, /last replies have been cut off .*maxReplyLength.*max_tokens/],
  ])("in most episodes for five steps, a warning names the limits", async (maxTurns, warning) => {
    const twice = async (input) => (await oneCall(input)) + (await oneCall(input));
    const { trainer } = await rolloutTrainer(twice, { maxTurns, numGenerations: 2 });
    expect(await warningsOf(trainer, { steps: 5 })).toEqual([expect.stringMatching(warning)]);
  });

  const untilItThrows = async (input) => {
    for (;;) await oneCall(input);
  };
  const whateverHappens = async ({ endpoint, signal }) => {
    while (!signal.aborted) await ask(endpoint, [user("Hi")]).catch(() => {});
    return 5;
  };

  test.each([
    [untilItThrows, /dataset\[\d\].* reached maxTurns \(2\), and then threw: This episode has reached/],
    [whateverHappens, /did not stop calling the model/],
  ])("an agent that has never returned is unscored, with a warning", async (rollout, warning) => {
    const step = await oneStep(rollout, { maxTurns: 2, evalDataset: rows.slice(2) });
    expect(step).toMatchObject({ rewardMean: null, unfinishedFraction: 1, turnsMean: 2, gradientNorm: 0 });
    expect(step.warnings).toEqual([expect.stringMatching(warning)]);
    await expectError(() => step.trainer.evaluate(), "REWARD_FAILED", /set unfinishedReward/);
  });

  /** A row without a reward runs into the limit. */
  const loopsOrEarns = async (input) => {
    await oneCall(input);
    return input.row.rewards.shift() ?? JSON.parse((await ask(input.endpoint, [user("Again")])).content);
  };
  const earning = (...rewards) => {
    const shift = () => rewards.shift();
    return { rewards: { shift } };
  };

  test("an unfinished episode is pushed against, and lowers the held-out mean, though all others succeed", async () => {
    const options = { maxTurns: 1, dataset: [earning(1)], evalDataset: [earning(1), earning()] };
    const step = await oneStep(loopsOrEarns, options);
    expect(step).toMatchObject({ rewardMin: 0, rewardMax: 1, tiedFraction: 0, unfinishedFraction: 0.5 });
    expect(step.gradientNorm).toBeGreaterThan(0);
    expect(await step.trainer.evaluate()).toMatchObject({ episodes: 2, meanReturn: 0.5, unfinishedFraction: 0.5 });
  });

  test("it gets the lowest reward of the run so far, after a resume too, and no evaluation changes that", async () => {
    const [dataset, path] = [[earning(-4, -1, -1)], join(scratchFolder(), "run.safetensors")];
    const { trainer, model } = await oneStep(loopsOrEarns, { maxTurns: 1, dataset });
    await trainer.save(path);
    trainer.dispose();
    const evalDataset = [earning(), earning(-2, -9)];
    const loaded = await GrpoTrainer.load(path, { model, dataset, evalDataset, rollout: loopsOrEarns });
    expect([(await loaded.evaluate()).meanReturn, (await loaded.evaluate()).meanReturn]).toEqual([-3, -9]);
    const [onUpdate, onWarning] = [vi.fn(), vi.fn()];
    await loaded.train({ steps: 1, listeners: [{ onUpdate, onWarning }] });
    expect(onUpdate.mock.calls[0][0]).toMatchObject({ rewardMin: -4, rewardMax: -1 });
    expect(onWarning.mock.calls).toMatchObject([{ 0: expect.stringMatching(/get the lowest reward so far/) }]);
  });

  test("unfinishedReward scores it, and the rewards do not", async () => {
    let started = 0;
    const rollout = async (input) => {
      await oneCall(input);
      if (started++ === 0) JSON.parse((await ask(input.endpoint, [user("Again")])).content);
    };
    const step = await oneStep(rollout, { maxTurns: 1, unfinishedReward: -3, rewards: { one: () => 1 } });
    expect(step).toMatchObject({ rewardMin: -3, rewardMax: 1, unfinishedFraction: 0.5, warnings: [] });
    expect(step.gradientNorm).toBeGreaterThan(0);
  });

  test.each([
    ["that the template refuses", () => [user("Hi"), user("Hello?")], /Roles must alternate/],
    ["that is too large", () => [user("x".repeat(2 ** 22))], /history that was refused/],
  ])("a history %s does not end the run, and earns nothing", async (_, history, warning) => {
    const chatTemplate = `{% if messages | length == 2 %}{{ raise_exception("Roles must alternate") }}{% endif %}${tinyChatTemplate}`;
    const rollout = async (input) => {
      await oneCall(input);
      return ask(input.endpoint, history()).then(
        () => 1,
        () => 0,
      );
    };
    const step = await oneStep(rollout, { model: await openSmall(tinyFolder({ chatTemplate })) });
    expect(step).toMatchObject({ rewardMean: null, warnings: [expect.stringMatching(warning)] });
  });

  test("a first prompt that is too long is an error, or its row is skipped", async () => {
    const dataset = [{ task: "x".repeat(30) }, { task: "x" }];
    const rollout = ({ endpoint, row }) =>
      ask(endpoint, [user(row.task)]).then(
        () => row.task.length,
        () => 0,
      );
    const options = { dataset, evalDataset: dataset, maxPromptLength: 20, promptsPerStep: 2 };
    await expectError(
      () => oneStep(rollout, options),
      "INVALID_DATA",
      /dataset\[0\].* 34 tokens, and maxPromptLength allows 20/,
    );
    const { rewardMean, warnings, trainer } = await oneStep(rollout, { ...options, longPrompts: "skip" });
    expect([rewardMean, warnings.length]).toEqual([1, 1]);
    expect(await trainer.evaluate({ samples: 5 })).toMatchObject({ episodes: 1, skipped: 1, samples: [{ index: 1 }] });
  });

  test("of time, the step fails and the agent is told", async () => {
    const signals = [];
    const hanging = ({ signal }) => signals.push(signal) && new Promise(() => {});
    await expectError(
      () => oneStep(hanging, { rolloutTimeoutSeconds: 0.01 }),
      "ENV_FAILED",
      /dataset\[\d\].*rolloutTimeoutSeconds/,
    );
    expect(signals.map(({ aborted }) => aborted)).toEqual([true, true]);
  });

  test("of time, the wait for the model does not count", async () => {
    const { trainer, model } = await rolloutTrainer(oneCall, { rolloutConcurrency: 1, rolloutTimeoutSeconds: 5 });
    vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout", "performance"] });
    onNativeCall(model, "extend", 2, () => vi.advanceTimersByTime(20_000));
    await trainer.train({ steps: 1 }).finally(() => vi.useRealTimers());
    expect(trainer.steps).toBe(1);
  });
});

describe("a step fails whole, and names the row, if a rollout", () => {
  const swallowing =
    (body, path = "/chat/completions") =>
    ({ endpoint }) =>
      post(endpoint, path, { messages: [user("Hi")], ...body }).then(
        () => 1,
        () => 0,
      );
  const throwing = async (input) => {
    await oneCall(input);
    throw new TypeError("no such order");
  };

  test.each([
    ["throws", throwing, "ENV_FAILED", /threw: no such order/],
    ["throws at once", () => JSON.parse("{"), "ENV_FAILED", /threw: .*JSON/],
    ["returns nothing", async () => {}, "REWARD_FAILED", /returned no reward/],
    ["returns no names", () => ({}), "REWARD_FAILED", /returned no reward/],
    ["returns NaN", () => Number.NaN, "NON_FINITE", /returned NaN\. A reward must be a finite number/],
    ["returns a named infinity", () => ({ ok: 1, cost: -Infinity }), "NON_FINITE", /returned -Infinity as "cost"/],
    ["returns a boolean", () => true, "REWARD_FAILED", /returned true/],
    ["returns a Map", () => new Map([["ok", 1]]), "REWARD_FAILED", /returned a Map/],
    ["swallows a refused field", swallowing({ audio: { voice: "x" } }), "ENV_FAILED", /call that was refused: .*audio/],
    ["swallows a path that is not served", swallowing({}, "/embeddings"), "ENV_FAILED", /refused: .*embeddings/],
  ])("%s", async (_, rollout, code, message) => {
    const { trainer, model } = await rolloutTrainer(rollout, { dataset: [{ task: "tea" }] });
    const before = adapterOf(model);
    const named = new RegExp(`^The rollout of dataset\\[0\\], \\{ task: 'tea' \\}, .*${message.source}`);
    await expectError(() => trainer.train({ steps: 1 }), code, named);
    expect([trainer.steps, adapterOf(model)]).toEqual([0, before]);
  });

  test("swallows the model's own failure", async () => {
    const { trainer, model } = await rolloutTrainer(swallowing({}));
    onNativeCall(model, "beginGeneration", 1, () => {
      throw new Error("broken");
    });
    await expect(trainer.train({ steps: 1 })).rejects.toThrow("broken");
  });

  test("cannot reach the endpoint, with advice if there is a proxy", async () => {
    for (const name of ["no_proxy", "NO_PROXY"]) vi.stubEnv(name, "");
    vi.stubEnv("HTTP_PROXY", "http://127.0.0.1:1");
    const failing = () => Promise.reject(new Error("fetch failed"));
    onTestFinished(() => void vi.unstubAllEnvs());
    await expectError(() => oneStep(failing), "ENV_FAILED", /add 127.0.0.1 to NO_PROXY/);
    // An agent may swallow that failure.
    expect((await oneStep(() => 0)).warnings).toEqual([expect.stringMatching(/add 127.0.0.1 to NO_PROXY/)]);
  });
});

describe("the endpoint", () => {
  test("is on loopback, and a key ends with its rollout", async () => {
    const [endpoints, statuses] = [[], []];
    const rollout = async ({ endpoint }) => {
      for (const earlier of endpoints) await ask(earlier, [user("Hi")]).catch(({ status }) => statuses.push(status));
      return endpoints.push(endpoint);
    };
    const { warnings } = await oneStep(rollout, { rolloutConcurrency: 1 });
    expect([statuses, endpoints[0].baseURL]).toEqual([[401], expect.stringMatching(/^http:\/\/127\.0\.0\.1:\d+\/v1$/)]);
    expect(warnings).toEqual([expect.stringMatching(/No rollout called the model/)]);
  });

  test.each(["abort", "dispose"])("closes on %s, and the model is free at once", async (how) => {
    const [inputs, controller] = [[], new AbortController()];
    const rollout = async (input) => {
      inputs.push(input);
      await oneCall(input).catch(() => {});
      await once(input.signal, "abort");
      return 1;
    };
    const { trainer, model } = await rolloutTrainer(rollout, { maxReplyLength: 500, rolloutConcurrency: 3 });
    onNativeCall(model, "extend", 2, () => (how === "abort" ? controller.abort() : trainer.dispose()));
    await trainer.train({ steps: 1, signal: controller.signal }).catch(() => {});
    expect([trainer.steps, inputs.map(({ signal }) => signal.aborted)]).toEqual([0, [true, true, true]]);
    await trainer[Symbol.asyncDispose]();
    expect(LanguageModel.engineOf(model).idle).toBe(true);
    await expect(ask(inputs[0].endpoint, [user("Hi")])).rejects.toThrow(/ECONNREFUSED|ECONNRESET|hang up/);
  });

  test("finishes a reply that its client gave up on, and warns of it", async () => {
    const model = await reciting("abcdefgh");
    const rollout = async ({ endpoint: { baseURL, apiKey } }) => {
      const headers = { authorization: `Bearer ${apiKey}` };
      const roundTrip = async () => (await fetch(`${baseURL}/models`, { headers })).json();
      // The model is kept busy until the server has heard the call, and then that its client has left.
      await LanguageModel.engineOf(model).exclusive(undefined, async () => {
        const sent = request(`${baseURL}/chat/completions`, { method: "POST", headers, agent: false });
        await once(sent.on("error", () => {}).end(JSON.stringify({ model: "m", messages: [user("Hi")] })), "finish");
        await roundTrip().then(roundTrip);
        sent.destroy();
        await roundTrip().then(roundTrip);
      });
      return 0;
    };
    const step = await oneStep(rollout, { model, maxReplyLength: null, rolloutConcurrency: 1 });
    expect(step).toMatchObject({ completionLengthMean: 9, warnings: [expect.stringMatching(/stopped waiting/)] });
  });

  test("leaves the model free for a tool, and gives each rollout its own row", async () => {
    const model = await openSmall();
    const dataset = [{ messages: [user("Hi")], check: () => 1, when: new Date(0) }];
    const rollout = async ({ row, endpoint }) => {
      row.messages.push(await ask(endpoint, row.messages));
      await model.generate({ prompts: ["tool"], maxTokens: 2 });
      return row.messages.length + row.check() + row.when.getTime();
    };
    expect(await oneStep(rollout, { model, dataset })).toMatchObject({ rewardMin: 3, rewardMax: 3 });
    expect(dataset[0].messages).toHaveLength(1);
  });
});

describe("rewards", () => {
  test("are logged and weighted by name, beside those that read the transcript", async () => {
    const read = [];
    const rollout = async ({ endpoint }) => {
      const tools = [toolOf("look")];
      const reply = await ask(endpoint, [user("Hi")], { tools });
      await ask(endpoint, [user("Help")]);
      await ask(endpoint, [user("Hi"), reply, { role: "tool", content: "Dark" }], { tools });
      return { found: 2, skipped: null };
    };
    const rewards = { judged: (input) => read.push(input) && 10 };
    const options = { model: await saying(callOf("look")), rewards, rewardWeights: { found: 3, judged: 0.5, fond: 2 } };
    const step = await oneStep(rollout, options);
    expect(step).toMatchObject({
      rewardMean: 11,
      rewards: { found: { mean: 2 }, judged: { mean: 10 }, skipped: { mean: null } },
    });
    expect(step.warnings).toEqual([expect.stringMatching(/rewardWeights has "fond"/)]);
    expect(read[0]).toMatchObject({ prompt: [user("Hi")], completion: callOf("look"), tools: [toolOf("look")] });
    expect(read[0].toolCalls).toEqual(read[0].transcript.at(-1).tool_calls);
    expect(read[0].transcript.map(({ role, content }) => `${role} ${content.slice(0, 4)}`)).toEqual([
      ...["user Help", "assistant <too"],
      ...["user Hi", "assistant ", "tool Dark", "assistant "],
    ]);

    const path = join(scratchFolder(), "run.safetensors");
    await step.trainer.save(path);
    step.trainer.dispose();
    const loaded = await GrpoTrainer.load(path, { model: step.model, dataset: rows, rollout, rewards });
    expect(await metricsOf(loaded, { steps: 1 })).toMatchObject([{ rewardMean: 11 }]);
  });

  test.each(["total", "judged"])("cannot be named %s", async (name) => {
    await expectError(
      () => oneStep(() => ({ [name]: 1 }), { rewards: { judged: () => 1 } }),
      "REWARD_FAILED",
      new RegExp(name),
    );
  });

  test("of an episode with no call count in its group, and ties are drawn again", async () => {
    let started = 0;
    const rollout = async (input) => (++started === 4 ? 0 : oneCall(input).then(() => 1));
    const step = await oneStep(rollout, { resampleTies: 3 });
    expect(step).toMatchObject({ tiedFraction: 0.5, turnsMean: 0.75, warnings: [] });
    expect(step.gradientNorm).toBeGreaterThan(0);
  });

  test("teach the model which tool to call, as an evaluation shows", async () => {
    const rollout = async ({ endpoint }) => {
      const { tool_calls } = await ask(endpoint, [user("Hi")], { tools: [toolOf("a")] });
      return Number(tool_calls?.[0].function.name === "c");
    };
    const model = await saying(...["a", "b", "c", "d"].map((name) => callOf(name)));
    const { trainer } = await rolloutTrainer(rollout, { model, numGenerations: 8, evalDataset: Array(12).fill({}) });
    const before = await trainer.evaluate({ deterministic: false });
    expect(await warningsOf(trainer, { steps: 8 })).toEqual([]);
    const after = await trainer.evaluate({ deterministic: false, samples: 1 });
    expect(after.meanReturn).toBeGreaterThan(before.meanReturn + 0.4);
    expect(after).toMatchObject({ episodes: 12, turnsMean: 1, rewards: { rollout: after.meanReturn } });
    expect(after.samples).toMatchObject([{ index: 0, promptLength: 1, messages: [user("Hi"), { role: "assistant" }] }]);
  });
});

test.each([
  [{ tree: true, numGenerations: undefined }, /^tree must be left out/],
  [{ rolloutConcurrency: 0 }, /^rolloutConcurrency/],
  [{ rolloutTimeoutSeconds: Infinity }, /^rolloutTimeoutSeconds/],
  [{ rewardWeights: { ok: "1" } }, /^rewardWeights/],
])("%j is refused", async (options, message) => {
  await expectError(() => rolloutTrainer(oneCall, options), "INVALID_ARGUMENT", message);
});
