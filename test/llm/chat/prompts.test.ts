// Published templates are tested against transformers, in test/interop/chat-templates.test.ts.
import fc from "fast-check";
import { expect, test, vi } from "vitest";
import { parseReply, replyMessage } from "../../../src/llm/chat/reply.js";
import { encodeTranscript } from "../../../src/llm/chat/transcript.js";
import { withTurnCache } from "../../../src/llm/chat/turn-cache.js";
import { encodePrompt, renderPrompt } from "../../../src/llm/prompts.js";
import { expectError } from "../../support/helpers.js";
import { callingTemplate, type TinyTokenizerOptions, tinyChatTemplate, tinyTokens } from "../../support/tiny-model.js";
import { assistant, call, clock, result, system, tinyFacts, user, weather } from "./fixtures.js";

const tools = [weather, clock];
const [one, two] = [call("1", "get_weather", '{"city":"Paris"}'), call("2", "get_time", "{}")];
const exchange = [user("Hi"), assistant("Wait.", one, two), result("1", "warm"), result("2", "noon")];
const hermesTemplate = callingTemplate('<tool_call>\n{"name": "', '", "arguments": ', "}\n</tool_call>");

async function render(chatTemplate: TinyTokenizerOptions["chatTemplate"], messages: unknown, settings = {}) {
  return renderPrompt(messages, "prompt", await tinyFacts({ chatTemplate }), settings);
}

test("the default format is the text that tuned models have learned", async () => {
  const { parameters } = weather.function;
  const fromSdk = { ...weather.function, parameters: { $schema: "x", ...parameters, additionalProperties: false } };
  for (const first of [weather, { ...weather, function: fromSdk }]) {
    const messages = [system("Be brief."), ...exchange, user("Well?")];
    expect(await render(tinyChatTemplate, messages, { tools: [first, clock] })).toBe(`<|bos|><|system|>Be brief.

Tools:
get_weather: Gives the weather. {"properties": {"city": {"type": "string"}}, "required": ["city"]}
get_time: {}
To call one, write:
<tool_call>
{"name": ..., "arguments": {...}}
</tool_call><|eos|><|user|>Hi<|eos|><|assistant|>Wait.
<tool_call>
{"name": "get_weather", "arguments": {"city": "Paris"}}
</tool_call>
<tool_call>
{"name": "get_time", "arguments": {}}
</tool_call><|eos|><|user|><tool_response>
warm
</tool_response>
<tool_response>
noon
</tool_response>
Well?<|eos|><|assistant|>`);
  }
});

test("a conversation with no tools or calls is the template's alone, unless it would drop a result", async () => {
  const messages = [user("a"), user("b"), result("1", "c")];
  expect(await render(tinyChatTemplate, messages)).toBe(
    "<|bos|><|user|>a<|eos|><|user|>b<|eos|><|tool|>c<|eos|><|assistant|>",
  );
  const failsOnCalls = `{% if messages | selectattr("tool_calls") | list %}{{ raise_exception("No") }}{% endif %}`;
  expect(await render(failsOnCalls + tinyChatTemplate, messages)).toContain("<|tool|>c");
  const dropping = tinyChatTemplate.replace("in messages", "in messages if message.role != 'tool'");
  expect(await render(dropping, messages)).toContain("<tool_response>\nc\n</tool_response>");
});

test("a call that was parsed renders as it was written, whether or not a client spaces its arguments anew", async () => {
  const facts = await tinyFacts();
  const prompt = encodePrompt([user("Hi")], "prompt", facts, { tools });
  const written =
    'So\n<tool_call>\n{"name": "get_weather", "arguments": {"city": "é\\n", "at": [1.5, null]}}\n</tool_call><|eos|>';
  const reply = facts.tokenizer.encodeContinuation(written);
  const turn = replyMessage(parseReply(reply, { facts, prompt, tools, seed: 0 }));
  const [{ id, function: called }] = turn.tool_calls;
  const between = facts.tokenizer.encodeNextTurn([result(id, "warm")], tinyTokens.eos, { tools });
  for (const sent of [turn, assistant("So", call(id, called.name, JSON.stringify(JSON.parse(called.arguments))))]) {
    const next = encodePrompt([user("Hi"), sent, result(id, "warm")], "prompt", facts, { tools });
    expect([...next]).toEqual([...prompt, ...reply, ...between]);
  }
});

