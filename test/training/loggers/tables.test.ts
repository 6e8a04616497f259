import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { jsonlLogger } from "../../../src/training/loggers/jsonl-logger.js";
import { tensorboardLogger } from "../../../src/training/loggers/tensorboard/logger.js";
import { wandbLogger } from "../../../src/training/loggers/wandb/logger.js";
import { scratchFolder } from "../../support/helpers.js";

const call = { id: "1", type: "function", function: { name: "add", arguments: '{"a":1}' } };
const transcript = [
  { role: "user", content: "<b>Add</b>\ntool: 3" },
  { role: "assistant", content: "", reasoning_content: "Hm.", tool_calls: [call] },
  { role: "tool", content: "2", tool_call_id: "1" },
];
const table = { name: "samples", steps: 1, columns: ["total"], rows: [[1]], transcripts: [transcript] };

/** The file that the logger wrote the table to. */
async function logged(loggerIn, file: RegExp): Promise<string> {
  const folder = scratchFolder();
  const logger = loggerIn(folder);
  await logger.start({ steps: 0, targetSteps: 1, config: {} });
  await logger.logTable(table);
  await logger.finish({ outcome: "completed", steps: 1, updates: 1, seconds: 1, stepsPerSecond: 1 });
  const name = readdirSync(folder, { recursive: true, encoding: "utf8" }).find((name) => file.test(name));
  return readFileSync(join(folder, name), "utf8");
}

test("JSON Lines keeps a transcript's messages, and W&B and TensorBoard get a column of text", async () => {
  const lines = await logged((folder) => jsonlLogger(join(folder, "metrics.jsonl")), /jsonl$/);
  expect(JSON.parse(lines.split("\n")[1])).toMatchObject(table);
  expect(JSON.parse(await logged((dir) => wandbLogger({ dir, mode: "offline" }), /table\.json$/))).toEqual({
    columns: ["total", "transcript"],
    data: [[1, 'user: <b>Add</b>\n  tool: 3\nassistant thinks: Hm.\nassistant calls: add({"a":1})\ntool: 2']],
  });
  expect(await logged(tensorboardLogger, /tfevents/)).toContain("<td>1</td><td>user: &lt;b&gt;Add&lt;/b&gt;<br>");
});
