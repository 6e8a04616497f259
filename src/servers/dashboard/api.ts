// What the server tells the page. Types alone, since both are compiled against them. It is no public format.

export type RunState = "running" | "quiet" | "completed" | "stopped" | "aborted" | "failed";
export type FileKind = "run" | "search" | "reliability" | "backtest";

export interface FileEntry {
  /** Its path in the folder, with forward slashes. */
  id: string;
  name: string;
  modified: number;
  /** Changes whenever the file does. */
  revision: string;
}

export interface RunEntry extends FileEntry {
  state: RunState;
  /** Runs of one subject have curves that can be compared. */
  subject: string;
  steps: number;
  targetSteps: number | null;
  stepsPerSecond: number | null;
}

/** Each list is newest first, in an order that does not change as its files grow. */
export interface Listing {
  folder: string;
  exists: boolean;
  /** Whether the folder holds more than is listed. */
  truncated: boolean;
  run: RunEntry[];
  search: FileEntry[];
  reliability: FileEntry[];
  backtest: FileEntry[];
}

/** A point stands for one row, or for neighbouring rows: `y` is then their mean, and `low` and `high` their extremes. */
export interface Curve {
  name: string;
  x: number[];
  y: number[];
  /** Absent if they would equal `y`. */
  low?: number[];
  high?: number[];
  /** How many values were NaN or infinite. */
  nonFinite: number;
  /** The last row that has it, whatever range was asked for. Its value is text if it is not finite. */
  last?: { x: number; y: number | string };
}

export interface Range {
  from: number;
  to: number;
}

export interface Warning {
  steps: number;
  message: string;
}

export interface RunDetail {
  /** The share of the file that has been read. Below 1, the rest may come from a sample of its rows. */
  loaded: number;
  config: Record<string, unknown>;
  warnings: Warning[];
  skippedLines: number;
  omittedCurves: boolean;
  /** From its first row to its last, whatever range was asked for. */
  span: Range | undefined;
  curves: Curve[];
}

export interface TableEntry {
  name: string;
  steps: number;
  /** Where its line begins. */
  start: number;
}

/** Of a transcript. What it lacks is empty. */
export interface Message {
  role: string;
  /** The speaker's, or that of the tool whose result this is. */
  name: string;
  reasoning: string;
  content: string;
  calls: { name: string; arguments: string }[];
}

export interface TableDetail {
  loaded: number;
  tables: TableEntry[];
  /** The one that was asked for, or else the latest. */
  shown: (TableEntry & { columns: string[]; rows: unknown[][]; transcripts: Message[][] }) | null;
}

export interface TreeToken {
  /** Null if the file has only its id. */
  text: string | null;
  logprob: number | null;
  entropy: number | null;
}

export interface TreeSegment {
  parent: number | null;
  tokens: TreeToken[];
  /** The mean over the traces through it, if there are any. */
  advantage: number | null;
  value: number | null;
  leaf: { text: string; score: number | null; correct: number | null; cut: boolean; error: string | null } | null;
}

export interface Trees {
  prompt: string;
  model: string;
  meanScore: number | null;
  generatedTokens: number;
  /** Parents come first. */
  segments: TreeSegment[];
}

export interface TreeDetail {
  index: number;
  count: number;
  /** Or why that line cannot be read. */
  trees: Trees | string;
}

export interface ReliabilityDetail {
  figures: Record<string, number>;
  bins: { low: number; high: number; count: number; accuracy: number | null; meanConfidence: number | null }[];
}

export interface BacktestDetail {
  figures: Record<string, number>;
  ruined: boolean;
  span: Range | undefined;
  curves: Curve[];
}
