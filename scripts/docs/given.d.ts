// What the manual's examples take the reader to have already. A block's own variable hides one of these.
import type { Box, Discrete, EnvFactory, GaeResult, PpoTrainer } from "whorl";
import type { CalibrationEnv, ChatMessage, LanguageModel, Reward } from "whorl/llm";
import type { Bars } from "whorl/trading";

declare global {
  const trainer: PpoTrainer;
  const env: EnvFactory;
  const hovercraft: EnvFactory<Box, Box>;
  const observationSpace: Box, actionSpace: Discrete;
  const observation: Float32Array, actionMask: Uint8Array;
  const observations: Float32Array, finalObservations: Float32Array;
  const terminated: Uint8Array, truncated: Uint8Array, mask: Uint8Array;
  const rewards: Float32Array,
    values: Float32Array,
    finalValues: Float32Array,
    lastValues: Float32Array,
    out: GaeResult;
  const logits: Float32Array, scores: Float32Array;
  const tokenIds: Int32Array, positions: Int32Array, groups: Int32Array;
  const steps: number, envs: number, rows: number, vocab: number, count: number;
  const recent: Bars;

  const model: LanguageModel;
  const dataset: { prompt: string; answer: string }[];
  const correct: Reward;
  const quiz: CalibrationEnv;
  const urls: string[];
  function askMyModel(prompt: string | readonly ChatMessage[], seed: number, signal?: AbortSignal): Promise<string>;
  function askJudge(completions: readonly string[], signal: AbortSignal): Promise<number[]>;
  function askEmbeddingServer(texts: readonly string[], signal?: AbortSignal): Promise<number[][]>;
}
