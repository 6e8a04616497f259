#!/usr/bin/env node
import { Command, CommanderError } from "commander";
import { messageOf, WhorlError } from "../errors.js";
import { plainText } from "../tracking/format.js";
import { benchCommand } from "./bench.js";
import { checkCommand } from "./check-command.js";
import { dashboardCommand } from "./dashboard-command.js";
import { doctorCommand } from "./doctor.js";
import { evalCommand } from "./eval.js";
import { exportCommand } from "./export-command.js";
import { grpoCommand } from "./grpo-command.js";
import { jobsCommand } from "./jobs-command.js";
import { tell, version, writeOutput } from "./output.js";
import { profileCommand } from "./profile-command.js";
import { searchCommand } from "./search-command.js";
import { serveCommand } from "./serve-command.js";
import { sweepCommand } from "./sweep-command.js";
import { tradeCommand } from "./trade-command.js";
import { trainCommand } from "./train.js";
import { workerCommand } from "./worker-command.js";

const exitStatus = { failure: 1, usage: 2, interrupted: 130 };

function statusFor(error: unknown): number {
  if (error instanceof CommanderError) return error.exitCode === 0 ? 0 : exitStatus.usage;
  if (!(error instanceof WhorlError)) return exitStatus.failure;
  if (error.code === "ABORTED") return exitStatus.interrupted;
  return error.code === "INVALID_ARGUMENT" || error.code === "UNKNOWN_OPTION" ? exitStatus.usage : exitStatus.failure;
}

function report(error: unknown): void {
  if (error instanceof CommanderError) {
    // Commander has printed it.
  } else if (!(error instanceof WhorlError)) {
    tell((error instanceof Error && error.stack) || messageOf(error));
  } else if (error.code !== "ABORTED") {
    tell(`error: ${error.message}`);
    if (["ENV_FAILED", "REWARD_FAILED"].includes(error.code) && error.cause instanceof Error && error.cause.stack)
      tell(error.cause.stack);
  }
  if (process.argv.includes("--json")) {
    const code =
      error instanceof WhorlError ? error.code : error instanceof CommanderError ? "INVALID_ARGUMENT" : "INTERNAL";
    writeOutput(`${JSON.stringify({ error: { code, message: messageOf(error) } })}\n`);
  }
}

const program = new Command("whorl")
  .description("Reinforcement learning for Node.js")
  .version(version())
  .configureOutput({ writeErr: (text) => process.stderr.write(plainText(text)) })
  .addHelpText("after", "\nExample:\n  whorl train CartPole-v1")
  .exitOverride();
function inherit(command: Command, parent: Command): Command {
  for (const child of command.copyInheritedSettings(parent).commands) inherit(child, command);
  return command;
}
const commands = [
  trainCommand,
  evalCommand,
  checkCommand,
  profileCommand,
  tradeCommand,
  exportCommand,
  grpoCommand,
  searchCommand,
  dashboardCommand,
  serveCommand,
  jobsCommand,
  workerCommand,
  sweepCommand,
  benchCommand,
  doctorCommand,
];
for (const make of commands) {
  program.addCommand(inherit(make(), program));
}

// A reader that has gone, as in `whorl train ... | head`, must not cost the run its checkpoint.
for (const stream of [process.stdout, process.stderr]) stream.on("error", () => {});

try {
  await program.parseAsync();
} catch (error) {
  process.exitCode = statusFor(error);
  if (process.exitCode !== 0) report(error);
}
// An environment may have left timers or sockets open.
await new Promise((flushed) => writeOutput("", flushed));
await new Promise((flushed) => process.stderr.write("", flushed));
process.exit();
