import { Command } from "commander";
import { plainText } from "../tracking/format.js";
import { benchCommand } from "./bench.js";
import { checkCommand } from "./check-command.js";
import { dashboardCommand } from "./dashboard-command.js";
import { doctorCommand } from "./doctor.js";
import { evalCommand } from "./eval.js";
import { exportCommand } from "./export-command.js";
import { grpoCommand } from "./grpo-command.js";
import { jobsCommand } from "./jobs-command.js";
import { version } from "./output.js";
import { profileCommand } from "./profile-command.js";
import { searchCommand } from "./search-command.js";
import { serveCommand } from "./serve-command.js";
import { sweepCommand } from "./sweep-command.js";
import { tradeCommand } from "./trade-command.js";
import { trainCommand } from "./train.js";
import { workerCommand } from "./worker-command.js";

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

function inherit(command: Command, parent: Command): Command {
  for (const child of command.copyInheritedSettings(parent).commands) inherit(child, command);
  return command;
}

/** Every command with its flags. Bad usage throws, and does not exit. */
export function createProgram(): Command {
  const program = new Command("whorl")
    .description("Reinforcement learning for Node.js")
    .version(version())
    .configureOutput({ writeErr: (text) => process.stderr.write(plainText(text)) })
    .addHelpText("after", "\nExample:\n  whorl train CartPole-v1")
    .exitOverride();
  for (const make of commands) program.addCommand(inherit(make(), program));
  return program;
}
