import type { BacktestDetail, FileEntry, Range } from "../api.js";
import { Chart } from "./chart.js";
import { askAbout } from "./client.js";
import { h, redrawing } from "./dom.js";
import { formatNumber, formatPercent, formatTime, inWords } from "./format.js";
import { redraw } from "./place.js";
import type { View } from "./view.js";
import { figureList } from "./widgets.js";

const holders = [
  { key: "buyAndHold", name: "buy and hold", colour: "#8894a6" },
  { key: "equity", name: "policy", colour: "#3b82f6" },
];

const shares = ["return", "buyAndHold", "maxDrawdown", "timeInMarket"];

function formatFigure(name: string, value: number): string {
  if (name === "from" || name === "to") return formatTime(value).slice(0, "2000-01-01".length);
  return shares.includes(name) ? formatPercent(value) : formatNumber(value, 3);
}

export function equityView(): View {
  let shown: { id: string; zoom?: Range } = { id: "" };
  const reset = h("button", { hidden: true, onclick: () => setZoom(undefined) }, "Show all");
  const setZoom = (zoom: Range | undefined) => {
    shown = { id: shown.id, zoom };
    redraw();
  };
  const equity = new Chart("Equity", { dated: true }, setZoom);
  const drawdown = new Chart("Drawdown", { dated: true, formatY: formatPercent }, setZoom);
  equity.element.classList.add("wide");
  const figures = h("section.card");
  const drawFigures = redrawing(figures);
  const toolbar = h("div.toolbar", {}, h("span.hint", {}, "Times are in UTC. Drag across a chart to zoom", reset));
  return {
    element: h("div", {}, toolbar, h("div.stack", {}, figures, equity.element, drawdown.element)),
    async update({ files }) {
      const file = files[0] as FileEntry;
      if (shown.id !== file.id) shown = { id: file.id };
      const { zoom } = shown;
      const detail = await askAbout<BacktestDetail>("backtest", file, { ...zoom });
      const linesOf = (suffix: string) =>
        holders.flatMap((holder) =>
          detail.curves.filter(({ name }) => name === holder.key + suffix).map((curve) => ({ ...holder, curve })),
        );
      reset.hidden = !zoom;
      drawFigures(detail.figures, () =>
        figureList(Object.entries(detail.figures).map(([name, value]) => [inWords(name), formatFigure(name, value)])),
      );
      equity.show(linesOf(""), { smoothing: 0, range: zoom });
      drawdown.show(linesOf("/drawdown"), { smoothing: 0, range: zoom });
      return false;
    },
  };
}
