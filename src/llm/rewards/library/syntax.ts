// The rewards that read a dependency parse.
import { listOf, optional, withDefault } from "../../../core/checks.js";
import { refuse } from "../../../core/errors.js";
import type { CheckedPrompt } from "../../types.js";
import { lastUserText } from "../reply.js";
import { batched, factoryOptions, nonBlank, type Reward, textsOf } from "../reward.js";
import { answersIn, band, entries, longestList, proseOf, type ReasoningOptions, reasoningChecks } from "./inputs.js";
import { checkEmbedder, type Embedder, embedAll, type ParserOptions, parseAll, parserChecks } from "./models.js";
import { isNoun, type Word } from "./parser.js";
import type { TerminologyOptions } from "./surface.js";
import { countEntries, firstCharacters, fold, isShorterThan, placesOf, sentencesOf } from "./text.js";

export interface StructureOptions extends TerminologyOptions, ReasoningOptions, ParserOptions {
  /** Words and phrases that link claims, such as "because". Default: none. */
  connectives?: readonly string[];
}

const roles = new Set(["nsubj", "nsubjpass", "dobj", "dative", "pobj", "attr", "appos"]);

function playsPart(word: Word, words: readonly Word[]): boolean {
  const head = words[word.head];
  // "dep" is a parser's way to say that it found no relation.
  const dependsOnMainVerb = head?.dep === "ROOT" && ["VERB", "AUX"].includes(head.pos) && word.dep !== "dep";
  return roles.has(word.dep) || (dependsOnMainVerb && word !== head);
}

/** The terms that play a part in the sentence. One of several words does if any of its words does. */
function termsInUse(terms: readonly string[], sentence: string, words: readonly Word[]): string[] {
  const text = fold(sentence);
  const inUse = new Uint8Array(text.length);
  let end = 0;
  for (const word of words) {
    const spelling = fold(word.text);
    const start = text.indexOf(spelling, end);
    if (start < 0) continue;
    end = start + spelling.length;
    if (playsPart(word, words)) inUse.fill(1, start, end);
  }
  return terms.filter((term) =>
    [...placesOf(term, text)].some((start) => inUse.subarray(start, start + term.length).includes(1)),
  );
}

/** Up to 1.5 for terms that play a part in a sentence, and up to 1 for connectives; -1 without a sentence. */
export function structuralCoherence(options: StructureOptions): Reward<unknown> {
  const checks = { ...reasoningChecks, ...parserChecks, terms: entries, connectives: withDefault([], entries) };
  const { reasoningTags, parser, terms, connectives } = factoryOptions("structuralCoherence", options, checks);
  return batched<unknown>(async ({ completions, signal }) => {
    const replies = completions.map((completion) => {
      const prose = proseOf(completion, reasoningTags);
      const sentences = [...new Set(sentencesOf(prose))];
      const withTerms = sentences.filter((sentence) => countEntries(terms, fold(sentence)) > 0);
      return { prose, isEmpty: sentences.length === 0, withTerms };
    });
    const wordsOf = await parseAll(
      parser,
      replies.flatMap(({ withTerms }) => withTerms),
      signal,
    );
    return replies.map(({ prose, isEmpty, withTerms }) => {
      if (isEmpty) return -1;
      const used = new Set(withTerms.flatMap((sentence) => termsInUse(terms, sentence, wordsOf(sentence))));
      return (Math.min(3 * used.size, 15) + Math.min(2 * countEntries(connectives, fold(prose)), 10)) / 10;
    });
  });
}

export interface TopicOptions extends ReasoningOptions, ParserOptions {
  /** The row's column that holds the question. Default: the prompt, or its last message from the user. */
  column?: string;
  /** Groups of words or phrases, in their dictionary form, that name one topic. Default: none. */
  synonyms?: readonly (readonly string[])[];
  /** A hub id, a folder or a function, to match topics by similarity when under half match by name. Default: none. */
  embedder?: string | Embedder;
}

const mainRoles = new Set(["nsubj", "nsubjpass", "dobj", "dative", "attr"]);
const modifiers = new Set(["compound", "amod", "nmod", "poss"]);
const extensions = new Set([...modifiers, "prep", "pobj", "conj", "appos"]);

