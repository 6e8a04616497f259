// Between the supervisor and the process that runs a target's cases.

export type FaultKind = "crash" | "sanitizer" | "hang" | "memory" | "wrong error" | "invariant";

export interface Fault {
  kind: FaultKind;
  /** Its first line tells one fault from another. */
  detail: string;
}

/** Cases from `first` up to `end`, or until the process has used `seconds` of CPU time on them. */
export interface Order {
  target: string;
  seed: number;
  first: number;
  end: number;
  seconds?: number | undefined;
  /** Where each case's input is written before it runs. */
  inputFile?: string | undefined;
}

/** A refusal's reason is its message, less what it quotes of the input. */
export type Outcome = "accepted" | { refused: string } | Fault;

/** One line of JSON on descriptor 3. `cpuSeconds` is the process's so far. */
export type Message = { cpuSeconds: number } & ({ begins: number; sample: string } | { outcome: Outcome });

export interface Caps {
  /** Of one case. It is CPU time, so that a loaded machine does not pass it. */
  cpuSeconds: number;
  /** Of sleeping without any work. */
  idleSeconds: number;
  /** Of the whole process. */
  residentBytes: number;
}

export const caps: Caps = { cpuSeconds: 10, idleSeconds: 90, residentBytes: 3e9 };

/** What one case may add to the process's memory, whether or not it touches it. */
export const allowedBytes = (inputBytes: number) => 200e6 + 500 * inputBytes;
