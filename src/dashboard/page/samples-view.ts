import type { TableDetail, TableEntry } from "../api.js";
import { askAbout } from "./client.js";
import { h, redrawing } from "./dom.js";
import { formatCount, formatNumber } from "./format.js";
import { redraw } from "./place.js";
import type { ShownRun } from "./selection.js";
import type { View } from "./view.js";
import { emptyState, pager, runLabel, searchBox, signedTint } from "./widgets.js";

const mostRows = 500;
const textOf = (cell: unknown) => (typeof cell === "string" ? cell : cell == null ? "–" : JSON.stringify(cell));
const isText = (cell: unknown) => typeof cell === "string";

interface Order {
  column: string;
  descending: boolean;
}

function sorted(rows: unknown[][], column: number, descending: boolean): unknown[][] {
  const compare = (a: unknown, b: unknown) =>
    typeof a === "number" && typeof b === "number" ? a - b : textOf(a).localeCompare(textOf(b));
  return rows.toSorted((a, b) => (descending ? -1 : 1) * compare(a[column], b[column]));
}

function tableOf(
  { columns, rows }: NonNullable<TableDetail["shown"]>,
  filter: string,
  order: Order | undefined,
  sortBy: (column: string) => void,
) {
  // The pager gives the step.
  const shown = [...columns.keys()].filter(
    (at) => columns[at] !== "step" || rows.some((row) => row[at] !== rows[0]?.[at]),
  );
  const numeric = columns.map((_, at) => !rows.some((row) => isText(row[at])));
  const scales = columns.map((_, at) => rows.reduce((most, row) => Math.max(most, Math.abs(Number(row[at])) || 0), 0));
  const heads = shown.map((at) => {
    const column = columns[at] as string;
    const ariaSort = order?.column !== column ? "none" : order.descending ? "descending" : "ascending";
    return h(numeric[at] ? "th.number" : "th", { ariaSort }, h("button", { onclick: () => sortBy(column) }, column));
  });
  const cellOf = (cell: unknown, at: number, above: unknown) => {
    if (typeof cell === "number") {
      const style = { background: signedTint(cell, scales[at] as number) };
      return h("td.number", {}, h("span.score", { style }, formatNumber(cell)));
    }
    if (numeric[at]) return h("td.number", {}, textOf(cell));
    return h(cell === above ? "td.dim" : "td", {}, h("div.prose", {}, textOf(cell)));
  };
  const passing = rows.filter((row) => row.some((cell) => textOf(cell).toLowerCase().includes(filter.toLowerCase())));
  const ordered = order ? sorted(passing, columns.indexOf(order.column), order.descending) : passing;
  const lines = ordered.slice(0, mostRows).map((row, line) =>
    h(
      "tr",
      {},
      shown.map((at) => cellOf(row[at], at, ordered[line - 1]?.[at])),
    ),
  );
  const rest =
    ordered.length > mostRows && h("p.note", {}, `The first ${mostRows} of ${formatCount(ordered.length)} rows`);
  return [h("table.samples", {}, h("thead", {}, h("tr", {}, heads)), h("tbody", {}, lines)), rest];
}

/** One run's tables. It follows the latest until another is chosen. */
function runSamples() {
  let tables: TableEntry[] = [];
  let start: number | undefined;
  let order: Order | undefined;
  const steps = pager("table", (index, isLast) => {
    start = isLast ? undefined : tables[index]?.start;
    redraw();
  });
  const sortBy = (column: string) => {
    order = { column, descending: order?.column !== column || !order.descending };
    redraw();
  };
  const [label, body] = [h("h3"), h("div.scrolls")];
  const [drawLabel, drawBody] = [redrawing(label), redrawing(body)];
  return {
    element: h("section.card", {}, h("header", {}, label, steps.element), body),
    async update(run: ShownRun, filter: string): Promise<TableDetail> {
      const detail = await askAbout<TableDetail>("table", run, { start });
      const { shown } = detail;
      tables = detail.tables;
      if (!shown) return detail;
      const index = tables.findIndex((table) => table.start === shown.start);
      steps.show(index, tables.length, `${shown.name} at step ${formatCount(shown.steps)}`);
      drawLabel(run.colour, () => runLabel(run));
      drawBody([shown, filter, order], () => tableOf(shown, filter, order, sortBy));
      return detail;
    },
  };
}

export function samplesView(): View {
  let cards = new Map<string, ReturnType<typeof runSamples>>();
  const filter = searchBox("Find in samples", "", redraw);
  const body = h("div.stack");
  const draw = redrawing(body);
  return {
    element: h("div", {}, h("div.toolbar", {}, filter, h("span.hint", {}, "Click a heading to sort")), body),
    async update({ runs }) {
      cards = new Map(runs.map(({ id }) => [id, cards.get(id) ?? runSamples()]));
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
