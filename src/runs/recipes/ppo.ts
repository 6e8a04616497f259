// The recipe of `whorl train` and of a "ppo" job.

import { basename } from "node:path";
import { readPpoState } from "../../algorithms/ppo/checkpoint.js";
import { fixedSettings, placementChecks } from "../../algorithms/ppo/options.js";
import { startingOptions } from "../../algorithms/ppo/presets.js";
import { PpoTrainer } from "../../algorithms/ppo/trainer.js";
import { limits } from "../../core/addon/limits.js";
import { integer, isObject, withDefault } from "../../core/checks.js";
import { wholeOptions } from "../../core/dotted-names.js";
import { WhorlError } from "../../core/errors.js";
import { openSource } from "../../envs/open.js";
import type { Evaluation } from "../../training/events.js";
import { runName, sourceOf } from "../folder.js";
import { type Options, type PpoRequest, type RecipeContext, type Training, trainAndEvaluate } from "../recipe.js";
import { anotherRun } from "../resume.js";
import type { Recipe } from "../run.js";

export const checkEvalEpisodes = withDefault(100, integer(1, limits.evaluationEpisodes));

/** What `from` takes from its file, whatever a preset or a module says. */
const learned = [...fixedSettings, "initialLogStd"];

const shortestRollout = 16;

/** A preset's rollout, or an earlier run's, suits its own total. It is shortened if it would carry this run well past its own. */
function fittedRollout({ totalSteps, numEnvs, rolloutSteps }: Options): Options {
  const [total, width, length] = [Number(totalSteps), Number(numEnvs), Number(rolloutSteps)];
  const updates = Math.ceil(total / (width * length));
  const fitted = Math.ceil(total / (width * updates));
  return updates * width * length > 1.05 * total && fitted >= shortestRollout ? { rolloutSteps: fitted } : {};
}

async function openTrainer({ env: source, from, options }: PpoRequest, context: RecipeContext) {
  const { checkpoint, isEdited, editedOptions } = context;
  const { env, options: exported, params } = await openSource(source, wholeOptions(options).env);
  const starting: Options = startingOptions(source, env, exported);
  // A module that spreads a preset has its `env` among them.
  const { env: _, ...edited } = editedOptions?.((exported ?? {}) as Options) ?? {};
  const over = (base: object) => {
    const { env: _, evalEpisodes: __, ...asked } = wholeOptions(options, base);
    return asked;
  };

  if (checkpoint !== undefined) {
    const state = await readPpoState(checkpoint);
    if (state.env !== (typeof env === "string" ? env : null)) {
      const message = `${checkpoint} was trained on ${state.env ?? "another environment"}, and not on ${source}. To start a new run from its weights, use --from`;
      throw new WhorlError("INVALID_ARGUMENT", message);
    }
    // A checkpoint has the settings, and does not say where they ran.
    const placement = Object.fromEntries(Object.entries(starting).filter(([name]) => name in placementChecks));
    const asked = { ...placement, ...edited, ...over({ ...state.settings, ...edited }) };
    return { params, trainer: await PpoTrainer.resume(checkpoint, { env, overrides: asked }, isEdited) };
  }
  const inherited = from === undefined ? undefined : (await readPpoState(from)).settings;
  const own = Object.fromEntries(Object.entries(starting).filter(([name]) => !inherited || !learned.includes(name)));
  // Of a cell, this alone is not learned.
  const sequenceLength = isObject(starting.recurrent) ? starting.recurrent.sequenceLength : undefined;
  if (inherited?.recurrent && sequenceLength !== undefined) own.recurrent = { ...inherited.recurrent, sequenceLength };
  const asked = over({ ...inherited, ...own });
  const isRolloutSet = "rolloutSteps" in { ...(exported as object), ...asked };
  const all = { ...own, ...asked, ...(!isRolloutSet && fittedRollout({ ...inherited, ...own, ...asked })), env };
  return { params, trainer: from === undefined ? new PpoTrainer(all) : await PpoTrainer.from(from, all) };
}

export async function openPpo(request: PpoRequest, context: RecipeContext) {
  const episodes = checkEvalEpisodes(request.options?.evalEpisodes, "evalEpisodes");
  const { trainer, params } = await openTrainer(request, context);
  return {
    trainer,
    params,
    placement: trainer,
    episodes: Math.min(20, episodes),
    run: (session) => trainAndEvaluate(trainer, session, () => trainer.evaluate({ episodes, signal: session.signal })),
    [Symbol.asyncDispose]: () => trainer[Symbol.asyncDispose](),
  } satisfies Training<Evaluation>;
}

const freshStart = ", or start a new run from its weights with --from";

export const ppoRecipe: Recipe<PpoRequest, Awaited<ReturnType<typeof openPpo>>> = {
  open: openPpo,
  freshStart,
  checkResume({ env, from }, stored, folder) {
    // A folder without a record still names its module.
    const [madeFor, source] = [stored.inputs ? undefined : sourceOf(folder.local), runName(env)];
    if (madeFor && basename(madeFor) !== basename(source)) throw anotherRun(folder.place, madeFor, source, freshStart);
    if (from === undefined || from === stored.flags.from) return;
    const message = "--from starts a new run, and --resume goes on with one. Leave one of them out";
    throw new WhorlError("INVALID_ARGUMENT", message);
  },
};
