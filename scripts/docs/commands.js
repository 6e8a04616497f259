import { readFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { CommanderError } from "commander";
import { root } from "../lib/run.js";

const shells = ["sh", "bash", "shell", "console"];
/** A sentence may name a command without its arguments, or put a placeholder for a value. */
const wrongInSentence = ["commander.unknownCommand", "commander.unknownOption"];
const { scripts } = JSON.parse(readFileSync(join(root, "package.json"), "utf8"));

/**
 * The words of each command on a line of shell, without the variables and the `npx` before it.
 * @param {string} text
 */
function commandsIn(text) {
  /** @type {string[][]} */
  const commands = [[]];
  for (const word of text.match(/#.*|\d?[|&;<>]+|(?:"[^"]*"|'[^']*'|[^\s|&;<>])+/g) ?? []) {
    const words = commands.at(-1) ?? [];
    if (/^(#|\d?[|&;<>])/.test(word)) commands.push([]);
    else if (words.length > 0 || !/^(\$$|npx$|\w+=)/.test(word)) words.push(word.replace(/(["'])(.*?)\1/g, "$2"));
  }
  return commands;
}

/**
 * @param {import("commander").Command} command
 * @returns {import("commander").Command} The same one, which now prints nothing and does nothing.
 */
function disarm(command) {
  command.configureOutput({ writeOut() {}, writeErr() {} });
  for (const child of command.commands) disarm(child);
  return command.commands.length > 0 ? command : command.action(() => {});
}

/**
 * Finds `whorl` commands that the built program would refuse to parse, and `npm run` of scripts that do not exist.
 * @param {import("./page.js").Page[]} pages
 * @returns {Promise<import("./page.js").Fault[]>}
 */
export async function commandFaults(pages) {
  /** @type {typeof import("../../src/cli/program.js")} */
  const { createProgram } = await import(pathToFileURL(join(root, "dist/cli/program.js")).href);

  /**
   * @param {string[]} words
   * @param {boolean} isWhole
   */
  function refusal([name, ...args], isWhole) {
    if (name === "npm" && args[0] === "run" && args[1] && !(args[1] in scripts)) return `no script is named ${args[1]}`;
    if (name !== "whorl") return undefined;
    try {
      disarm(createProgram()).parse(args, { from: "user" });
    } catch (error) {
      if (!(error instanceof Error)) throw error;
      const { code, exitCode } = error instanceof CommanderError ? error : { code: "", exitCode: 1 };
      if (isWhole ? exitCode !== 0 : wrongInSentence.includes(code)) return error.message.replaceAll("\n", " ");
    }
    return undefined;
  }

  return pages.flatMap(({ path, blocks, spans }) => {
    const lines = blocks
      .filter(({ language }) => shells.includes(language))
      .flatMap(({ line, text }) =>
        [...text.matchAll(/(?:\\\n|.)+/g)].map((match) => ({
          line: line + text.slice(0, match.index).split("\n").length - 1,
          text: match[0].replaceAll("\\\n", " "),
        })),
      );
    return [...lines, ...spans].flatMap((piece) =>
      commandsIn(piece.text).flatMap((words) => {
        const reason = refusal(words, lines.includes(piece));
        return reason ? [{ path, line: piece.line, message: `${words.join(" ")}: ${reason}` }] : [];
      }),
    );
  });
}
