// How a command that fails ends: its message, its code and its exit status.

import { fileURLToPath } from "node:url";
import { type Command, CommanderError } from "commander";
import { abortError } from "../core/abort.js";
import { type ErrorCode, messageOf, WhorlError } from "../core/errors.js";

export const exitStatus = { failure: 1, usage: 2, interrupted: 130 };

interface Failure {
  status: number;
  error: { code: ErrorCode; message: string };
  /** For standard error. */
  lines: string[];
}

/** What the library calls a flag's value, where that is not the flag's own name. */
const libraryNames: Record<string, readonly string[]> = {
  "--allow-host": ["allowedHosts"],
  "--allow-origin": ["allowedOrigins"],
  "--data-root": ["catalog.dataRoot"],
  "--env": ["catalog.envs"],
  "--eval-every": ["validateEvery"],
  "--features": ["columns"],
  "--model": ["catalog.models"],
  "--prices": ["file"],
  "--redis": ["url"],
  "--redis-prefix": ["prefix"],
  "--rewards": ["catalog.rewards"],
  "--rollout": ["catalog.rollouts"],
  "--steps": ["totalSteps"],
  "--tls-ca": ["tls.ca"],
  "--tls-cert": ["tls.cert"],
  "--tls-key": ["tls.key"],
};

/** The library's refusal begins with an option's name. If the value came from a flag, or should, that is named instead. */
function inFlags(message: string, command: Command | undefined): string {
  const [, subject, rest] = /^(?:options\.|reading\.)?([\w.]+)(?:\[\d+\])?( must .*)$/s.exec(message) ?? [];
  if (!command || subject === undefined || rest === undefined) return message;
  for (const option of command.options) {
    const [flag = "", key] = [option.long, option.attributeName()];
    if (command.getOptionValueSource(key) !== "cli" && !rest.startsWith(" must be given")) continue;
    for (const name of [key, ...(libraryNames[flag] ?? [])]) {
      if (subject === name) return flag + rest;
      if (subject.startsWith(`${name}.`)) return `${flag} ${subject.slice(name.length + 1)}${rest}`;
    }
  }
  return message;
}

/** Commander has printed it. */
function usageFailure({ code, message }: CommanderError): Failure {
  const error = {
    code: code === "commander.unknownOption" ? "UNKNOWN_OPTION" : "INVALID_ARGUMENT",
    message: code === "commander.help" ? "A command must be given" : message.replace(/^error: /, ""),
  } as const;
  return { status: exitStatus.usage, error, lines: [] };
}

/** `command` is the one that was running, if the flags got as far as that. */
export function failureOf(thrown: unknown, command?: Command): Failure {
  if (thrown instanceof CommanderError) return usageFailure(thrown);
  if (!(thrown instanceof WhorlError)) {
    const message = messageOf(thrown);
    const lines = [(thrown instanceof Error && thrown.stack) || message];
    return { status: exitStatus.failure, error: { code: "INTERNAL", message }, lines };
  }
  const { code, message, cause } = thrown;
  if (code === "ABORTED") {
    const worded = message === abortError(undefined).message ? "Interrupted" : message;
    return { status: exitStatus.interrupted, error: { code, message: worded }, lines: [worded] };
  }
  if (code === "INVALID_ARGUMENT" || code === "UNKNOWN_OPTION") {
    const worded = inFlags(message, command).replace(/; got undefined$/, "");
    return { status: exitStatus.usage, error: { code, message: worded }, lines: [`error: ${worded}`] };
  }
  const isUsers = code === "ENV_FAILED" || code === "REWARD_FAILED";
  const stack = isUsers && cause instanceof Error ? usersStack(cause) : [];
  return { status: exitStatus.failure, error: { code, message }, lines: [`error: ${message}`, ...stack] };
}

const ownFolder = new URL("..", import.meta.url);

function isOthersFrame(line: string): boolean {
  if (!/^\s+at /.test(line)) return false;
  return (
    /[( ]node:|\(<anonymous>\)$/.test(line) || line.includes(ownFolder.href) || line.includes(fileURLToPath(ownFolder))
  );
}

/** Where a user's code failed, without the frames of Node and of whorl. Nothing, if that adds nothing to the message. */
function usersStack({ name, message, stack = "" }: Error): string[] {
  const lines = stack.split("\n").filter((line) => !isOthersFrame(line));
  const text = lines.join("\n");
  if (!text.startsWith(name) || !text.endsWith(message)) return text ? [text] : [];
  // Node tells only its own handler of uncaught errors where an ES module's syntax is wrong.
  return name === "SyntaxError" ? ["To see the line, run the module with node"] : [];
}
