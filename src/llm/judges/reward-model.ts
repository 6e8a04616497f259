import { callable, object, optional, satisfying, withDefault } from "../../core/checks.js";
import { refuse } from "../../core/errors.js";
import { dig } from "../../core/json.js";
import { poolAtRoots } from "../../io/http/pool.js";
import { checkModelName, type ServerOptions, serverChecks } from "../../io/http/pool-options.js";
import { factoryOptions, type Reward, type RewardInput } from "../rewards/reward.js";
import type { ChatMessage } from "../types.js";
import { isConversation } from "./chat.js";

export interface RewardModelOptions<Row = Record<string, unknown>> extends ServerOptions {
  /** The name that the servers know the model by. Default: none is sent. */
  model?: string | undefined;
  /** What is posted to, under each URL. Default "/pooling"; vLLM's "/classify" is read too. */
  path?: string;
  /** Makes the request's JSON. Default: the conversation, as vLLM takes it, with the activation off. */
  request?: (input: RewardInput<Row>) => object;
  /** Finds the number in the reply's JSON. Default: vLLM's one output, at the last token. */
  read?(reply: unknown): number;
}

const countReplies = (messages: readonly ChatMessage[]) => messages.filter(({ role }) => role === "assistant").length;

function vllmRequest({ prompt, completion, transcript = [] }: RewardInput<unknown>): object {
  if (typeof prompt !== "string" && !isConversation(prompt))
    throw refuse("A prompt for rewardModel", "a string or chat messages, unless request is given", prompt);
  const before = typeof prompt === "string" ? [{ role: "user", content: prompt }] : prompt;
  const oneTurn = [...before, { role: "assistant", content: completion }];
  // The completion is only the last of a rollout's replies.
  const messages = countReplies(transcript) > countReplies(oneTurn) ? transcript : oneTurn;
  return { messages, add_generation_prompt: false, use_activation: false };
}

function vllmOutput(reply: unknown): unknown {
  const pooled = dig(reply, "data", 0, "data") ?? dig(reply, "data", 0, "probs");
  // Some models give a row for each token.
  const outputs = Array.isArray(dig(pooled, -1)) ? dig(pooled, -1) : pooled;
  return Array.isArray(outputs) && outputs.length === 1 ? outputs[0] : undefined;
}

const checkPath = satisfying<string>(
  'a path that starts with "/"',
  (value) => typeof value === "string" && value.startsWith("/"),
);

/** Makes a reward that is the raw output of a reward model on a server, before any sigmoid. */
export function rewardModel<Row = Record<string, unknown>>(options: RewardModelOptions<Row>): Reward<Row> {
  const { model, path, request, read, ...servers } = factoryOptions("rewardModel", options, {
    ...serverChecks,
    model: optional(checkModelName),
    path: withDefault("/pooling", checkPath),
    request: withDefault<(input: RewardInput<Row>) => object>(vllmRequest, callable()),
    read: withDefault(vllmOutput, callable()),
  });
  const pool = poolAtRoots(servers);
  return async (input) => {
    const body = { model, ...object(request(input), "What request returns") };
    return pool.run(async (client) => {
      const reply = await client.json(path, body);
      const output = read(reply);
      if (Number.isFinite(output)) return output as number;
      throw client.failure(
        `did not return one finite number. If its reply has another shape, give read: ${client.quote(reply)}`,
      );
    }, input.signal);
  };
}
