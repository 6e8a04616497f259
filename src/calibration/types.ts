import type { TextObservation } from "../envs/text.js";
import type { CalibrationSummary } from "./metrics.js";
import type { Split } from "./pool.js";
import type { Difficulty } from "./question.js";
import type { CalibrationTask, TaskId } from "./tasks.js";

/** The running figures cover the last 100 steps. Confidences are probabilities. */
export interface CalibrationObservation extends TextObservation {
  question: string;
  domain: string;
  difficulty: Difficulty;
  taskId: TaskId | null;
  /** From 1 to 3, or null if `mix` is fixed. */
  phase: number | null;
  /** 0 after a reset, and 1 after the step. */
  episodeStep: number;
  runningAccuracy: number;
  runningEce: number;
  runningMeanConfidence: number;
  domainAccuracy: number;
  domainEce: number;
}

/** What `reset` returns. */
export interface CalibrationReset {
  /** The question. */
  observation: CalibrationObservation;
  /** Given to another instance's `reset`, it makes that one draw as this one did. */
  curriculum: {
    /** From 1 to 3, or null if `mix` is fixed. */
    phase: number | null;
  };
}

/** What `info` returns. */
export interface CalibrationInfo {
  /** The environment's name. */
  name: string;
  /** What it asks and pays for, for people to read. */
  description: string;
  /** The tags that a reply must have. */
  replyFormat: string;
  /** The option `reward`. */
  reward: "brier" | "weighted";
  /** The option `split`, with its default filled in. */
  split: Split;
  /** How many it draws from. */
  questions: number;
  /** Those that its questions have. */
  domains: string[];
  /** As `listTasks` returns them. */
  tasks: CalibrationTask[];
}

export interface CalibrationStep {
  observation: CalibrationObservation;
  reward: number;
  terminated: true;
  truncated: false;
  info: {
    correct: boolean;
    /** A probability. */
    confidence: number;
    /** The squared error of the confidence. */
    brier: number;
    wellFormed: boolean;
    abstained: boolean;
    /** The reply's answer. */
    answer: string;
    /** The right answer. */
    expected: string;
    questionId: string;
    domain: string;
    difficulty: Difficulty;
  };
}

/** What describes an episode is null before the first reset. */
export interface CalibrationState {
  episodeId: string | null;
  question: string | null;
  domain: string | null;
  difficulty: Difficulty | null;
  phase: number | null;
  /** Of this episode: 0 or 1. */
  stepCount: number;
  totalSteps: number;
  totalReward: number;
  /** Of each domain's last 100 steps. */
  domainStats: Record<string, CalibrationSummary>;
}
