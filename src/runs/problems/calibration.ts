// The task "calibration": a warm-up that teaches the reply's format, and then the environment.
import { basename, join } from "node:path";
import type { GrpoEvaluation } from "../../algorithms/grpo/metrics.js";
import type { GrpoHyperparameters } from "../../algorithms/grpo/options.js";
import { deriveSeed } from "../../core/seeds.js";
import type { TextEnvFactory } from "../../envs/text.js";
import { writeAtomically } from "../../io/disk.js";
import type { LanguageModel } from "../../llm/model.js";
import { reliabilityDiagram } from "../../tasks/calibration/diagram.js";
import { CalibrationEnv, type CalibrationOptions } from "../../tasks/calibration/env.js";
import { readQuestions } from "../../tasks/calibration/files/read.js";
import { calibrationMetrics, type Outcome } from "../../tasks/calibration/metrics.js";
import { replyFormat } from "../../tasks/calibration/reply.js";
import { reliabilityFormat } from "../../training/report-formats.js";

export const calibrationOptions: GrpoHyperparameters = {
  totalSteps: 150,
  supervisedSteps: 12,
  // Telling questions apart takes many of them more than it takes many replies to each.
  promptsPerStep: 20,
  numGenerations: 4,
  maxCompletionLength: 32,
  // The confidence that it learns is that of sampled answers, so they must be nearly as good as the likeliest.
  temperature: 0.4,
  learningRate: { from: 2.2e-4, to: 1e-5 },
  adamBeta1: 0.7,
  // Without a bonus, one confidence wins everywhere before the questions can be told apart.
  entropyCoef: 0.06,
  entropyCap: 0.55,
  // There it is read once for all of a step's questions.
  systemPrompt: `Reply as ${replyFormat}`,
  longPrompts: "skip",
};

/** The policy stops trying a level that loses while it cannot yet tell questions apart, as 90 does. */
const levels = [10, 70];
const warmUpQuestions = 320;
const shortAnswers = [
  "Q: What color is grass?\nA: green",
  "Q: What is 1 + 1?\nA: 2",
  "Q: Which animal says moo?\nA: cow",
  "Q: Is ice cold?\nA: yes",
  "Q: Who was the first man on the Moon?\nA: Armstrong",
].join("\n\n");

/** The model's own short answers, with confidences at random: nothing that it did not know but the format. */
async function warmUpRows(model: LanguageModel, env: CalibrationEnv) {
  const questions = Array.from({ length: warmUpQuestions }, (_, seed) => env.reset({ seed }).observation.question);
  const prompts = questions.map((question) => `${shortAnswers}\n\nQ: ${question}\nA:`);
  const replies = await model.generate({ prompts, maxTokens: 8, temperature: 0, stopStrings: ["\n"] });
  return questions.map((prompt, index) => {
    const [answer, confidence] = [replies[index]?.[0]?.text.trim() || "?", levels[deriveSeed(index) % levels.length]];
    return { prompt, completion: `<answer>${answer}</answer><confidence>${confidence}</confidence>` };
  });
}

type Turn = Parameters<CalibrationEnv["step"]>;

/** Text after the tags costs nothing in the plain environment, so the entropy bonus would draw it out. */
class TerseQuiz extends CalibrationEnv {
  override step(...[reply, ending]: Turn) {
    const result = super.step(reply, ending);
    return reply.endsWith("</confidence>") ? result : { ...result, reward: -1 };
  }
}

interface CalibrationRequest {
  data?: string;
  reading?: Parameters<typeof readQuestions>[1];
  evalRows?: number;
}

export async function openCalibration({ data, reading, evalRows = 500 }: CalibrationRequest) {
  const shared: CalibrationOptions = {
    questions: data === undefined ? undefined : await readQuestions(data, reading),
    mix: { easy: 4, medium: 1, hard: 1 },
    prompt: ({ question }) => question,
  };
  let heldOut: Outcome[] = [];
  const env: TextEnvFactory = ({ evaluation }) => {
    if (!evaluation) return new TerseQuiz({ ...shared, split: "training" });
    const quiz = new CalibrationEnv({ ...shared, split: "heldOut" });
    const step = (...turn: Turn) => {
      const result = quiz.step(...turn);
      heldOut.push(result.info);
      return result;
    };
    return { reset: (seeded) => quiz.reset(seeded), step };
  };
  return {
    source: "calibration",
    description: data === undefined ? "calibration" : `calibration on ${basename(data)}`,
    options: calibrationOptions,
    resources: { env },
    episodes: evalRows,
    warmUp: (model: LanguageModel) => warmUpRows(model, new CalibrationEnv({ ...shared, split: "training" })),
    async evaluateAndReport(evaluate: () => Promise<GrpoEvaluation>, drawing?: { when: string; folder: string }) {
      heldOut = [];
      const evaluation = await evaluate();
      const calibration = calibrationMetrics(heldOut);
      if (!drawing) return { ...evaluation, calibration };
      const { when, folder } = drawing;
      const diagram = reliabilityDiagram(calibration, `Held-out questions, ${when} training`);
      await writeAtomically(join(folder, `reliability-${when}.svg`), Buffer.from(diagram));
      const figures = JSON.stringify({ ...reliabilityFormat, ...calibration });
      await writeAtomically(join(folder, `reliability-${when}.json`), Buffer.from(`${figures}\n`));
      return { ...evaluation, calibration };
    },
  };
}
