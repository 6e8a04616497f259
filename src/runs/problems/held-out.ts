import { WhorlError } from "../../core/errors.js";
import { countOf } from "../../core/format.js";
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
  const prompt: unknown = Reflect.get(row, "prompt") ?? Reflect.get(row, "messages");
  if (typeof prompt === "string") return [prompt];
  return Array.isArray(prompt) ? prompt.filter((turn) => turn?.role === "user").map(({ content }) => content) : [];
}

/** Without those that begin by asking what a held-out row does, which would teach its answer. */
export function withoutHeldOut(rows: object[], source: string, heldOut: readonly object[] = []) {
  const asked = heldOut.map(questionsOf).filter(({ length }) => length > 0);
  const keys = new Set(asked.map((questions) => JSON.stringify(questions)));
  const lengths = [...new Set(asked.map(({ length }) => length))];
  const demonstrations = rows.filter((row) => {
    const questions = questionsOf(row);
    return !lengths.some((length) => keys.has(JSON.stringify(questions.slice(0, length))));
  });
  if (demonstrations.length === 0)
    throw new WhorlError("INVALID_DATA", `Every row of ${source} has a held-out prompt, so none can be imitated`);
  const left = rows.length - demonstrations.length;
  const warning = `The warm-up leaves out ${countOf(left, "row")} of ${source}, whose prompts are held out`;
  return { demonstrations, warning: left > 0 ? warning : undefined };
}
