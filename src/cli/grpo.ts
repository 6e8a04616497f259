import { existsSync } from "node:fs";
import { join } from "node:path";
import { object } from "../checks.js";
import { refuse, WhorlError } from "../errors.js";
import { readGrpoState } from "../grpo/checkpoint.js";
import type { GrpoEvaluation } from "../grpo/evaluation.js";
import { GrpoTrainer } from "../grpo/trainer.js";
import { splitAdapter } from "../llm/adapter-layout.js";
import { writeAdapter } from "../llm/files/peft.js";
import { LanguageModel, type LoadModelOptions } from "../llm/model.js";
import { formatCount, formatNumber } from "../tracking/format.js";
import type { Config } from "./config.js";
import { downloadBar } from "./download-bar.js";
import type { GrpoFlags } from "./grpo-command.js";
import { openProblem } from "./grpo-problem.js";
import { digestOf, type RunRecord, readRecord, writeRecord } from "./grpo-record.js";
import { withTrainer } from "./lifetime.js";
import { printResult, reserveStandardOutput, tell } from "./output.js";
import { checkLogNames, requestedOptions, resumable, runListeners } from "./run.js";
import { createRunFolder, findRunFolder, runFiles } from "./run-folder.js";

const defaultSteps = 100;

/** Sorts the options that the command takes by who needs them. */
function partsOf(options: Config) {
  const {
    device,
    threads,
    memoryBudgetMb,
    rewardWeights = {},
    rewardConcurrency,
    rewardTimeoutSeconds,
    ...settings
  } = options;
  for (const name of ["model", "dataset", "evalDataset", "rewards"]) {
    if (name in settings) throw refuse(name, "given by its flag, and not as an option", settings[name]);
  }
  return {
    loading: { device, threads, memoryBudgetMb } as LoadModelOptions,
    calling: { rewardConcurrency, rewardTimeoutSeconds } as object,
    weights: object(rewardWeights, "rewardWeights"),
    settings,
  };
}

async function prepare(flags: GrpoFlags) {
  const { source, description, options: own, ...problem } = await openProblem(flags);
  const requested = await requestedOptions(flags);
  const [asked, { loading, calling, settings }] = [partsOf(requested), partsOf({ ...own, ...requested })];
  const earlier = flags.resume ? findRunFolder(source, flags.out) : undefined;
  const stored: RunRecord =
    earlier === undefined ? { problem: description, rewardWeights: {} } : readRecord(earlier, description);
  const record = { ...stored, rewardWeights: { ...stored.rewardWeights, ...asked.weights } };
  const rewardWeights = {
    ...object(problem.rewardWeights ?? {}, "rewardWeights"),
    ...partsOf({ ...own }).weights,
    ...record.rewardWeights,
  } as Record<string, number>;

  const model = await LanguageModel.load(flags.model, {
    ...loading,
    adapter: flags.adapter,
    onProgress: downloadBar(),
  });
  const resources = { ...problem, ...calling, rewardWeights, model };
  if (earlier !== undefined) {
    // The checkpoint has its own settings and its adapter, and only what is asked for now changes them.
    const { lora, ...overrides } = asked.settings;
    tell(`Resuming ${earlier}${lora === undefined ? "" : ", with its own adapter whatever lora says"}`);
    const trainer = await GrpoTrainer.load(join(earlier, runFiles.checkpoint), { ...resources, overrides });
    return { resources, record, trainer, folder: earlier };
  }
  const chat = LanguageModel.engineOf(model).facts.tokenizer.hasChatTemplate;
  const trainer = new GrpoTrainer({ totalSteps: defaultSteps, chat, ...settings, ...resources });
  await trainer.train({ steps: 0 }); // checks every row, before there is a folder to leave behind
  return { resources, record, trainer, folder: createRunFolder(source, flags.out) };
}

type Run = Awaited<ReturnType<typeof prepare>>;

/** A resumed run reports the score from before its first step, as long as that can be compared with its last. */
async function scoreBefore({ resources, record, trainer, folder }: Run, signal: AbortSignal): Promise<GrpoEvaluation> {
  const { chat, systemPrompt, maxPromptLength, maxCompletionLength, stopStrings } = trainer.options;
  const { evalDataset, rewards, rewardWeights } = resources;
  const beforeDigest = digestOf(
    evalDataset,
    Object.keys(rewards ?? {}),
    rewardWeights,
    chat,
    systemPrompt,
    maxPromptLength,
    maxCompletionLength,
    stopStrings,
  );
  const stored = record.beforeDigest === beforeDigest ? record.before : undefined;
  if (record.before && !stored)
    tell("Warning: The evaluation has changed, so the score before is taken again, from here");
  const before = stored ?? (await trainer.evaluate({ signal }));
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

function describeScores({ meanReturn, rewards, episodes, steps }: GrpoEvaluation): string {
  const parts = Object.entries(rewards).map(
    ([name, mean]) => `${name} ${mean === null ? "unscored" : formatNumber(mean)}`,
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
  const listeners = runListeners(folder, logNames, flags.evalEvery, flags.evalRows ?? 200);

  const trainAndReport = async (signal: AbortSignal) => {
    const before = await scoreBefore(run, signal);
    say(`Before: ${describeScores(before)}`);
    const { steps, seconds } = await trainer.train({ signal, listeners });
    await model.saveAdapter(adapter);
    await saveBestAdapter(run);
    const after = await trainer.evaluate({ signal });
    const scores = { before: before.meanReturn, after: after.meanReturn, evaluations: { before, after } };
    printResult(flags.json, { ...scores, device: model.device, steps, seconds, checkpoint, adapter }, [
      `Trained to ${formatCount(steps)} steps in ${formatNumber(seconds)} s`,
      `Before: ${describeScores(before)}`,
      `After: ${describeScores(after)}`,
      `Adapter: ${adapter}`,
    ]);
  };
  await withTrainer(trainer, trainAndReport).catch((error) => {
    const unsaved = error instanceof WhorlError && !existsSync(checkpoint);
    throw unsaved ? error : resumable(error, trainer.steps, checkpoint);
  });
}
