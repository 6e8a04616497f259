// Which runs are shown, and in what colours.
import type { FileEntry, Listing, RunEntry } from "../api.js";
import { choose, setting, settingList } from "./place.js";

/** Each can be seen on a light and on a dark ground. */
const palette = [
  "#3b82f6",
  "#f0821e",
  "#14a87c",
  "#d9479b",
  "#8b6cf0",
  "#c9a211",
  "#18a9cc",
  "#e5484d",
  "#7aa826",
  "#8894a6",
  "#a9714b",
  "#f08fb0",
];
const shownUnasked = 6;
export const mostShown = palette.length;

export type ShownRun = RunEntry & { colour: string };

const colours = new Map<string, string>();
const collator = new Intl.Collator("en", { numeric: true });
export const byName = (a: { name: string }, b: { name: string }) => collator.compare(a.name, b.name);

/** Until some are chosen, the latest runs that are like the very latest. A run keeps its colour while it is shown. */
export function shownRuns({ run: runs }: Listing): ShownRun[] {
  const chosen = settingList("run");
  const shown = chosen ? runs.filter(({ name }) => chosen.includes(name)).slice(0, mostShown) : likeTheLatest(runs);
  for (const id of colours.keys()) if (!shown.some((run) => run.id === id)) colours.delete(id);
  return shown.sort(byName).map((run) => {
    const colour = colours.get(run.id) ?? palette.find((free) => ![...colours.values()].includes(free)) ?? "";
    colours.set(run.id, colour);
    return { ...run, colour };
  });
}

/** Live runs take turns at being the last to have written, which must not change what is shown. */
const firstSeen = new Map<string, number>();

function likeTheLatest(runs: RunEntry[]): RunEntry[] {
  for (const { id } of runs.toReversed()) if (!firstSeen.has(id)) firstSeen.set(id, firstSeen.size);
  const latest = runs.toSorted((a, b) => (firstSeen.get(b.id) ?? 0) - (firstSeen.get(a.id) ?? 0));
  return latest.filter(({ subject }) => subject === latest[0]?.subject).slice(0, shownUnasked);
}

export function showRuns(runs: readonly FileEntry[]): void {
  choose({ run: runs.length > 0 ? runs.map(({ name }) => name) : "" });
}

/** The one chosen, or else the latest. Files that share its name, as a run's reliability diagrams do, come with it. */
export function shownFiles(kind: string, files: readonly FileEntry[]): FileEntry[] {
  const { name } = files.find((file) => file.name === setting(kind)) ?? files[0] ?? {};
  return files.filter((file) => file.name === name);
}
