import { join } from "node:path";
import type { Command } from "commander";
import { plainText } from "../core/format.js";
import { packageRoot, version } from "../core/installation.js";
import { benchCommand } from "./commands/bench/command.js";
import { chatCommand } from "./commands/chat/command.js";
import { checkCommand } from "./commands/check.js";
import { dashboardCommand } from "./commands/dashboard.js";
import { doctorCommand } from "./commands/doctor.js";
import { evalCommand } from "./commands/eval/command.js";
import { exportCommand } from "./commands/export.js";
import { grpoCommand } from "./commands/grpo/command.js";
import { jobsCommand } from "./commands/jobs/command.js";
import { profileCommand } from "./commands/profile.js";
import { searchCommand } from "./commands/search/command.js";
import { serveCommand } from "./commands/serve.js";
import { sweepCommand } from "./commands/sweep/command.js";
import { tradeCommand } from "./commands/trade.js";
import { trainCommand } from "./commands/train.js";
import { workerCommand } from "./commands/worker.js";
import { WhorlCommand } from "./flags/common.js";

/**
 * Every command, under its heading in the help. All of these files load at each start, so an action imports the library's
 * modules only when it runs.
 */
const groups = {
  "Small policies:": [trainCommand, checkCommand, profileCommand, tradeCommand],
  "Language models:": [grpoCommand, chatCommand, searchCommand],
  "What you trained:": [evalCommand, exportCommand],
  "Runs and services:": [dashboardCommand, sweepCommand, serveCommand, jobsCommand, workerCommand],
  "This machine:": [doctorCommand, benchCommand],
};

function inherit(command: Command, parent: Command, path: string): Command {
  const name = `${path} ${command.name()}`;
  command.copyInheritedSettings(parent).showHelpAfterError(`For its flags and an example, run: ${name} --help`);
  if (command.commands.length === 0) command.option("--json", "print the result as one JSON object");
  for (const child of command.commands) inherit(child, command, name);
  return command;
}

/** Every command with its flags. Bad usage throws, and does not exit. */
export function createProgram(): Command {
  const manual = join(packageRoot, "docs");
  const program = new WhorlCommand("whorl")
    .description("Reinforcement learning for Node.js")
    .version(version(), "-v, --version")
    .configureOutput({ writeErr: (text) => process.stderr.write(plainText(text)) })
    .examples("whorl train CartPole-v1", "whorl train --help")
    .addHelpText("after", `\nThe manual is in ${manual}`)
    .showHelpAfterError("For the commands, run: whorl --help")
    .exitOverride();
  for (const [heading, commands] of Object.entries(groups)) {
    program.commandsGroup(heading);
    for (const make of commands) program.addCommand(inherit(make(), program, "whorl"));
  }
  return program.commandsGroup("Help:").helpCommand(true);
}
