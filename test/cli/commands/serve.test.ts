import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { GrpoTrainer } from "../../../src/llm.js";
import { chat, messages } from "../../llm/openai/support.js";
import { call, dial } from "../../servers/openenv/support.js";
import { root, scratchFolder, startProcess } from "../../support/helpers.js";
import { openModel, quick, toyTask } from "../../support/language.js";

const start = (line, cwd, token = "") =>
  startProcess(process.execPath, [join(root, "dist/cli/main.js"), ...line.split(" ")], {
    cwd,
    env: { ...process.env, WHORL_ENV_TOKEN: token, WHORL_MODEL_TOKEN: token },
  });

async function serving(line, cwd, token) {
  const server = start(`serve ${line} --port 0 --json`, cwd, token);
  const printed = await new Promise((resolve) => server.child.stdout.once("data", resolve).once("end", resolve));
  return { ...server, url: JSON.parse(printed).url };
}

test("train, resume and eval work on a served environment, with its token", async () => {
  const cwd = scratchFolder();
  const { url, child, ended } = await serving("env CartPole-v1", cwd, "dummy");
  const json = async (line, token = "dummy") => JSON.parse((await start(`${line} --json`, cwd, token).ended).stdout);
  const train = `train ${url},${url} --set numEnvs=8 --set rolloutSteps=8 --set hidden=[4] --log none`;
  expect((await json(train, "")).error).toMatchObject({
    code: "SERVER_FAILED",
    message: expect.stringContaining("401"),
  });
  const { checkpoint } = await json(`${train} --steps 64`);
  expect(checkpoint).toMatch(/^runs.http-127-0-0-1-[\w-]+.checkpoint/);
  const resumed = await json(`${train} --steps 128 --resume`);
  expect(resumed).toMatchObject({ steps: 128, checkpoint });
  expect(await json(`eval ${checkpoint} --env ${url}`)).toEqual(resumed.evaluation);
  child.kill("SIGTERM");
  expect(await ended).toMatchObject({ status: 0, stderr: "" });
});

test("a module's text environment is served under its flags, and closed at Ctrl-C", async () => {
  const cwd = scratchFolder();
  writeFileSync(
    join(cwd, "echo.mjs"),
    `export const env = ({ index }) => ({
      reset: () => ({ observation: { prompt: "Hello" } }),
      step(reply) { throw new Error(reply); },
      close: () => new Promise((resolve) => setTimeout(resolve, 20)).then(() => console.log("closed", index)),
    });`,
  );
  const { url, child, ended } = await serving(
    "env echo.mjs --max-sessions 1 --allow-host envs --allow-origin http://page.example",
    cwd,
  );
  const headers = { host: "envs", origin: "http://page.example" };
  expect((await call(url, "/metadata", undefined, { headers })).body.name).toBe("echo");
  const client = await dial(url, "/ws?index=5");
  expect((await (await dial(url)).next()).data.code).toBe("CAPACITY_REACHED");
  await client.reset();
  await client.step({ response: "\u001b[2J" });
  child.kill("SIGINT");
  const { status, stderr } = await ended;
  expect(status).toBe(130);
  expect(stderr).toMatch(/failed: Error: \\u001b\[2J.*closed 5\n$/s);
});

test("a run's model is served with its adapter and its system prompt, behind its token", async () => {
  const cwd = scratchFolder();
  const model = await openModel();
  const greedy = async (prompt) =>
    (await model.generate({ prompts: [prompt], temperature: 0, maxTokens: 16 }))[0][0].content;
  const prompt = [{ role: "system", content: "Be brief" }, ...messages];
  const before = await greedy(prompt);
  const settings = { ...quick, chat: true, systemPrompt: "Be brief", learningRate: 0.1, totalSteps: 2 };
  const trainer = new GrpoTrainer({ model, ...toyTask, ...settings });
  await trainer.train();
  await trainer.save(join(cwd, "tuned.safetensors"));
  const after = await greedy(prompt);
  expect([before, await greedy(messages)]).not.toContain(after);

  const { url, child, ended } = await serving("model tuned.safetensors --threads 1 --max-tokens 16", cwd, "dummy");
  expect((await chat(url)).http).toBe(401);
  const reply = await chat(url, { temperature: 0 }, { headers: { authorization: "Bearer dummy" } });
  expect([reply.model, reply.choices[0].message.content]).toEqual(["tuned.safetensors", after]);
  child.kill("SIGTERM");
  expect(await ended).toMatchObject({ status: 0, stderr: "" });
});

test.each([
  ["model no/such-model --host 0.0.0.0", /WHORL_MODEL_TOKEN.*--insecure/],
  ["env CartPole", /Did you mean "CartPole-v1"/],
  ["env CartPole-v1 --host 0.0.0.0", /WHORL_ENV_TOKEN.*--insecure/],
])("serve %s is bad usage", async (line, message) => {
  expect(await start(`serve ${line} --port 0`).ended).toMatchObject({
    status: 2,
    stderr: expect.stringMatching(message),
  });
});
