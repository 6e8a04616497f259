// The output of /v1/responses: its items, and the events that build them in the order that clients require.
import { newId, type Send, type StreamWriter, type TokenLogprob, type Usage, unixTime } from "./api.js";

type Item = { id: string } & Record<string, unknown>;

interface OpenItem {
  kind: keyof typeof kinds;
  id: string;
  text: string;
  logprobs: TokenLogprob[];
}

/** The two kinds of item whose text comes in pieces. Reasoning is given whole as its summary, which is what clients show. */
const kinds = {
  message: {
    prefix: "msg_",
    partEvent: "response.content_part",
    textEvent: "response.output_text",
    place: { content_index: 0 },
    part: ({ text, logprobs }: OpenItem) => ({ type: "output_text", text, annotations: [], logprobs }),
    item: (parts: object[], status: string) => ({ status, role: "assistant", content: parts }),
  },
  reasoning: {
    prefix: "rs_",
    partEvent: "response.reasoning_summary_part",
    textEvent: "response.reasoning_summary_text",
    place: { summary_index: 0 },
    part: ({ text }: OpenItem) => ({ type: "summary_text", text }),
    // The AI SDK drops reasoning that has no encrypted_content from the history that it sends.
    item: (parts: object[]) => ({ summary: parts, encrypted_content: "in-summary" }),
  },
};

const usageOf = ({ prompt, completion }: Usage) => ({
  input_tokens: prompt,
  input_tokens_details: { cached_tokens: 0, cache_write_tokens: 0 },
  output_tokens: completion,
  output_tokens_details: { reasoning_tokens: 0 },
  total_tokens: prompt + completion,
});

/** `settings` are those of the request that a response repeats. `end` returns the whole response. */
export function responseWriter(settings: object, send: Send, remember: (item: Item) => void) {
  const head = { id: newId("resp_"), object: "response", created_at: unixTime(), ...settings };
  const output: Item[] = [];
  let open: OpenItem | undefined;
  /** Of tokens whose text has not come yet. */
  let waiting: TokenLogprob[] = [];
  let status = "in_progress";
  let sequence = 0;

  const emit = (type: string, fields: object) => send({ type, sequence_number: sequence++, ...fields }, type);
  const emitAbout = (id: string, type: string, fields: object) =>
    emit(type, { item_id: id, output_index: output.length, ...fields });
  const responseOf = (fields: object = {}) => ({
    ...head,
    status,
    error: null,
    incomplete_details: status === "incomplete" ? { reason: "max_output_tokens" } : null,
    output,
    usage: null,
    ...fields,
  });
  const announce = (item: Item) => emit("response.output_item.added", { output_index: output.length, item });
  const complete = (item: Item) => {
    remember(item);
    emit("response.output_item.done", { output_index: output.length, item });
    output.push(item);
  };

  function close(itemStatus = "completed"): void {
    if (!open) return;
    const { id, kind, text, logprobs } = open;
    const { partEvent, textEvent, place, item } = kinds[kind];
    const part = kinds[kind].part(open);
    emitAbout(id, `${textEvent}.done`, { ...place, text, logprobs: kind === "message" ? logprobs : undefined });
    emitAbout(id, `${partEvent}.done`, { ...place, part });
    complete({ id, type: kind, ...item([part], itemStatus) });
    open = undefined;
  }

  function begin(kind: OpenItem["kind"]): OpenItem {
    close();
    const { prefix, partEvent, place, part, item } = kinds[kind];
    open = { kind, id: newId(prefix), text: "", logprobs: [] };
    announce({ id: open.id, type: kind, ...item([], "in_progress") });
    emitAbout(open.id, `${partEvent}.added`, { ...place, part: part(open) });
    return open;
  }

  function append(kind: OpenItem["kind"], delta: string, logprobs?: TokenLogprob[]): void {
    const item = open?.kind === kind ? open : begin(kind);
    item.text += delta;
    for (const entry of logprobs ?? []) item.logprobs.push(entry);
    emitAbout(item.id, `${kinds[kind].textEvent}.delta`, { ...kinds[kind].place, delta, logprobs });
  }

  return {
    begin() {
      emit("response.created", { response: responseOf() });
      emit("response.in_progress", { response: responseOf() });
    },
    delta(_, { reasoning, content, logprobs }) {
      for (const entry of logprobs ?? []) waiting.push(entry);
      if (reasoning !== "") append("reasoning", reasoning);
      if (content === "") return;
      append("message", content, waiting);
      waiting = [];
    },
    finish(_, { content, toolCalls, finishReason }) {
      status = finishReason === "length" ? "incomplete" : "completed";
      if (content === "" && toolCalls.length === 0) begin("message");
      if (open?.kind === "message") open.logprobs = open.logprobs.concat(waiting);
      close(status);
      for (const { id: callId, function: call } of toolCalls) {
        const item = { id: newId("fc_"), type: "function_call", call_id: callId, ...call };
        announce({ ...item, arguments: "", status: "in_progress" });
        emitAbout(item.id, "response.function_call_arguments.delta", { delta: call.arguments });
        emitAbout(item.id, "response.function_call_arguments.done", call);
        complete({ ...item, status: "completed" });
      }
    },
    end(usage) {
      const response = responseOf({ usage: usageOf(usage) });
      emit(`response.${status}`, { response });
      return response;
    },
    fail(error) {
      // The documents put an error's fields at the top, and the openai package throws only for those under `error`.
      const { code, message, param } = error;
      emit("error", { code, message, param, error });
      status = "failed";
      emit("response.failed", { response: responseOf({ error: { code: "server_error", message } }) });
    },
  } satisfies StreamWriter;
}
