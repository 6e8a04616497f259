import { once } from "node:events";
import { existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect } from "vitest";
import { root, scratchFolder, startProcess } from "../support/helpers.js";
import { writeTinyModel } from "../support/tiny-model.js";

export const cli = join(root, "dist/cli/main.js");

/** Episodes of one step, which pay `pay`: source text that may use `params`. It takes 16 steps, in 4 updates. */
export const paying = (pay, top = "", options = "") => `${top}
  export const params = { size: 5 };
  export const options = { numEnvs: 1, rolloutSteps: 4, minibatchSize: 4, hidden: [2], totalSteps: 16, ${options} };
  const space = { kind: "discrete", n: 2 };
  export const env = ({ params }) => ({
    observationSpace: space,
    actionSpace: space,
    reset: () => ({ observation: 0 }),
    step: () => ({ observation: 0, reward: ${pay}, terminated: true }),
    saveState: () => 0,
    loadState() {},
  });`;

/** A working folder with these files, and a tiny model if one is "rows.csv". */
export function project(files = {}) {
  const cwd = scratchFolder();
  const at = (path) => join(cwd, path);
  const write = (path, text) => {
    mkdirSync(dirname(at(path)), { recursive: true });
    writeFileSync(at(path), text);
  };
  for (const [path, text] of Object.entries(files)) write(path, text);
  if ("rows.csv" in files) writeTinyModel(at("tiny"));
  const start = (line) => startProcess(process.execPath, [cli, ...line.split(" ")], { cwd });
  const read = (path) => readFileSync(at(path), "utf8");
  return {
    cwd,
    at,
    write,
    read,
    start,
    has: (path) => existsSync(at(path)),
    list: (path) => readdirSync(at(path)).sort(),
    rows: (path) => read(path).trimEnd().split("\n").map(JSON.parse),
    async json(line) {
      const { status, stdout, stderr } = await start(`${line} --json`).ended;
      expect(status, stderr).toBe(0);
      return { ...JSON.parse(stdout), stderr };
    },
    async refused(line, message, status = 2) {
      expect(await start(line).ended).toMatchObject({ status, stderr: expect.stringMatching(message) });
    },
  };
}

export const rowsCsv = `prompt,answer\n${Array.from({ length: 20 }, (_, row) => `question ${row},${row}\n`).join("")}`;
export const grpo = "grpo --model tiny --set maxCompletionLength=2 --set promptsPerStep=1 --set numGenerations=2";

/** The last word of the line that a server prints once it is ready. */
export async function addressOf({ child }) {
  const [line] = await once(child.stdout, "data");
  return line.trim().split(" ").at(-1);
}

/** An agent of two calls, which earns 1 for each small letter in its replies. `more` is further source text. */
export const agentModule = (more = "") => `
  export async function rollout({ row, endpoint: { baseURL, apiKey, model }, signal }) {
    const messages = [];
    for (const content of ["Order " + row.id, "Go on"]) {
      messages.push({ role: "user", content });
      const headers = { authorization: "Bearer " + apiKey, "content-type": "application/json" };
      const body = JSON.stringify({ model, messages });
      const response = await fetch(baseURL + "/chat/completions", { method: "POST", headers, body, signal });
      messages.push((await response.json()).choices[0].message);
    }
    return (messages[1].content + messages[3].content).replace(/[^a-z]/g, "").length;
  }
  export const options = { promptsPerStep: 1, numGenerations: 2, maxReplyLength: 3, learningRate: 0.02 };
  ${more}`;

export const jsonLines = (count, rowOf) =>
  Array.from({ length: count }, (_, id) => `${JSON.stringify(rowOf(id))}\n`).join("");

/** Each reply is "ok". */
export const chatsJsonl = jsonLines(10, (id) => ({
  messages: [
    { role: "user", content: `Order ${id}` },
    { role: "assistant", content: "ok" },
  ],
}));
