// The values under the pointer.
import { fill, h } from "./dom.js";
import { formatCount, formatNumber, formatTime } from "./format.js";
import type { Line, Scales } from "./plot.js";
import { runLabel } from "./widgets.js";

/** The point nearest to `x`, unless the curve ends well before it or begins well after. */
function nearest(xs: readonly number[], x: number, slack: number): number | undefined {
  if (!(x >= (xs[0] as number) - slack && x <= (xs.at(-1) as number) + slack)) return undefined;
  return xs.reduce((best, own, at) => (Math.abs(own - x) < Math.abs((xs[best] as number) - x) ? at : best), 0);
}

function cellsOf(line: Line, at: number, { dated, formatY = formatNumber }: Scales): HTMLElement[] {
  const { x, y, low, high } = line.curve;
  const [step, least, most] = [x[at] as number, low?.[at] as number, high?.[at] as number];
  const spread = least < most ? `${formatY(least)} to ${formatY(most)} near ` : "";
  const where = dated ? formatTime(step) : `step ${formatCount(step)}`;
  return [runLabel(line), h("b", {}, formatY(y[at] as number)), h("span.dim", {}, spread + where)];
}

/** `tip` is a child of the chart's card. It goes below or above it, and so never hides the curves. */
export function showTip(tip: HTMLElement, plot: uPlot, lines: readonly Line[], scales: Scales): void {
  const { left = -1 } = plot.cursor;
  tip.hidden = left < 0 || !plot.over.matches(":hover");
  if (tip.hidden) return;
  const x = plot.posToVal(left, "x");
  const slack = plot.posToVal(left + 12, "x") - x;
  const cells = lines.flatMap((line) => {
    const at = nearest(line.curve.x, x, slack);
    return at === undefined ? [] : cellsOf(line, at, scales);
  });
  fill(tip, cells);
  tip.hidden = cells.length === 0;
  const card = (tip.parentElement as HTMLElement).getBoundingClientRect();
  const centred = plot.over.getBoundingClientRect().left + left - tip.offsetWidth / 2;
  const onScreen = Math.max(8, Math.min(centred, document.documentElement.clientWidth - tip.offsetWidth - 8));
  tip.style.left = `${onScreen - card.left}px`;
  tip.classList.toggle("above", card.bottom + tip.offsetHeight > innerHeight);
}
