import { checkOptions, integer, refuseUnknown } from "../../checks.js";
import { type BuiltinId, builtinIds } from "../../envs/builtin.js";
import { builtinVectorization, vectorizeChecks } from "../../envs/vectorize.js";
import { type Settings, settingChecks } from "../../ppo/options.js";
import { presets } from "../../ppo/presets.js";
import type { PpoJobSpec } from "../types.js";
import { anySchedules, checkJobOptions, jobLimits } from "./shared.js";

export function checkPpoSize({ numEnvs, rolloutSteps, hidden }: Pick<Settings, "numEnvs" | "rolloutSteps" | "hidden">) {
  integer(1, jobLimits.numEnvs)(numEnvs, "numEnvs");
  integer(1, jobLimits.rolloutSteps)(rolloutSteps, "rolloutSteps");
  integer(1, jobLimits.rolloutSamples)(numEnvs * rolloutSteps, "numEnvs x rolloutSteps");
  const weights = hidden.reduce((total, width, layer) => total + width * (hidden[layer - 1] ?? 0), 0);
  integer(0, jobLimits.hiddenWeights)(weights, "hidden's weights between layers");
}

/** A module's own options are unknown here, so the trainer's defaults stand in for them. */
export function checkPpoJob({ env, options }: PpoJobSpec): void {
  const isBuiltin = builtinIds.includes(env as BuiltinId);
  const { env: _, ...preset } = isBuiltin ? presets[env as BuiltinId] : { env };
  checkJobOptions(options, isBuiltin ? preset : anySchedules, (given) => {
    refuseUnknown(given, [...Object.keys(settingChecks), "device", "vectorize", "workerTimeoutSeconds"]);
    const settings = checkOptions({ ...preset, ...given }, { ...settingChecks, ...vectorizeChecks });
    checkPpoSize(settings);
    if (isBuiltin) builtinVectorization(settings);
  });
}
