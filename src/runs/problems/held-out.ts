import { WhorlError } from "../../core/errors.js";
import { shuffled } from "../../core/seeds.js";
import { digestOf } from "../inputs.js";

const byPrompt = (row: object) => JSON.stringify(Reflect.get(row, "prompt"));

/**
 * By prompt, so that a repeated one is never on both sides; an agent's rows may have none, and then count whole. The split
 * depends on the rows alone. `flag` is what would give held-out rows instead.
 */
export function holdOut<Row extends object>(rows: Row[], source: string, flag: string) {
  const keys = rows.map((row) => byPrompt(row) ?? digestOf(row));
  const distinct = [...new Set(keys)];
  if (distinct.length < 2)
    throw new WhorlError("INVALID_DATA", `${source} has too few prompts to hold one out. Add more, or give ${flag}`);
  const held = new Set(shuffled(distinct, 0).slice(0, Math.min(1000, Math.ceil(distinct.length / 10))));
  const isHeld = (index: number) => held.has(keys[index] as string);
  return {
    dataset: rows.filter((_, index) => !isHeld(index)),
    evalDataset: rows.filter((_, index) => isHeld(index)),
  };
}

function questionsOf(row: object): unknown[] {
  const prompt: unknown = Reflect.get(row, "prompt");
  if (typeof prompt === "string") return [prompt];
  return Array.isArray(prompt) ? prompt.filter((turn) => turn?.role === "user").map(({ content }) => content) : [];
}

/** Without those that begin by asking what a held-out row does, which would teach its answer. */
export function withoutHeldOut<Row extends object>(demonstrations: Row[], heldOut: readonly object[] = []): Row[] {
  const asked = heldOut.map(questionsOf).filter(({ length }) => length > 0);
  const keys = new Set(asked.map((questions) => JSON.stringify(questions)));
  const lengths = [...new Set(asked.map(({ length }) => length))];
  return demonstrations.filter((row) => {
    const questions = questionsOf(row);
    return !lengths.some((length) => keys.has(JSON.stringify(questions.slice(0, length))));
  });
}
