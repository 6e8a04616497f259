import { existsSync } from "node:fs";
import { join } from "node:path";
import { refuse, WhorlError } from "../errors.js";
import { VllmGenerator } from "../generators/index.js";
import { readGrpoState } from "../grpo/checkpoint.js";
import { splitAdapter } from "../llm/adapter-layout.js";
import { writeAdapter } from "../llm/files/peft.js";
import { defaultModel, LanguageModel } from "../llm/model.js";
import { openProblem, type Report } from "../problems/problem.js";
import { finishWarmUp, partsOf, setUpGrpo } from "../problems/set-up.js";
import { formatCount, formatNumber, plainText } from "../tracking/format.js";
import { digestOf } from "./digest.js";
import { downloadBar } from "./download-bar.js";
import type { GrpoFlags } from "./grpo-command.js";
import { type RunRecord, readRecord, writeRecord } from "./grpo-record.js";
import { runThenClose } from "./lifetime.js";
import { printResult, reserveStandardOutput, tell } from "./output.js";
import { checkLogNames, requestedOptions, resumable, runListeners } from "./run.js";
import { createRunFolder, findRunFolder, runFiles, runName } from "./run-folder.js";

function connectServers({ vllm: urls, adapterFolder, model = defaultModel }: GrpoFlags) {
  if (!urls && adapterFolder !== undefined) throw refuse("--vllm", "given with --adapter-folder", urls);
  return (
    urls &&
    VllmGenerator.connect({ urls, model, adapterFolder, apiKey: process.env.WHORL_GENERATOR_API_KEY || undefined })
  );
}

const flagOf = (field: string) => `--${field.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`)}`;

async function prepare(flags: GrpoFlags) {
  const problem = await openProblem(flags, flagOf);
  const [source, description] = [runName(problem.source), runName(problem.description)];
  const requested = await requestedOptions(flags);
  const earlier = flags.resume ? findRunFolder(source, flags.out) : undefined;
  const stored: RunRecord =
    earlier === undefined ? { problem: description, rewardWeights: {} } : readRecord(earlier, description);
  const record = { ...stored, rewardWeights: { ...stored.rewardWeights, ...partsOf(requested).weights } };
  if (earlier !== undefined)
    tell(`Resuming ${earlier}${requested.lora === undefined ? "" : ", with its own adapter whatever lora says"}`);

  const { resources, trainer } = await setUpGrpo(problem, {
    requested: { ...requested, rewardWeights: record.rewardWeights },
    tree: flags.tree,
    checkpoint: earlier && join(earlier, runFiles.checkpoint),
    generator: await connectServers(flags),
    loadModel: (loading) =>
      LanguageModel.load(flags.model, { ...loading, adapter: flags.adapter, onProgress: downloadBar() }),
  });
  return { problem, resources, record, trainer, folder: earlier ?? createRunFolder(source, flags.out) };
}

type Run = Awaited<ReturnType<typeof prepare>>;

function score({ problem, trainer, folder }: Run, when: "before" | "after", signal: AbortSignal): Promise<Report> {
  const evaluate = () => trainer.evaluate({ episodes: problem.episodes, signal });
  return problem.examine ? problem.examine(evaluate, when, folder) : evaluate();
}

/** A resumed run reports the score from before its first step, as long as that can be compared with its last. */
async function scoreBefore(run: Run, signal: AbortSignal): Promise<Report> {
  const { problem, resources, record, trainer, folder } = run;
  const { seed, chat, systemPrompt, maxPromptLength, maxCompletionLength, maxReplyLength, stopStrings } =
    trainer.options;
  const beforeDigest = digestOf(
    resources.evalDataset ?? [problem.episodes, seed, maxReplyLength],
    Object.keys(resources.rewards ?? {}),
    resources.rewardWeights,
    [chat, systemPrompt, maxPromptLength, maxCompletionLength, stopStrings],
  );
  const stored = record.beforeDigest === beforeDigest ? record.before : undefined;
  if (record.before && !stored)
    tell("Warning: The evaluation has changed, so the score before is taken again, from here");
  const before = stored ?? (await score(run, "before", signal));
  await writeRecord(folder, { ...record, beforeDigest, before });
  return before;
}

async function saveBestAdapter({ resources, folder }: Run): Promise<void> {
  const path = join(folder, runFiles.best);
  if (!existsSync(path)) return;
  const { architecture, source } = LanguageModel.engineOf(resources.model).facts;
  const { adapter, arrays } = await readGrpoState(path);
  await writeAdapter(
    join(folder, "best-adapter"),
    splitAdapter(adapter, arrays.get("parameters") as Float32Array, architecture),
    architecture,
    source,
  );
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
  if (flags.json) reserveStandardOutput();
  const logNames = checkLogNames(flags.log);
  const run = await prepare(flags);
  const { trainer, folder } = run;
  const { model } = run.resources;
  const [checkpoint, adapter] = [join(folder, runFiles.checkpoint), join(folder, "adapter")];
  const say = logNames.includes("console") ? tell : () => {};
  say(`Training ${run.record.problem} on the ${model.device === "cuda" ? "GPU" : "CPU"}, since ${model.deviceReason}`);
  const listeners = runListeners(folder, logNames, flags.evalEvery, run.problem.episodes);

  const trainAndReport = async (signal: AbortSignal) => {
    const warmUpSeconds = await finishWarmUp(run.problem, trainer, { signal, listeners });
    const before = await scoreBefore(run, signal);
    say(`Before: ${describeScores(before)}`);
    const training = await trainer.train({ signal, listeners });
    const [steps, seconds] = [training.steps, warmUpSeconds + training.seconds];
    await model.saveAdapter(adapter);
    await saveBestAdapter(run);
    const after = await score(run, "after", signal);
    const scores = { before: before.meanReturn, after: after.meanReturn, evaluations: { before, after } };
    printResult(flags.json, { ...scores, device: model.device, steps, seconds, checkpoint, adapter }, [
      `Trained to ${formatCount(steps)} steps in ${formatNumber(seconds)} s`,
      `Before: ${describeScores(before)}`,
      `After: ${describeScores(after)}`,
      `Adapter: ${adapter}`,
    ]);
  };
  const close = () => trainer[Symbol.asyncDispose]().finally(() => run.resources.generator?.close());
  await runThenClose({ [Symbol.asyncDispose]: close }, trainAndReport).catch((error) => {
    const unsaved = error instanceof WhorlError && !existsSync(checkpoint);
    throw unsaved ? error : resumable(error, trainer.steps, checkpoint);
  });
}
