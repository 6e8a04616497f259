// How curves are put to uPlot.
import type { Curve, Range } from "../api.js";
import { formatTick } from "./format.js";
import { smoothed } from "./smoothing.js";

export interface Line {
  name: string;
  colour: string;
  curve: Curve;
}

export interface Look {
  smoothing: number;
  /** Of the x axis. By default, that of the points. */
  range: Range | undefined;
}

export interface Scales {
  /** Whether x is a time in UTC milliseconds, and not a step. */
  dated: boolean;
  logarithmic: boolean;
  formatY?: (value: number) => string;
}

/** Each line is four series: the top and the bottom of its band, its points as they are, and then smoothed. */
const seriesPerLine = 4;
/** A curve with no more points than this shows each of them. */
const fewPoints = 24;
const font = "11px Inter, system-ui, sans-serif";
/** The distances that ticks may be apart: 1, 2 and 5 times the powers of ten. */
const roundNumbers = Array.from({ length: 320 }, (_, at) =>
  [1, 2, 5].map((lead) => Number(`${lead}e${at - 16}`)),
).flat();
const wholeNumbers = roundNumbers.filter((number) => number >= 1);

const day = 86_400_000;
/** By the time between ticks: the label, and then what is added when the year, the month or the day changes. */
const dateLabels = [
  [365 * day, "{YYYY}", null, null, null, null, null, null, 1],
  [28 * day, "{MMM}", "\n{YYYY}", null, null, null, null, null, 1],
  [day, "{MMM} {D}", "\n{YYYY}", null, null, null, null, null, 1],
  [60_000, "{HH}:{mm}", "\n{MMM} {D}, {YYYY}", null, "\n{MMM} {D}", null, null, null, 1],
  [1, "{HH}:{mm}:{ss}", "\n{MMM} {D}, {YYYY}", null, "\n{MMM} {D}", null, null, null, 1],
];

const themed = (name: string) => () => getComputedStyle(document.documentElement).getPropertyValue(name);

export function dataOf(lines: readonly Line[], { smoothing }: Look, { logarithmic }: Scales): uPlot.AlignedData {
  // uPlot's own logarithmic scale never finishes its ticks for very large or small values.
  const drawable = (values: number[]) =>
    logarithmic ? values.map((value) => (value > 0 ? Math.log10(value) : null)) : values;
  const tables = lines.map(({ curve: { x, y, low, high } }): uPlot.AlignedData => {
    const none = x.map(() => null);
    const trend = smoothed(y, x.length > fewPoints ? smoothing : 0);
    return [x, high ? drawable(high) : none, low ? drawable(low) : none, drawable(y), drawable(trend)];
  });
  return tables.length > 0 ? uPlot.join(tables) : [[]];
}

/** A flat curve lies in the middle, and one far from zero is not squashed to show zero. */
function rangeOfValues(_: uPlot, least: number | null, most: number | null): uPlot.Range.MinMax {
  if (least === null || most === null) return [0, 1];
  const isFlat = most - least <= 1e-9 * Math.abs(most);
  const margin = isFlat ? Math.abs(most) / 2 || 1 : 0.06 * (most - least);
  return [least - margin, most + margin];
}

/** The labels of a narrow range have all their digits. */
const roomForStep = (_: uPlot, _axis: number, from: number, to: number) => (to - from < to / 100 ? 100 : 64);

export function optionsOf(lines: () => readonly Line[], range: () => Range | undefined, scales: Scales) {
  const { dated, logarithmic, formatY = formatTick } = scales;
  const axis: uPlot.Axis = {
    font,
    stroke: themed("--dim"),
    grid: { stroke: themed("--grid"), width: 1 },
    ticks: { show: false },
  };
  const labels = (format: (value: number) => string) => (_: uPlot, ticks: (number | null)[]) =>
    ticks.map((tick) => (tick === null ? "" : format(tick)));
  const widthOf = (_: uPlot, texts: string[] | null) =>
    16 + 6.5 * Math.max(3, ...(texts ?? []).map(({ length }) => length));
  const rangeOfSteps = (_: uPlot, first: number, last: number): uPlot.Range.MinMax => {
    const { from, to } = range() ?? { from: first, to: last };
    return from < to ? [from, to] : [from - 1, to + 1];
  };
  const yIncrements = (_: uPlot, _axis: number, least: number, most: number) =>
    logarithmic && most - least >= 2 ? wholeNumbers : roundNumbers;
  const formatPower = (power: number) => formatY(Number((10 ** power).toPrecision(3)));
  const plain: uPlot.Series = { spanGaps: true, pxAlign: false, points: { show: false } };
  const isSparse = (index: number) => () => (lines()[index]?.curve.x.length ?? 0) <= fewPoints;
  return {
    ms: 1,
    tzDate: (time) => uPlot.tzDate(new Date(time), "Etc/UTC"),
    padding: [8, 20, 0, 0],
    legend: { show: false },
    scales: { x: { time: dated, range: rangeOfSteps }, y: { range: rangeOfValues } },
    axes: [
      dated
        ? { ...axis, size: 38, space: 80, values: dateLabels }
        : { ...axis, size: 24, space: roomForStep, incrs: wholeNumbers, values: labels(formatTick) },
      {
        ...axis,
        size: widthOf,
        space: 26,
        gap: 7,
        incrs: yIncrements,
        values: labels(logarithmic ? formatPower : formatY),
      },
    ],
    series: [
      {},
      ...lines().flatMap(({ colour }, index): uPlot.Series[] => [
        { ...plain, stroke: `${colour}50`, width: 1 },
        { ...plain, stroke: `${colour}50`, width: 1 },
        { ...plain, stroke: `${colour}48`, width: 1 },
        { ...plain, stroke: colour, width: 1.75, points: { show: isSparse(index), size: 5, fill: colour } },
      ]),
    ],
    bands: lines().map(({ colour }, index) => ({
      series: [1 + index * seriesPerLine, 2 + index * seriesPerLine],
      fill: `${colour}20`,
    })),
  } satisfies Partial<uPlot.Options>;
}
