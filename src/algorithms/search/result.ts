// What a search returns for each prompt. It is plain JSON, and the stored format too.

import {
  boolean,
  type Check,
  type Checks,
  defined,
  finite,
  integer,
  isObject,
  listOf,
  nullable,
  number,
  object,
  oneOf,
  refuseLaterVersion,
  text,
} from "../../core/checks.js";
import { messageOf, refuse, WhorlError } from "../../core/errors.js";
import { parseJson } from "../../core/json.js";
import { checkMessages } from "../../llm/chat/messages.js";
import type { GeneratorInfo } from "../../llm/generator.js";
import type { ChatMessage, FinishReason } from "../../llm/types.js";
import type { Verdict } from "./judge.js";
import { type SearchSettings, settingChecks } from "./options.js";
import type { ForestValues, Segment, Trace } from "./values.js";

export const resultFormat = { format: "whorl-search", version: 2 } as const;

/** One generation, and the leaf that it ends in. The arrays have an entry for each of its own tokens. */
export interface SearchNode extends Verdict {
  /** Null for a tree's root. */
  parent: number | null;
  /** How many of the parent's own tokens come before this node's. */
  split: number | null;
  /**
   * With `distinctBranches`, the part of its fork's probability that a branch stands for. The parent's own token has
   * what the fork's branches leave of 1. Otherwise null.
   */
  share: number | null;
  /** Its own tokens, without the prefix that it shares with its parent. */
  tokenIds: number[];
  /** Null where a server left one out. */
  logprobs: (number | null)[];
  /** In nats, if the generator gives them. */
  entropies: number[] | null;
  /** One where a fork was allowed. */
  mask: number[];
  /** Why it ended. */
  finishReason: FinishReason;
  /** The whole response, with its prefix. Without special tokens, the stop token, or the stop string and what follows it. */
  text: string;
}

/** One prompt's trees. `JSON.stringify` stores it, and `parseSearchResult` reads that back. */
export interface SearchResult extends ForestValues {
  /** Tells it from other JSON. */
  format: typeof resultFormat.format;
  /** Of the stored format. */
  version: 1 | 2;
  /** What wrote the responses, and which distribution its logprobs are of. */
  generator: GeneratorInfo;
  /** With every default filled in. */
  settings: SearchSettings;
  /** As it was given. */
  prompt: string | ChatMessage[] | number[];
  /** As the model read it. */
  promptIds: number[];
  /** Parents come first. */
  nodes: SearchNode[];
  /** Entry k - 1 is the chance that k of the scored leaves, drawn at random, hold a correct one. Empty with no check. */
  passAtK: number[];
  /** The share of the responses that the length limit cut off. */
  truncatedFraction: number;
  /** Of all the nodes. A shared prefix counts once. */
  generatedTokens: number;
  /** Of the batch of `prompts` prompts that this one was searched in. */
  timings: {
    /** Spent growing the trees. */
    searchSeconds: number;
    /** Spent in the judges. */
    scoringSeconds: number;
    /** How many shared that time. */
    prompts: number;
  };
}

export function truncatedFraction(nodes: readonly SearchNode[]): number {
  return nodes.filter(({ finishReason }) => finishReason === "length").length / Math.max(1, nodes.length);
}

export function passAtK(leaves: number, correct: number): number[] {
  let allWrong = 1;
  return Array.from({ length: leaves }, (_, drawn) => {
    allWrong *= Math.max(0, leaves - correct - drawn) / (leaves - drawn);
    return 1 - allWrong;
  });
}

/** Leaves out keys that it does not know, which a later release may add within a version. */
function fields<T>(checks: Checks<T>): Check<T> {
  return (value, name) => {
    const given = object(value, name);
    const entries = Object.entries<Check<unknown>>(checks).map(([key, check]) => {
      if (given[key] === undefined) throw refuse(`${name}.${key}`, "present", undefined);
      return [key, check(given[key], `${name}.${key}`)];
    });
    return Object.fromEntries(entries) as T;
  };
}

const list = <T>(check: Check<T>) => listOf(check, 2 ** 24);
const count = integer(0);
const share = number(0, 1);

const checkNode = fields<SearchNode>({
  parent: nullable(count),
  split: nullable(count),
  share: nullable(share),
  tokenIds: list(count),
  logprobs: list(nullable(finite)),
  entropies: nullable(list(finite)),
  mask: list(integer(0, 1)),
  finishReason: oneOf(["stop", "length"]),
  text,
  correct: nullable(share),
  score: nullable(finite),
  judgeError: nullable(text),
});

/** Without the fields that only a template knows, which may not be JSON. */
export function storedMessage({
  role,
  content,
  tool_calls,
  tool_call_id,
  reasoning_content,
}: ChatMessage): ChatMessage {
  return { role, content, ...defined({ tool_calls, tool_call_id, reasoning_content }) };
}

