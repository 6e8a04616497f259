// llama.cpp reads no rules for splitting text from a file. It has its own list of them, and the file names one.
import { isDeepStrictEqual } from "node:util";
import { isObject } from "../../core/checks.js";
import type { Json } from "../files/folder.js";
import { gpt2Words } from "../files/tokenizer.js";

const words = (digits: string) =>
  String.raw`(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|${digits}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`;
const [lead, upper, lower] = [
  String.raw`[^\r\n\p{L}\p{N}]?`,
  String.raw`[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]`,
  String.raw`[\p{Ll}\p{Lm}\p{Lo}\p{M}]`,
];
const tekkenWords = String.raw`${lead}${upper}*${lower}+|${lead}${upper}+${lower}*|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+`;

/** With `ignoreMerges`, a word that is in the vocabulary is taken whole. */
const byteLevelRules = [
  { name: "gpt-2", patterns: [gpt2Words], ignoreMerges: false },
  { name: "smollm", patterns: ["\\p{N}", gpt2Words], ignoreMerges: false },
  { name: "llama-bpe", patterns: [words("\\p{N}{1,3}")], ignoreMerges: true },
  { name: "dbrx", patterns: [words("\\p{N}{1,3}")], ignoreMerges: false },
  { name: "qwen2", patterns: [words("\\p{N}")], ignoreMerges: false },
  { name: "tekken", patterns: [tekkenWords], ignoreMerges: true },
];

/** The steps of a normalizer or a pre-tokenizer, which may be a sequence of sequences. */
function stepsOf(step: unknown): Json[] {
  if (!isObject(step)) return [];
  return step.type === "Sequence" ? [step.normalizers, step.pretokenizers].flat().flatMap(stepsOf) : [step];
}

/** The name of the rule that a byte-level tokenizer splits by. Undefined if it is of another kind, or llama.cpp has none. */
export function byteLevelRule({ normalizer, pre_tokenizer }: Json, model: Json): string | undefined {
  const steps = stepsOf(pre_tokenizer);
  const last = steps.pop();
  if (last?.type !== "ByteLevel" || last.add_prefix_space) return undefined;
  // llama.cpp leaves NFC out, which nearly all text is in already.
  if (stepsOf(normalizer).some(({ type }) => type !== "NFC")) return undefined;
  const patterns = steps.map(({ behavior, invert, pattern }) =>
    behavior === "Isolated" && !invert && isObject(pattern) ? pattern.Regex : undefined,
  );
  const ignoreMerges = model.ignore_merges === true;
  return byteLevelRules.find((rule) => rule.ignoreMerges === ignoreMerges && isDeepStrictEqual(rule.patterns, patterns))
    ?.name;
}

/**
 * Where a tokenizer in SentencePiece's style puts a space before the text: after every special token too, only at the
 * start, or nowhere. Undefined if it is of another kind, or does more to a text than mark its spaces.
 */
export function spacePrefix(
  { normalizer, pre_tokenizer }: Json,
  model: Json,
): "always" | "first" | "never" | undefined {
  let prefix: "always" | "first" | "never" = "never";
  let marksSpaces = false;
  for (const step of [...stepsOf(normalizer), ...stepsOf(pre_tokenizer)]) {
    const isAtSpaces = isDeepStrictEqual(step.pattern, { String: " " });
    if (step.type === "Prepend" && step.prepend === "▁") prefix = "always";
    else if (step.type === "Replace" && isAtSpaces && step.content === "▁") marksSpaces = true;
    else if (step.type === "Metaspace" && step.replacement === "▁" && step.split === false) {
      marksSpaces = true;
      prefix = step.prepend_scheme === "first" || step.prepend_scheme === "never" ? step.prepend_scheme : "always";
    }
    // Gemma splits at spaces, when none are left.
    else if (!(step.type === "Split" && isAtSpaces && marksSpaces)) return undefined;
  }
  return marksSpaces && model.byte_fallback && !model.ignore_merges ? prefix : undefined;
}
