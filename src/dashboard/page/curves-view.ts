import type { Curve, Range, RunDetail } from "../api.js";
import { Chart } from "./chart.js";
import { askAbout } from "./client.js";
import { h, redrawing } from "./dom.js";
import { formatCount } from "./format.js";
import { noticesOf } from "./notices.js";
import { choose, redraw, setting } from "./place.js";
import type { Line } from "./plot.js";
import type { View } from "./view.js";
import { emptyState, passes, searchBox } from "./widgets.js";

/** What says at a glance whether a run is learning, and whether it is healthy. */
const overview = [
  "rewards/total",
  "train/episodeReturn",
  "eval/meanReturn",
  "train/entropy",
  "train/approxKl",
  "train/kl",
  "train/explainedVariance",
  "train/tiedFraction",
  "train/completionLengthMean",
  "train/stepsPerSecond",
];
const groupOrder = ["overview", "rewards", "train", "info", "eval", "timing", "memory"];
const defaultSmoothing = "0.4";

const groupOf = (name: string) => (overview.includes(name) ? "overview" : name.slice(0, name.indexOf("/")));
const rankOf = (name: string) => overview.indexOf(name) + Number(/_(min|max)$/.test(name));

/** All charts share it, so that a step is at the same place in each. */
function rangeOf(curves: readonly Curve[]): Range | undefined {
  const ends = curves.flatMap(({ x }) => [...x.slice(0, 1), ...x.slice(-1)]);
  if (ends.length === 0) return undefined;
  const [from, to] = [Math.min(...ends), Math.max(...ends)];
  return { from: from >= 0 && from < to / 10 ? 0 : from, to };
}

export function curvesView(): View {
  const charts = new Map<string, Chart>();
  const closed = new Set<string>();
  let zoom: Range | undefined;
  let whole: Range | undefined;
  const slider = h("input", { type: "range", min: "0", max: "1", step: "0.05" });
  const filter = searchBox("Filter curves", "", (text) => choose({ filter: text || undefined }));
  const [hint, notices, groups] = [h("span.hint"), h("div.notices"), h("div")];
  const [drawHint, drawNotices, drawGroups] = [redrawing(hint), redrawing(notices), redrawing(groups)];
  slider.oninput = () => choose({ smoothing: slider.value });
  const look = () => ({ smoothing: slider.valueAsNumber, range: zoom ?? whole });

  function setZoom(range: Range | undefined): void {
    zoom = range;
    for (const chart of charts.values()) chart.setLook(look());
    redraw();
  }

  function groupElement(group: string, names: string[]): HTMLElement {
    const cards = names.sort((a, b) => rankOf(a) - rankOf(b)).map((name) => charts.get(name)?.element);
    const heading = h("summary", {}, group, h("span.dim", {}, String(names.length)));
    const element = h("details.group", { open: !closed.has(group) }, heading, h("div.grid", {}, cards));
    element.ontoggle = () => closed[element.open ? "delete" : "add"](group);
    return element;
  }

  function drawCharts(lines: Map<string, Line[]>): void {
    for (const [name, chart] of charts) if (!lines.has(name) && charts.delete(name)) chart.dispose();
    for (const [name, ofCurve] of lines) {
      const chart = charts.get(name) ?? new Chart(name, { dated: false }, setZoom);
      charts.set(name, chart);
      chart.show(ofCurve, look());
    }
    const names = [...lines.keys()].filter((name) => passes(filter.value, name));
    drawGroups([names, lines.size], () => {
      if (lines.size === 0) return emptyState("No curves yet", "They appear with a run's first update.");
      if (names.length === 0) return emptyState("No curve has such a name", "Several words show the curves of each.");
      const present = new Set([...groupOrder, ...names.map(groupOf)]);
      return [...present].map((group) => {
        const members = names.filter((name) => groupOf(name) === group);
        return members.length > 0 && groupElement(group, members);
      });
    });
  }

  return {
    element: h(
      "div",
      {},
      h("div.toolbar", {}, filter, h("label.control", {}, "Smoothing", slider), hint),
      notices,
      groups,
    ),
    async update({ runs }) {
      const asked = zoom;
      const loaded = await Promise.all(
        runs.map(async (run) => ({ run, ...(await askAbout<RunDetail>("run", run, { ...asked })) })),
      );
      if (asked !== zoom) return true;
      [slider.value, filter.value] = [setting("smoothing") ?? defaultSmoothing, setting("filter") ?? ""];
      const lines = new Map<string, Line[]>();
      for (const { run, curves } of loaded) {
        for (const curve of curves) lines.set(curve.name, [...(lines.get(curve.name) ?? []), { ...run, curve }]);
      }
      if (!zoom) whole = rangeOf(loaded.flatMap(({ curves }) => curves));
      drawCharts(lines);
      const notes = loaded.map(({ run, curves, config, ...notes }) => [run.name, run.colour, notes]);
      drawNotices(notes, () => loaded.flatMap((detail) => noticesOf(detail.run, detail)));
      drawHint(zoom ?? null, () =>
        zoom
          ? [
              `Steps ${formatCount(zoom.from)} to ${formatCount(zoom.to)}`,
              h("button", { onclick: () => setZoom(undefined) }, "Show all"),
            ]
          : "Drag across a chart to zoom",
      );
      return loaded.some((detail) => detail.loaded < 1);
    },
  };
}
