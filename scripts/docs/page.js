import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { npmEnvironment } from "../lib/npm.js";

/**
 * @typedef {{ path: string, line: number, message: string }} Fault
 * @typedef {{ line: number, text: string }} Piece
 * @typedef {object} Page
 * @property {string} path
 * @property {(Piece & { language: string })[]} blocks Fenced code.
 * @property {Piece[]} spans Code within a sentence.
 * @property {Piece[]} links The targets of links and images.
 * @property {string[]} headings
 * @typedef {object} Token
 * @property {string} type
 * @property {string} info
 * @property {string} content
 * @property {[number, number] | null} map
 * @property {Token[] | null} children
 * @property {(name: string) => string | null} attrGet
 */

/** @type {{ parse(text: string, env: object): Token[] }} */
const markdown = createRequire(join(npmEnvironment("markdown-it", "14.1.0"), "index.js"))("markdown-it")();

/**
 * @param {string} path Of a Markdown file.
 * @returns {Page}
 */
export function readPage(path) {
  /** @type {Page} */
  const page = { path, blocks: [], spans: [], links: [], headings: [] };
  const tokens = markdown.parse(readFileSync(path, "utf8"), {});
  let line = 1;
  for (const [index, { type, info, content, map, children }] of tokens.entries()) {
    if (map) line = map[0] + 1;
    if (type === "fence") page.blocks.push({ line: line + 1, text: content, language: info.trim() });
    if (tokens[index - 1]?.type === "heading_open") page.headings.push(children?.map((c) => c.content).join("") ?? "");
    for (const child of children ?? []) {
      const target = child.attrGet("href") ?? child.attrGet("src");
      if (target !== null) page.links.push({ line, text: target });
      if (child.type === "code_inline") page.spans.push({ line, text: child.content });
      if (child.type === "softbreak") line++;
    }
  }
  return page;
}
