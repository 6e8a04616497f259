import { join } from "node:path";
import { expect, test } from "vitest";
import { LanguageModel } from "../../src/llm.js";
import { builtPackage, expectClose, expectError, runScript, scratchFolder } from "../support/helpers.js";
import {
  adapterOf,
  editWeights,
  giveAdapter,
  onNativeCall,
  openModel,
  tinyFolder,
  toyTrainer,
} from "../support/language.js";
import { tinyTokens } from "../support/tiny-model.js";
import { editJson, readJson, storeEmbeddingsAs } from "./files/fixtures.js";

const ids = [5, 80, 200, 17, 256, 3];
const long = { prompts: ["go"], samples: 4, maxTokens: 200, stopTokenIds: [] };

test("logprobs are a distribution over the next token, and ignore what follows", async () => {
  const model = await openModel();
  const all = await Promise.all(Array.from({ length: 261 }, (_, id) => model.logprobs([5, 80, id])));
  expect(all.reduce((total, logprobs) => total + Math.exp(logprobs[1]), 0)).toBeCloseTo(1, 5);
  expectClose((await model.logprobs(Int32Array.from(ids))).slice(0, 2), all[200], 1e-6);
  expect([await model.logprobs([]), await model.logprobs([5])]).toEqual([new Float32Array(), new Float32Array()]);
  expect(await model.generate({ prompts: [] })).toEqual([]);
});

test("text and chat are generated from with exactly one BOS, and ids as they are", async () => {
  const model = await openModel();
  const { bos, eos, user, assistant } = tinyTokens;
  const prompts = ["Hi", [{ role: "user", content: "Hi" }], [72, 105]];
  const encoded = [
    [bos, 72, 105],
    [bos, user, 72, 105, eos, assistant],
    [72, 105],
  ];
  expect(prompts.map((prompt) => [...model.encode(prompt)])).toEqual(encoded);
  expect(await model.generate({ prompts, maxTokens: 3, seed: 0 })).toEqual(
    await model.generate({ prompts: encoded, maxTokens: 3, seed: 0 }),
  );
  expect(model.decode(encoded[1])).toBe("Hi");
});

test("overlapping calls give what they give alone, in their order, and own their inputs", async () => {
  const model = await openModel();
  const calls = [
    (given) => model.generate({ prompts: [given], maxTokens: 20, seed: 0 }),
    (given) => model.logprobs(given),
    (given) => model.generate({ prompts: [given], maxTokens: 1, seed: 1 }),
  ];
  const [alone, order, given] = [[], [], Int32Array.from(ids)];
  for (const call of calls) alone.push(await call(ids));
  const together = calls.map((call, index) => call(given).finally(() => order.push(index)));
  given.fill(0);
  expect(await Promise.all(together)).toEqual(alone);
  expect(order).toEqual([0, 1, 2]);
});

test("an abort ends a call before, while waiting or at work, and spares the others", async () => {
  const model = await openModel();
  const expected = await model.logprobs(ids);
  await expectError(() => model.logprobs(ids, { signal: AbortSignal.abort() }), "ABORTED");
  await expectError(() => LanguageModel.load(tinyFolder(), { signal: AbortSignal.abort() }), "ABORTED");

  const [working, waiting] = [new AbortController(), new AbortController()];
  onNativeCall(model, "extend", 2, () => waiting.abort());
  onNativeCall(model, "extend", 5, () => working.abort("enough"));
  const running = expectError(() => model.generate({ ...long, signal: working.signal }), "ABORTED");
  const queued = expectError(() => model.generate({ ...long, signal: waiting.signal }), "ABORTED");
  const last = model.logprobs(ids);
  await queued;
  expect(working.signal.aborted).toBe(false);
  expect((await running).cause).toBe("enough");
  expect(await last).toEqual(expected);
});

test("disposal ends the call at work, those that wait and all later ones", async () => {
  const model = await openModel();
  giveAdapter(model);
  onNativeCall(model, "extend", 3, () => model[Symbol.dispose]());
  const calls = [
    () => model.generate(long),
    () => model.logprobs(ids),
    () => model.saveAdapter(scratchFolder()),
    () => model.saveMerged(join(scratchFolder(), "merged")),
  ];
  await Promise.all(calls.map((call) => expectError(call, "DISPOSED")));
  for (const call of [...calls, () => model.encode("a"), () => model.decode(ids)]) await expectError(call, "DISPOSED");
});

