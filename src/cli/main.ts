#!/usr/bin/env node
import { CommanderError } from "commander";
import { messageOf, WhorlError } from "../errors.js";
import { tell, writeOutput } from "./output.js";
import { createProgram } from "./program.js";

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

// A reader that has gone, as in `whorl train ... | head`, must not cost the run its checkpoint.
for (const stream of [process.stdout, process.stderr]) stream.on("error", () => {});

try {
  await createProgram().parseAsync();
} catch (error) {
  process.exitCode = statusFor(error);
  if (process.exitCode !== 0) report(error);
}
// An environment may have left timers or sockets open.
await new Promise((flushed) => writeOutput("", flushed));
await new Promise((flushed) => process.stderr.write("", flushed));
process.exit();
