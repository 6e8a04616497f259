import { readFileSync, writeFileSync } from "node:fs";
import { expect, test } from "vitest";
import { Conversation } from "../../../src/cli/commands/chat/conversation.js";
import { GrpoTrainer, LanguageModel } from "../../../src/llm.js";
import { cli, project } from "../../runs/support.js";
import { expectError, scratchFolder, startProcess } from "../../support/helpers.js";
import { writeTinyModel } from "../../support/tiny-model.js";

function chatIn({ start }, line: string, input: string) {
  const { child, ended } = start(`chat ${line} --threads 1`);
  child.stdin.end(input);
  return ended;
}

test("each piped line is a turn of one conversation, and commands change it", async () => {
  const here = project({ "rows.csv": "" });
  const input = "\ufeffone\r\n\r\nlost\n/undo\n/system Be brief\n//two\\\nlines\n/prompt\n/exit\nunread\n";
  const { stdout, stderr } = await chatIn(here, "tiny --set maxTokens=3 --json", input);
  const { messages } = JSON.parse(stdout);
  expect(messages).toMatchObject([
    { content: "one" },
    { role: "assistant" },
    { content: "/two\nlines" },
    { role: "assistant" },
  ]);

  using model = await LanguageModel.load(here.at("tiny"), { threads: 1 });
  const prompt = [{ role: "system", content: "Be brief" }, ...messages.slice(0, 3)];
  const [[reply]] = await model.generate({ prompts: [prompt], maxTokens: 3, temperature: 0 });
  expect(messages[3].content).toBe(reply.content);
  expect(stderr).toMatch(/<\|system\|>Be brief.*<\|user\|>one.*lines.*<\|assistant\|>\n/s);
  expect(stderr).toMatch(/Cut off at 3 tokens/);
  expect(stderr).not.toMatch(/[^\P{Cc}\n\t]/u);
});

test("a checkpoint is prompted as it was trained, and the line after its call is the result", async () => {
  const here = project();
  writeTinyModel(here.at("tiny"), { config: { max_position_embeddings: 2048, vocab_size: 262 } });
  // As one token, a call is learned in a few steps.
  const tokenizer = JSON.parse(here.read("tiny/tokenizer.json"));
  const content = '<tool_call>\n{"name": "f", "arguments": {}}\n</tool_call>';
  tokenizer.added_tokens.push({ ...tokenizer.added_tokens[0], id: 261, content, special: false });
  here.write("tiny/tokenizer.json", JSON.stringify(tokenizer));
  using model = await LanguageModel.load(here.at("tiny"), { threads: 1 });
  const tools = [{ type: "function", function: { name: "f" } }] as const;
  const messages = [
    { role: "user", content: "Go" },
    { role: "assistant", content: "", tool_calls: [{ function: { name: "f", arguments: "{}" } }] },
    { role: "tool", content: "7" },
    { role: "assistant", content: "ok" },
  ];
  const settings = { tools, systemPrompt: "Be brief", learningRate: 0.02, supervisedBatchSize: 1 };
  await using trainer = new GrpoTrainer({ model, dataset: [{ messages }], ...settings });
  await trainer.train({ steps: 40 });
  await trainer.save(here.at("tuned.safetensors"));

  const { stdout, stderr } = await chatIn(here, "tuned.safetensors --show-prompt --set maxTokens=9", "Go\n7\n");
  expect(stdout).toBe("(calls) f {}\nok\n");
  expect(stderr).toContain(model.render([{ role: "system", content: "Be brief" }, ...messages.slice(0, 3)], { tools }));
});

test("at a terminal, Ctrl-C stops only the reply, a mistake only its message, and pasted lines are one message", async () => {
  const { at, cwd } = project({ "terminal.cjs": "process.stdin.isTTY = process.stderr.isTTY = true;" });
  // It has no token to stop at.
  writeTinyModel(at("tiny"), { config: { max_position_embeddings: 100_000 } });
  for (const file of ["config", "generation_config", "tokenizer_config"].map((name) => at(`tiny/${name}.json`)))
    writeFileSync(
      file,
      JSON.stringify({ ...JSON.parse(readFileSync(file, "utf8")), eos_token_id: null, eos_token: null }),
    );
  const words = "chat tiny --threads 1 --set maxTokens=90000 --json".split(" ");
  const { child, ended, printed } = startProcess(process.execPath, ["-r", at("terminal.cjs"), cli, ...words], { cwd });
  child.stdin.write("/nonsense\r");
  await printed("There is no command");
  child.stdin.write("one\rtwo\r");
  await printed(/two\r\n./s);
  child.kill("SIGINT");
  await printed("(Stopped)");
  child.stdin.write("\u0004");
  const { status, stdout } = await ended;
  expect([status, JSON.parse(stdout).messages]).toMatchObject([0, [{ content: "one\ntwo" }, { role: "assistant" }]]);
});

test("Ctrl-C ends a piped chat that waits for its next line", async () => {
  const { child, ended, printed } = project({ "rows.csv": "" }).start("chat tiny --set maxTokens=1 --threads 1");
  child.stdin.write("one\n");
  await printed("Cut off");
  child.kill("SIGINT");
  expect(await ended).toMatchObject({ status: 130 });
});

test("a full context loses whole exchanges, oldest first, and never the system prompt", async () => {
  const folder = scratchFolder();
  writeTinyModel(folder, { config: { max_position_embeddings: 80 } });
  using model = await LanguageModel.load(folder, { threads: 1 });
  const conversation = new Conversation(model, { chat: true, systemPrompt: "S", maxTokens: 1000 });
  const requests = ["a", "b", "c"].map((letter) => {
    conversation.add(letter.repeat(15));
    const request = conversation.nextRequest();
    conversation.messages.push({ role: "assistant", content: "reply" });
    return request;
  });
  expect(requests.map(({ dropped }) => dropped)).toEqual([0, 0, 2]);
  const { prompt, maxTokens } = requests[2];
  expect(prompt).toMatchObject([{ content: "S" }, { content: "b".repeat(15) }, {}, {}]);
  expect(model.encode(prompt).length + maxTokens).toBe(80);
  conversation.add("d".repeat(80));
  await expectError(
    () => conversation.nextRequest(),
    "INVALID_ARGUMENT",
    /of 87 tokens, and the model reads at most 80/,
  );
});