test("arguments print as in Python, however many escapes they have", async () => {
  const shown = (json: string) => render(hermesTemplate, [user("?"), assistant("", call("1", "f", json)), exchange[2]]);
  expect(await shown(String.raw`{"b":"\\","2":"1.0\"","1":[1.0,1E-5,12345678901234567890]}`)).toContain(
    String.raw`{"b": "\\", "2": "1.0\"", "1": [1.0, 1e-05, 12345678901234567890]}`,
  );
  expect((await shown(JSON.stringify({ a: "\n".repeat(6e6) }))).length).toBeGreaterThan(12e6);
});

test("a result follows Llama's <|eom_id|> with no second end of the turn", async () => {
  const { tokenizer } = await tinyFacts({ addedTokens: { "<|eom_id|>": true } });
  const after = (lastToken: number) => [...tokenizer.encodeNextTurn([result("1", "warm")], lastToken, { tools })];
  expect(after(261)).toEqual(after(tinyTokens.eos));
  expect(after(65)).toEqual([tinyTokens.eos, ...after(261)]);
});

test("a template that takes one call a turn gets a turn for each, with its result", async () => {
  const check =
    "{% for m in messages if m.tool_calls and m.tool_calls | length > 1 %}{{ raise_exception('One') }}{% endfor %}";
  const apart = [user("Hi"), assistant("Wait.", one), exchange[2], assistant("", two), exchange[3]];
  expect(await render(check + hermesTemplate, exchange, { tools })).toBe(
    await render(hermesTemplate, apart, { tools }),
  );
});

