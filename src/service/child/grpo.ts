import { join } from "node:path";
import { LanguageModel } from "../../llm/model.js";
import { openProblem } from "../../problems/problem.js";
import { finishWarmUp, setUpGrpo } from "../../problems/set-up.js";
import { evaluationScalars } from "../../tracking/scalars.js";
import { fieldName } from "../options/grpo.js";
import type { GrpoJobSpec, JobResult } from "../types.js";
import { metricsOf, type Session } from "./session.js";

/** As `whorl grpo`. */
export async function trainGrpo(spec: GrpoJobSpec, session: Session): Promise<JobResult> {
  const { signal, listeners, task } = session;
  const problem = await openProblem(spec, fieldName);
  const { trainer, resources } = await setUpGrpo(problem, {
    requested: { ...spec.options, threads: task.threads },
    checkpoint: task.resumeFrom,
    loadModel: (loading) => LanguageModel.load(spec.model, { ...loading, signal }),
  });
  const evaluate = () => trainer.evaluate({ episodes: problem.episodes, signal });
  const score = (when: "before" | "after") => problem.examine?.(evaluate, when, task.products) ?? evaluate();

  await finishWarmUp(problem, trainer, { signal, listeners });
  const untrainedSteps = problem.warmUp ? trainer.options.supervisedSteps : 0;
  const scoringBefore = { onStart: () => trainer.steps <= untrainedSteps && score("before") };
  const conclude = async () => {
    await resources.model.saveAdapter(join(task.products, "adapter"));
    return score("after");
  };
  const after = await session.finish(trainer, conclude, scoringBefore);
  return { score: after.meanReturn, metrics: metricsOf(evaluationScalars(after)), files: { adapter: "adapter" } };
}
