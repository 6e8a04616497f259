import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { isObject } from "../checks.js";
import { refuse, WhorlError } from "../errors.js";
import type { GrpoEvaluation } from "../grpo/learner.js";
import { GrpoTrainer } from "../grpo/trainer.js";
import type { DownloadProgress } from "../llm/files/hub.js";
import { LanguageModel, type LoadModelOptions } from "../llm/model.js";
import { writeAtomically } from "../storage/atomic-write.js";
import { formatCount, formatNumber, plainText } from "../tracking/format.js";
import type { GrpoFlags } from "./grpo-command.js";
import { openProblem } from "./grpo-problem.js";
import { withTrainer } from "./lifetime.js";
import { printResult, reserveStandardOutput, tell } from "./output.js";
import { checkLogNames, requestedOptions, resumable, runListeners } from "./run.js";
import { createRunFolder, findRunFolder, runFiles } from "./run-folder.js";

const defaultSteps = 100;

/** A bar that is redrawn on a terminal, and elsewhere a line for each file. */
function downloadBar(): (progress: DownloadProgress) => void {
  let last = "";
  return ({ file, loadedBytes, totalBytes }) => {
    const done = loadedBytes >= totalBytes;
    const bar = "█".repeat(done ? 20 : (20 * loadedBytes) / totalBytes).padEnd(20, "░");
    const size = `${plainText(file)} (${formatNumber(totalBytes / 1e6)} MB)`;
    const text = process.stderr.isTTY ? `\r\u001b[K${bar} ${size}${done ? "\n" : ""}` : `Downloading ${size}\n`;
    if (text !== last) process.stderr.write(text);
    last = text;
  };
}

async function prepare(flags: GrpoFlags) {
  const { source, options: own, ...problem } = await openProblem(flags);
  const requested = await requestedOptions(flags);
  for (const name of ["model", "dataset", "evalDataset", "rewards"]) {
    if (name in requested) throw refuse(name, "given by its flag, and not as an option", requested[name]);
  }
  const earlier = flags.resume ? findRunFolder(source, flags.out) : undefined;
  // A checkpoint has its own settings, and only what is asked for now changes them.
  const partsOf = (options: Record<string, unknown>) => {
    const {
      device,
      threads,
      memoryBudgetMb,
      rewardWeights = problem.rewardWeights,
      rewardConcurrency,
      rewardTimeoutSeconds,
      ...settings
    } = options;
    return {
      loading: { device, threads, memoryBudgetMb },
      scoring: { rewardWeights, rewardConcurrency, rewardTimeoutSeconds },
      settings,
    };
  };
  const { loading, scoring, settings } = partsOf({ ...own, ...requested });

  const model = await LanguageModel.load(flags.model, {
    ...(loading as LoadModelOptions),
    adapter: flags.adapter,
    onProgress: downloadBar(),
  });
  const resources = { ...problem, ...(scoring as object), model };
  if (earlier !== undefined) {
    tell(`Resuming ${earlier}`);
    const { lora: _stored, ...overrides } = partsOf(requested).settings;
    return {
      model,
      folder: earlier,
      trainer: await GrpoTrainer.load(join(earlier, runFiles.checkpoint), { ...resources, overrides }),
    };
  }
  const chat = LanguageModel.engineOf(model).facts.tokenizer.hasChatTemplate;
  const trainer = new GrpoTrainer({ totalSteps: defaultSteps, chat, ...settings, ...resources });
  return { model, trainer, folder: createRunFolder(source, flags.out) };
}

/** A resumed run still reports the score from before its first step. */
function storedEvaluation(path: string): GrpoEvaluation | undefined {
  try {
    const stored: unknown = JSON.parse(readFileSync(path, "utf8"));
    return isObject(stored) && typeof stored.meanReturn === "number" && isObject(stored.rewards)
      ? (stored as never)
      : undefined;
  } catch {
    return undefined;
  }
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
  const { model, trainer, folder } = await prepare(flags);
  const [checkpoint, adapter, beforeFile] = [
    join(folder, runFiles.checkpoint),
    join(folder, "adapter"),
    join(folder, "before.json"),
  ];
  const listeners = runListeners(folder, logNames, flags.evalEvery, flags.evalRows ?? 200);

  const trainAndReport = async (signal: AbortSignal) => {
    const stored = flags.resume ? storedEvaluation(beforeFile) : undefined;
    const before = stored ?? (await trainer.evaluate({ signal }));
    if (!stored) await writeAtomically(beforeFile, Buffer.from(JSON.stringify(before)));
    if (logNames.includes("console")) tell(`Before: ${describeScores(before)}`);
    const { steps, seconds } = await trainer.train({ signal, listeners });
    await model.saveAdapter(adapter);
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
