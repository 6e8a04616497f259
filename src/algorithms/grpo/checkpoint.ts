// What a GRPO checkpoint holds. docs/reference/formats.md describes it for other readers.
import { precisions, quantizations } from "../../core/addon/device.js";
import type { StateArray } from "../../core/addon/types.js";
import {
  type Check,
  type Checks,
  checkOptions,
  finite,
  integer,
  listOf,
  nullable,
  number,
  object,
  oneOf,
  satisfying,
  text,
  withDefault,
} from "../../core/checks.js";
import { blamingFile, type Checkpoint, readCheckpoint } from "../../io/checkpoint.js";
import type { Architecture, LinearId, LinearName } from "../../llm/architecture.js";
import type { MemoryBudget } from "../../llm/engine.js";
import { checkTemplateTime } from "../../llm/files/tokenizer.js";
import { type AdapterShape, parameterCount } from "../../llm/lora.js";
import type { Precision, Quantization } from "../../llm/precision.js";
import type { DatasetState } from "./datasets.js";
import { checkSettings, type GrpoSettings } from "./options.js";

export const grpoFormat = { name: "whorl-grpo", version: 4 };

/** Where a run stands between two steps. */
export interface Progress {
  steps: number;
  /** Drawn from the dataset or the environment so far. */
  prompts: number;
  tokens: number;
  /** Of each instance of the environment, as text. Null before they have played, or if they cannot be saved. */
  envStates: string[] | null;
  /** The lowest total that a rollout has earned in training. Null before any has. */
  lowestReward: number | null;
}

/** All that a trainer needs to go on, as of a completed step, beside its model, data and rewards. */
export interface GrpoState extends DatasetState {
  /** `source` is only for people, and is never opened. */
  model: { source: string; fingerprint: string };
  /** Null with an environment, and in version 1. */
  rewardWeights: Readonly<Record<string, number>> | null;
  /** Null in version 1. */
  budget: MemoryBudget | null;
  /** Null before version 3, when a CPU computed in float32. */
  precision: Precision | null;
  quantize: Quantization | null;
  /** What the chat template shows as now, if anything. */
  templateTime: string | null;
  adapter: AdapterShape;
  settings: GrpoSettings;
  progress: Progress;
  /** The native optimizer's state, by its names. */
  arrays: Map<string, StateArray>;
}

/** The file numbers an adapter's targets as `maps`: a layer's index times this list's length, plus a place in it. */
const storedLinears: LinearName[] = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"];

const mapOf = ({ layer, linear }: LinearId) => layer * storedLinears.length + storedLinears.indexOf(linear);

const targetOf = (map: number): LinearId => ({
  layer: Math.floor(map / storedLinears.length),
  linear: storedLinears[map % storedLinears.length] as LinearName,
});

export function toCheckpoint({ arrays, ...state }: GrpoState): Checkpoint {
  const { rank, alpha, targets } = state.adapter;
  const run = { ...state, adapter: { rank, alpha, maps: targets.map(mapOf) } };
  return { run, tensors: new Map([...arrays].map(([name, data]) => [name, { shape: [data.length], data }])) };
}

function fields<T>(checks: Checks<T>): Check<T> {
  return (value, name) => checkOptions(value, checks, name);
}

const bytes = number(0, 1e15);

const weightsByName: Check<Record<string, number>> = (value, name) =>
  Object.fromEntries(
    Object.entries(object(value, name)).map(([key, weight]) => [key, finite(weight, `${name}.${key}`)]),
  );

const rising: Check<number[]> = (value, name) => {
  const maps = listOf(integer(0), 2 ** 16)(value, name);
  return satisfying<number[]>("rising", () => maps.every((map, index) => map > (maps[index - 1] ?? -1)))(maps, name);
};

const storedAdapter: Check<AdapterShape> = (value, name) => {
  const { maps, ...lora } = fields({ rank: integer(1, 1024), alpha: number(-1e9, 1e9), maps: rising })(value, name);
  return { ...lora, targets: maps.map(targetOf) };
};

/** Refuses all that the addon would, while the model still has its own adapter. */
export function checkFit({ adapter, arrays }: GrpoState, architecture: Architecture): void {
  const lastMap = architecture.layers.length * storedLinears.length - 1;
  listOf(integer(0, lastMap), 2 ** 16)(adapter.targets.map(mapOf), "adapter.maps");
  const count = parameterCount(adapter, architecture);
  const expected = [
    ["parameters", Float32Array, count, -Infinity],
    ["adam.first", Float32Array, count, -Infinity],
    ["adam.second", Float32Array, count, 0],
    ["adam.steps", Float64Array, 1, 0],
  ] as const;
  for (const [name, Type, length, least] of expected) {
    const inRange = (value: number) => Number.isFinite(value) && value >= least;
    satisfying(
      `a ${Type.name} of ${length} finite numbers${least === 0 ? ", none negative" : ""}`,
      (values) => values instanceof Type && values.length === length && values.every(inRange),
    )(arrays.get(name), name);
  }
}

export async function readGrpoState(path: string): Promise<GrpoState> {
  const { run, tensors } = await readCheckpoint(path, grpoFormat);
  const stored = blamingFile(path, () =>
    checkOptions<Omit<GrpoState, "arrays">>(run, {
      model: fields({ source: text, fingerprint: text }),
      datasetDigest: nullable(text),
      demonstrationsDigest: withDefault(null, nullable(text)),
      checkedRows: withDefault(null, nullable(integer(1))),
      rewardWeights: withDefault(null, nullable(weightsByName)),
      budget: withDefault(null, nullable(fields({ usualBytes: bytes, mostBytes: bytes }))),
      precision: withDefault(null, nullable(oneOf(precisions))),
      quantize: withDefault(null, nullable(oneOf(quantizations))),
      templateTime: withDefault(null, nullable(checkTemplateTime)),
      adapter: storedAdapter,
      // Before version 4, no row gave the chat template tools.
      settings: (settings, name) => checkSettings({ toolsColumn: null, ...object(settings, name) }),
      progress: fields<Progress>({
        steps: integer(0),
        prompts: integer(0),
        tokens: integer(0),
        envStates: withDefault(null, nullable(listOf(text, 2 ** 20))),
        lowestReward: withDefault(null, nullable(finite)),
      }),
    }),
  );
  return { ...stored, arrays: new Map([...tensors].map(([name, { data }]) => [name, data as StateArray])) };
}
