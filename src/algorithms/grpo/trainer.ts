import { filePath, refuseUnknown } from "../../core/checks.js";
import { describe, refuse, WhorlError } from "../../core/errors.js";
import { blamingFile, readMetadata } from "../../io/checkpoint.js";
import { linearsOf } from "../../llm/architecture.js";
import { LanguageModel } from "../../llm/model.js";
import type { SaveResult, TrainingSummary } from "../../training/events.js";
import { TrainingLoop, type TrainOptions } from "../../training/loop.js";
import { checkFit, type GrpoState, readGrpoState } from "./checkpoint.js";
import { debugSetUp } from "./diagnostics.js";
import { Grpo } from "./grpo.js";
import type { GrpoEvaluateOptions, GrpoEvaluation, GrpoMetrics } from "./metrics.js";
import {
  checkLora,
  type GrpoHyperparameters,
  type GrpoOptions,
  type GrpoResources,
  type GrpoSettings,
  type PromptRow,
  resourceNames,
  settingNames,
} from "./options.js";
import { overridden, resolveSettings } from "./resolve-options.js";

export interface GrpoLoadOptions<Row extends object> extends GrpoResources<Row> {
  /** Options to change. Default: none. */
  overrides?: GrpoHyperparameters;
}

/**
 * Fine-tunes a language model from rewards, by group relative policy optimisation (GRPO; Shao et al., 2024) or RLOO.
 * Each step samples several completions of each prompt, scores them, and makes the better ones more likely. It trains a
 * LoRA adapter, and leaves the model's own weights as they are. Given only rows, it learns to imitate them.
 */
export class GrpoTrainer<Row extends object = PromptRow & Record<string, unknown>> {
  readonly #grpo: Grpo<Row>;
  readonly #loop: TrainingLoop<GrpoMetrics, GrpoEvaluation>;

  /** Checks the options and the data, and gives the model an adapter if it has none. */
  constructor(options: GrpoOptions<Row>);
  /** @internal */
  constructor(options: GrpoOptions<Row>, loaded: { path: string; state: GrpoState });
  constructor(options: GrpoOptions<Row>, loaded?: { path: string; state: GrpoState }) {
    refuseUnknown(options, [...resourceNames, "lora", ...settingNames]);
    const engine = LanguageModel.engineOf(options.model);
    const settings = resolveSettings(options, engine.facts);
    const { rank, alpha, targets } = checkLora(options.lora);
    this.#grpo = new Grpo(engine, settings, options);
    this.#loop = new TrainingLoop(this.#grpo);
    engine.requireAlive();
    if (engine.owner || !engine.idle)
      throw new WhorlError("BUSY", "The model is at work, or has a trainer that is not yet disposed");
    if (engine.adapter && options.lora !== undefined)
      throw refuse("lora", "left out, since the model already has an adapter", options.lora);

    const origin = loaded ? `the adapter of ${loaded.path}` : engine.adapter ? "its own adapter" : "a new adapter";
    if (loaded) {
      blamingFile(loaded.path, () => this.#grpo.restore(loaded.state));
    } else {
      if (!engine.adapter)
        engine.setAdapter(
          { rank, alpha, targets: linearsOf(engine.facts.architecture, targets) },
          undefined,
          settings.seed,
        );
      engine.native.setOptimizer(true);
    }
    debugSetUp(engine, origin);
    engine.owner = this.#grpo;
  }

  /**
   * Opens a checkpoint, to go on training. Its adapter replaces the model's, unless this fails. A supervised run that is
   * given `rewards`, an `env` or a `rollout` goes on with GRPO.
   */
  static async load<Row extends object>(path: string, options: GrpoLoadOptions<Row>): Promise<GrpoTrainer<Row>> {
    refuseUnknown(options, [...resourceNames, "overrides"]);
    const { overrides = {}, ...resources } = options;
    refuseUnknown(overrides, settingNames, "overrides");
    const engine = LanguageModel.engineOf(resources.model);
    const { facts } = engine;
    const state = await readGrpoState(filePath(path, "path"));
    if (state.model.fingerprint !== facts.fingerprint) {
      throw new WhorlError(
        "INVALID_ARGUMENT",
        `${path} was trained on ${describe(state.model.source)}, and ${describe(facts.source)} has other weights`,
      );
    }
    const loadAgain = (how: string) =>
      new WhorlError(
        "INVALID_ARGUMENT",
        `${path} was trained on a model that was loaded ${how}. Load this one likewise`,
      );
    if (state.quantize !== facts.quantize)
      throw loadAgain(state.quantize ? `with quantize: "${state.quantize}"` : "without quantize");
    if (engine.precisionToResume(state.precision) === "bfloat16" && !facts.allowsBfloat16)
      throw loadAgain('with precision: "bfloat16"');
    blamingFile(path, () => checkFit(state, facts.architecture));
    const { steps } = state.progress;
    const { totalSteps = null } = overrides;
    if (totalSteps !== null && totalSteps !== state.settings.totalSteps && totalSteps < steps)
      throw refuse("totalSteps", `at least the ${steps} steps that ${path} has trained, which it counts`, totalSteps);
    // A rollout's rewards are known only once it returns them.
    const isGiven = (name: string) => resources.rollout !== undefined || Object.hasOwn(resources.rewards ?? {}, name);
    if (state.rewardWeights && (resources.rewards || resources.rollout))
      resources.rewardWeights ??= Object.fromEntries(
        Object.entries(state.rewardWeights).filter(([name]) => isGiven(name)),
      );
    const settings = overridden({ settings: state.settings, steps }, overrides, resources);
    const stored = await readMetadata(path);
    const trainer = new GrpoTrainer({ ...settings, ...resources }, { path, state });
    trainer.#loop.resume(stored);
    return trainer;
  }

  /** Steps trained so far. Each is one batch of prompts. */
  get steps(): number {
    return this.#grpo.steps;
  }

  /** The options in force, with their defaults filled in. */
  get options(): GrpoSettings {
    return structuredClone(this.#grpo.settings);
  }

  /** Samples, scores and learns. The model's adapter is that of the last completed step, however this ends. */
  async train(options: TrainOptions<GrpoMetrics> = {}): Promise<TrainingSummary> {
    return this.#alive().engine.keepingMemory(() => this.#loop.train(options));
  }

  /**
   * Measures the model without training it. It scores one completion of each row of `evalDataset`, or plays episodes of
   * `env`. With `supervisedOnly`, it gives those rows' loss. It never changes what training does next.
   */
  async evaluate(options: GrpoEvaluateOptions = {}): Promise<GrpoEvaluation> {
    this.#alive();
    return this.#loop.evaluate(options);
  }

  /** Writes the last completed step to one safetensors file, replacing it whole or not at all. */
  async save(path: string): Promise<SaveResult> {
    return this.#loop.save(path);
  }

  /** Stops training, frees the optimizer and closes any environment. The model keeps the adapter, and may be given to another trainer. */
  dispose(): void {
    void this.#loop.dispose();
  }

  [Symbol.dispose](): void {
    this.dispose();
  }

  /** As `dispose`, and waits until a step under way has been undone. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.#loop.dispose();
  }

  #alive(): Grpo<Row> {
    this.#loop.requireAlive();
    this.#grpo.engine.requireAlive();
    return this.#grpo;
  }
}
