import { join } from "node:path";
import { wholeOptions } from "../dotted-names.js";
import { refuse, WhorlError } from "../errors.js";
import { formatNumber, plainText } from "../format.js";
import { VllmGenerator } from "../generators/vllm.js";
import { readGrpoState } from "../grpo/checkpoint.js";
import { splitAdapter } from "../llm/adapter-layout.js";
import { writeAdapter } from "../llm/files/peft.js";
import { defaultModel, LanguageModel } from "../llm/model.js";
import { openProblem, type Report } from "../problems/problem.js";
import { finishWarmUp, partsOf, setUpGrpo } from "../problems/set-up.js";
import { isStored } from "../storage/files.js";
import { isOutage, joinPlace } from "../storage/places.js";
import { digestOf } from "./digest.js";
import { downloadBar } from "./download-bar.js";
import { flagOf } from "./flags.js";
import type { GrpoFlags } from "./grpo-command.js";
import { type RunRecord, readRecord, writeRecord } from "./grpo-record.js";
import { runThenClose } from "./lifetime.js";
import { printResult, tell, warn } from "./output.js";
import { checkLogNames, describeTraining, requestedOptions, resumable, runListeners, trainAndEvaluate } from "./run.js";
import { checkNewRunFolder, findRunFolder, localFolderOf, runFiles, runName, startRunFolder } from "./run-folder.js";
import { RunProducts } from "./run-products.js";

function connectServers({ vllm: urls, adapterDir, model = defaultModel }: GrpoFlags) {
  if (!urls && adapterDir !== undefined) throw refuse("--vllm", "given with --adapter-dir", urls);
  return (
    urls && VllmGenerator.connect({ urls, model, adapterDir, apiKey: process.env.WHORL_GENERATOR_API_KEY || undefined })
  );
}

async function prepare(flags: GrpoFlags) {
  const problem = await openProblem(flags, flagOf);
  const [source, description] = [runName(problem.source), runName(problem.description)];
  const requested = await requestedOptions(flags);
  const asked = partsOf(wholeOptions(requested));
  const earlier = flags.resume ? await findRunFolder(source, flags.out) : undefined;
  if (earlier === undefined) await checkNewRunFolder(flags.out);
  else await new RunProducts(earlier).fetch("run.json");
  const stored: RunRecord =
    earlier === undefined
      ? { problem: description, rewardWeights: {} }
      : readRecord(localFolderOf(earlier), description);
  const record = { ...stored, rewardWeights: { ...stored.rewardWeights, ...asked.weights } };
  if (earlier !== undefined)
    tell(`Resuming ${earlier}${asked.settings.lora === undefined ? "" : ", with its own adapter whatever lora says"}`);

  const { resources, trainer } = await setUpGrpo(problem, {
    requested: { ...requested, rewardWeights: record.rewardWeights },
    tree: flags.tree,
    checkpoint: earlier && joinPlace(earlier, runFiles.checkpoint),
    generator: await connectServers(flags),
    loadModel: (loading) =>
      LanguageModel.load(flags.model, { ...loading, adapter: flags.adapter, onProgress: downloadBar() }),
  });
  const folder = earlier ?? (await startRunFolder(source, flags.out));
  return { problem, resources, record, trainer, folder, products: new RunProducts(folder) };
}

type Run = Awaited<ReturnType<typeof prepare>>;

async function score(
  { problem, trainer, products }: Run,
  when: "before" | "after",
  signal: AbortSignal,
): Promise<Report> {
  const evaluate = () => trainer.evaluate({ episodes: problem.episodes, signal });
  if (!problem.examine) return evaluate();
  const report = await problem.examine(evaluate, when, products.local);
  await products.send(`reliability-${when}.svg`, `reliability-${when}.json`);
  return report;
}

