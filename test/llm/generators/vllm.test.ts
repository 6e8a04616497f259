import { readdirSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { Batcher } from "../../../src/llm/batcher.js";
import { writeAdapter } from "../../../src/llm/files/peft.js";
import { checkGenerator } from "../../../src/llm/generator.js";
import { LanguageModel, VllmGenerator } from "../../../src/llm.js";
import { bytesOf, greedy, idsOf, sample } from "../../support/generators.js";
import { expectClose, expectError, scratchFolder } from "../../support/helpers.js";
import { respond } from "../../support/http.js";
import { openModel, recitingFolder, tinyFolder } from "../../support/language.js";
import { tinyTokens } from "../../support/tiny-model.js";
import { startVllm, type VllmFlags } from "../../support/vllm.js";
import { editJson, randomAdapter, readJson } from "../files/fixtures.js";

const prompts = ["one", "two", "three", "four"].map(bytesOf);

async function setUp(flags: VllmFlags[] = [{}], folder = tinyFolder()) {
  const servers = await Promise.all(flags.map((flag) => startVllm(folder, flag)));
  const adapterDir = scratchFolder();
  const given = { urls: servers.map(({ url }) => url), model: "tiny", tokenizer: folder, adapterDir };
  const connect = (options = {}) => VllmGenerator.connect({ ...given, ...options });
  return { folder, servers, adapterDir, connect };
}

const completionsOn = ({ requests }) =>
  requests.filter(({ path, body }) => path === "/v1/completions" && body.logprobs === 1);

describe("connecting", () => {
  test("learns the shortest context, from URLs with or without /v1, for an architecture that whorl cannot run", async () => {
    const { connect, servers } = await setUp([{ maxModelLen: 300 }, { maxModelLen: 200 }]);
    const tokenizer = tinyFolder();
    const text_config = { vocab_size: 270, eos_token_id: [5, 6] };
    editJson(tokenizer, "config.json", { model_type: "gemma3", vocab_size: undefined, text_config });
    const generator = await connect({ urls: [`${servers[0].url}/v1/`, servers[1].url], tokenizer });
    expect(generator.info).toEqual({ kind: "vllm", model: "tiny", logprobs: "beforeTemperature", entropies: false });
    const { facts } = checkGenerator(generator, "generator");
    expect(facts).toMatchObject({ architecture: { vocab: 270, positions: 200 }, stopTokenIds: [tinyTokens.eos, 5, 6] });
  });

  test.each<[VllmFlags, RegExp]>([
    [{ servedModelName: "other" }, /does not serve the model "tiny"; it has \["other"\]/],
    [{ logprobsMode: "processed_logprobs" }, /has --logprobs-mode \w+, where .* had --logprobs-mode/],
    [{ logprobsMode: "raw_logits" }, /does not return logprobs/],
    [{ logprobsMode: "processed_logits" }, /does not return logprobs/],
  ])("refuses a second server with %j", async (flags, message) => {
    await expectError((await setUp([{}, flags])).connect, "SERVER_FAILED", message);
  });

  test("refuses another tokenizer, and options that cannot work", async () => {
    const { connect } = await setUp();
    const tokenizer = tinyFolder();
    const { model } = readJson(tokenizer, "tokenizer.json");
    editJson(tokenizer, "tokenizer.json", { model: { ...model, vocab: { ...model.vocab, a: 98, b: 97 } } });
    await expectError(() => connect({ tokenizer }), "SERVER_FAILED", /another tokenizer.*as "abc.* that are "bac/);
    await expectError(
      () => connect({ tokenizer: scratchFolder() }),
      "INVALID_MODEL",
      /config.json: there is no such file/,
    );
    await expectError(() => connect({ url: "" }), "UNKNOWN_OPTION", /"urls"/);
    await expectError(() => connect({ adapterDir: undefined, serverAdapterDir: "/a" }), "INVALID_ARGUMENT", /needs/);
  });

  test("needs one server, and inspects a late one before it serves", async () => {
    const { connect, servers } = await setUp([{ servedModelName: "other" }, {}]);
    servers[0].stop();
    await expectError(() => connect({ urls: servers[0].url, retries: 0 }), "SERVER_FAILED", /ECONNREFUSED/);
    const generator = await connect();
    expect(await sample(generator, prompts)).toHaveLength(4);
    await servers[0].start();
    await expect.poll(() => sample(generator, prompts).catch(String)).toMatch(/does not serve/);
    expect(completionsOn(servers[0])).toEqual([]);
  });
});

describe("generating", () => {
  test.each([
    ["raw_logprobs", "beforeTemperature", 1],
    ["processed_logprobs", "afterSampling", 0.5],
  ] as const)("with %s, the logprobs are of the kind declared", async (logprobsMode, kind, scoredAt) => {
    const { connect, folder } = await setUp([{ logprobsMode }]);
    const [generator, model] = [await connect(), await openModel(folder)];
    expect(generator.info.logprobs).toBe(kind);
    const [theirs] = await sample(generator, prompts.slice(0, 1), { temperature: 0.5, topP: scoredAt === 1 ? 0 : 1 });
    const own = {
      prompts: prompts.slice(0, 1),
      seed: 0,
      maxTokens: 8,
      stopTokenIds: [],
      temperature: scoredAt,
      topK: Number(scoredAt === 1),
    };
    const [[ours]] = await model.generate(own);
    expect(theirs).toMatchObject({ tokenIds: ours.tokenIds, entropies: null, finishReason: "length" });
    expectClose(theirs.logprobs, ours.logprobs, 1e-4);
  });

  test("every field that a server has a default for is sent", async () => {
    const { connect, servers } = await setUp();
    await sample(await connect(), [[1, 2]], { temperature: 1.5, topK: 7, topP: 0.5 });
    const neutral = { min_p: 0, repetition_penalty: 1, presence_penalty: 0, frequency_penalty: 0 };
    const asked = { prompt: [1, 2], max_tokens: 8, seed: 0, temperature: 1.5, top_k: 7, top_p: 0.5 };
    expect(completionsOn(servers[0])).toMatchObject([{ body: { ...asked, ...neutral } }]);
  });

  test("completions end where the native model's do", async () => {
    const { connect, folder } = await setUp(
      [{}],
      await recitingFolder([...bytesOf("ab"), tinyTokens.eos, ...bytesOf("cde")]),
    );
    const [generator, model] = [await connect(), await openModel(folder)];
    const lengths = [];
    for (const stops of [
      {},
      { stopTokenIds: [tinyTokens.eos] },
      { stopTokenIds: [100] },
      { stopStrings: [..."wxyz", "bc"] },
    ]) {
      const [[theirs], [ours]] = [await sample(generator, [[1]], stops), await sample(model, [[1]], stops)];
      expect(theirs).toMatchObject({ tokenIds: ours.tokenIds, finishReason: ours.finishReason });
      lengths.push(theirs.logprobs.length);
    }
    expect(lengths).toEqual([8, 3, 5, 4]);
  });

  test("a stop that was not asked for is continued from, and an aborted completion is retried", async () => {
    const { connect, servers } = await setUp();
    const generator = await connect();
    const choices = [
      { finish_reason: "abort" },
      { finish_reason: "stop", token_ids: [9], logprobs: { token_logprobs: [null] } },
    ];
    servers[0].intercept = ({ body }) =>
      body?.logprobs === 1 && choices.length > 0 ? { choices: [choices.shift()] } : undefined;
    const [{ tokenIds, logprobs }] = await sample(generator, [[1]]);
    expect([...tokenIds]).toEqual([9, ...idsOf(await sample(generator, [[1, 9]], { maxTokens: 7 }))[0]]);
    expect([...logprobs].map(Number.isNaN)).toEqual([true, ...new Array(7).fill(false)]);
  });

  test.each([
    [{}, /no token ids/],
    [{ token_ids: [] }, /1 to 8 token ids/],
    [{ token_ids: [261] }, /ids below 261; got \[261\]/],
    [{ token_ids: [1, 2], logprobs: { token_logprobs: [-1] } }, /2 logprobs/],
  ])("the choice %j is an error", async (choice, message) => {
    const { connect, servers } = await setUp();
    const generator = await connect();
    servers[0].intercept = () => ({ choices: [choice] });
    await expectError(() => sample(generator, [[1]]), "SERVER_FAILED", message);
  });

  test("a fork goes to the server that wrote its prefix, and one prompt's samples go to both", async () => {
    const { connect, servers } = await setUp([{}, {}]);
    const generator = await connect();
    const prompt = bytesOf("a prompt of more than one block");
    await sample(generator, [prompt], { temperature: 1 });
    const roots = idsOf(await sample(generator, [prompt, prompt], { temperature: 1, maxTokens: 24 }));
    expect(servers.map((server) => completionsOn(server).length)).toEqual([2, 1]);
    await sample(generator, new Array(3).fill([...prompt, ...roots[1].slice(0, 20)]));
    expect(servers.map((server) => completionsOn(server).length)).toEqual([2, 4]);
  });

  test.each(["SERVER_FAILED", "ABORTED"])("%s cancels the other requests, and each fails with it", async (code) => {
    const { connect, servers } = await setUp();
    const generator = checkGenerator(await connect({ concurrency: 3 }), "generator");
    const controller = new AbortController();
    let [seen, closed] = [0, 0];
    servers[0].intercept = (_, response) => {
      response.on("close", () => closed++);
      if (++seen === 3 && code === "SERVER_FAILED") return respond(response, 400, "no");
      response.flushHeaders();
      if (seen === 3) controller.abort();
    };
    const plan = { sampling: greedy, longest: 9, requests: 4, signal: controller.signal };
    const errors = await generator.generating(plan, (complete) =>
      Promise.all(
        prompts.map(() => expectError(() => complete({ prompt: Int32Array.of(1), seed: 0, maxTokens: 8 }), code)),
      ),
    );
    expect(new Set(errors).size).toBe(1);
    await expect.poll(() => closed).toBe(3);
    expect(seen).toBe(3);
  });
});

describe("adapters", () => {
  async function training(flags: VllmFlags[], options = {}) {
    const context = await setUp(flags);
    const generator = await context.connect(options);
    const { architecture } = LanguageModel.engineOf(await openModel(context.folder)).facts;
    /** Returns what the adapter makes of the prompts. */
    const push = async (rank: number) => {
      const [adapter, saved] = [randomAdapter(architecture, undefined, rank), scratchFolder()];
      await checkGenerator(generator, "generator").useAdapter(adapter, architecture, undefined);
      await writeAdapter(saved, adapter, architecture, "tiny");
      return idsOf(await sample(await openModel(context.folder, { adapter: saved }), prompts));
    };
    return { ...context, generator, push, generated: async () => idsOf(await sample(generator, prompts)) };
  }

  test("each replaces the last on every server, under a new name, and close removes it", async () => {
    const { generator, push, generated, servers, adapterDir } = await training([{}, {}]);
    const [outputs, names] = [new Set([String(await generated())]), new Set()];
    for (const rank of [2, 3]) {
      const expected = await push(rank);
      const [name, ...others] = readdirSync(adapterDir);
      expect([others, ...servers.map(({ adapters }) => [...adapters.keys()])]).toEqual([[], [name], [name]]);
      expect(await generated()).toEqual(expected);
      outputs.add(String(expected));
      names.add(name);
    }
    expect([outputs.size, names.size]).toEqual([3, 2]);
    await generator.close();
    expect([readdirSync(adapterDir).length, ...servers.map(({ adapters }) => adapters.size)]).toEqual([0, 0, 0]);
    await expectError(generated, "DISPOSED");
  });

  test.each([false, true])("a server that restarts unnoticed gets it again (names unchecked: %s)", async (skip) => {
    const { push, generated, servers } = await training([{ skipModelNameValidation: skip }]);
    const expected = await push(2);
    servers[0].adapters.clear();
    expect(await generated()).toEqual(expected);
  });

  test("a server that missed one gets it before it serves again", async () => {
    const { push, generated, servers } = await training([{}, {}]);
    await push(2);
    servers[0].stop();
    const expected = await push(3);
    await servers[0].start();
    while (completionsOn(servers[0]).length === 0) expect(await generated()).toEqual(expected);
    expect(completionsOn(servers[0])[0].body.model).toBe([...servers[1].adapters.keys()][0]);
  });

  test("a server that failed and still has it goes on", async () => {
    const { push, generated, servers } = await training([{}]);
    const expected = await push(2);
    let failures = 1;
    servers[0].intercept = (_, response) => (failures-- > 0 ? respond(response, 503) : undefined);
    expect(await generated()).toEqual(expected);
  });

  test("a generation keeps the adapter that it began with, and its files", async () => {
    const { generator, push, adapterDir } = await training([{}]);
    const [expected] = await push(2);
    const plan = { sampling: greedy, longest: 20, requests: 1, signal: undefined };
    await checkGenerator(generator, "generator").generating(plan, async (complete) => {
      await push(3);
      expect(readdirSync(adapterDir)).toHaveLength(2);
      expect(idsOf([await complete({ prompt: Int32Array.from(prompts[0]), seed: 0, maxTokens: 8 })])).toEqual([
        expected,
      ]);
    });
    expect(readdirSync(adapterDir)).toHaveLength(1);
  });

  test("the servers may see the folder under another path", async () => {
    const adapterDir = scratchFolder();
    const mount = (path: string) => join(adapterDir, path.replace(/^\/mounted\//, ""));
    const { push, generated } = await training([{ mount }], { adapterDir, serverAdapterDir: "/mounted/" });
    expect(await push(2)).toEqual(await generated());
  });

  test.each<[string, VllmFlags]>([
    ["Not Found", { runtimeLora: false }],
    ["LoRA is not enabled", { enableLora: false }],
    ["greater than max_lora_rank", { maxLoraRank: 1 }],
    ["No adapter found", { mount: (path) => join(path, "absent") }],
  ])("one server's %j names the flags, and leaves nothing behind", async (reason, flags) => {
    const { push, servers, adapterDir } = await training([{}, flags]);
    const message = new RegExp(
      `${reason}.*--enable-lora --max-lora-rank 8 --api-server-count 1.*VLLM_ALLOW_RUNTIME_LORA_UPDATING=True.*adapterDir`,
    );
    await expectError(() => push(2), "SERVER_FAILED", message);
    expect([readdirSync(adapterDir), servers[0].adapters.size]).toEqual([[], 0]);
  });
});

test("in a live batch each request has its own settings, and fails or is cancelled alone", async () => {
  const { connect, servers } = await setUp();
  const handle = await connect();
  const batcher = new Batcher(checkGenerator(handle, "generator"));
  const controller = new AbortController();
  servers[0].intercept = ({ body }, response) => {
    if (body.seed === 1) return respond(response, 400, "no");
    if (body.seed !== 2) return;
    response.flushHeaders();
    controller.abort();
  };
  const heard = [];
  const complete = (seed, options) =>
    batcher.complete({ prompt: Int32Array.of(1), seed, maxTokens: 8 }, { sampling: greedy, ...options });
  const [first, failed, cancelled, hot] = await Promise.allSettled([
    complete(0, { onToken: (id) => heard.push(id) }),
    complete(1),
    complete(2, { signal: controller.signal }),
    complete(3, { sampling: { ...greedy, temperature: 2 } }),
  ]);
  expect([failed.reason.code, cancelled.reason.code]).toEqual(["SERVER_FAILED", "ABORTED"]);
  expect(heard).toEqual([...first.value.tokenIds]);
  expect(hot.value.tokenIds).not.toEqual(first.value.tokenIds);
});
