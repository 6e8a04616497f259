// The addons' interface. native/bindings/ checks every argument again and documents each call.
import type { BackgroundTask } from "./background.js";
import type { NativeTransformer } from "./transformer-types.js";

export type HostArray = Float32Array | Int32Array | Uint8Array;

/** An array in the GPU's memory. */
export interface NativeArray {
  allocate(type: string, length: number): void;
  write(values: HostArray): void;
  read(target: HostArray): void;
  dispose(): void;
}

/** "on" is Stable-Baselines3's normalisation, and "unitFree" gives the same result at any scale and offset. */
export type Normalization = "off" | "on" | "unitFree";

/** Parameters without padding, the observation normaliser's count, means and variances, and the grids' ranges. */
export interface Weights {
  parameters: Float32Array;
  moments?: Float64Array | undefined;
  ranges?: Float32Array | undefined;
}

export interface Episodes {
  returns: Float64Array;
  lengths: Float64Array;
}

export interface NativeModel<Operand = HostArray> {
  initialize(seed: number, logStd: number): void;
  read(): Weights;
  write(parameters: Float32Array, moments: Float64Array | undefined, ranges?: Float32Array | undefined): void;
  /** `state` has a row for each observation, and is needed just when the model is recurrent. It is only read. */
  forward(
    observations: Operand,
    policy: Operand | undefined,
    values: Operand | undefined,
    state?: Operand | undefined,
  ): void;
  /** Advances `state` in place, the critic's part too. */
  act(
    observations: Operand,
    masks: Operand | undefined,
    seed: number,
    draw: number,
    deterministic: boolean,
    actions: Operand,
    state?: Operand | undefined,
  ): void;
  evaluate(
    env: string,
    episodes: number,
    maxEpisodeSteps: number,
    seed: number,
    deterministic: boolean,
  ): BackgroundTask<Episodes>;
  dispose(): void;
}

/** Zero switches off `maxGradNorm`, `valueClipRange` and `targetKl`. */
export interface TrainerConfig {
  builtin: string | undefined;
  seed: number;
  numEnvs: number;
  rolloutSteps: number;
  minibatchSize: number;
  /** The most steps that a gradient flows back through. Only a recurrent model needs it. */
  sequenceLength?: number | undefined;
  epochs: number;
  gamma: number;
  gaeLambda: number;
  valueCoef: number;
  maxGradNorm: number;
  valueClipRange: number;
  targetKl: number;
  noiseCorrelation: number;
  normalizeAdvantages: boolean;
  normalizeRewards: Normalization;
  adamBeta1: number;
  adamBeta2: number;
  adamEpsilon: number;
}

export interface UpdateReport {
  policyLoss: number;
  valueLoss: number;
  entropy: number;
  approxKl: number;
  clipFraction: number;
  gradientNorm: number;
  gradientSteps: number;
  episodes: number;
  episodeReturnSum: number;
  episodeLengthSum: number;
  rewardMean: number;
  rewardVariance: number;
  returnVariance: number;
  advantageVariance: number;
  /** Of a built-in environment's rollout. A GPU cannot time it apart from the update. */
  simulationSeconds?: number;
}

export type StateArray = Float32Array | Float64Array;

export interface NativeTrainer {
  initialize(logStd: number): void;
  begin(update: number, learningRate: number, clipRange: number, entropyCoef: number): void;
  /** `starts` flags the observations that begin an episode. Only a recurrent model needs it, and `lastStarts`. */
  act(
    step: number,
    observations: Float32Array,
    masks: Uint8Array | undefined,
    actions: Float32Array,
    starts?: Uint8Array | undefined,
  ): void;
  /** Follows a step that met a time limit. Both have an entry for each environment, and only flagged rows are read. */
  storeFinals(step: number, truncated: Uint8Array, finalObservations: Float32Array): void;
  store(
    rewards: Float32Array,
    terminated: Uint8Array,
    truncated: Uint8Array,
    skipped: Uint8Array | undefined,
    lastObservations: Float32Array,
    lastStarts?: Uint8Array | undefined,
  ): void;
  learn(): BackgroundTask<UpdateReport>;
  commit(): void;
  rollBack(): void;
  forgetEpisodes(): void;
  stateNames(): string[];
  read(name: string): StateArray;
  write(name: string, values: StateArray): void;
  /**
   * The epochs of an update on a rollout made elsewhere, which lies step after step. `states` has the recurrent state
   * before each sample, and is read where a sequence begins. The gradient is the last minibatch's, before clipping.
   */
  optimizeBatch(
    observations: Float32Array,
    actions: Float32Array,
    logProbs: Float32Array,
    values: Float32Array,
    advantages: Float32Array,
    returns: Float32Array,
    masks?: Uint8Array | undefined,
    starts?: Uint8Array | undefined,
    states?: Float32Array | undefined,
  ): UpdateReport & { gradient: Float32Array };
  dispose(): void;
}

