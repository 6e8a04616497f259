import { join } from "node:path";
import { expect, test } from "vitest";
import { checkGenerator } from "../../src/llm/generator.js";
import {
  GrpoTrainer,
  LlamaCppGenerator,
  llmExtractor,
  llmJudge,
  numericAnswer,
  treeSearch,
  VllmGenerator,
} from "../../src/llm.js";
import { editJson, readJson } from "../llm/files/fixtures.js";
import { bytesOf, idsOf, sample } from "../support/generators.js";
import { expectClose, expectError } from "../support/helpers.js";
import { bigramFolder, openModel, recitingFolder, tinyFolder, toyTask } from "../support/language.js";
import { startLlamaServer } from "../support/llama-server.js";
import { tinyTokens } from "../support/tiny-model.js";

const context = 256;
const randomFolder = (config = {}) => tinyFolder({ dtype: "F32", config });
const prompts = ["one", "two and", "three, four", "五"].map(bytesOf);

/** Its own defaults would reshape the distribution, and so would these flags. */
async function startServer(folder: string, ...flags: string[]) {
  const file = join(folder, "tiny.gguf");
  await (await openModel(folder)).saveGguf(file, { dtype: "float32" });
  const usual = `--parallel 2 --ctx-size ${2 * context} --repeat-penalty 1.5 --presence-penalty 1 --min-p 0.3`;
  return startLlamaServer(file, ...usual.split(" "), ...flags);
}

async function setUp(folder: string) {
  const { url } = await startServer(folder);
  return {
    url,
    generator: await LlamaCppGenerator.connect({ urls: url, tokenizer: folder }),
    model: await openModel(folder),
  };
}

/** Compares the logprobs that the server gave, and counts them. */
async function expectRawLogprobs(model, prompt: number[], ids: ArrayLike<number>, logprobs: ArrayLike<number>) {
  const own = (await model.logprobs([...prompt, ...Array.from(ids)])).slice(prompt.length - 1);
  const given = Array.from(logprobs).flatMap((value, place) => (Number.isFinite(value) ? [place] : []));
  expectClose(
    given.map((place) => logprobs[place]),
    given.map((place) => own[place]),
    1e-3,
  );
  return given.length;
}

test("greedy ids are the native model's, and logprobs are its own before temperature", async () => {
  const { generator, model } = await setUp(randomFolder());
  expect(generator.info).toEqual({
    kind: "llama.cpp",
    model: "tiny.gguf",
    logprobs: "beforeTemperature",
    entropies: false,
  });
  expect(checkGenerator(generator, "generator").facts.architecture).toEqual({ vocab: 261, positions: context });
  const ours = idsOf(await sample(model, prompts, { maxTokens: 40 }));
  for (const likeliest of [{ temperature: 0 }, { temperature: 1, topK: 1 }, { temperature: 1, topP: 0 }])
    expect(idsOf(await sample(generator, prompts, { maxTokens: 40, ...likeliest }))).toEqual(ours);

  const sampling = { maxTokens: 40, temperature: 1.7, topP: 0.9 };
  const sampled = await sample(generator, prompts, sampling);
  expect(idsOf(sampled)).not.toEqual(ours);
  expect(idsOf(await sample(generator, prompts, sampling))).toEqual(idsOf(sampled));
  for (const [index, { tokenIds, logprobs }] of sampled.entries())
    expect(await expectRawLogprobs(model, prompts[index], tokenIds, logprobs)).toBeGreaterThan(10);
  expect((await sample(generator, [new Array(context - 6).fill(97)], { maxTokens: 6 }))[0].tokenIds).toHaveLength(6);
  await expectError(() => sample(generator, [new Array(context - 6).fill(97)]), "SERVER_FAILED", /--ctx-size/);
});

test("tokens are drawn at the temperature, from the whole distribution, and top-p comes after it", async () => {
  const { generator } = await setUp(await bigramFolder({ 97: Math.log(16), 98: 0 }));
  const shareOfB = async (sampling) => {
    const ids = idsOf(await sample(generator, prompts, { maxTokens: 200, ...sampling })).flat();
    return ids.filter((id) => id === 98).length / ids.length;
  };
  // 1 in 5, with a standard error of 0.014. At a temperature of 1 it is 1 in 17, which a top-p of 0.9 removes.
  expect(Math.abs((await shareOfB({ temperature: 2, topP: 0.9 })) - 0.2)).toBeLessThan(0.05);
  expect(await shareOfB({ temperature: 1, topP: 0.9 })).toBe(0);
});

