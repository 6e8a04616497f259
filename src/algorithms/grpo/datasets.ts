// A trainer's sets of rows, each checked on first use in the way that the trainer uses it.
import { createHash } from "node:crypto";
import { Pacer } from "../../core/abort.js";
import { refuse } from "../../core/errors.js";
import { checkRows } from "../../llm/datasets/rows.js";
import type { Engine } from "../../llm/engine.js";
import { type Demonstration, type Demonstrations, demonstrationEncoder, warmUpOn } from "./demonstrations.js";
import { type Example, exampleEncoder } from "./examples.js";
import type { GrpoSettings } from "./options.js";
import { type RowEncoder, Rows, type Rules, requireScorable, TokenizedRows } from "./row-set.js";

type SetName = "dataset" | "evalDataset" | "demonstrations";

/** What a checkpoint keeps of the rows. */
export interface DatasetState {
  /** Of the rows that are sampled from. */
  datasetDigest: string | null;
  /** Of the rows that are imitated, unless they are those too. */
  demonstrationsDigest: string | null;
  /** How many of a dataset's rows are tokenised at the start, which decides the digest and the order. Null: all. */
  checkedRows: number | null;
}

/** A transcript takes far longer to tokenise than a prompt. */
const checkedTranscripts = 100;

export class Datasets {
  #checkedRows: number | null = 1000;
  /** Of the rows that a loaded checkpoint was trained on, or that were last checked. */
  #digests: Omit<DatasetState, "checkedRows"> = { datasetDigest: null, demonstrationsDigest: null };
  readonly #engine: Engine;
  readonly #settings: GrpoSettings;
  readonly #checkRow: Rules["checkRow"];
  /** Otherwise `dataset` and `evalDataset` are a rollout's, or are only imitated. */
  readonly #hasPrompts: boolean;
  readonly #given = new Map<SetName, readonly object[]>();
  readonly #plain = new Map<SetName, Rows>();
  readonly #prompts = new Map<SetName, TokenizedRows<Example>>();
  readonly #transcripts = new Map<SetName, TokenizedRows<Demonstration>>();
  #warmUp: Demonstrations | undefined;
  readonly #warnings: string[] = [];

  constructor(
    engine: Engine,
    settings: GrpoSettings,
    resources: { [Name in SetName | "env" | "rollout"]?: unknown },
    checkRow: Rules["checkRow"],
  ) {
    this.#engine = engine;
    this.#settings = settings;
    this.#checkRow = checkRow;
    this.#hasPrompts = resources.rollout === undefined && !settings.supervisedOnly;
    const isSampled = resources.env === undefined && !settings.supervisedOnly;
    for (const name of ["dataset", "evalDataset", "demonstrations"] as const) {
      const isRequired = name === "dataset" && (isSampled || (settings.supervisedOnly && !resources.demonstrations));
      if (resources[name] === undefined && !isRequired) continue;
      const prompts = this.#hasPrompts && name !== "demonstrations";
      this.#given.set(name, [...checkRows<object>(resources[name], name, { prompts })]);
    }
  }