/** native/rl/envs/market.h explains this and the other types of the market. */
export interface NativeMarket {
  open: Float64Array;
  close: Float64Array;
  fee: number;
  slippage: number;
}

export interface NativeFeatures {
  rows: Float32Array;
  width: number;
  window: number;
}

/** Chooses where each episode starts. */
interface EpisodeSampler {
  seed: number;
  /** Zero for episodes that are the whole market. */
  episodeSteps: number;
  /** How far it is through its sequence of episodes. Saved states have this key. */
  dealt: number;
}

interface MarketResults {
  observations: Float32Array;
  finalObservations: Float32Array;
  rewards: Float64Array;
  terminated: Uint8Array;
  truncated: Uint8Array;
}

interface MarketCalls {
  /** This and `stepMarket` return the new `dealt`. `accounts` holds three numbers for each copy. */
  startMarket(
    market: NativeMarket,
    features: NativeFeatures,
    sampler: EpisodeSampler,
    accounts: Float64Array,
    observations: Float32Array,
  ): number;
  stepMarket(
    market: NativeMarket,
    features: NativeFeatures,
    sampler: EpisodeSampler,
    accounts: Float64Array,
    actions: Int32Array,
    results: MarketResults,
  ): number;
  /** Returns the step that ruined the account, or -1. */
  replayMarket(market: NativeMarket, positions: Int32Array, rewards: Float64Array): number;
}

export interface CaseResult {
  error: number;
  passed: boolean;
  flops: number;
  bytes: number;
  oneThread: boolean;
  seconds?: number;
}

/** Of the addon's device, by all of the process. */
export interface HeldMemory {
  bytes: number;
  peakBytes: number;
}

/** What both addons export. An operand is an array in the memory of the addon's device. */
export interface SharedCalls<Operand> extends MarketCalls {
  configure(errorClass: unknown, isa: string, memoryLimit: number): void;
  computeGae(
    steps: number,
    envs: number,
    rewards: Operand,
    values: Operand,
    terminated: Operand,
    truncated: Operand | undefined,
    finalValues: Operand | undefined,
    lastValues: Operand,
    gamma: number,
    lambda: number,
    advantages: Operand,
    returns: Operand,
    threads: number,
  ): void;
  tokenEntropy(
    logits: Operand,
    vocab: number,
    tokenIds: Operand | undefined,
    temperature: number,
    entropy: Operand,
    logprob: Operand | undefined,
    threads: number,
  ): void;
  selectTop(scores: Operand, count: number, mask: Operand | undefined): Int32Array;
  selectDiverse(
    scores: Float32Array,
    count: number,
    mask: Uint8Array | undefined,
    positions: Int32Array | undefined,
    groups: Int32Array | undefined,
    upsampling: number,
  ): Int32Array;
  stepPhysics(
    env: string,
    physics: Float64Array,
    action: number,
  ): { observation: Float32Array; reward: number; terminated: boolean; timeLimit: number };
  /** Both take a `ModelSpec`. */
  Model: new (
    spec: object,
    threads: number,
  ) => NativeModel<Operand>;
  Trainer: new (spec: object, config: TrainerConfig, threads: number) => NativeTrainer;
  Transformer: new (architecture: object, threads: number) => NativeTransformer;
  heldMemory(): HeldMemory;
  listCases(): { name: string; benchmark: boolean }[];
  runCase(index: number, isa: string, threads: number, seconds: number): CaseResult;
}

export interface Addon extends SharedCalls<HostArray> {
  instructionSets(): { active: string; supported: string[] };
  measureCeiling(ceiling: "flops" | "readBytes" | "gaeBytes", threads: number, seconds: number, bytes: number): number;
}

export interface Gpu {
  name: string;
  computeCapability: string;
  /** The newest CUDA that the driver supports. */
  driverCuda: string;
  memoryBytes: number;
}

export interface CudaAddon extends SharedCalls<NativeArray> {
  Array: new () => NativeArray;
  findGpu(): Gpu;
  requireCublas(): void;
  measureCeiling(ceiling: "flops" | "copyBytes", seconds: number): number;
  stopWork(): void;
}
