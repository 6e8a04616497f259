// Proximal policy optimisation: the state of a run, and the step that advances it whole or not at all.
import { throwIfAborted } from "../../core/abort.js";
import { awaitTask } from "../../core/addon/background.js";
import type { DeviceChoice } from "../../core/addon/device.js";
import type { NativeModel, NativeTrainer, StateArray, UpdateReport, Weights } from "../../core/addon/types.js";
import { refuse } from "../../core/errors.js";
import { valueAt } from "../../core/schedule.js";
import { type BuiltinId, builtinSpaces } from "../../envs/builtin.js";
import { Codec } from "../../envs/codec.js";
import { gridsOf, requireSameSpaces, type Space, type Spaces } from "../../envs/spaces.js";
import type { VectorEnv } from "../../envs/vector/vector-env.js";
import { builtinVectorization, type Vectorization } from "../../envs/vector/vectorizer.js";
import { ActionScaling } from "../../policies/action-scaling.js";
import { featureCount, modelSpec } from "../../policies/build-spec.js";
import type { DenseLayer, ModelSpec, RecurrentLayer } from "../../policies/model-spec.js";
import { createModel, namedTensors } from "../../policies/native-model.js";
import { NativePolicy } from "../../policies/policy.js";
import type { Algorithm, PrepareContext, Snapshot, StepContext, StepResult } from "../../training/algorithm.js";
import { type Agent, Collector, debugVectorization, type Rollout } from "../../training/collector.js";
import type { HealthCheck } from "../../training/diagnostics/health-checks.js";
import { PhaseTimer } from "../../training/diagnostics/phase-timer.js";
import { evaluatePolicy } from "../../training/evaluate.js";
import type { Evaluation } from "../../training/events.js";
import { type PpoState, perParameter, ppoFormat, toCheckpoint } from "./checkpoint.js";
import { createNativeTrainer, withMemoryAdvice } from "./device.js";
import { debugNetworks, debugPlacement, debugUpdate, measuredIn, type PpoMetrics, ppoHealthChecks } from "./metrics.js";
import { type checkPpoOptions, type Settings, settingsFor } from "./options.js";
import { foldValueHeads, hasValueHeads, trainedSpec, withFreshHead } from "./value-heads.js";

export class Ppo implements Algorithm<PpoMetrics>, Agent {
  steps = 0;
  updates = 0;
  readonly totalSteps: number | null;
  readonly stepsPerUpdate: number;
  readonly healthChecks: HealthCheck<PpoMetrics>[];
  readonly settings: Settings;
  readonly codec: Codec;
  readonly choice: DeviceChoice;
  readonly threads: number;
  readonly scaling: ActionScaling | undefined;
  readonly policy: NativePolicy;
  /** The addon steps a built-in environment itself, and a collector steps a user's. */
  readonly #env: BuiltinId | Collector;
  readonly #builtinVectorization: Vectorization | null;
  readonly #spec: ModelSpec;
  /** As the networks see it. A checkpoint may have learned from a box what its environment now calls a grid. */
  readonly #observationSpace: Space;
  readonly #native: NativeTrainer;
  /** An environment may draw from the policy during a rollout, and those draws belong to the update. */
  #drawsBeforeUpdate: number | undefined;

