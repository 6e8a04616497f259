import { mkdir, readdir, writeFile } from "node:fs/promises";
import { join, resolve } from "node:path";
import { localPath } from "../../../core/checks.js";
import { plainText } from "../../../core/format.js";
import { rename } from "../../../io/disk.js";
import { LogFile, originIn } from "../log-file.js";
import type { Logger, Origin } from "../logger.js";
import { evaluationScalars, trainingScalars } from "../scalars.js";
import { cellsOf } from "../tables.js";
import {
  flatten,
  frameRecords,
  hyperparametersEvent,
  restartEvent,
  scalarsEvent,
  textEvent,
  versionEvent,
  withOrigin,
} from "./events.js";

type Cell = string | number | boolean | null;

/**
 * TensorBoard shows text as Markdown, and as HTML when that is switched off. A block of HTML on one line is the same in
 * both, since Markdown leaves its inside alone.
 */
function escaped(cell: Cell): string {
  return plainText(String(cell ?? ""))
    .replaceAll("&", "&amp;")
    .replaceAll("<", "&lt;")
    .replaceAll(">", "&gt;")
    .replaceAll("\t", "    ")
    .replace(/(?<=^| ) /gm, "&nbsp;") // keeps the indentation of code
    .replaceAll("\n", "<br>");
}

const wrapEach = (tag: string, cells: readonly Cell[]) =>
  cells.map((cell) => `<${tag}>${escaped(cell)}</${tag}>`).join("");

const paragraphs = (texts: readonly string[]) => wrapEach("p", texts);

function table({ columns, rows }: { columns: readonly string[]; rows: readonly (readonly Cell[])[] }): string {
  const body = rows.map((row) => `<tr>${wrapEach("td", row)}</tr>`).join("");
  return `<table><thead><tr>${wrapEach("th", columns)}</tr></thead><tbody>${body}</tbody></table>`;
}

const mostWarningsAtOneStep = 100;

/**
 * Always a new file, since readers stop at the half record that a kill can leave. They go through a folder in the order
 * of its names, so this one's time is later than the others', whatever the clock says.
 */
async function createEventFile(folder: string): Promise<string> {
  await mkdir(folder, { recursive: true });
  let time = Date.now();
  for (const name of await readdir(folder)) {
    const [, seconds, milliseconds = 999] = /^events\.out\.tfevents\.(\d{10})\.(?:(\d{3})\.)?/.exec(name) ?? [];
    if (seconds) time = Math.max(time, 1000 * Number(seconds) + Number(milliseconds) + 1);
  }
  const path = join(folder, `events.out.tfevents.${(time / 1000).toFixed(3)}.${process.pid}`);
  await writeFile(path, frameRecords([versionEvent(Date.now())]), { flag: "wx" });
  return path;
}

const isEventFile = (name: string) => name.startsWith("events.out.tfevents.");

async function originAt(folder: string): Promise<string | undefined> {
  for (const name of (await readdir(folder)).filter(isEventFile).sort().reverse()) {
    const origin = await originIn(join(folder, name));
    if (origin) return origin;
  }
  return undefined;
}

/** TensorBoard would hide an earlier run's curves behind the new one's. In a folder within, they are a run of their own. */
async function moveEventsToBackup(folder: string): Promise<[string, string] | undefined> {
  const names = await readdir(folder).catch((): string[] => []);
  const files = names.filter(isEventFile);
  if (files.length === 0) return undefined;
  let number = 1;
  while (names.includes(`old-${number}`)) number++;
  const aside = join(folder, `old-${number}`);
  await mkdir(aside);
  for (const name of files) await rename(join(folder, name), join(aside, name));
  return [folder, aside];
}

/**
 * Writes curves, tables, warnings and hyperparameters to an event file in `dir`, which TensorBoard shows as one run.
 * Another run's files are moved to a folder within.
 */
export function tensorboardLogger(dir: string): Logger {
  const folder = resolve(localPath(dir, "dir"));
  const file = new LogFile(dir, {
    pathAt: (number) => (number === 0 ? folder : join(folder, `other-${number}`)),
    originAt,
    moveToBackup: moveEventsToBackup,
    prepare: createEventFile,
    encode: frameRecords,
  });
  const at = (step: number) => ({ time: Date.now(), step });
  let latestStep = 0;
  let warnings = { step: 0, messages: [] as string[] };

  return {
    start({ steps, config }, warn, origin?: Origin) {
      latestStep = steps;
      const options = flatten(config);
      return file.open(
        { isNew: steps === 0, warn, origin },
        restartEvent(at(steps + 1)),
        hyperparametersEvent(Date.now(), options),
        // The HParams tab keeps a run's first options, and a resumed run may have changed them.
        textEvent(at(steps), "config", table({ columns: ["option", "value"], rows: options })),
      );
    },
    logTraining(metrics) {
      latestStep = metrics.steps;
      const [event, origin] = [scalarsEvent(at(metrics.steps), metrics, trainingScalars), file.takeOrigin()];
      return file.add(origin ? withOrigin(event, origin) : event);
    },
    logEvaluation: (evaluation) => file.add(scalarsEvent(at(evaluation.steps), evaluation, evaluationScalars)),
    logTable: (logged) => file.add(textEvent(at(logged.steps), logged.name, table(cellsOf(logged)))),
    warn(message) {
      // TensorBoard keeps only a step's last text, so that repeats the earlier ones.
      const earlier = warnings.step === latestStep ? warnings.messages : [];
      warnings = { step: latestStep, messages: [...earlier, message].slice(-mostWarningsAtOneStep) };
      return file.flush(textEvent(at(latestStep), "warnings", paragraphs(warnings.messages)));
    },
    finish: () => file.close(),
  };
}
