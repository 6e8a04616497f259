import { expect, test } from "vitest";
import { checkMessages, checkTemplateOptions, checkTools } from "../../../src/llm/chat/messages.js";
import { expectError } from "../../support/helpers.js";
import { assistant, call, clock, result, system, user, weather } from "./fixtures.js";

const parts = (...texts: string[]) => texts.map((text) => ({ type: "text", text }));

test("messages as the openai package sends them back come to one form", () => {
  const called = { name: "f", arguments: '{"a":1}', parsed_arguments: { a: 1 } };
  const given = [
    { role: "developer", content: parts("Be", "brief", " now") },
    { role: "user", content: "Hi", name: null, mood: "glad" },
    { role: "assistant", content: null, tool_calls: [{ id: "x", index: 0, type: "function", function: called }] },
    { role: "tool", tool_call_id: "x", content: parts("1") },
    { role: "assistant", content: "One", tool_calls: [], reasoning: "Hm" },
    { role: "assistant", content: [{ type: "refusal", refusal: "No" }] },
    { role: "assistant" },
  ];
  const checked = checkMessages(given, "messages");
  expect(checked).toStrictEqual([
    system("Be\nbrief now"),
    { ...user("Hi"), mood: "glad" },
    assistant("", call("x", "f", '{"a":1}')),
    result("x", "1"),
    { ...assistant("One"), reasoning: "Hm", reasoning_content: "Hm" },
    assistant("No"),
    assistant(""),
  ]);
  expect(checkMessages(checked, "messages")).toStrictEqual(checked);
});

test("calls as transformers has them get ids, which their results take in order", () => {
  const calls = [{ function: { name: "f", arguments: { a: 1 } } }, { name: "g" }];
  const results = ["1", "2"].map((content) => ({ role: "tool", content }));
  const [turn, ...answers] = checkMessages([{ role: "assistant", tool_calls: calls }, ...results], "messages");
  const [one, other] = turn.tool_calls.map(({ id }) => id);
  expect(one).not.toBe(other);
  expect(turn).toEqual(assistant("", call(one, "f", '{"a":1}'), call(other, "g", "{}")));
  expect(answers).toEqual([result(one, "1"), result(other, "2")]);
  expect(checkMessages([result(other, "2"), results[0]], "next", turn.tool_calls)[1]).toEqual(result(one, "1"));
});

const calling = (entry: object) => ({ role: "assistant", tool_calls: [entry] });

test.each([
  [
    { role: "user", content: [{ type: "image_url" }] },
    /^messages\[0\]\.content\[0\]\.type must be "text".*"image_url"/,
  ],
  [{ role: "user", content: null }, /^messages\[0\]\.content must be a string or/],
  [{ role: "assistant", contents: "Hi" }, /^messages\[0\]\.content must be a string or/],
  [{ ...assistant(""), toolCalls: [call("x", "f", "{}")] }, /^messages\[0\]\.toolCalls must be named tool_calls/],
  [{ role: "tool", content: { celsius: 21 } }, /^messages\[0\]\.content must be a string or/],
  [{ content: "Hi" }, /^messages\[0\] must be a message/],
  [{ role: "assistant", content: null, function_call: { name: "f" } }, /^messages\[0\]\.function_call is not/],
  [{ ...calling({ name: "f" }), role: "user" }, /^messages\[0\]\.role must be "assistant"/],
  [calling({ type: "custom" }), /^messages\[0\]\.tool_calls\[0\]\.type must be "function"/],
  [calling({ function: { name: "f", arguments: '{"a":' } }), /tool_calls\[0\]\.function\.arguments must be an object/],
  [calling({ function: { name: "f", arguments: "[1]" } }), /tool_calls\[0\]\.function\.arguments must be an object/],
])("the message %j is refused by name", (message, problem) =>
  expectError(() => checkMessages([message], "messages"), "INVALID_ARGUMENT", problem),
);

test("tools are copied with their keys in order, and none are undefined", () => {
  const tool = { function: { strict: true, name: "f", description: undefined }, type: "function" };
  expect(JSON.stringify(checkTools([tool, weather], "tools"))).toBe(JSON.stringify([tool, weather]));
  expect(checkTools([weather], "tools")[0]).not.toBe(weather);
  expect([checkTools([], "tools"), checkTemplateOptions({}, "options")]).toEqual([undefined, undefined]);
});

test("tools and options that a template would misread are refused", async () => {
  const cyclic: Record<string, unknown> = {};
  cyclic.self = cyclic;
  const withFields = (fields: object) => [{ type: "function", function: { name: "f", ...fields } }];
  for (const [tools, problem] of [
    [{ get_weather: weather }, /^tools must be an array/],
    [[{ type: "custom" }], /^tools\[0\]\.type must be "function"/],
    [[{ type: "function", name: "f" }], /^tools\[0\]\.function must be an object/],
    [[clock, weather, clock], /^tools has two tools named "get_time"/],
    [withFields({ name: 'a"b' }), /^tools\[0\]\.function\.name must be/],
    [withFields({ parameters: cyclic }), /^tools\[0\] cannot be written as JSON/],
    [
      withFields({ parameters: new (class Schema {})() }),
      /^tools\[0\]\.function\.parameters must be a plain JSON Schema/,
    ],
  ] as const)
    await expectError(() => checkTools(tools, "tools"), "INVALID_ARGUMENT", problem);
  await expectError(() => checkTools(withFields({ paramters: {} }), "tools"), "UNKNOWN_OPTION", /mean "parameters"/);
  for (const key of ["messages", "tools", "add_generation_prompt"])
    await expectError(() => checkTemplateOptions({ [key]: 1 }, "options"), "INVALID_ARGUMENT", /whorl sets it/);
});