test("the event loop turns while the model works", async () => {
  const model = await openModel();
  for (const work of [() => model.generate({ ...long, maxTokens: 50 }), () => model.logprobs(new Int32Array(2000))]) {
    let [turns, working] = [0, true];
    const turn = () => working && setImmediate(turn, turns++);
    turn();
    await work();
    working = false;
    expect(turns).toBeGreaterThan(5);
  }
});

test("a bad argument is named", async () => {
  const folder = tinyFolder({ config: { max_position_embeddings: 300 } });
  const model = await openModel(folder);
  const generate = (options) => () => model.generate({ prompts: ["a"], ...options });
  const load = (options) => () => LanguageModel.load(folder, options);
  for (const [action, message, code = "INVALID_ARGUMENT"] of [
    [() => model.generate(), /options must be an object/],
    [generate({ prompts: "a" }), /prompts must be an array/],
    [generate({ prompts: ["a", 5] }), /prompts\[1\] must be a string, chat messages or token ids/],
    [generate({ prompts: [[]] }), /prompts\[0\] must be at least one token/],
    [generate({ prompts: [[1, 261]] }), /prompts\[0\]\[1\] must be a token id from 0 to 260/],
    [generate({ prompts: [[{ role: "user" }]] }), /prompts\[0\]\[0\].content must be a string/],
    [generate({ maxTokens: 299 }), /prompts\[0\] has 2 tokens and maxTokens is 299.*300/],
    [generate({ prompts: ["a", "b"], samples: 2 ** 20 }), /prompts times samples/],
    ...Object.entries({
      samples: 0,
      maxTokens: 1.5,
      temperature: -1,
      topK: -1,
      topP: 1.1,
      seed: Number.NaN,
      signal: {},
    })
      .concat([
        ["stopTokenIds", [-1]],
        ["stopStrings", [""]],
        ["stopStrings", "a"],
      ])
      .map(([name, value]) => [generate({ [name]: value }), new RegExp(`^${name}\\S* must be`)]),
    [generate({ max_tokens: 1 }), /Did you mean "maxTokens"/, "UNKNOWN_OPTION"],
    [() => model.logprobs("text"), /tokenIds must be an array of token ids/],
    [() => model.logprobs([1, 0.5]), /tokenIds\[1\]/],
    [() => model.logprobs(new Int32Array(301)), /at most 300/],
    [() => model.decode([300]), /tokenIds\[0\]/],
    [() => model.encode(null), /prompt must be/],
    [() => model.saveAdapter(scratchFolder()), /no adapter/],
    [() => model.saveMerged(""), /folder must be a path/],
    [() => new LanguageModel(folder), /LanguageModel\.load/],
    [() => LanguageModel.load(5), /folder or hub id must be/],
    ...Object.entries({ threads: 0, device: "tpu", adapter: 1, memoryBudgetMb: 0, revision: 1, onProgress: 1 }).map(
      ([name, value]) => [load({ [name]: value }), new RegExp(`^${name} must be`)],
    ),
    [load({ thread: 1 }), /Did you mean "threads"/, "UNKNOWN_OPTION"],
  ])
    await expectError(action, code, message);
  expect((await generate({ maxTokens: 298, stopTokenIds: [] })())[0][0].tokenIds).toHaveLength(298);
});

test.each([[undefined], [["v_proj", "up_proj"]]])(
  "an adapter on %j is the same once saved and loaded, or merged",
  async (targets) => {
    const [folder, saved, merged] = [tinyFolder({ dtype: "F32" }), scratchFolder(), join(scratchFolder(), "merged")];
    const model = await openModel(folder);
    const plain = await model.logprobs(ids);
    const { parameters } = giveAdapter(model, targets);
    const adapted = await model.logprobs(ids);
    expect(Math.abs(adapted[3] - plain[3])).toBeGreaterThan(1e-3);

    await model.saveAdapter(saved);
    await model.saveMerged(merged);
    const loaded = await openModel(folder, { adapter: saved });
    expect(adapterOf(loaded)).toEqual(parameters);
    expect(await loaded.logprobs(ids)).toEqual(adapted);
    expectClose(await (await openModel(merged)).logprobs(ids), adapted, 1e-5);
  },
);

