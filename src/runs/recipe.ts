// A recipe checks one kind of request, makes or resumes its trainer, trains it and writes its products. A command and a
// job differ only in the `Session` that they give it.
import { isDeepStrictEqual } from "node:util";
import type { ChosenDevice } from "../core/addon/device.js";
import type { EnvParams } from "../envs/params.js";
import type { DownloadProgress } from "../llm/hub/find-model.js";
import type { RecipeHooks } from "../training/dispatcher.js";
import type { Evaluation, Listener, Table, TrainingSummary } from "../training/events.js";
import { recipeHooks, type TrainOptions } from "../training/loop.js";
import type { NameOf, ProblemRequest, Report } from "./problems/problem.js";

/** A trainer's, whose names may be dotted. `env` holds the environment's parameters. */
export type Options = Readonly<Record<string, unknown>>;

export interface PpoRequest {
  kind: "ppo";
  env: string;
  /** The checkpoint whose networks a new run starts from. */
  from?: string;
  options?: Options;
}

export interface TradingRequest {
  kind: "trading";
  file: string;
  /** The options of `readPrices`. */
  reading?: Options;
  options?: Options;
}

export interface GrpoRequest extends Omit<ProblemRequest, "tree" | "supervised" | "params"> {
  kind: "grpo";
  model?: string;
  /** The adapter that a new run starts from. */
  from?: string;
  vllm?: string[];
  adapterDir?: string;
  options?: Options;
}

export type RunRequest = PpoRequest | TradingRequest | GrpoRequest;

export interface RecipeContext {
  /** To go on from. */
  checkpoint: string | undefined;
  /** Whether a module or a data file has changed since the checkpoint. */
  isEdited: boolean;
  nameOf: NameOf;
  /** Is given the options that the module exports, and returns those that are to replace the checkpoint's. */
  editedOptions?(exported: Options): Options;
  onDownload?(progress: DownloadProgress): void;
  signal?: AbortSignal;
}

export interface Session extends Pick<RecipeHooks, "saving" | "logging" | "config"> {
  signal: AbortSignal;
  /** Further listeners, such as `keepBest`, in any order. */
  others: readonly Listener[];
  /** The local folder for whatever is made beside checkpoints. */
  products: string;
  /** Is told of files and folders in `products`, once they are whole. */
  publish?(...names: string[]): Promise<void>;
  /** Where `keepBest` saves, if the run may have such a file. */
  best?: string;
  /** The score that the last is to be compared with: a stored one, none, or the one that `take` measures now. */
  baseline(take: () => Promise<Report>, isUntrained: boolean): Promise<Report | undefined>;
  /** The score after a warm-up of so many steps: the one that `take` measures now, or without it a stored one. */
  warmedUp(steps: number, take?: () => Promise<Report>): Promise<Report | undefined>;
  /** Brings a file that an earlier start published to `products`. */
  retrieve?(name: string): Promise<void>;
  warn(message: string): void;
}

/** A trainer that is ready, with all that it needs. */
export interface Training<Result = unknown> extends AsyncDisposable {
  trainer: { readonly steps: number };
  placement: { device: ChosenDevice; deviceReason: string };
  /** The environment's, with their defaults. */
  params?: EnvParams;
  /** What it trains on, where the request's names leave that open. */
  description?: string;
  /** A digest of all that a score depends on, beside the weights and the files. */
  scoring?: string;
  /** The folder of the model that it tunes, if the request named one. */
  modelFolder?: string;
  /** Whether its command says the first and the last score itself, so that the console's logger must not. */
  tellsOwnScores?: boolean;
  /** Of each periodic evaluation. */
  episodes?: number;
  /** Whether the trainer evaluates as it goes, without being asked to. */
  evaluatesItself?: boolean;
  run(session: Session): Promise<TrainingSummary & { evaluation: Result }>;
}

/** Those of `options` that are not as in `stored`. */
export function changedOptions(options: Options, stored: object): Options {
  const differs = ([name, value]: [string, unknown]) => !isDeepStrictEqual(value, (stored as Options)[name]);
  return Object.fromEntries(Object.entries(options).filter(differs));
}

/** The options of a call to `train` within a session. */
export function trainOptionsOf(session: Session, hooks?: Pick<RecipeHooks, "baseline" | "conclude">): TrainOptions {
  const { signal, saving, logging, config, others } = session;
  return { signal, listeners: others, [recipeHooks]: { saving, logging, config, ...hooks } };
}

/** Trains what remains, and concludes with `evaluate`. `before` is logged too, if it is of the weights as they are. */
export async function trainAndEvaluate<Score>(
  trainer: { readonly steps: number; train(options: TrainOptions): Promise<TrainingSummary> },
  session: Session,
  evaluate: (logTable: (table: Table) => Promise<void>) => Promise<Score>,
  before?: Evaluation,
): Promise<TrainingSummary & { evaluation: Score }> {
  let evaluation: Score | undefined;
  const summary = await trainer.train(
    trainOptionsOf(session, {
      baseline: before?.steps === trainer.steps ? before : undefined,
      async conclude(logTable) {
        evaluation = await evaluate(logTable);
      },
    }),
  );
  return { ...summary, evaluation: evaluation as Score };
}
