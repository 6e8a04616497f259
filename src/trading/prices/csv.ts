import type { Pacer } from "../../abort.js";
import { encodingOf } from "../../data/file.js";
import { invalidData } from "../../data/table.js";
import { formatCount } from "../../format.js";
import { layoutOf, separateTables } from "./layout.js";
import { fieldOf, isSameName } from "./names.js";
import { isMissing, isNumber } from "./numbers.js";
import { Records } from "./records.js";
import { priceLimits, type Row, type Source } from "./source.js";

export type Chunks = AsyncIterable<Buffer> | Iterable<Buffer>;

class CsvRow extends Records implements Row {
  flaw: string | undefined;
}

/** UTF-16 becomes UTF-8. Other encodings agree with it on digits and delimiters, and stay as they are. */
function transcoder(head: Buffer): (chunk: Buffer) => Buffer {
  const encoding = head[0] === 0 ? "utf-16be" : head[1] === 0 ? "utf-16le" : encodingOf(head);
  const decoder = new TextDecoder(encoding);
  let skipped = head.toString("hex", 0, 3) === "efbbbf" ? 3 : 0;
  return (chunk) => {
    if (encoding !== "utf-8") return Buffer.from(decoder.decode(chunk, { stream: true }));
    const rest = chunk.subarray(skipped);
    skipped = 0;
    return rest;
  };
}

/** `head` is the start of what `open` gives, and the whole of it if it is shorter than the longest line. */
export function csvSource(path: string, head: Buffer, open: () => Chunks, named: string[], pacer: Pacer): Source {
  const start = transcoder(head)(head);
  const { delimiter, columns, firstLine } = layoutOf(start, head.length < priceLimits.lineBytes, path, named);
  const width = columns.length;
  const placeOf = (line: number) => `line ${line}`;
  const fail = ({ position }: Row, problem: string) => invalidData(`${path}, ${placeOf(position)}`, problem);
  const strayQuote = "has a stray or unclosed quote";
  const numeric = columns.findLastIndex(({ name, sample }) => name !== "" && isNumber(sample));

  /** Files that were joined repeat their header. One that differs cannot be skipped, since its rows would be misread. */
  function isHeader(row: CsvRow): boolean {
    if (numeric < 0 || row.number(numeric, ".") !== undefined) return false;
    const text = row.text(numeric);
    if (text !== columns[numeric]?.name && (/\d/.test(text) || isMissing(text))) return false;
    if (columns.every(({ name }, column) => isSameName(name, row.text(column)))) return true;
    if (row.texts().filter(fieldOf).length < 2 && text !== columns[numeric]?.name) return false;
    throw fail(row, `is a second header, with other columns than the first. ${separateTables}`);
  }

  async function scan(_: number[], visit: (row: Row) => void): Promise<void> {
    const transcode = transcoder(head);
    const row = new CsvRow(delimiter);
    /** A line of words, which is no fault if only such lines follow it. */
    let footer: Row | undefined;

    function take(): void {
      if (row.position < firstLine) return;
      if (row.hasStrayQuote) throw fail(row, strayQuote);
      let filled = row.count;
      while (filled > 0 && row.isEmpty(filled - 1)) filled--;
      if (filled === 0 || (filled === 1 && row.text(0) === "")) return;
      row.flaw = row.count < width || filled > width ? `has ${row.count} cells, but the table has ${width}` : undefined;
      if (filled === 1 && /^\D{8}|^\D+$/.test(row.text(0))) {
        footer ??= Object.assign(new CsvRow(delimiter), { position: row.position, flaw: "is not a row of the table" });
        return;
      }
      if (isHeader(row)) return;
      if (footer) visit(footer);
      footer = undefined;
      visit(row);
    }

    for await (const chunk of open()) {
      row.feed(transcode(chunk), false);
      while (row.next()) take();
      if (row.pendingBytes > priceLimits.lineBytes) {
        throw fail(row, `${strayQuote}, or more than the limit of ${formatCount(priceLimits.lineBytes)} bytes`);
      }
      if (pacer.due) await pacer.pause();
    }
    row.feed(Buffer.alloc(0), true);
    while (row.next()) take();
  }

  // A decimal comma between commas would need quotes, and MetaTrader writes points in every country.
  const hasPoints = delimiter === "," ? !start.includes('"') : start.includes("<TICKVOL>") && !start.includes(",");
  return { path, columns, decimalMark: hasPoints ? "." : undefined, placeOf, scan };
}
