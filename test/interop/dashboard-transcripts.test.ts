import { expect, test } from "vitest";
import { eventually, opened } from "../servers/dashboard/page.js";
import { samples, served, start } from "../servers/dashboard/support.js";

const markup = "<img src=x onerror=alert(1)><b>bold</b>";
const call = (id, name) => ({ id, type: "function", function: { name, arguments: '{"order":"17"}' } });
const long = "word ".repeat(2000);
const low = [
  { role: "user", content: "Where is it?" },
  { role: "assistant", content: "", reasoning_content: "Look.", tool_calls: [call("a", "find"), call("b", markup)] },
  { role: "tool", tool_call_id: "b", content: markup },
  { role: "tool", tool_call_id: "a", content: long },
  { role: "assistant", content: "In Oslo." },
];
const high = [{ role: markup, content: "No idea." }];

test("a row's whole transcript is shown as text, stays with its row, and is searched and folded by keyboard", async () => {
  const { url, write } = await served();
  write("metrics.jsonl", [start(), { ...samples(1), transcripts: [low, high] }]);
  const { page, texts } = await opened(`${url}/#view=samples`, { viewport: { width: 420, height: 800 } });
  const summaries = ["Transcript: 5 messages, 2 tool calls", "Transcript: 1 message"];
  await texts(".transcript summary").toEqual(summaries);
  await texts(".speaker").toEqual(["user", "assistant", `tool${markup}`, "toolfind", "assistant", markup]);
  const calls = ['find({"order":"17"})', `${markup}({"order":"17"})`];
  await texts(".transcript .text").toEqual(["Where is it?", "Look.", ...calls, markup, long, "In Oslo.", "No idea."]);
  expect(await page.locator(".samples :is(img, b)").count()).toBe(0);
  expect(await page.locator(".scrolls").evaluate((box) => box.scrollWidth - box.clientWidth)).toBe(0);

  await page.getByRole("button", { name: "total" }).press("Enter");
  await texts(".prose, .transcript summary").toEqual(["high 1", summaries[1], "low 1", summaries[0]]);
  await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  const open = () => page.locator(".transcript").evaluateAll((all) => all.map((details) => details.open));
  await eventually(open).toEqual([false, true]);
  write("metrics.jsonl", [{ ...samples(2), transcripts: [low, high] }]);
  await texts(".prose").toEqual(["high 2", "low 2"]);
  await texts(":focus").toEqual([summaries[1]]);
  expect(await open()).toEqual([false, true]);

  await page.getByLabel("Find in samples").fill("oslo");
  await texts(".prose").toEqual(["low 2"]);
});

test("a table without transcripts, or with damaged ones, still shows its rows", async () => {
  const { url, write } = await served();
  write("metrics.jsonl", [start(), samples(1)]);
  const { texts } = await opened(`${url}/#view=samples`);
  await texts("tbody tr").toHaveLength(2);
  const { rows, ...table } = samples(2);
  const transcripts = [low, "junk", [null, { role: 1, content: { a: 1 }, tool_calls: [{}, 2] }]];
  write("metrics.jsonl", [{ ...table, rows: ["junk", ...rows], transcripts }]);
  await texts(".prose, .transcript .text").toEqual(["low 2", "high 2", '{"a":1}', "()"]);
});