test("a merged model keeps 99% of what a short training changed, which bfloat16 would not", async () => {
  const model = await openModel();
  const plain = await model.logprobs(ids);
  await (await toyTrainer({ model, learningRate: 1e-5 })).trainer.train({ steps: 4 });
  const adapted = await model.logprobs(ids);
  const distance = (logprobs) => Math.hypot(...logprobs.map((value, index) => value - adapted[index]));
  const lostBy = async (options) => {
    const merged = join(scratchFolder(), "merged");
    await model.saveMerged(merged, options);
    return distance(await (await openModel(merged)).logprobs(ids)) / distance(plain);
  };
  expect(await lostBy({})).toBeLessThan(0.01);
  expect(await lostBy({ dtype: "bfloat16" })).toBeGreaterThan(0.1);
  await expectError(() => lostBy({ dtype: "int8" }), "INVALID_ARGUMENT", /dtype must be one of .*bfloat16/);
});

test("a head that differs from the embeddings is used and merged, though the config says that they are tied", async () => {
  const [folder, merged] = [tinyFolder(), join(scratchFolder(), "merged")];
  const expected = await (await openModel(folder)).logprobs(ids);
  editJson(folder, "config.json", { tie_word_embeddings: true });
  const model = await openModel(folder);
  expect(await model.logprobs(ids)).toEqual(expected);
  await model.saveMerged(merged);
  expect(readJson(merged, "config.json").tie_word_embeddings).toBe(false);
  expect(await (await openModel(merged)).logprobs(ids)).toEqual(expected);
});

test.each([[["model.embed_tokens.weight", "lm_head.weight"]], [["lm_head.weight"]]])(
  "tied embeddings that are stored as %j stay tied",
  async (names) => {
    const folder = tinyFolder({ family: "qwen2", dtype: "F32" });
    const expected = await (await openModel(folder)).logprobs(ids);
    await storeEmbeddingsAs(folder, names);
    const model = await openModel(folder);
    expect(LanguageModel.engineOf(model).facts.architecture.tiedEmbeddings).toBe(true);
    expect(await model.logprobs(ids)).toEqual(expected);
  },
);

test("without a seed each call draws new samples", async () => {
  const model = await openModel();
  const draw = async (seed) =>
    (await model.generate({ prompts: ["a"], maxTokens: 16, stopTokenIds: [], seed }))[0][0].tokenIds.join();
  expect(new Set([await draw(), await draw(), await draw()]).size).toBe(3);
  expect(await draw(0)).toBe(await draw(0));
});

test.each([
  ["model.layers.1.mlp.up_proj.weight", "BF16", Number.NaN],
  ["model.embed_tokens.weight", "F16", 1 / 0],
  ["lm_head.weight", "F32", -1 / 0],
  ["model.norm.weight", "BF16", Number.NaN],
])("%s in %s is refused by name if it holds %d", async (name, dtype, value) => {
  const folder = tinyFolder({ dtype });
  await editWeights(folder, (each) => (each === name ? Float32Array.of(1, value) : undefined));
  await expectError(() => openModel(folder), "INVALID_MODEL", new RegExp(`^${name} in .* not finite`));
});

test("logits that overflow are an error, and not a completion", async () => {
  const folder = tinyFolder({ dtype: "F32" });
  await editWeights(folder, (name, count) =>
    name === "model.norm.weight" ? new Float32Array(count).fill(3e38) : undefined,
  );
  const model = await openModel(folder);
  await expectError(() => model.generate({ prompts: ["a"] }), "NON_FINITE");
  await expectError(() => model.logprobs(ids), "NON_FINITE");
});

test('import "whorl" loads no tokenizer, CSV or Parquet package', async () => {
  // The debugger lists every script that has been loaded, whichever loader did it.
  const output = await runScript(`
    const session = new (await import("node:inspector")).Session();
    const urls = [];
    session.connect();
    session.on("Debugger.scriptParsed", ({ params }) => urls.push(params.url));
    session.post("Debugger.enable");
    const heavy = () => urls.filter((url) => /node_modules.(@huggingface|csv-parse|hyparquet)/.test(url)).length;
    const before = heavy();
    await import("${new URL("llm.js", builtPackage)}");
    console.log(before, heavy() > 0 ? "then some" : "then none");`);
  expect(output).toBe("0 then some");
});
