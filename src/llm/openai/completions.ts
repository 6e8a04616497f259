// POST /v1/completions
import { boolean, integer, listOf, withDefault } from "../../core/checks.js";
import { refuse } from "../../core/errors.js";
import type { TextFacts } from "../generator.js";
import { checkTokenIds } from "../prompts.js";
import type { Api, Delta } from "./api.js";
import { noPrefill } from "./chat-fields.js";
import { choicesFormat } from "./choices.js";
import {
  checkFields,
  commonFields,
  mostReplies,
  noAlternatives,
  refused,
  replyCount,
  samplingOf,
  tokenLimit,
  unsupported,
} from "./fields.js";

const fields = {
  ...commonFields,
  prompt: (value: unknown) => value,
  n: replyCount,
  max_tokens: tokenLimit,
  echo: withDefault(false, boolean),
  // It is the number of alternatives to each token.
  logprobs: (value: unknown, name: string) => noAlternatives(value, name) ?? value === 0,
  best_of: refused("use n, and choose among the replies", 1),
  suffix: refused("the model only continues a text", ""),
};

function checkPrompts(value: unknown, facts: TextFacts): (string | Int32Array)[] {
  const checkOne = (prompt: unknown, name: string) => {
    if (typeof prompt === "string") return prompt;
    if (Array.isArray(prompt) && prompt.length > 0) return checkTokenIds(prompt, name, facts);
    throw refuse(name, "a string or token ids", prompt);
  };
  const several = Array.isArray(value) && value.length > 0 && typeof value[0] !== "number";
  return several ? listOf(checkOne, mostReplies)(value, "prompt") : [checkOne(value, "prompt")];
}

export const completions: Api = (body, { model, facts }) => {
  const request = checkFields(body, fields);
  const prompts = checkPrompts(request.prompt, facts);
  const { n, echo, logprobs, stream } = request;
  const count = integer(1, mostReplies)(prompts.length * n, "The number of prompts times n");
  if (echo && logprobs) throw unsupported("echo", "the prompt's own logprobs are not known, so leave out logprobs");

  const textOf = (prompt: string | Int32Array) =>
    typeof prompt === "string" ? prompt : facts.tokenizer.decode(prompt);
  const echoes = prompts.flatMap((prompt) => Array<string>(n).fill(echo ? textOf(prompt) : ""));
  const offsets = Array<number>(count).fill(0);
  const advance = (index: number, length: number) => {
    const offset = offsets[index] as number;
    offsets[index] = offset + length;
    return offset;
  };
  const delta = ({ content, logprobs }: Delta, index: number) => ({
    text: content,
    logprobs: logprobs && {
      tokens: logprobs.map(({ token }) => token),
      token_logprobs: logprobs.map(({ logprob }) => logprob),
      top_logprobs: logprobs.map(({ token, logprob }) => ({ [token]: logprob })),
      text_offset: logprobs.map(({ token }) => advance(index, token.length)),
    },
  });
  const call = { ...samplingOf(request), chat: {}, prefill: noPrefill, maxTokens: request.max_tokens };
  return {
    calls: prompts.flatMap((prompt) => Array.from({ length: n }, (_, choice) => ({ ...call, prompt, choice }))),
    stream,
    logprobs,
    ...choicesFormat(
      {
        idPrefix: "cmpl-",
        object: "text_completion",
        chunkObject: "text_completion",
        whole: (reply, index) => ({
          ...delta(reply, index),
          text: echoes[index] + reply.content,
          finish_reason: reply.finishReason,
        }),
        opening: (index) => (echo ? { text: echoes[index] } : undefined),
        delta,
        closing: (reply) => [{ text: "", finish_reason: reply.finishReason }],
      },
      { model, count, includeUsage: request.stream_options?.include_usage },
    ),
  };
};
