// The list of choices in which /v1/chat/completions and /v1/completions both reply.
import { type ApiRequest, type Delta, newId, type Reply, type Usage, unixTime } from "./api.js";

interface Wording {
  idPrefix: string;
  object: string;
  chunkObject: string;
  whole(reply: Reply, index: number): object;
  /** The chunk that a choice begins with, if it has one. */
  opening(index: number): object | undefined;
  delta(delta: Delta, index: number): object;
  closing(reply: Reply): object[];
}

const usageOf = ({ prompt, completion }: Usage) => ({
  prompt_tokens: prompt,
  completion_tokens: completion,
  total_tokens: prompt + completion,
});

export function choicesFormat(
  wording: Wording,
  { model, count, includeUsage }: { model: string; count: number; includeUsage: boolean | undefined },
): Pick<ApiRequest, "whole" | "streamTo"> {
  const head = { id: newId(wording.idPrefix), object: wording.object, created: unixTime(), model };
  const choiceOf = (index: number, fields: object) => ({ index, logprobs: null, finish_reason: null, ...fields });
  return {
    whole: (replies, usage) => ({
      ...head,
      choices: replies.map((reply, index) => choiceOf(index, wording.whole(reply, index))),
      usage: usageOf(usage),
    }),
    streamTo(send) {
      const chunk = { ...head, object: wording.chunkObject, usage: includeUsage ? null : undefined };
      const sendChoice = (index: number, fields: object | undefined) =>
        fields && send({ ...chunk, choices: [choiceOf(index, fields)] });
      return {
        begin() {
          for (let index = 0; index < count; index++) sendChoice(index, wording.opening(index));
        },
        delta: (index, delta) => sendChoice(index, wording.delta(delta, index)),
        finish(index, reply) {
          for (const fields of wording.closing(reply)) sendChoice(index, fields);
        },
        end(usage) {
          if (includeUsage) send({ ...chunk, choices: [], usage: usageOf(usage) });
          send("[DONE]");
        },
        fail: (error) => send({ error }),
      };
    },
  };
}
