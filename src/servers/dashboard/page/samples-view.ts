import type { TableDetail, TableEntry } from "../api.js";
import { getCached } from "./client.js";
import { h, redrawing } from "./dom.js";
import { formatCount, formatNumber } from "./format.js";
import type { ShownRun } from "./selection.js";
import { textsOf, transcriptOf } from "./transcript.js";
import { choose, setting } from "./url-state.js";
import { emptyState, pager, runLabel, searchBox, signedTint, type View } from "./widgets.js";

const mostRows = 500;
const textOf = (cell: unknown) => (typeof cell === "string" ? cell : cell == null ? "–" : JSON.stringify(cell));
const isText = (cell: unknown) => typeof cell === "string";

/** Of every table that has the column. */
const chosenOrder = () => ({ column: setting("sort"), descending: setting("ascending") === undefined });

function sortBy(column: string): void {
  const order = chosenOrder();
  choose({ sort: column, ascending: order.column === column && order.descending ? "1" : undefined });
}

/** Empty cells come last either way. */
function sorted(rows: unknown[][], column: number, descending: boolean): unknown[][] {
  const compare = (a: unknown, b: unknown) =>
    typeof a === "number" && typeof b === "number" ? a - b : textOf(a).localeCompare(textOf(b));
  return rows.toSorted(
    ({ [column]: a }, { [column]: b }) =>
      Number(a == null) - Number(b == null) || (descending ? -1 : 1) * compare(a, b),
  );
}

function tableOf({ columns, rows, transcripts }: NonNullable<TableDetail["shown"]>, filter: string, key: string) {
  const order = chosenOrder();
  // The pager gives the step.
  const shown = [...columns.keys()].filter(
    (at) => columns[at] !== "step" || rows.some((row) => row[at] !== rows[0]?.[at]),
  );
  const numeric = columns.map((_, at) => !rows.some((row) => isText(row[at])));
  const scales = columns.map((_, at) => rows.reduce((most, row) => Math.max(most, Math.abs(Number(row[at])) || 0), 0));
  const heads = shown.map((at) => {
    const column = columns[at] as string;
    const ariaSort = order.column !== column ? "none" : order.descending ? "descending" : "ascending";
    const button = h("button", { dataset: { key: column }, onclick: () => sortBy(column) }, column);
    return h(numeric[at] ? "th.number" : "th", { ariaSort }, button);
  });
  const cellOf = (cell: unknown, at: number, above: unknown) => {
    const dataset = { label: columns[at] as string };
    if (typeof cell === "number") {
      const style = { background: signedTint(cell, scales[at] as number) };
      return h("td.number", { dataset }, h("span.score", { style }, formatNumber(cell)));
    }
    if (numeric[at]) return h("td.number", { dataset }, textOf(cell));
    return h(cell === above ? "td.dim" : "td", { dataset }, h("div.prose", {}, textOf(cell)));
  };
  const places = new Map(rows.map((row, place) => [row, place]));
  const transcriptRow = (row: unknown[]) => {
    const place = places.get(row) as number;
    const messages = transcripts[place] ?? [];
    if (messages.length === 0) return [];
    return h("tr.continued", {}, h("td", { colSpan: shown.length }, transcriptOf(messages, `${key}:${place}`)));
  };
  const passing = rows.filter((row, place) =>
    [...row.map(textOf), ...textsOf(transcripts[place] ?? [])].some((text) =>
      text.toLowerCase().includes(filter.toLowerCase()),
    ),
  );
  const ordered =
    order.column !== undefined ? sorted(passing, columns.indexOf(order.column), order.descending) : passing;
  const lines = ordered.slice(0, mostRows).flatMap((row, line) => {
    const cells = shown.map((at) => cellOf(row[at], at, ordered[line - 1]?.[at]));
    return [h("tr", {}, cells), transcriptRow(row)].flat();
  });
  const rest =
    ordered.length > mostRows && h("p.note", {}, `The first ${mostRows} of ${formatCount(ordered.length)} rows`);
  const none = rows.length > 0 && ordered.length === 0 && h("p.note", {}, "No row has such text");
  return [h("table.samples", {}, h("thead", {}, h("tr", {}, heads)), h("tbody", {}, lines)), rest, none];
}

/** One run's tables. It follows the latest until another is chosen. */
function runSamples(name: string) {
  let tables: TableEntry[] = [];
  const key = `table:${name}`;
  const steps = pager("table", (index, isLast) => choose({ [key]: isLast ? undefined : String(tables[index]?.start) }));
  const [label, body] = [h("h2"), h("div.scrolls", { tabIndex: 0 })];
  const [drawLabel, drawBody] = [redrawing(label), redrawing(body)];
  return {
    element: h("section.card", {}, h("header", {}, label, steps.element), body),
    async update(run: ShownRun, filter: string): Promise<TableDetail> {
      const start = setting(key);
      const detail = await getCached<TableDetail>("table", run, { start });
      const { shown } = detail;
      tables = detail.tables;
      if (!shown || start !== setting(key)) return detail;
      const index = tables.findIndex((table) => table.start === shown.start);
      steps.show(index, tables.length, `${shown.name} at step ${formatCount(shown.steps)}`);
      drawLabel([run.colour, run.label], () => runLabel(run));
      drawBody([shown, filter, chosenOrder()], () => tableOf(shown, filter, key));
      return detail;
    },
  };
}

export function samplesView(): View {
  let cards = new Map<string, ReturnType<typeof runSamples>>();
  const filter = searchBox("Find in samples", "find");
  const body = h("div.stack");
  const draw = redrawing(body);
  return {
    element: h("div", {}, h("div.toolbar", {}, filter, h("span.hint", {}, "Press a heading to sort")), body),
    async update({ runs }) {
      cards = new Map(runs.map(({ id, name }) => [id, cards.get(id) ?? runSamples(name)]));
      const details = await Promise.all(runs.map((run) => cards.get(run.id)?.update(run, filter.value)));
      const ids = runs.filter((_, index) => details[index]?.shown).map(({ id }) => id);
      draw(ids, () =>
        ids.length > 0
          ? ids.map((id) => cards.get(id)?.element)
          : emptyState(
              "No samples in these runs",
              "A language model's run logs what it wrote, and each reward.",
              "whorl grpo",
            ),
      );
      return details.some((detail) => detail?.loaded !== 1);
    },
  };
}
