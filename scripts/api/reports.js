// The text of the reports. Of the comments only defaults are kept, so that a change of wording is no change here.
import { defaultOf } from "./comments.js";
import { nodesOf } from "./surface.js";

/** @import { Command } from "commander" */
/** @import { Node } from "typescript/ast" */
/** @import { Named } from "./surface.js" */

/** @param {Node} statement */
function statementText(statement) {
  const { text } = statement.getSourceFile();
  let [result, position] = ["", statement.getStart(undefined, true)];
  for (const node of nodesOf(statement)) {
    if (!node.jsDoc?.length) continue;
    const fallback = defaultOf(node);
    result += text.slice(position, node.getStart(undefined, true));
    if (fallback) result += `// ${fallback}\n${/ *$/.exec(result)}`;
    position = node.getStart();
  }
  return (result + text.slice(position, statement.end))
    .replace(/^(export )?(declare )?/gm, "")
    .replace(/^ *#private;\n/gm, "")
    .replace(/import\("[^"]+"\)\./g, "");
}

/** @param {Named[]} list */
export function declarationsReport(list) {
  const blocks = list.map(({ name, statements }) => {
    const text = statements.map(statementText).join("\n");
    return name.includes(".") ? `// As ${name}\n${text}` : text;
  });
  return `${blocks.join("\n\n")}\n`;
}

/**
 * @param {string} term
 * @param {{ description: string, argChoices?: string[], defaultValue?: unknown }} parameter
 * @param {string[]} notes
 */
function parameterLine(term, { description, argChoices, defaultValue }, notes = []) {
  const stated = /\(default: (.*)\)/.exec(description)?.[1];
  const fallback = defaultValue === undefined ? stated : JSON.stringify(defaultValue);
  const all = [argChoices && `one of ${argChoices.join(", ")}`, fallback && `default: ${fallback}`, ...notes];
  return `  ${[term, ...all.filter(Boolean)].join("; ")}\n`;
}

/**
 * @param {Command} command
 * @returns {string}
 */
export function commandsReport(command, path = command.name()) {
  const parameters = command.registeredArguments.map((argument) => {
    const name = argument.name() + (argument.variadic ? "..." : "");
    return parameterLine(argument.required ? `<${name}>` : `[${name}]`, argument);
  });
  const flags = command.options
    .toSorted((a, b) => a.name().localeCompare(b.name(), "en"))
    .map((flag) => parameterLine(flag.flags, flag, flag.mandatory ? ["required"] : []));
  const children = command.commands
    .toSorted((a, b) => a.name().localeCompare(b.name(), "en"))
    .map((child) => commandsReport(child, `${path} ${child.name()}`));
  return [[`${[path, ...command.aliases()].join(" | ")}\n`, ...parameters, ...flags].join(""), ...children].join("\n");
}
