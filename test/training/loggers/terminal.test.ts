import { afterEach, expect, test, vi } from "vitest";
import { tell } from "../../../src/cli/output.js";
import { consoleLogger, logTo, PpoTrainer, setDebug, wandbLogger } from "../../../src/index.js";
import { counter, tiny } from "../../support/envs.js";
import { scratchFolder, startScript } from "../../support/helpers.js";
import { startRecorder } from "../../support/wandb-recorder.js";
import { isolateWandb, online } from "../../support/wandb-runs.js";

afterEach(() => {
  setDebug("off");
  vi.restoreAllMocks();
});

test("nothing that is printed during training lands on the progress bar's line", async () => {
  isolateWandb();
  let printed = "";
  const stream = { isTTY: true, write: (text) => (printed += text) };
  const recorder = await startRecorder();
  vi.spyOn(process, "stderr", "get").mockReturnValue(stream);
  setDebug("timing");
  const wandb = wandbLogger({ ...online(recorder), dir: scratchFolder() });
  const onUpdate = async ({ steps }, run) => {
    if (steps !== 64) return;
    await expect.poll(() => printed).toMatch(/W&B run/);
    run.warn("Careful");
    tell("Saved");
  };
  const listeners = [logTo(consoleLogger(), wandb)];
  await new PpoTrainer({ ...tiny, env: counter() }).train({ steps: 96, onUpdate, listeners });
  tell("Done");

  const screen = printed.split("\n").map((line) => line.split("\r\u001b[K").at(-1));
  const others = screen.filter((line) => !line.startsWith("whorl:timing "));
  expect(screen.length).toBeGreaterThan(others.length + 3);
  expect(others).toEqual([
    expect.stringMatching(/^W&B run: /),
    "Warning: Careful",
    "Saved",
    expect.stringMatching(/^█+ 100% .* return 3$/),
    "Done",
    "",
  ]);
});

test.each([
  ["the console logger", "loggers.push(whorl.consoleLogger())"],
  ["debug output", 'whorl.setDebug("training")'],
  ["W&B's notices", 'loggers.push(whorl.wandbLogger({ mode: "offline" }))'],
])("training outlives the reader of %s", async (_, setUp) => {
  isolateWandb();
  const { child, ended } = startScript(
    `const loggers = [];
    ${setUp};
    await new Promise((resolve) => process.stdin.on("end", resolve).resume());
    const trainer = new whorl.PpoTrainer({ env: "CartPole-v1", ...${JSON.stringify(tiny)} });
    console.log((await trainer.train({ steps: 320, listeners: [whorl.logTo(...loggers)] })).outcome);`,
    { cwd: scratchFolder() },
  );
  child.stderr.destroy().on("close", () => child.stdin.end());
  expect(await ended).toMatchObject({ status: 0, stdout: "completed\n" });
});

test.each([
  [{}, "prompts"],
  [{ turnsMean: 2 }, "episodes"],
])("a language model's score with %j is on held-out %s", (more, noun) => {
  let printed = "";
  const logger = consoleLogger({ stream: { write: (text) => (printed += text) } });
  logger.logEvaluation({ steps: 4, episodes: 2, meanReturn: 1, rewards: {}, ...more });
  expect(printed).toBe(`At 4 steps: reward 1 on 2 held-out ${noun}\n`);
});
