import { Command } from "commander";
import { wholeOptions } from "../dotted-names.js";
import { askedForThread, type VectorizeOptions } from "../envs/vectorize.js";
import { refuse } from "../errors.js";
import { countOf, formatCount, formatEvaluation } from "../format.js";
import { readPpoState } from "../ppo/checkpoint.js";
import { defaultSteps, startingOptions } from "../ppo/starting-options.js";
import { PpoTrainer } from "../ppo/trainer.js";
import { openSource } from "../problems/open-env.js";
import { joinPlace } from "../storage/place-names.js";
import type { Listener } from "../tracking/events.js";
import { vectorizeFlag, workersFlag } from "./env-flags.js";
import { examples } from "./flags.js";
import { runThenClose } from "./lifetime.js";
import { printResult, tell } from "./output.js";
import {
  checkLogNames,
  describeTraining,
  type RunFlags,
  requestedOptions,
  resumable,
  runListeners,
  trainAndEvaluate,
  whereSaved,
  withRunFlags,
} from "./run.js";
import { findRunFolder, runFiles, runName, startRunFolder } from "./run-folder.js";

type Flags = RunFlags & Pick<VectorizeOptions, "vectorize" | "workers">;

export function trainCommand(): Command {
  return withRunFlags(new Command("train"), `the preset's, or ${defaultSteps}`)
    .description("Train a policy with PPO, save it and evaluate it")
    .argument(
      "<env>",
      "a built-in id, a module that exports `env` and perhaps `options`, gym:<id>, or OpenEnv URLs with commas between",
    )
    .addOption(vectorizeFlag())
    .addOption(workersFlag())
    .addHelpText(
      "after",
      examples(
        "whorl train Pendulum-v1 --seed 1 --set 'hidden=[32,32]' --out runs/swing",
        "whorl train my-env.ts --steps 500000 --vectorize auto --set numEnvs=8",
      ),
    )
    .action(train);
}

async function prepare(source: string, flags: Flags) {
  const { vectorize, workers } = flags;
  const requested = {
    ...(await requestedOptions(flags)),
    ...(vectorize && { vectorize }),
    ...(workers && { workers }),
  };
  const { env: stray } = wholeOptions(requested);
  if (stray !== undefined) throw refuse("env", "the command's argument, and not an option", stray);
  const { env, options: exported } = await openSource(source);
  if (flags.resume) {
    const folder = await findRunFolder(runName(source), flags.out);
    tell(`Resuming ${folder}`);
    const checkpoint = joinPlace(folder, runFiles.checkpoint);
    const setsFields = Object.keys(requested).some((name) => name.includes("."));
    const overrides = setsFields ? wholeOptions(requested, (await readPpoState(checkpoint)).settings) : requested;
    return { folder, trainer: await PpoTrainer.load(checkpoint, { env, overrides }) };
  }
  const starting = startingOptions(source, env, exported);
  const trainer = new PpoTrainer({ ...starting, ...wholeOptions(requested, starting), env });
  try {
    return { folder: await startRunFolder(runName(source), flags.out), trainer };
  } catch (error) {
    trainer.dispose();
    throw error;
  }
}

/** Says where the environments run, if that was left open or is not the usual place. */
function announceVectorization(trainer: PpoTrainer): Listener {
  let isDue = trainer.vectorization?.reason !== askedForThread;
  return {
    onUpdate() {
      if (!isDue || !trainer.vectorization) return;
      const { workers, reason } = trainer.vectorization;
      tell(`Stepping the environments in ${workers > 0 ? countOf(workers, "worker") : "this thread"}, since ${reason}`);
      isDue = false;
    },
  };
}

async function train(source: string, flags: Flags): Promise<void> {
  const logNames = checkLogNames(flags.log);
  const { folder, trainer } = await prepare(source, flags);
  const checkpoint = joinPlace(folder, runFiles.checkpoint);
  const { device, deviceReason } = trainer;
  if (logNames.includes("console")) tell(`Training on the ${device === "cuda" ? "GPU" : "CPU"}, since ${deviceReason}`);

  const listeners = runListeners(folder, logNames, flags);
  let savedSteps: number | undefined;
  listeners.push({
    onSave({ path, steps }) {
      if (path === checkpoint) savedSteps = steps;
    },
  });
  const { onUpdate } = logNames.includes("console") ? announceVectorization(trainer) : {};

  const trainAndReport = async (signal: AbortSignal) => {
    const { steps, updates, seconds, stepsPerSecond, evaluation } = await trainAndEvaluate(
      { train: (options) => trainer.train({ ...options, onUpdate }) },
      { signal, listeners },
      () => trainer.evaluate({ episodes: 100, signal }),
    );
    const { RunProducts } = await import("./run-products.js");
    const ending = await new RunProducts(folder).finish();
    printResult(
      flags.json,
      {
        env: source,
        device,
        deviceReason,
        vectorization: trainer.vectorization,
        steps,
        updates,
        seconds,
        stepsPerSecond,
        evaluation,
        out: folder,
        checkpoint,
        ...ending.fields,
      },
      [
        describeTraining({ steps, seconds, stepsPerSecond }),
        `Evaluation: ${formatEvaluation(evaluation)}`,
        `Checkpoint: ${checkpoint}`,
        ...ending.lines,
      ],
    );
  };
  await runThenClose(trainer, trainAndReport).catch(async (error) => {
    if (savedSteps !== undefined && error?.code !== "ABORTED")
      tell(
        `The run is saved at ${formatCount(savedSteps)} steps in ${await whereSaved(checkpoint)}. Add --resume to continue`,
      );
    throw await resumable(error, trainer.steps, checkpoint);
  });
}
