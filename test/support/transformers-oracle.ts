// Puts the same questions to whorl and to transformers with peft: for the interop tests, and for the GPU archive.
import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { root } from "../../scripts/lib/run.js";
import type { Architecture } from "../../src/llm/architecture.js";
import { readAdapter } from "../../src/llm/files/peft.js";
import type { LoraAdapter } from "../../src/llm/lora.js";
import { splitAdapter } from "../../src/llm/lora.js";
import { backpropagate } from "../../src/llm/passes.js";
import { GrpoTrainer, LanguageModel } from "../../src/llm.js";

const chat = [{ role: "user", content: "Name three rivers in Europe, and say where each ends." }];
const text = "The river rises in the hills, and by the time it has reached the sea, 1,230 km on, it is wide and slow.";
const temperature = 0.8;

export interface Answers {
  prompt: number[];
  greedy: number[];
  text: string;
  /** The text's log probabilities, without and with the adapter. */
  frozen: number[];
  adapted: number[];
  /** Each of the adapter's tensors, by name. */
  gradient: Map<string, Float32Array>;
}

export interface Question {
  scratch: string;
  architecture: Architecture;
  forPython: object;
}

function tensorsOf({ layers }: LoraAdapter): Answers["gradient"] {
  return new Map(
    layers.flatMap(({ layer, linear, a, b }) => [
      [`${layer}.${linear}.a`, a],
      [`${layer}.${linear}.b`, b],
    ]),
  );
}

export async function askWhorl(
  folder: string,
  scratch: string,
  device: "cpu" | "cuda",
): Promise<{ answers: Answers; question: Question }> {
  using model = await LanguageModel.load(folder, { device, precision: device === "cpu" ? "float32" : "auto" });
  const [prompt, tokens] = [[...model.encode(chat)], [...model.encode(text)]];
  const [greedy] = (await model.generate({ prompts: [chat], temperature: 0, maxTokens: 24 })).flat();
  const frozen = [...(await model.logprobs(tokens))];

  // Two steps make an adapter in which neither factor is zero.
  using trainer = new GrpoTrainer({
    model,
    dataset: [{ prompt: "Once" }],
    chat: false,
    rewards: { any: ({ completionIds }) => completionIds.reduce((sum, id) => sum + id) % 7 },
    promptsPerStep: 1,
    numGenerations: 4,
    maxCompletionLength: 5,
    lora: { rank: 5 },
    learningRate: 2e-3,
  });
  await trainer.train({ steps: 2 });
  const adapter = join(scratch, "adapter");
  await model.saveAdapter(adapter);
  const adapted = [...(await model.logprobs(tokens))];

  // A prompt with three continuations, two of which part only later. Python takes them one by one.
  const sequences = [tokens.slice(3, 9), tokens.slice(3, 12), tokens.slice(14, 20)].map((part, index) => {
    const continuation = [...part, tokens[index] as number];
    return {
      tokens: [...prompt, ...continuation],
      firstScored: prompt.length,
      slopes: continuation.map((_, at) => Math.sin(at + index)),
    };
  });
  const engine = LanguageModel.engineOf(model);
  const tree = sequences.map((sequence) => ({ ...sequence, tokens: Int32Array.from(sequence.tokens) }));
  await engine.exclusive(undefined, () =>
    backpropagate(engine, tree, (index) => sequences[index]?.slopes ?? [], { temperature, signal: undefined }),
  );
  const { architecture } = engine.facts;
  const gradient = tensorsOf(splitAdapter(engine.adapter as never, engine.native.readGradient(), architecture));
  return {
    answers: { prompt, greedy: [...(greedy?.tokenIds ?? [])], text: greedy?.text ?? "", frozen, adapted, gradient },
    question: {
      scratch,
      architecture,
      forPython: { model: folder, chat, text: tokens, adapter, sequences, temperature },
    },
  };
}

/** All in one process, since Python takes seconds to start. */
export async function askTransformers(
  python: string,
  asked: readonly (Question & { dtype: string })[],
  device = "cpu",
): Promise<Answers[]> {
  const folderOf = ({ scratch, dtype }: (typeof asked)[number]) => join(scratch, `gradient-${dtype}`);
  const file = join(asked[0]?.scratch ?? "", "questions.json");
  writeFileSync(
    file,
    JSON.stringify(asked.map((each) => ({ ...each.forPython, dtype: each.dtype, device, gradient: folderOf(each) }))),
  );
  const env = { ...process.env, HF_HUB_OFFLINE: "1", HF_HUB_DISABLE_TELEMETRY: "1" };
  const printed = execFileSync(python, [join(root, "test/interop/transformers_model.py"), file], {
    env,
    encoding: "utf8",
    stdio: "pipe",
  });
  const answers = JSON.parse(printed.trim().split("\n").at(-1) as string);
  return Promise.all(
    asked.map(async (each, index) => ({
      ...answers[index],
      gradient: tensorsOf(await readAdapter(folderOf(each), each.architecture)),
    })),
  );
}

const squaredGap = (found: ArrayLike<number> | undefined, wanted: readonly number[] | Float32Array) =>
  [...wanted].reduce((sum, value, index) => sum + (value - (found?.[index] ?? Number.NaN)) ** 2, 0);

/** How far one set of answers is from another. A gradient's error is relative to its norm. */
export function errorsOf(found: Answers, wanted: Answers) {
  const logprobsOf = ({ frozen, adapted }: Answers) => [...frozen, ...adapted];
  const [own, theirs] = [logprobsOf(found), logprobsOf(wanted)];
  const tensors = [...wanted.gradient].map(([name, values]) => ({
    gap: squaredGap(found.gradient.get(name), values),
    size: values.reduce((sum, value) => sum + value ** 2, 0),
  }));
  const total = (part: "gap" | "size") => tensors.reduce((sum, tensor) => sum + tensor[part], 0);
  return {
    worstLogprob: Math.max(...theirs.map((value, index) => Math.abs(value - (own[index] as number)))),
    typicalLogprob: Math.sqrt(squaredGap(own, theirs) / theirs.length),
    worstTensor: Math.max(...tensors.map(({ gap, size }) => Math.sqrt(gap / size))),
    wholeGradient: Math.sqrt(total("gap") / total("size")),
  };
}