/** A noun phrase's topics, as lemmas: its head, its head with its modifiers, and each name in it. */
function topicsOfPhrase(words: readonly Word[], head: number): string[] {
  const phrase = words.filter(
    (word, index) => index === head || (index < head && word.head === head && modifiers.has(word.dep)),
  );
  const names: Word[][] = [[]];
  for (const word of phrase) {
    if (word.pos === "PROPN") names.at(-1)?.push(word);
    else names.push([]);
  }
  return [phrase.slice(-1), phrase, ...names]
    .map((part) => fold(part.map(({ lemma }) => lemma).join(" ")))
    .filter(Boolean);
}

function topicsOf(sentences: readonly (readonly Word[])[], keep: (word: Word, words: readonly Word[]) => boolean) {
  const found = sentences.flatMap((words) =>
    words.flatMap((word, index) =>
      isNoun(word) && word.dep !== "compound" && keep(word, words) ? topicsOfPhrase(words, index) : [],
    ),
  );
  return [...new Set(found)];
}

/** Whether the word is a subject or an object of the main verb, or in a phrase that extends one. */
function isCentral(word: Word, words: readonly Word[]): boolean {
  let current: Word | undefined = word;
  // Counted, since a user's parser might return a cycle.
  for (let step = 0; step < words.length && current && extensions.has(current.dep); step++)
    current = words[current.head];
  return current !== undefined && mainRoles.has(current.dep) && words[current.head]?.dep === "ROOT";
}

function questionIn(prompt: CheckedPrompt | undefined): string {
  const question = lastUserText(prompt);
  if (question !== undefined) return question;
  const expected = "text or a chat with a user's message, unless the reward's column option names the question";
  throw refuse("The prompt", expected, prompt, "INVALID_DATA");
}

/** Gives each entry the numbers of the groups that it is in. */
function indexSynonyms(groups: readonly string[][]): Map<string, number[]> {
  const index = new Map<string, number[]>();
  for (const [number, group] of groups.entries())
    for (const entry of group) index.set(entry, [...(index.get(entry) ?? []), number]);
  return index;
}

const coverageBands: [number, number][] = [
  [0.8, 2],
  [0.6, 1.5],
  [0.4, 1],
  [0.2, 0],
];

/** From -1.5 to 2, by the share of the question's topics that the answer takes up. */
export function topicRelevance(options: TopicOptions = {}): Reward<unknown> {
  const { reasoningTags, parser, column, synonyms, embedder } = factoryOptions("topicRelevance", options, {
    ...reasoningChecks,
    ...parserChecks,
    column: optional(nonBlank),
    synonyms: withDefault([], listOf(entries, longestList)),
    embedder: optional(checkEmbedder),
  });
  const groupsOf = indexSynonyms(synonyms);
  const withGroups = (topic: string) => [topic, ...(groupsOf.get(topic) ?? [])];

  return batched<unknown>(async (batch) => {
    const { prompts, rows, signal } = batch;
    const texts = answersIn(batch, reasoningTags).map((whole, index) => {
      const question = column === undefined ? questionIn(prompts[index]) : textsOf(rows[index], column).join("\n");
      const answer = firstCharacters(whole, 2000);
      const isShort = isShorterThan(answer, 20);
      return { isShort, question: [...sentencesOf(question)], answer: [...sentencesOf(answer)] };
    });
    const sentences = texts.flatMap(({ question, answer }) => [...question, ...answer]);
    const wordsOf = await parseAll(parser, sentences, signal);

    const replies = texts.map(({ isShort, question, answer }) => {
      const central = topicsOf(question.map(wordsOf), isCentral);
      const asked = central.length > 0 ? central : topicsOf(question.map(wordsOf), () => true);
      const answered = topicsOf(answer.map(wordsOf), () => true);
      const named = new Set(answered.flatMap(withGroups));
      const missed = asked.filter((topic) => !withGroups(topic).some((name) => named.has(name)));
      return { isShort, asked, answered, missed, looksFurther: !isShort && missed.length > asked.length / 2 };
    });
    const topics = replies.flatMap(({ looksFurther, missed, answered }) =>
      looksFurther ? [...missed, ...answered] : [],
    );
    const cosineOf = embedder && (await embedAll(embedder, topics, signal));

    return replies.map(({ isShort, asked, answered, missed, looksFurther }) => {
      if (isShort) return -1.5;
      if (asked.length === 0) return answered.length > 3 ? 0.5 : 0;
      const hasLike = (topic: string) => cosineOf && answered.some((other) => cosineOf(topic, other) > 0.6);
      const matches = asked.length - missed.length + (looksFurther ? missed.filter(hasLike).length : 0);
      return band(matches / asked.length, coverageBands, -1.5);
    });
  });
}