  get state(): DatasetState {
    return { ...this.#digests, checkedRows: this.#checkedRows };
  }

  restore({ datasetDigest, demonstrationsDigest, checkedRows }: DatasetState): void {
    this.#digests = { datasetDigest, demonstrationsDigest };
    this.#checkedRows = checkedRows;
  }

  /** The held-out rows too, so that a bad one does not end the run at its first evaluation. */
  async checkAll(isSupervised: boolean, signal: AbortSignal): Promise<void> {
    if (isSupervised) await this.demonstrations(signal);
    for (const name of ["dataset", "evalDataset"] as const) {
      if (!this.#given.has(name)) continue;
      if (this.#settings.supervisedOnly) await this.transcripts(name, signal);
      else if (this.#hasPrompts) await this.prompts(name, signal);
      else await this.rows(name, signal);
    }
  }

  /** Of what has been found since the last call, such as rows that are skipped. */
  takeWarnings(): string[] {
    const sets = [...this.#prompts.values(), ...this.#transcripts.values()];
    return [...sets.flatMap(({ warnings }) => warnings.splice(0)), ...this.#warnings.splice(0)];
  }

  /** For a rollout, which makes its own prompts. */
  async rows(name: SetName, signal?: AbortSignal): Promise<Rows> {
    const opened = this.#plain.get(name);
    if (opened) return opened;
    const [rows, pacer, digest] = [this.#rowsOf(name), new Pacer(signal), createHash("sha256")];
    for (const named of rows.first(Infinity)) {
      if (pacer.due) await pacer.pause();
      requireScorable(named, this.#checkRow);
      // A row may hold anything, such as a database that all rows share.
      const cells = Object.values(named.row).filter((cell) =>
        ["string", "number", "boolean", "bigint"].includes(typeof cell),
      );
      digest.update(`${cells.join("\0")}\n`);
    }
    if (name === "dataset") this.#noteDigest("datasetDigest", digest.digest("hex"), "The dataset's rows");
    this.#plain.set(name, rows);
    return rows;
  }

  async prompts(name: SetName, signal: AbortSignal): Promise<TokenizedRows<Example>> {
    let set = this.#prompts.get(name);
    if (set) return set;
    set = await this.#tokenize(name, exampleEncoder, this.#checkedRows ?? Infinity, signal);
    if (name === "dataset") this.#noteDigest("datasetDigest", set.digest, "The dataset's prompts");
    this.#prompts.set(name, set);
    return set;
  }

  async transcripts(name: SetName, signal: AbortSignal): Promise<TokenizedRows<Demonstration>> {
    let set = this.#transcripts.get(name);
    if (set) return set;
    set = await this.#tokenize(name, demonstrationEncoder, checkedTranscripts, signal, () => {});
    if (name !== "evalDataset") this.#noteDigest("demonstrationsDigest", set.digest, "The rows to imitate");
    this.#transcripts.set(name, set);
    return set;
  }

  /** What supervised steps imitate. */
  async demonstrations(signal: AbortSignal): Promise<Demonstrations> {
    if (this.#given.has("demonstrations")) return this.transcripts("demonstrations", signal);
    if (!this.#hasPrompts) return this.transcripts("dataset", signal);
    const prompts = await this.prompts("dataset", signal);
    this.#warmUp ??= await warmUpOn(
      prompts,
      await this.#rules("dataset", signal),
      this.#checkedRows ?? Infinity,
      signal,
    );
    return this.#warmUp;
  }

  #rowsOf(name: SetName): Rows {
    const rows = this.#given.get(name);
    if (rows) return new Rows(rows, name, this.#settings.seed);
    const purpose = name === "dataset" ? "since there are supervisedSteps and no demonstrations" : "for it to evaluate";
    throw refuse(name, `given to the trainer, ${purpose}`, rows);
  }

  async #rules(name: SetName, signal: AbortSignal): Promise<Rules> {
    const engine = this.#engine;
    const { cached, layerInputs } = await engine.exclusive(signal, () => engine.native.bytesPerToken());
    const bytesEach = name === "evalDataset" ? cached : Math.max(cached, layerInputs);
    const requireRoom = (tokens: number) => void engine.bytesFor(1, tokens - 1, bytesEach);
    return { facts: engine.facts, settings: this.#settings, requireRoom, checkRow: this.#checkRow };
  }

  async #tokenize<Item>(
    name: SetName,
    encoderFor: (rules: Rules) => RowEncoder<Item>,
    checkedRows: number,
    signal: AbortSignal,
    checkRow = this.#checkRow,
  ): Promise<TokenizedRows<Item>> {
    const [rows, rules] = [this.#rowsOf(name), { ...(await this.#rules(name, signal)), checkRow }];
    const set = new TokenizedRows(rows, encoderFor(rules), rules);
    await set.check(checkedRows, signal);
    return set;
  }

  #noteDigest(key: "datasetDigest" | "demonstrationsDigest", digest: string, subject: string): void {
    if ((this.#digests[key] ?? digest) !== digest)
      this.#warnings.push(`${subject} are not those of the checkpoint, so this run will differ from an unbroken one`);
    this.#digests[key] = digest;
  }
}
