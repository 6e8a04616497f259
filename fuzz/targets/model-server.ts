// What clients send to whorl's model server.
import assert from "node:assert/strict";
import { LanguageModel } from "../../src/llm/model.js";
import { serveModel } from "../../src/servers/model/server.js";
import { placement } from "../fixtures.js";
import { mutateJson } from "../mutations/json.js";
import { jsonBytes, sample } from "../sample.js";
import { tinyModel } from "../tiny-model.js";

const mutate = mutateJson(
  `system developer user assistant tool function none auto required text refusal image_url message reasoning function_call
  function_call_output item_reference input_text output_text json_object $ref # pattern <think> <tool_call> <|eos|>`.split(
    /\s+/,
  ),
);

const failures: unknown[] = [];
const model = await LanguageModel.load(tinyModel("model"), placement);
const { url } = await serveModel({ model, port: 0, maxTokens: 2, onError: (error) => failures.push(error) });

/** Whatever is sent gets a whole reply, or a refusal in OpenAI's shape that is the client's own fault. */
const post = (path: string) => async (body: Buffer) => {
  const response = await fetch(`${url}/${path}`, { method: "POST", body: new Uint8Array(body) });
  const text = await response.text();
  assert.ifError(failures.splice(0)[0]);
  assert(response.status < 500, `${path} answered ${response.status}: ${text}`);
  assert(!text.includes(process.cwd()), `A reply holds a path: ${text}`);
  if (!response.ok) assert.equal(typeof JSON.parse(text).error.message, "string");
  else if (text.startsWith("{")) assert(JSON.parse(text).usage.total_tokens > 0);
  else assert.match(text, /(data: \[DONE\]|event: response\.(completed|incomplete)\ndata: .*)\n\n$/s);
  return response.ok;
};

const sampling = { model: "any", temperature: 0.5, top_p: 0.9, top_k: 5, seed: 1, stop: ["\n"], presence_penalty: 0 };
const streaming = { stream: true, stream_options: { include_usage: true } };
const tool = {
  name: "add",
  description: "Adds",
  parameters: { type: "object", properties: { a: { type: "number" } }, required: ["a"] },
  strict: true,
};
const call = { name: "add", arguments: '{"a":1}' };

const bodies = {
  "chat/completions": {
    messages: [
      { role: "developer", content: "Be brief" },
      { role: "user", content: [{ type: "text", text: "Hi" }] },
      { role: "assistant", content: null, tool_calls: [{ id: "c", type: "function", function: call }] },
      { role: "tool", tool_call_id: "c", content: "1" },
    ],
    tools: [{ type: "function", function: tool }],
    tool_choice: { type: "function", function: { name: "add" } },
    chat_template_kwargs: { enable_thinking: false },
    logprobs: true,
    max_completion_tokens: 2,
  },
  completions: { prompt: ["Hi", [1, 2]], n: 2, logprobs: 0, echo: false, max_tokens: 2 },
  responses: {
    instructions: "Be brief",
    input: [
      { role: "user", content: [{ type: "input_text", text: "Hi" }] },
      { type: "reasoning", summary: [{ type: "summary_text", text: "Hm" }] },
      { type: "message", role: "assistant", content: [{ type: "output_text", text: "Wait" }] },
      { type: "function_call", call_id: "c", ...call },
      { type: "function_call_output", call_id: "c", output: "1" },
    ],
    tools: [{ type: "function", ...tool }],
    tool_choice: "required",
    include: ["message.output_text.logprobs"],
    text: { format: { type: "text" } },
    reasoning: { effort: "none" },
    metadata: { a: "b" },
  },
};

export const samples = Object.entries(bodies).flatMap(([path, body]) => [
  sample(`POST ${path}`, jsonBytes({ ...body, ...sampling }), mutate, post(path)),
  sample(`POST ${path}, streamed`, jsonBytes({ ...body, ...streaming }), mutate, post(path)),
]);
