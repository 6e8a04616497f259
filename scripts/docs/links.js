import { existsSync } from "node:fs";
import { dirname, resolve } from "node:path";
import { readPage } from "./page.js";

/**
 * The anchors that GitHub gives to headings.
 * @param {string[]} headings
 */
function anchorsOf(headings) {
  const slugs = headings.map((heading) =>
    heading
      .toLowerCase()
      .replace(/[^\p{L}\p{N} _-]/gu, "")
      .replaceAll(" ", "-"),
  );
  return slugs.map((slug, index) => {
    const earlier = slugs.slice(0, index).filter((other) => other === slug).length;
    return earlier > 0 ? `${slug}-${earlier}` : slug;
  });
}

/**
 * Finds relative links to files and headings that do not exist.
 * @param {import("./page.js").Page} page
 * @returns {import("./page.js").Fault[]}
 */
export function linkFaults({ path, links }) {
  return links.flatMap(({ line, text }) => {
    if (URL.canParse(text)) return [];
    const [file, anchor] = text.split("#").map(decodeURIComponent);
    const target = file ? resolve(dirname(path), file) : path;
    if (!existsSync(target)) return [{ path, line, message: `${text}: there is no such file` }];
    if (!anchor || !target.endsWith(".md") || anchorsOf(readPage(target).headings).includes(anchor)) return [];
    return [{ path, line, message: `${text}: there is no such heading` }];
  });
}
