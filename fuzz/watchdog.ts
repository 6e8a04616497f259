// Holds a process to its caps from outside, where a loop that never yields cannot stop the watching.
import { readFileSync } from "node:fs";
import type { Caps, Fault } from "./protocol.js";

const pollMs = 100;
const ticksPerSecond = 100;

function usageOf(pid: number) {
  const stat = readFileSync(`/proc/${pid}/stat`, "utf8");
  const [state, ...numbers] = stat.slice(stat.lastIndexOf(")") + 2).split(" ");
  const kilobytes = /^VmRSS:\s*(\d+)/m.exec(readFileSync(`/proc/${pid}/status`, "utf8"))?.[1] ?? 0;
  const cpuSeconds = (Number(numbers[10]) + Number(numbers[11])) / ticksPerSecond;
  return { asleep: state === "S", cpuSeconds, residentBytes: 1024 * Number(kilobytes) };
}

export class Watchdog {
  readonly #timer: NodeJS.Timeout;
  /** The CPU time at which the case began. There is no cap on loading. */
  #began = Number.POSITIVE_INFINITY;
  #latePolls = 0;
  #idlePolls = 0;

  constructor(pid: number, caps: Caps, onFault: (fault: Fault) => void) {
    this.#timer = setInterval(() => {
      const { asleep, cpuSeconds, residentBytes } = usageOf(pid);
      if (cpuSeconds - this.#began > caps.cpuSeconds) this.#latePolls++;
      // Polls are counted, and not seconds, since both processes may have been stopped.
      if (asleep && this.#began < Number.POSITIVE_INFINITY) this.#idlePolls++;

      if (residentBytes > caps.residentBytes)
        onFault({ kind: "memory", detail: `The process holds more than ${caps.residentBytes / 1e6} MB` });
      // At the first late poll, the news of later cases may still be waiting in the pipe.
      else if (this.#latePolls > 1) onFault({ kind: "hang", detail: `It took over ${caps.cpuSeconds} s of CPU time` });
      else if (this.#idlePolls * pollMs > 1000 * caps.idleSeconds)
        onFault({ kind: "hang", detail: `It slept for over ${caps.idleSeconds} s` });
    }, pollMs);
  }

  /** At the start and at the end of each case. */
  restart(cpuSeconds: number): void {
    [this.#began, this.#latePolls, this.#idlePolls] = [cpuSeconds, 0, 0];
  }

  stop(): void {
    clearInterval(this.#timer);
  }
}
