// What every command has in common. A new command is held to it without being named, except in `mistakes`.
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Command } from "commander";
import { describe, expect, test } from "vitest";
import { failureOf } from "../../src/cli/failure.js";
import { seconds } from "../../src/cli/flags/common.js";
import { specOf } from "../../src/cli/flags/job-spec.js";
import { createProgram } from "../../src/cli/program.js";
import { abortError } from "../../src/core/abort.js";
import { root, scratchFolder } from "../support/helpers.js";

const treeOf = (command: Command): Command[] => [command, ...command.commands.flatMap(treeOf)];
const nameOf = (command: Command): string => `${command.parent ? `${nameOf(command.parent)} ` : ""}${command.name()}`;
const wordsOf = (line: string) =>
  (line.match(/(?:'[^']*'|"[^"]*"|[^\s'"])+/g) ?? []).map((word) => word.replace(/'([^']*)'|"([^"]*)"/g, "$1$2"));

const commands = treeOf(createProgram());
const leaves = commands.filter((command) => command.commands.length === 0);
const pages = [
  "README.md",
  ...readdirSync(join(root, "docs"), { recursive: true, encoding: "utf8" }).map((name) => join("docs", name)),
];
const manual = pages
  .filter((page) => page.endsWith(".md"))
  .map((page) => readFileSync(join(root, page), "utf8"))
  .join("\n");

/** Runs a line here, or with `dry` only as far as its command's action, and gives what it printed and threw. */
async function attempt(line: string, dry = false) {
  const program = createProgram();
  const outcome: { command?: Command; printed: string; thrown?: unknown } = { printed: "" };
  const print = (text: string) => {
    outcome.printed += text;
  };
  for (const command of treeOf(program)) command.configureOutput({ writeOut: print, writeErr: print });
  program.hook("preAction", (_, command) => {
    outcome.command = command;
    if (dry) throw new Error("Not run");
  });
  await program.parseAsync(wordsOf(line).slice(1), { from: "user" }).catch((thrown) => {
    outcome.thrown = thrown;
  });
  return outcome;
}

test.each(commands.map(nameOf))("%s --help has examples of it, which parse", async (name) => {
  const { printed } = await attempt(`${name} --help`);
  const [, block = ""] = /\nExamples?:\n((?: {2}.+\n)+)/.exec(printed) ?? [];
  expect(block).not.toBe("");
  for (const line of block.split("\n").filter((line) => line && !line.endsWith("--help"))) {
    const { command, printed: complaint } = await attempt(line, true);
    expect(command && `${nameOf(command)} `, complaint).toMatch(RegExp(`^${name} `));
  }
});

describe.each(leaves.map((command) => ({ command, name: nameOf(command) })))("$name", ({ command, name }) => {
  test("has --json, and flags that are worded alike and in the manual", () => {
    expect(command.description()).toMatch(/^[A-Z].*[^.]$/);
    expect(command.options.map(({ long }) => long)).toContain("--json");
    expect(manual).toMatch(RegExp(`\\b${name}\\b`));
    for (const { flags, long = "", description, parseArg } of command.options) {
      expect(flags).toMatch(/^--[a-z]+(-[a-z]+)*( <[^ ]+>| \[[^ ]+\])?$/);
      expect(description, flags).toMatch(/[^.]$/);
      expect(description.replace(/\(default: .*\)$/, ""), flags).not.toMatch(/default/i);
      expect(long, "a secret belongs in the environment").not.toMatch(/token$|password|api-key/);
      if (parseArg === seconds || /timeout|seconds/.test(flags)) expect(flags).toMatch(/-seconds <n>$/);
      expect(RegExp(`${long}(?![\\w-])`).test(manual), `${long} is in the manual`).toBe(true);
    }
  });

  test("refuses an unknown flag as bad usage, and says where the help is", async () => {
    const { thrown, printed } = await attempt(`${name} --nonsense`, true);
    const error = { code: "UNKNOWN_OPTION", message: expect.stringMatching(/^unknown option '--nonsense'/) };
    expect(failureOf(thrown)).toMatchObject({ status: 2, error });
    expect(printed).toContain(`${name} --help`);
  });
});

test("a flag takes the same kind of value in every command", () => {
  const forms = new Map<string | undefined, Set<string>>();
  for (const { long, flags } of leaves.flatMap((command) => command.options)) {
    // An operator's flag gives a name to what the others take as it is.
    if (!flags.includes("<name=")) forms.set(long, (forms.get(long) ?? new Set<string>()).add(flags));
  }
  const varied = [...forms.values()].filter(({ size }) => size > 1).flatMap((found) => [...found].sort());
  expect(varied).toEqual(["--out <file>", "--out <folder>"]);
});

test("every command line in the manual parses", async () => {
  const blocks = [...manual.matchAll(/^```sh\n(.*?)^```/gms)].map(([, block]) => block).join("");
  const lines = [...blocks.matchAll(/^(?:[A-Z_]+=\S+ )*(?:npx )?(whorl .*?)(?: +[#>|].*)?$/gm)];
  expect(lines.length).toBeGreaterThan(30);
  for (const [, line = ""] of lines.filter(([whole]) => !/--(help|version)/.test(whole))) {
    const { command, printed } = await attempt(line, true);
    expect(command, `${line}\n${printed}`).toBeDefined();
  }
});

const oneJob = ["status", "watch", "cancel", "resume", "checkpoints"].map((name) => `jobs ${name} some-id`);

/** Each is refused before anything is written or sent. */
const mistakes: [line: string, message: RegExp][] = [
  ["train CartPole-v1 --threads 9999", /^--threads must be an integer from 1 to 256; got 9999$/],
  ["train CartPole-v1 --set threads=9999", /^threads must be/],
  ["train http://me:dummy@127.0.0.1:1", /^env must hold no credentials.*WHORL_ENV_TOKEN$/],
  ["eval gs://bucket/run", /^<checkpoint> must/],
  ["export gs://bucket/run", /^<checkpoint> must/],
  ["check CartPole-v1 --timeout-seconds 0", /^--timeout-seconds must be/],
  ["profile CartPole-v1 --steps 1e9", /^--steps must be/],
  ["sweep CartPole-v1 --features rsi", /^--prices must be given with --features$/],
  ["trade bars.csv --log paper", /^--log must be one of/],
  ["grpo --eval-data rows.csv", /^--data must be given with --eval-data$/],
  ["grpo --supervised", /^--data must be given with --supervised$/],
  ["grpo --supervised --data rows.csv --rewards exactMatch", /^--rewards must be left out beside --supervised/],
  ["grpo --rollout agent.ts --task sum", /^--task must be left out beside --rollout/],
  ["grpo --judge http://127.0.0.1:1", /^--judge-model must be given with --judge$/],
  ["eval absent --base", /^--base must be left out, since absent holds no run of whorl grpo/],
  ["chat some/model --model other", /^--model must be left out, since some\/model is not a run/],
  ["search hi --answer 1", /^--check or --judge must be given with --answer$/],
  ["dashboard . --port 70000", /^--port must be/],
  ["sweep http://me:dummy@127.0.0.1:1", /^env must hold no credentials/],
  ["serve env CartPole-v1 --allow-origin nowhere", /^--allow-origin must be an origin/],
  ["serve model some/model --model other", /^--model must be left out/],
  ["serve jobs --env maze=absent.js", /^--env maze must be the path of a module/],
  ["serve jobs --data-root absent", /^--data-root must be a folder/],
  ["worker --redis nowhere", /^--redis must have the form/],
  ...[...oneJob, "jobs list", "jobs submit CartPole-v1"].map((line): [string, RegExp] => [
    `${line} --address nowhere`,
    /^--address must be HOST:PORT/,
  ]),
  ["doctor --device tpu", /^option '--device <name>' argument 'tpu' is invalid/],
  ["bench --threads 9999", /^--threads must be/],
];

test.each(mistakes)("whorl %s is bad usage, in the words that were typed", async (line, message) => {
  const { thrown, command } = await attempt(`whorl ${line}`);
  expect(failureOf(thrown, command)).toMatchObject({
    status: 2,
    error: { code: "INVALID_ARGUMENT", message: expect.stringMatching(message) },
  });
});

test("an interruption with nothing to add says so, in every command's words", () => {
  expect(failureOf(abortError(undefined))).toMatchObject({ status: 130, lines: ["Interrupted"] });
});

test("--features is the option columns of a job, as it is of whorl trade", async () => {
  const { command } = await attempt("whorl jobs submit --prices bars.csv --features rsi,funding", true);
  expect(await specOf(undefined, command?.opts() ?? {})).toMatchObject({ options: { columns: ["rsi", "funding"] } });
});

test.each(["grpo", "search"])("%s --adapter takes an adapter's folder, or its run's", async (name) => {
  const run = scratchFolder();
  writeFileSync(join(run, "run.json"), "{}");
  for (const folder of [run, join(run, "adapter")]) {
    const { command } = await attempt(`whorl ${name} --adapter '${folder}'`, true);
    expect(command?.opts().adapter).toBe(join(run, "adapter"));
  }
});

test("every command is among the mistakes", () => {
  const untried = leaves
    .map(nameOf)
    .filter((name) => !mistakes.some(([line]) => `whorl ${line} `.startsWith(`${name} `)));
  expect(untried).toEqual([]);
});
