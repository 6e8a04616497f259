// Has a responder write a request's replies, and takes their tokens apart as they come.
import { at } from "../../core/arrays.js";
import { ReplyParser, replyMessage } from "../chat/reply.js";
import type { Generated, TextFacts } from "../generator.js";
import type { Reply as Piece } from "../types.js";
import type { ApiRequest, Delta, Reply, StreamWriter, TokenLogprob, Usage } from "./api.js";
import type { ModelCall, Responder, Turn } from "./responder.js";

/** A client that streams. */
interface Live {
  writer: StreamWriter;
  /** Whether it has read what it was sent, and is due more. */
  isReady(): boolean;
}

/** What OpenAI gives for a token that has next to no chance. JSON has no infinity. */
const leastLogprob = -9999;

function logprobOf({ tokenizer }: TextFacts, id: number, logprob: number): TokenLogprob {
  // The second of two, since some decoders drop the space that a text begins with.
  const token = tokenizer.decode([id, id], { special: true }).slice(tokenizer.decode([id], { special: true }).length);
  const bytes = token.includes("\uFFFD") ? null : [...Buffer.from(token)];
  return { token, logprob: Number.isFinite(logprob) ? logprob : leastLogprob, bytes, top_logprobs: [] };
}

/** One reply, which grows by a token at a time, and what of it has not been sent. */
class ReplyBuilder {
  readonly #facts: TextFacts;
  readonly #asked: ApiRequest;
  readonly #parser: ReplyParser;
  readonly #whole: Delta;
  #unsent: Delta;
  #tokens = 0;

  constructor(facts: TextFacts, asked: ApiRequest, call: ModelCall, turn: Turn) {
    const { prompt, prefill, seed, stopStrings = call.stopStrings } = turn;
    this.#facts = facts;
    this.#asked = asked;
    this.#parser = new ReplyParser({
      facts,
      prompt: prompt.subarray(0, prompt.length - prefill.length),
      prefill,
      seed,
      stopStrings,
      tools: call.chat.tools,
      accepts: asked.toolRules?.accepts,
    });
    this.#whole = this.#emptyDelta();
    this.#unsent = this.#emptyDelta();
  }

  push(tokenId: number, logprob: number): void {
    this.#tokens++;
    const isShown = this.#asked.logprobs && !this.#facts.stopTokenIds.includes(tokenId);
    this.#add(this.#parser.push(tokenId), isShown ? logprobOf(this.#facts, tokenId, logprob) : undefined);
  }

  end({ tokenIds, logprobs, finishReason }: Generated): Reply {
    while (this.#tokens < tokenIds.length) this.push(at(tokenIds, this.#tokens), at(logprobs, this.#tokens));
    const last = this.#parser.end();
    this.#add(last);
    const toolCalls = this.#asked.toolRules?.parallel ? last.toolCalls : last.toolCalls.slice(0, 1);
    return { ...this.#whole, toolCalls, finishReason };
  }

  takeUnsent(): Delta | undefined {
    const delta = this.#unsent;
    if (delta.content === "" && delta.reasoning === "" && !delta.logprobs?.length) return undefined;
    this.#unsent = this.#emptyDelta();
    return delta;
  }

  #emptyDelta(): Delta {
    return { content: "", reasoning: "", logprobs: this.#asked.logprobs ? [] : null };
  }

  #add({ text, content, reasoning }: Piece, logprob?: TokenLogprob): void {
    const isChat = this.#asked.toolRules !== undefined;
    for (const delta of [this.#whole, this.#unsent]) {
      delta.content += isChat ? content : text;
      if (isChat) delta.reasoning += reasoning;
      if (logprob) delta.logprobs?.push(logprob);
    }
  }
}

export async function writeReplies(
  asked: ApiRequest,
  responder: Responder,
  signal: AbortSignal,
  live: Live | undefined,
): Promise<{ replies: Reply[]; usage: Usage }> {
  const turns: Turn[] = [];
  for (const call of asked.calls)
    turns.push(await responder.accept(call, { signal, sibling: call.choice > 0 ? turns.at(-1) : undefined }));
  const usage = { prompt: 0, completion: 0 };
  let begun = false;

  async function write(turn: Turn, index: number): Promise<Reply> {
    const call = at(asked.calls, index);
    const builder = new ReplyBuilder(responder.facts, asked, call, turn);
    const flush = (writer: StreamWriter) => {
      if (!begun) writer.begin();
      begun = true;
      const delta = builder.takeUnsent();
      if (delta) writer.delta(index, delta);
    };
    // A slow reader holds up no one. It gets fewer and longer deltas, and no queue of events grows for it.
    const onToken =
      live &&
      ((tokenId: number, logprob: number) => {
        builder.push(tokenId, logprob);
        if (live.isReady()) flush(live.writer);
      });
    const generated = await turn.generate({ signal, onToken });
    const reply = builder.end(generated);
    turn.onReply?.(replyMessage(reply));
    if (call.choice === 0) usage.prompt += turn.prompt.length;
    usage.completion += generated.tokenIds.length;
    if (live) flush(live.writer);
    live?.writer.finish(index, reply);
    return reply;
  }

  return { replies: await Promise.all(turns.map(write)), usage };
}
