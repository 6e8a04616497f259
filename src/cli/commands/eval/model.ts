// `whorl eval` of a tuned language model. It only reads the run, which may still be training.
import { basename } from "node:path";
import type { Device } from "../../../core/addon/device.js";
import { LanguageModel } from "../../../llm/model.js";
import { findModel, type StoredRun } from "../../../runs/open-model.js";
import type { ProblemRequest, RowReading } from "../../../runs/problems/problem.js";
import { openGrpo } from "../../../runs/recipes/grpo.js";
import { recordedProblem } from "../../../runs/recorded-problem.js";
import { compareReplies, readReplies, repliesFile } from "../../../runs/replies.js";
import { flagOf, rowReadingOf } from "../../flags/common.js";
import type { ConfigFlags } from "../../flags/config.js";
import { requestedOptions } from "../../flags/run.js";
import { downloadBar, printResult, tell, warn, warnIfWaiting } from "../../output.js";
import { runThenClose } from "../../signals.js";
import { describeChange, describeReplies, describeScores } from "../grpo/report.js";

export interface ModelFlags
  extends RowReading,
    Pick<ConfigFlags, "set">,
    Pick<ProblemRequest, "task" | "data" | "rewards" | "env" | "rollout" | "judge" | "judgeModel"> {
  model?: string;
  base?: boolean;
  episodes?: number;
  seed?: number;
  device?: Device;
  threads?: number;
  json?: boolean;
}

export async function evaluateModel(path: string, flags: ModelFlags): Promise<void> {
  const { task, data, rewards, env, rollout, judge, judgeModel, episodes, seed, set, device, threads, base } = flags;
  const found = await findModel(path, { model: flags.model });
  const run = found.run as StoredRun;
  const { checkpoint } = run;
  const options = await requestedOptions({ set, device, threads });
  const problem = { task, data, rewards, env, rollout, judge, judgeModel, reading: rowReadingOf(flags) };
  const given = { kind: "grpo", model: found.model, ...problem, evalRows: episodes, options } as const;
  const { request, record, edits } = await recordedProblem(run, given, flagOf);
  if (edits) warn(`${edits} since the run, so this score cannot be compared with the run's own`);

  const training = await openGrpo(request, { checkpoint, isEdited: false, nameOf: flagOf, onDownload: downloadBar() });
  await warnIfWaiting(checkpoint);
  if (base) LanguageModel.engineOf(training.placement).setAdapter(run.state.adapter, undefined);
  const isWhole = request.evalData !== undefined;
  tell(
    `Scoring ${base ? found.model : checkpoint} on ${isWhole ? "" : "what was held out of "}${training.description}`,
  );

  const isSameScore = record?.scoring === training.scoring;
  if (record?.scoring && !record.inputs && !isSameScore)
    warn(
      "This run's record is too old to hold its flags, such as --eval-data, so these may not be the rows that it held out",
    );

  await runThenClose(training, async (signal) => {
    const { report, samples } = await training.score({ seed, signal });
    const after = base ? { ...report, steps: 0 } : report;
    const isSameProblem =
      (task ?? rewards ?? env ?? rollout) === undefined || record?.description === training.description;
    const before = isSameProblem && isSameScore && !base && seed === undefined ? record?.before : undefined;
    const earlier = checkpoint.slice(0, -basename(checkpoint).length) + repliesFile("before");
    const replies = compareReplies(before && (await readReplies(earlier).catch(() => undefined)), samples);
    const noun = training.playsEpisodes ? "episode" : "prompt";
    const lines = [
      ...(before ? [`Before: ${describeScores(before, noun)}`] : []),
      `${before ? "After" : "Score"}: ${describeScores(after, noun)}`,
      ...(before ? describeChange({ before, after }, replies, noun) : []),
      ...describeReplies(replies).slice(0, -1),
    ];
    printResult(flags.json, { ...after, before, replies }, lines);
  });
}