test("tools go to the template named tool_use, or to xml_tools", async () => {
  const named = [
    { name: "default", template: `\nPlain${tinyChatTemplate}\n` },
    { name: "tool_use", template: `  Tools${hermesTemplate}  ` },
  ];
  const { source } = (await tinyFacts({ chatTemplate: named })).tokenizer.chatTemplate;
  for (const [settings, start] of [
    [{}, /^\nPlain/],
    [{ tools }, /^ {2}Tools\[\{"type"/],
  ] as const) {
    expect(await render(named, exchange, settings)).toMatch(start);
    expect(await render(source, exchange, settings)).toBe(await render(named, exchange, settings));
  }
  const xml = `{% if xml_tools %}{{ xml_tools | string }}<tool_call>{"name": x}{% endif %}${tinyChatTemplate}`;
  const text = await render(xml, exchange, { tools });
  expect(text).toMatch(/^\[\{'type': 'function'.*"city": "Paris".*<\|tool\|>noon/s);
});

test("an exported template is not wrapped again when its model is loaded", async () => {
  const { source } = (await tinyFacts()).tokenizer.chatTemplate;
  expect((await tinyFacts({ chatTemplate: source })).tokenizer.chatTemplate.source).toBe(source);
});

test("a last message of the assistant's is continued, trimmed if the template trims", async () => {
  const messages = [user("Count"), assistant("One, ")];
  expect(await render(tinyChatTemplate, messages)).toBe("<|bos|><|user|>Count<|eos|><|assistant|>One, ");
  expect(await render(tinyChatTemplate.replace(".content", ".content | trim"), messages)).toMatch(/>One,$/);
});

test("what would be lost is refused", async () => {
  const refused = (template: string, prompt: unknown, settings: object, problem: RegExp, code = "INVALID_ARGUMENT") =>
    expectError(() => render(template, prompt, settings), code, problem);
  await refused(
    tinyChatTemplate,
    "Hi",
    { tools },
    /^prompt must be chat messages, since only the chat template reads tools/,
  );
  await refused(tinyChatTemplate, exchange.slice(0, 2), { tools }, /^prompt: The last message calls tools/);
  const beside = hermesTemplate.replace("if tools", "if tools and messages[0].role == 'user'");
  await refused(beside, [system("Hi")], { tools }, /leaves the tool "get_weather" out/);
  const thinking = `${tinyChatTemplate}{% if enable_thinking %}<think>{% endif %}`;
  const slip = { templateOptions: { enableThinking: true } };
  await refused(
    thinking,
    [user("Hi")],
    slip,
    /enableThinking is not a variable.*mean "enable_thinking"/,
    "UNKNOWN_OPTION",
  );
  const off = { templateOptions: { enable_thinking: false } };
  await refused(`${tinyChatTemplate}<think>`, [user("Hi")], off, /enable_thinking is not a variable/, "UNKNOWN_OPTION");
  await refused(tinyChatTemplate, [user("Hi")], { templateOptions: { role: 1 } }, /role is not/, "UNKNOWN_OPTION");
  expect(await render(tinyChatTemplate, [user("Hi")], off)).toBe(await render(tinyChatTemplate, [user("Hi")]));
});

/** Each sequence's text, with brackets around what is learned. */
async function learned(messages: object[], chatTemplate = tinyChatTemplate) {
  const facts = await tinyFacts({ chatTemplate });
  return encodeTranscript(messages, "messages", facts).map(({ tokens, mask }) =>
    Array.from(tokens, (id, at) => {
      const text = facts.tokenizer.decode([id], { special: true });
      return mask[at] ? `${mask[at - 1] ? "" : "["}${text}${mask[at + 1] ? "" : "]"}` : text;
    }).join(""),
  );
}

test("a transcript's turns share a sequence, and each is learned through its stop token", async () => {
  const messages = [assistant("Hello"), user("a"), assistant("b"), user("c"), { ...assistant("d"), weight: 0 }];
  const spaced = tinyChatTemplate.replace("{{ eos_token }}", "{{ eos_token }}~");
  expect(await learned([...messages, user("e"), assistant("f"), user("g")], spaced)).toEqual([
    "<|bos|><|assistant|>Hello<|eos|>~<|user|>a<|eos|>~<|assistant|>[b<|eos|>]~<|user|>c<|eos|>~<|assistant|>d<|eos|>~<|user|>e<|eos|>~<|assistant|>[f<|eos|>]",
  ]);
});

test("a transcript is encoded no further than the turn that passes the model's length", async () => {
  const facts = { ...(await tinyFacts()), architecture: { vocab: 261, positions: 20 } };
  const messages = Array.from({ length: 100 }, (_, index) => (index % 2 ? assistant("b") : user("a")));
  expect(encodeTranscript(messages, "messages", facts).map(({ tokens }) => tokens.length)).toEqual([25]);
});

test("reasoning is learned in its turn, and a history that drops it starts another sequence", async () => {
  const messages = [
    user("a"),
    { ...assistant("b"), reasoning_content: "r" },
    user("c"),
    assistant("<think>s</think>d"),
  ];
  expect(await learned(messages)).toEqual([
    "<|bos|><|user|>a<|eos|><|assistant|>[<think>\nr\n</think>\n\nb<|eos|>]",
    "<|bos|><|user|>a<|eos|><|assistant|>b<|eos|><|user|>c<|eos|><|assistant|>[<think>s</think>d<|eos|>]",
  ]);
  const ending = (text: string) => tinyChatTemplate.replace("<|assistant|>", `<|assistant|>${text}`);
  expect(await learned([user("a"), assistant("r</think>b")], ending("<think>\n"))).toEqual([
    "<|bos|><|user|>a<|eos|><|assistant|><think>\n[r</think>b<|eos|>]",
  ]);
  expect((await learned(messages, ending("<think>")))[0]).toMatch(/<think>\[r\n<\/think>\n\nb<\|eos\|>\]$/);
  expect((await learned(messages, ending("<think></think>")))[0]).toMatch(/<\/think>\[b<\|eos\|>\]$/);
});

test("turns that were tokenised before are not tokenised again, and give the same ids", async () => {
  const encode = vi.fn((text: string) => Int32Array.of(text.length));
  const cached = withTurnCache([{ content: "<s>", special: true }], encode);
  cached("<s>a<s>bb").fill(0);
  expect([...cached("<s>a<s>bb<s>")]).toEqual([4, 5, 3]);
  expect(encode.mock.calls.flat()).toEqual(["<s>a", "<s>bb", "<s>"]);

  const texts = fc.array(fc.constantFrom("<|eos|>", "<|eos", "[A]", "x[A]", "[A]y", " ", "\n", "é", "x", "y"));
  const { tokenizer } = await tinyFacts({ addedTokens: { "[A]": true, "x[A]": false, "<|eos|>y": false } });
  const property = fc.property(texts, (parts) => {
    const messages = [user(parts.join(""))];
    expect(tokenizer.encodeChat(messages)).toEqual(tokenizer.encodeContinuation(tokenizer.renderChat(messages)));
  });
  fc.assert(property, { seed: 1 });
});
