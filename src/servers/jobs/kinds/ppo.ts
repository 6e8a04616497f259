import { type Settings, settingChecks } from "../../../algorithms/ppo/options.js";
import { presets } from "../../../algorithms/ppo/presets.js";
import { checkOptions, integer, isObject, refuseUnknown } from "../../../core/checks.js";
import { refuse } from "../../../core/errors.js";
import { sum } from "../../../core/statistics.js";
import { type BuiltinId, builtinIds } from "../../../envs/builtin.js";
import { isGym } from "../../../envs/open.js";
import { checkParams, refuseParams } from "../../../envs/params.js";
import { builtinVectorization, vectorizeChecks } from "../../../envs/vector/vectorizer.js";
import { type NetworkOptions, networkSettings } from "../../../policies/networks.js";
import {
  anySchedules,
  checkJobOptions,
  commonParameters,
  type JobKind,
  type JobOptions,
  jobLimits,
  resultOf,
} from "./kind.js";

/** PPO on an environment. */
export interface PpoJobSpec {
  /** Tells it from the other specs. */
  readonly kind: "ppo";
  /** A built-in id, or a name that the operator registered. */
  readonly env: string;
  /** `PpoTrainer`'s, over the preset's or the module's. Default: none. */
  readonly options?: JobOptions;
}

export const ppo: JobKind<PpoJobSpec> = {
  fields: { env: { type: "env" } },
  parameters: {
    ...commonParameters,
    gamma: "double",
    clipRange: "double",
    valueCoef: "double",
    entropyCoef: "double",
    gaeLambda: "double",
    rolloutSteps: "int32",
    minibatchSize: "int32",
    epochs: "int32",
    numEnvs: "int32",
  },
  metric: "eval/meanReturn",
  command: { name: "train", argument: "env" },
  source: ({ env }) => env,
  describe: ({ env }) => `PPO on ${env}`,
  checkOptions: checkPpoJob,
  async train(spec, { threads, opening, run }) {
    const { openPpo } = await import("../../../runs/recipes/ppo.js");
    const options = { ...spec.options, threads, workers: threads };
    return resultOf(await run(await openPpo({ ...spec, options }, opening)));
  },
};

export function checkPpoSize(settings: Pick<Settings, "numEnvs" | "rolloutSteps"> & NetworkOptions): void {
  const { numEnvs, rolloutSteps } = settings;
  integer(1, jobLimits.numEnvs)(numEnvs, "numEnvs");
  integer(1, jobLimits.rolloutSteps)(rolloutSteps, "rolloutSteps");
  integer(1, jobLimits.rolloutSamples)(numEnvs * rolloutSteps, "numEnvs x rolloutSteps");
  const { hidden, criticHidden, conv, recurrent } = networkSettings([], settings);
  const between = (widths: readonly number[]) => sum(widths.map((width, layer) => width * (widths[layer - 1] ?? 0)));
  const filters = conv?.map(({ channels, kernel, residual }, layer) => {
    return kernel ** 2 * channels * ((conv[layer - 1]?.channels ?? 1) + (residual ? 2 * channels : 0));
  });
  const checkWeights = integer(0, jobLimits.hiddenWeights);
  checkWeights(between(hidden), "hidden's weights between layers");
  checkWeights(between(criticHidden ?? []), "criticHidden's weights between layers");
  checkWeights(sum(filters ?? []), "conv's weights");
  integer(1, jobLimits.cellSize)(recurrent?.size ?? 1, "recurrent.size");
}

const holdsPath = (value: unknown): boolean =>
  typeof value === "string" ? /[./\\:]/.test(value) : Object.values(value ?? {}).some(holdsPath);

/** A module's own options are unknown here, so the trainer's defaults stand in for them. */
async function checkPpoJob({ env, options }: PpoJobSpec): Promise<void> {
  const { checkEvalEpisodes } = await import("../../../runs/recipes/ppo.js");
  const isBuiltin = builtinIds.includes(env as BuiltinId);
  const { env: _, ...preset } = isBuiltin ? presets[env as BuiltinId] : { env };
  checkJobOptions(options, isBuiltin ? preset : { ...anySchedules, recurrent: "gru" }, (all) => {
    // As an option, `env` holds parameters, and never names an environment.
    const others = [
      ...(isObject(all.env) ? ["env"] : []),
      "evalEpisodes",
      "device",
      "vectorize",
      "workerTimeoutSeconds",
    ];
    refuseUnknown(all, [...Object.keys(settingChecks), ...others]);
    const { env: params = {}, evalEpisodes, ...given } = all;
    checkEvalEpisodes(evalEpisodes, "evalEpisodes");
    const checked = checkParams(params, "env");
    if (isBuiltin) refuseParams(checked, `${env} has no parameters`);
    for (const [name, value] of isGym(env) ? Object.entries(checked) : []) {
      // The operator has not declared these, and one such as xml_file would let a request name any file.
      if (holdsPath(value)) throw refuse(`env.${name}`, "free of dots, slashes and colons, in a job", value);
    }
    const settings = checkOptions({ ...preset, ...given }, { ...settingChecks, ...vectorizeChecks });
    checkPpoSize(settings);
    if (isBuiltin) builtinVectorization(settings);
  });
}