test("tokens that end inside a character have NaN, and completions end where the native model's do", async () => {
  const { generator, model } = await setUp(await recitingFolder([...bytesOf("a€b"), tinyTokens.eos, ...bytesOf("cd")]));
  const [{ logprobs }] = await sample(generator, [[1]]);
  expect([...logprobs].map((value) => Number(Number.isNaN(value)))).toEqual([0, 1, 1, 0, 0, 0, 0, 0]);
  const insideCharacter = bytesOf("a€").slice(0, 2);
  expect(idsOf(await sample(generator, [insideCharacter]))).toEqual(idsOf(await sample(model, [insideCharacter])));
  const lengths = [];
  for (const stops of [
    { stopTokenIds: [] },
    { stopTokenIds: [tinyTokens.eos] },
    { stopTokenIds: [99] },
    { stopStrings: ["€"] },
    { stopStrings: ["bcd"] },
    { stopStrings: ["absent"] },
    { maxTokens: 2 },
  ]) {
    const options = { maxTokens: 50, ...stops };
    const [[theirs], [ours]] = [await sample(generator, [[1]], options), await sample(model, [[1]], options)];
    expect(theirs).toMatchObject({ tokenIds: ours.tokenIds, finishReason: ours.finishReason });
    lengths.push(theirs.logprobs.length);
  }
  expect(lengths).toEqual([50, 6, 7, 4, 8, 50, 2]);
});

test("another tokenizer, another model, a wrong key, the wrong client and training are refused", async () => {
  const [folder, other] = [randomFolder(), randomFolder({ num_hidden_layers: 1 })];
  const servers = [await startServer(folder, "--api-key", "dummy"), await startServer(other)];
  const options = { urls: servers[0].url, tokenizer: folder, apiKey: "dummy" };
  const refused = (changes, message) =>
    expectError(() => LlamaCppGenerator.connect({ ...options, ...changes }), "SERVER_FAILED", message);
  await refused({ urls: servers.map(({ url }) => url) }, /has a model of \d+ parameters, where/);
  await refused({ apiKey: "wrong" }, /HTTP 401. Check apiKey$/);
  await refused({ tokenizer: randomFolder({ eos_token_id: 299, vocab_size: 300 }) }, /261 tokens against 300/);
  const { model } = readJson(other, "tokenizer.json");
  editJson(other, "tokenizer.json", { model: { ...model, vocab: { ...model.vocab, a: 98, b: 97 } } });
  await refused({ tokenizer: other }, /another tokenizer/);
  await expectError(() => VllmGenerator.connect({ ...options, model: "tiny.gguf" }), "SERVER_FAILED", /is not vLLM/);
  const training = { ...toyTask, model: await openModel(folder), generator: await LlamaCppGenerator.connect(options) };
  await expectError(() => new GrpoTrainer(training), "INVALID_ARGUMENT", /adapter/);
});

test("a closed generator refuses to search", async () => {
  const { generator } = await setUp(randomFolder());
  await generator.close();
  await expectError(() => treeSearch({ generator, prompts, check: toyTask.rewards.ascii }), "DISPOSED", /closed/);
});

test("the judge and the extractor work over the OpenAI-compatible endpoint", async () => {
  const { url } = await startServer(randomFolder(), "--api-key", "dummy", "--ctx-size", "4096");
  const saying = (text: string) => ({
    urls: url,
    model: "tiny",
    apiKey: "dummy",
    body: { grammar: `root ::= "${text}"`, max_tokens: 60 },
  });
  const input = { prompt: "6 x 7?", completion: "Forty-two", row: { answer: 42 } } as never;
  expect(await llmJudge(saying("It agrees.\\nVERDICT: correct"))(input)).toBe(1);
  expect(await llmJudge({ ...saying("VERDICT: incorrect"), urls: `${url}/v1` })(input)).toBe(0);
  await expectError(() => llmJudge(saying("Perhaps"))(input), "SERVER_FAILED", /3 replies.*was "Perhaps"/);
  expect(await llmExtractor({ ...saying("EXTRACTED: 42"), check: numericAnswer() })(input)).toBe(1);
});

test("a search loses nothing when one of two servers is killed under it, and fails once both are", async () => {
  const folder = randomFolder();
  const [doomed, survivor] = [await startServer(folder), await startServer(folder)];
  const connect = (urls: string[]) =>
    LlamaCppGenerator.connect({ urls, tokenizer: folder, concurrency: 2, retries: 1 });
  const search = (generator) =>
    treeSearch({ generator, prompts, check: toyTask.rewards.ascii, stopTokenIds: [], maxCompletionLength: 100 });
  const generator = await connect([doomed.url, survivor.url]);
  // It has answered by the time it starts its fifth request, which then dies with it.
  doomed.child.stderr.on("data", () => {
    if (doomed.log().split("processing task").length > 5) doomed.child.kill("SIGKILL");
  });
  const results = await search(generator);
  expect(doomed.child.signalCode).toBe("SIGKILL");

  const model = await openModel(folder);
  for (const { nodes, promptIds } of results) {
    expect(nodes).toHaveLength(30);
    for (const { parent, split, tokenIds, logprobs } of nodes) {
      const prefix = parent === null ? [] : nodes[parent].tokenIds.slice(0, split);
      expect(prefix.length + tokenIds.length).toBe(100);
      await expectRawLogprobs(model, [...promptIds, ...prefix], tokenIds, logprobs);
    }
  }
  survivor.child.kill("SIGKILL");
  await expectError(() => search(generator), "SERVER_FAILED", /did not answer/);
});