/** A resumed run reports the score from before its first step, as long as that can be compared with its last. */
async function scoreBefore(run: Run, signal: AbortSignal): Promise<Report> {
  const { problem, resources, record, trainer, products } = run;
  const { seed, chat, systemPrompt, maxPromptLength, maxCompletionLength, maxReplyLength, stopStrings } =
    trainer.options;
  const beforeDigest = digestOf(
    resources.evalDataset ?? [problem.episodes, seed, maxReplyLength],
    Object.keys(resources.rewards ?? {}),
    resources.rewardWeights,
    [chat, systemPrompt, maxPromptLength, maxCompletionLength, stopStrings],
  );
  const stored = record.beforeDigest === beforeDigest ? record.before : undefined;
  if (record.before && !stored) warn("The evaluation has changed, so the score before is taken again, from here");
  const before = stored ?? (await score(run, "before", signal));
  await writeRecord(products.local, { ...record, beforeDigest, before });
  await products.send("run.json");
  return before;
}

async function saveBestAdapter({ resources, folder, products }: Run): Promise<void> {
  const path = joinPlace(folder, runFiles.best);
  if (!(await isStored(path))) return;
  const { architecture, source } = LanguageModel.engineOf(resources.model).facts;
  const { adapter, arrays } = await readGrpoState(path);
  await writeAdapter(
    join(products.local, "best-adapter"),
    splitAdapter(adapter, arrays.get("parameters") as Float32Array, architecture),
    architecture,
    source,
  );
  await products.send("best-adapter");
}

function describeScores({ meanReturn, rewards, info, calibration, episodes, steps }: Report): string {
  const figures = calibration
    ? {
        accuracy: calibration.accuracy,
        ECE: calibration.ece,
        Brier: calibration.brier,
        "best constant's Brier": calibration.constantBrier,
      }
    : { ...rewards, ...info };
  const parts = Object.entries(figures).map(
    ([name, mean]) => `${plainText(name)} ${mean === null ? "unscored" : formatNumber(mean)}`,
  );
  return `${formatNumber(meanReturn)} on ${episodes} held-out prompts at step ${steps} (${parts.join(", ")})`;
}

export async function grpo(flags: GrpoFlags): Promise<void> {
  const logNames = checkLogNames(flags.log);
  const run = await prepare(flags);
  const { trainer, folder, products } = run;
  const { model } = run.resources;
  const { device, deviceReason } = model;
  const [checkpoint, adapter] = [joinPlace(folder, runFiles.checkpoint), joinPlace(folder, "adapter")];
  const say = logNames.includes("console") ? tell : () => {};
  say(`Training ${run.record.problem} on the ${device === "cuda" ? "GPU" : "CPU"}, since ${deviceReason}`);
  const listeners = runListeners(folder, logNames, flags, run.problem.episodes);

  const trainAndReport = async (signal: AbortSignal) => {
    const firstStep = trainer.steps;
    const warmUpSeconds = await finishWarmUp(run.problem, trainer, { signal, listeners });
    const before = await scoreBefore(run, signal);
    say(`Before: ${describeScores(before)}`);
    const training = await trainAndEvaluate(trainer, { signal, listeners, before }, async () => {
      await model.saveAdapter(join(products.local, "adapter"));
      await products.send("adapter");
      await saveBestAdapter(run).catch((error) => {
        if (!isOutage(error)) throw error;
        if (flags.evalEvery) warn(`${error.message}. Add --resume later to make best-adapter`);
      });
      return score(run, "after", signal);
    });
    const { steps, updates, evaluation: after } = training;
    const seconds = warmUpSeconds + training.seconds;
    const pace = { steps, updates, seconds, stepsPerSecond: (steps - firstStep) / seconds };
    const scores = { before: before.meanReturn, after: after.meanReturn, evaluations: { before, after } };
    const ending = await products.finish();
    printResult(
      flags.json,
      { ...scores, device, deviceReason, ...pace, out: folder, checkpoint, adapter, ...ending.fields },
      [
        describeTraining(pace),
        `Before: ${describeScores(before)}`,
        `After: ${describeScores(after)}`,
        `Adapter: ${adapter}`,
        ...ending.lines,
      ],
    );
  };
  const close = () => trainer[Symbol.asyncDispose]().finally(() => run.resources.generator?.close());
  await runThenClose({ [Symbol.asyncDispose]: close }, trainAndReport).catch(async (error) => {
    const unsaved = error instanceof WhorlError && !(await isStored(checkpoint).catch(() => false));
    throw unsaved ? error : await resumable(error, trainer.steps, checkpoint);
  });
}
