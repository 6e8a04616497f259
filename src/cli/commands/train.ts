import { defaultSteps } from "../../algorithms/ppo/presets.js";
import { countOf, formatEvaluation } from "../../core/format.js";
import { askedForThread, type VectorizeOptions } from "../../envs/vector/vectorizer.js";
import { WhorlCommand } from "../flags/common.js";
import { vectorizeFlag, workersFlag } from "../flags/env.js";
import { evalEpisodesFlag, type RunFlags, requestedOptions, withRunFlags } from "../flags/run.js";

interface TrainFlags extends RunFlags, Pick<VectorizeOptions, "vectorize" | "workers"> {
  from?: string;
  evalEpisodes?: number;
}

export function trainCommand(): WhorlCommand {
  return withRunFlags(new WhorlCommand("train"), `the preset's, or ${defaultSteps}`)
    .description("Train a policy with PPO, save it and evaluate it")
    .argument(
      "<env>",
      "a built-in id, a module that exports `env` and perhaps `options`, gym:<id>, or OpenEnv URLs with commas between",
    )
    .option("--from <checkpoint>", "start a new run from the networks of this checkpoint, or of this run's folder")
    .addOption(evalEpisodesFlag())
    .addOption(vectorizeFlag())
    .addOption(workersFlag())
    .examples(
      "whorl train Pendulum-v1 --seed 1 --set 'hidden=[32,32]' --out runs/swing",
      "whorl train my-env.ts --steps 500000 --vectorize auto --set numEnvs=8",
      'whorl train maze.ts --set recurrent=gru --set \'conv=[{"channels":16,"kernel":3}]\'',
      "whorl train maze.ts --set env.size=9 --from runs/maze-1",
    )
    .action(train);
}

async function train(env: string, flags: TrainFlags): Promise<void> {
  const { checkpointAt, runFiles } = await import("../../runs/folder.js");
  const { ppoRecipe } = await import("../../runs/recipes/ppo.js");
  const { completeRun, describeDevice, openCommandRun, say } = await import("../run.js");
  const { vectorize, workers, evalEpisodes } = flags;
  const options = await requestedOptions(flags, { vectorize, workers, evalEpisodes });
  const from = flags.from === undefined ? undefined : await checkpointAt(flags.from, "--from");
  const run = await openCommandRun("whorl train", ppoRecipe, { kind: "ppo", env, from, options }, flags);
  const { trainer, params } = run.training;
  say(run, `Training ${describeDevice(run.training)}`);

  // Says where the environments run, if that was left open or is not the usual place.
  let isDue = trainer.vectorization?.reason !== askedForThread;
  const onUpdate = () => {
    if (!isDue || !trainer.vectorization) return;
    const { workers, reason } = trainer.vectorization;
    say(
      run,
      `Stepping the environments in ${workers > 0 ? countOf(workers, "worker") : "this thread"}, since ${reason}`,
    );
    isDue = false;
  };
  await completeRun(run, flags.json, async (signal) => {
    const { evaluation, ...summary } = await run.train(signal, { listeners: [{ onUpdate }] });
    return {
      summary,
      fields: { env, params, vectorization: trainer.vectorization, evaluation },
      lines: [`Evaluation: ${formatEvaluation(evaluation)}`, `Checkpoint: ${run.folder.at(runFiles.checkpoint)}`],
    };
  });
}