  /** The weights are zero until `initialize`, or until `restore` or `adopt` of the state that is `stored`. */
  constructor(options: ReturnType<typeof checkPpoOptions>, stored?: PpoState) {
    const { env, given, placement } = options;
    let { settings } = options;
    this.threads = placement.threads;
    this.#builtinVectorization = typeof env === "string" ? builtinVectorization(placement) : null;
    let collector: Collector | undefined;
    let placed: [ModelSpec, DeviceChoice, NativeTrainer] | undefined;
    const place = (spaces: Spaces) => {
      if (placed) return placed;
      const codec = new Codec(spaces);
      if (stored) requireSameSpaces(codec, stored, "env", "the checkpoint");
      settings = settingsFor(stored ? (stored.model.grids ?? []) : gridsOf(codec.observationSpace), given);
      if (stored) settings.conv = stored.settings.conv;
      const spec = stored?.model ?? modelSpec(codec, settings);
      if (settings.noiseCorrelation > 0 && spec.head.kind === "categorical")
        throw refuse("noiseCorrelation", "0, since the actions are not continuous", settings.noiseCorrelation);
      placed = [spec, ...createNativeTrainer(spec, env, settings, placement)];
      return placed;
    };
    try {
      this.#env = typeof env === "string" ? env : new Collector(env, { ...settings, ...placement }, place);
      collector = this.#collector;
      const codec = collector?.codec ?? new Codec(builtinSpaces[env as BuiltinId]);
      this.codec = codec;
      [this.#spec, this.choice, this.#native] = place(codec);
      const seesEveryGrid = gridsOf(codec.observationSpace).length === (this.#spec.grids?.length ?? 0);
      this.#observationSpace = (stored && !seesEveryGrid ? stored : codec).observationSpace;
      this.settings = settings;
      this.totalSteps = settings.totalSteps;
      this.stepsPerUpdate = settings.numEnvs * settings.rolloutSteps;
      this.scaling = ActionScaling.of(codec.actionSpace, settings);
      this.policy = new NativePolicy({ codec, spec: this.#spec, scaling: this.scaling }, settings.seed);
      this.policy.follow(this.#weights);
      this.healthChecks = ppoHealthChecks(this.#spec.head, this.scaling);
      debugPlacement(codec, this.choice, this.threads);
      debugVectorization(this.vectorization);
    } catch (error) {
      placed?.[2].dispose();
      collector?.close().catch(() => {}); // the first error is the one worth reporting
      throw withMemoryAdvice(error, ["numEnvs", "rolloutSteps", "hidden"], settings);
    }
  }

  async step(context: StepContext): Promise<StepResult<PpoMetrics>> {
    const { settings } = this;
    const [native, collector] = [this.#native, this.#collector];
    await collector?.chooseVectorization(this, context.signal);
    throwIfAborted(context.signal);
    const timer = new PhaseTimer("learning");

    // 1. Read the schedules.
    const progress = settings.totalSteps === null ? 0 : this.steps / settings.totalSteps;
    const learningRate = valueAt(settings.learningRate, progress);
    const clipRange = valueAt(settings.clipRange, progress);
    const entropyCoef = valueAt(settings.entropyCoef, progress);
    native.rollBack(); // undoes whatever an aborted or failed update left behind
    native.begin(this.updates, learningRate, clipRange, entropyCoef);

    let rollout: Rollout | undefined;
    let report: UpdateReport;
    const draws = this.policy.draws;
    this.#drawsBeforeUpdate = draws;
    try {
      // 2. Collect a rollout of a user's environments.
      if (collector) {
        timer.enter("environment");
        rollout = await collector.collect(settings.rolloutSteps, this, context);
        const { rewards, terminated, truncated, skipped, lastObservations, lastStarts } = rollout;
        native.store(rewards, terminated, truncated, skipped, lastObservations, lastStarts);
        timer.reassign("policy", rollout.actingMs);
        timer.enter("learning");
      }

      // 3. Update the weights. This one call (native/rl/ppo.cpp) plays a built-in environment's rollout, estimates the
      // advantages, and takes an Adam step on the clipped loss for each minibatch of each epoch.
      report = await awaitTask(native.learn(), context.signal);
      if (!collector && report.simulationSeconds !== undefined)
        timer.reassign("rollout", 1000 * report.simulationSeconds);
    } catch (error) {
      this.policy.draws = draws;
      throw withMemoryAdvice(error, ["hidden", "minibatchSize", "numEnvs", "rolloutSteps"], settings);
    } finally {
      this.#drawsBeforeUpdate = undefined;
    }

    // 4. Commit. Until here, the policy, evaluations and checkpoints have all seen the update before.
    native.commit();
    if (this.updates === 0) this.#silenceConstantInputs();
    if (rollout) collector?.commit(rollout);
    this.policy.follow(this.#weights);
    this.steps += this.stepsPerUpdate;
    this.updates += 1;

    // 5. Report.
    const { seconds, timing } = timer.stop();
    const metrics = {
      steps: this.steps,
      updates: this.updates,
      stepsPerSecond: this.stepsPerUpdate / seconds,
      ...measuredIn(report, this.scaling),
      learningRate,
      clipRange,
      entropyCoef,
      info: rollout?.info ?? {},
      timing,
    };
    debugUpdate(metrics);
    return { metrics };
  }

  /** The addon keeps each step's observations, actions, log probabilities and values for the update. */
  act(envs: VectorEnv, actions: Float32Array, step: number): void {
    this.#native.act(step, envs.observations, envs.masks, actions, envs.starts);
  }

  storeFinals(envs: VectorEnv, step: number): void {
    this.#native.storeFinals(step, envs.truncated, envs.finalObservations);
  }

  forgetEpisodes(): void {
    this.#native.forgetEpisodes();
  }

  copyModel(): NativeModel {
    return createModel(this.#spec, this.#weights(), this.threads);
  }

  prepare({ targetSteps, warn }: PrepareContext): void {
    const { totalSteps, learningRate } = this.settings;
    const endsAtZero = typeof learningRate === "object" && learningRate.to === 0;
    const lastStart = targetSteps - this.stepsPerUpdate;
    if (endsAtZero && lastStart >= Math.max(this.steps, totalSteps ?? 0)) {
      warn(
        `The learning rate's schedule ends at 0, so nothing is learned after totalSteps (${totalSteps}). Raise totalSteps, in the overrides of load if need be`,
      );
    }
  }

  evaluate(options: object, signal: AbortSignal): Promise<Evaluation> {
    return evaluatePolicy(this, this.#env, { ...options, signal });
  }

  snapshot(): Snapshot {
    return { format: ppoFormat, checkpoint: toCheckpoint(this.state()), exactResume: this.#collector?.canSave ?? true };
  }

  /** Frees the native memory at once; the promise is for the environments' closing. */
  async dispose(): Promise<void> {
    this.#native.dispose();
    this.policy.dispose();
    await this.#collector?.close();
  }

  get config(): Record<string, unknown> {
    return { trainer: "ppo", env: this.#builtinId, device: this.choice.device, ...structuredClone(this.settings) };
  }

  get spec(): ModelSpec {
    return this.#spec;
  }

  get vectorization(): Vectorization | null {
    return typeof this.#env === "string" ? this.#builtinVectorization : this.#env.vectorization;
  }

  get #builtinId(): BuiltinId | null {
    return typeof this.#env === "string" ? this.#env : null;
  }

  get #collector(): Collector | undefined {
    return typeof this.#env === "string" ? undefined : this.#env;
  }

  readonly #weights = (): Weights => ({
    parameters: hasValueHeads(this.settings)
      ? foldValueHeads(this.#spec, (name) => this.#native.read(name))
      : (this.#native.read("parameters") as Float32Array),
    moments: this.#spec.normalizer ? (this.#native.read("moments.observations") as Float64Array) : undefined,
    ranges: this.#spec.ranges ? (this.#native.read("ranges.observations") as Float32Array) : undefined,
  });

  initialize(): void {
    this.#native.initialize(0);
    if (this.settings.initialLogStd !== null) this.resetDeviations();
    debugNetworks(this.#spec, `orthogonal from seed ${this.settings.seed}`, this.#weights);
  }

  /** Gives continuous actions the deviation that `initialLogStd` asks for, which is in the environment's units. */
  resetDeviations(): void {
    const { initialLogStd } = this.settings;
    const { head } = this.#spec;
    if (head.kind === "categorical") return;
    this.#editParameters(head.logStd, (data) => {
      for (const action of data.keys()) {
        const logScale = Math.log(this.scaling?.scales[action] ?? 1);
        data[action] = (initialLogStd ?? logScale) - logScale;
      }
    });
  }

  /**
   * An input that has never varied counts as 0, so its weights stay random. When it does vary, as a level's number
   * will, it is many deviations out, and through those weights it would wreck all that has been learned.
   */
  #silenceConstantInputs(): void {
    const { normalizer, grids, shared = [], actor, critic } = trainedSpec(this.#spec, this.settings);
    if (normalizer?.kind !== "unitFree") return;
    const features = featureCount(this.#spec);
    const variances = this.#native.read("moments.observations").subarray(1 + features);
    // With no weight left at all, ReLUs would never wake.
    if (!variances.includes(0) || !(grids || variances.some(Boolean))) return;
    // In each network, the features are the last inputs of the first layer that takes no grid.
    for (const own of [actor, critic]) {
      const { weight, inputs } = [...shared, ...own][grids ? 1 : 0] as DenseLayer | RecurrentLayer;
      this.#editParameters(weight, (data) => {
        for (let first = inputs - features; first < data.length; first += inputs)
          for (let index = 0; index < features; index++) if (variances[index] === 0) data[first + index] = 0;
      });
    }
  }

  #editParameters(name: string, edit: (values: StateArray) => void): void {
    const parameters = this.#native.read("parameters");
    const tensors = namedTensors(trainedSpec(this.#spec, this.settings), parameters);
    edit(tensors.get(name)?.data as StateArray);
    this.#native.write("parameters", parameters);
  }

  state(): PpoState {
    return {
      env: this.#builtinId,
      observationSpace: this.#observationSpace,
      actionSpace: this.codec.actionSpace,
      settings: this.settings,
      model: this.#spec,
      steps: this.steps,
      updates: this.updates,
      policyDraws: this.#drawsBeforeUpdate ?? this.policy.draws,
      arrays: new Map(this.#native.stateNames().map((name) => [name, this.#native.read(name)])),
      host: this.#collector?.state,
    };
  }

  /** Returns whether the episodes that were under way go on. */
  restore(state: PpoState): boolean {
    const collector = this.#collector;
    const sameEnvs =
      state.env === this.#builtinId &&
      state.settings.numEnvs === this.settings.numEnvs &&
      state.host?.resets.length === collector?.state.resets.length;
    this.#takeArrays(state, (name) => sameEnvs || !name.startsWith("env."));
    if (state.host) collector?.restore(state.host, sameEnvs);
    this.steps = state.steps;
    this.updates = state.updates;
    this.policy.draws = state.policyDraws;
    debugNetworks(this.#spec, `restored at step ${state.steps}`, this.#weights);
    const hasEpisodes = !collector || (collector.canSave && collector.state.saved !== undefined);
    return state.updates === 0 || (sameEnvs && hasEpisodes);
  }

  /** Takes the networks and the normalisers, and leaves all else at its start. */
  adopt(state: PpoState): void {
    this.#takeArrays(state, (name) => !/^(env|adam)\./.test(name));
    if (this.#collector) this.#collector.state.masked = state.host?.masked;
    debugNetworks(this.#spec, `taken from step ${state.steps} of another run`, this.#weights);
  }

  #takeArrays({ settings: stored, arrays }: PpoState, isWanted: (name: string) => boolean): void {
    const otherRewards = stored.normalizeRewards !== this.settings.normalizeRewards;
    const otherHead = hasValueHeads(stored) !== hasValueHeads(this.settings);
    const startsAfresh: Record<string, boolean> = {
      "moments.returns": otherRewards,
      reward_centering: otherRewards,
      "env.noise": stored.noiseCorrelation === 0,
    };
    for (const name of this.#native.stateNames()) {
      if (startsAfresh[name] || !isWanted(name)) continue;
      const values = arrays.get(name) as StateArray;
      const resized = otherHead && perParameter.has(name);
      this.#native.write(name, resized ? withFreshHead(this.#spec, values, hasValueHeads(stored)) : values);
    }
    if (hasValueHeads(stored) && this.settings.normalizeRewards === false)
      this.#native.write(
        "parameters",
        foldValueHeads(this.#spec, (name) => arrays.get(name) as StateArray),
      );
  }
}