const checkPrompt: Check<SearchResult["prompt"]> = (value, name) => {
  if (!Array.isArray(value)) return text(value, name);
  return isObject(value[0]) ? checkMessages(value, name).map(storedMessage) : list(count)(value, name);
};

/** These were added within version 2. */
const withoutTools = { tools: null, toolsColumn: null, templateOptions: null };

const checkContents = fields<Omit<SearchResult, "format" | "version" | "truncatedFraction">>({
  generator: fields<GeneratorInfo>({
    kind: oneOf(["native", "vllm", "llama.cpp"]),
    model: text,
    logprobs: oneOf(["beforeTemperature", "afterTemperature", "afterSampling"]),
    entropies: boolean,
  }),
  settings: (settings, name) => fields(settingChecks)({ ...withoutTools, ...object(settings, name) }, name),
  prompt: checkPrompt,
  promptIds: list(count),
  nodes: list(checkNode),
  segments: list(
    fields<Segment>({
      node: count,
      start: count,
      end: count,
      parent: nullable(count),
      leaves: integer(1),
      correctFraction: share,
      value: finite,
      weightedValue: nullable(finite),
    }),
  ),
  traces: list(fields<Trace>({ node: count, segments: list(count), advantages: list(finite) })),
  root: fields<SearchResult["root"]>({ value: nullable(finite), weightedValue: nullable(finite) }),
  meanScore: nullable(finite),
  passAtK: list(share),
  generatedTokens: count,
  timings: fields<SearchResult["timings"]>({ searchSeconds: finite, scoringSeconds: finite, prompts: integer(1) }),
});

/** Lets no index through that a search could not have returned. */
function checkLinks({ nodes, segments, traces }: Pick<SearchResult, "nodes" | "segments" | "traces">): void {
  const within = (length: number, index: number | null, name: string) =>
    integer(0, length - 1)(index, `result.${name}`);
  const nodeAt = (length: number, id: number | null, name: string) => nodes[within(length, id, name)] as SearchNode;

  for (const [id, node] of nodes.entries()) {
    const { parent, split, tokenIds } = node;
    if (tokenIds.length === 0) throw refuse(`result.nodes[${id}].tokenIds`, "at least one token long", tokenIds);
    for (const key of ["logprobs", "entropies", "mask"] as const) {
      if (node[key] && node[key].length !== tokenIds.length)
        throw refuse(`result.nodes[${id}].${key}`, `as long as its ${tokenIds.length} tokenIds`, node[key]);
    }
    if (parent !== null || split !== null)
      within(nodeAt(id, parent, `nodes[${id}].parent`).tokenIds.length, split, `nodes[${id}].split`);
  }
  for (const [id, { node, start, end, parent }] of segments.entries()) {
    within(nodeAt(nodes.length, node, `segments[${id}].node`).tokenIds.length + 1, end, `segments[${id}].end`);
    within(end + 1, start, `segments[${id}].start`);
    if (parent !== null) within(id, parent, `segments[${id}].parent`);
  }
  for (const [id, { node, segments: path, advantages }] of traces.entries()) {
    const isPath = path.every((segment, step) => segments[segment]?.parent === (path[step - 1] ?? null));
    if (!isPath || segments[path.at(-1) ?? -1]?.node !== node)
      throw refuse(`result.traces[${id}].segments`, `the path to node ${node}`, path);
    if (advantages.length !== path.length)
      throw refuse(`result.traces[${id}].advantages`, `as long as its ${path.length} segments`, advantages);
  }
}

/** Version 1 knew only TreeRL's rule. */
function fromVersion1(stored: Record<string, unknown>) {
  return {
    ...stored,
    settings: { ...object(stored.settings, "result.settings"), distinctBranches: false },
    nodes: list(object)(stored.nodes, "result.nodes").map((node) => ({ ...node, share: null })),
  };
}

/** Reads what `JSON.stringify` made of a search's result, such as a line of `whorl search --out`. */
export function parseSearchResult(json: string): SearchResult {
  text(json, "The argument of parseSearchResult");
  try {
    const stored = object(parseJson(json.trim()), "result");
    oneOf([resultFormat.format])(stored.format, "result.format");
    const version = integer(1)(stored.version, "result.version") as SearchResult["version"];
    refuseLaterVersion(version, resultFormat.version);
    const contents = checkContents(version === 1 ? fromVersion1(stored) : stored, "result");
    checkLinks(contents);
    return { ...resultFormat, version, ...contents, truncatedFraction: truncatedFraction(contents.nodes) };
  } catch (cause) {
    throw new WhorlError("INVALID_DATA", `Not a search result that can be read: ${messageOf(cause)}`, { cause });
  }
}
