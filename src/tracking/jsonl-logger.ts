import { appendFileSync, closeSync, fstatSync, mkdirSync, openSync, readSync } from "node:fs";
import { dirname } from "node:path";
import { filePath } from "../checks.js";
import { ioFailure } from "../errors.js";
import type { Logger } from "./logger.js";

const formatVersion = 1;

/** A killed run may have left half a line, which must not swallow the next one. */
function endsMidLine(file: number): boolean {
  const { size } = fstatSync(file);
  const last = Buffer.alloc(1);
  return size > 0 && readSync(file, last, 0, 1, size - 1) === 1 && last.toString() !== "\n";
}

/** Appends one JSON object a line to a file, as each event happens. docs/logging.md gives the format. */
export function jsonlLogger(path: string): Logger {
  filePath(path, "path");
  let file: number | undefined;
  const append = (type: string, fields: object) => {
    try {
      if (file === undefined) {
        mkdirSync(dirname(path), { recursive: true });
        file = openSync(path, "a+");
        if (endsMidLine(file)) appendFileSync(file, "\n");
      }
      appendFileSync(file, `${JSON.stringify({ type, time: Date.now(), ...fields })}\n`);
    } catch (cause) {
      close();
      throw ioFailure("write", path, cause);
    }
  };
  const close = () => {
    if (file !== undefined) closeSync(file);
    file = undefined;
  };
  return {
    start: (run) => append("start", { version: formatVersion, ...run }),
    logTraining: (metrics) => append("train", metrics),
    logEvaluation: (evaluation) => append("eval", evaluation),
    finish(summary) {
      append("finish", summary);
      close();
    },
  };
}
