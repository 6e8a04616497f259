#!/usr/bin/env node
import { type Command, CommanderError } from "commander";
import { failureOf } from "./failure.js";
import { printFailure, reserveStandardOutput, tell, writeOutput } from "./output.js";
import { createProgram } from "./program.js";

let running: Command | undefined;
const wantsJson = () => (running ? running.opts().json === true : process.argv.includes("--json"));

const program = createProgram().hook("preAction", (_, command) => {
  running = command;
  if (wantsJson()) reserveStandardOutput();
});

// A reader that has gone, as in `whorl train ... | head`, must not cost the run its checkpoint.
for (const stream of [process.stdout, process.stderr]) stream.on("error", () => {});
// Such as an error in a module's timer. Node prints it and exits with 1.
process.on("uncaughtExceptionMonitor", (thrown) => wantsJson() && printFailure(failureOf(thrown).error));

try {
  await program.parseAsync();
} catch (thrown) {
  const wasHelp = thrown instanceof CommanderError && thrown.exitCode === 0;
  if (!wasHelp) {
    const { status, error, lines } = failureOf(thrown, running);
    process.exitCode = status;
    for (const line of lines) tell(line);
    if (wantsJson()) printFailure(error);
  }
}
// An environment may have left timers or sockets open.
await new Promise((flushed) => writeOutput("", flushed));
await new Promise((flushed) => process.stderr.write("", flushed));
process.exit();
