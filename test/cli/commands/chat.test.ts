import { expect, test } from "vitest";
import { Conversation } from "../../../src/cli/commands/chat/conversation.js";
import { GrpoTrainer, LanguageModel } from "../../../src/llm.js";
import { project } from "../../runs/support.js";
import { expectError, scratchFolder } from "../../support/helpers.js";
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
  writeTinyModel(here.at("tiny"), { config: { max_position_embeddings: 2048 } });
  using model = await LanguageModel.load(here.at("tiny"), { threads: 1 });
  const tools = [{ type: "function", function: { name: "f" } }] as const;
  const messages = [
    { role: "user", content: "Go" },
    { role: "assistant", content: "", tool_calls: [{ function: { name: "f", arguments: "{}" } }] },
    { role: "tool", content: "7" },
    { role: "assistant", content: "ok" },
  ];
  const settings = { tools, systemPrompt: "Be brief", learningRate: 0.02, supervisedBatchSize: 1, lora: { rank: 32 } };
  await using trainer = new GrpoTrainer({ model, dataset: [{ messages }], ...settings });
  await trainer.train({ steps: 150 });
  await trainer.save(here.at("tuned.safetensors"));

  const { stdout, stderr } = await chatIn(here, "tuned.safetensors --show-prompt", "Go\n7\n");
  expect(stdout).toBe("(calls) f {}\nok\n");
  expect(stderr).toContain(model.render([{ role: "system", content: "Be brief" }, ...messages.slice(0, 3)], { tools }));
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
