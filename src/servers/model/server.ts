import { basename, resolve } from "node:path";
import { checkOptions, integer, nonEmpty, optional, text } from "../../core/checks.js";
import type { AccessOptions } from "../../io/http/serve.js";
import { batcherOf } from "../../llm/batcher.js";
import { checkTemplateOptions } from "../../llm/chat/messages.js";
import type { ModelFacts } from "../../llm/engine.js";
import { LanguageModel } from "../../llm/model.js";
import { checkStopStrings } from "../../llm/stopping.js";

/** The options of `serveModel`. */
export interface ServeModelOptions extends AccessOptions {
  /** What to serve, with its adapter if it has one. The server does not dispose of it. */
  model: LanguageModel;
  /** The model's name in replies. A request may call it by any. Default: its hub id, or its folder's name. */
  name?: string;
  /** Goes before a conversation that has no system message. Default: none. */
  systemPrompt?: string;
  /** Variables of the chat template, under a request's own `chat_template_kwargs`. Default: none. */
  templateOptions?: Readonly<Record<string, unknown>>;
  /** They end every reply, as a request's own `stop` does. Default: none. */
  stopStrings?: readonly string[];
  /** The most tokens of a reply, whatever its request asks for. Default: as many as the model's context holds. */
  maxTokens?: number;
  /** The most requests that are running or waiting, each counted once for every reply that it asks for. One more gets a 429. Default 1,024. */
  maxRequests?: number;
  /** The largest request body. Default 4 MiB. */
  maxBodyBytes?: number;
  /** Called with each failure that is not a client's fault. The client is told only its code. Default: none. */
  onError?: (error: unknown) => void;
}

/** A model's server that is listening. */
export interface ModelServer extends AsyncDisposable {
  /** The base URL for OpenAI's clients, such as "http://127.0.0.1:8000/v1". */
  readonly url: string;
  /** The model's name in replies. */
  readonly name: string;
  /** How many requests are running or waiting. */
  readonly requests: number;
  /** Stops listening, and ends the requests that are under way with an error. */
  close(): Promise<void>;
}

/** Never a path, which would tell clients about this machine. */
function nameOf({ source, folder }: ModelFacts): string {
  return resolve(source) === resolve(folder) ? basename(resolve(folder)) : source;
}

/** Serves a model over OpenAI's protocol: chat completions, completions and responses. */
export async function serveModel(options: ServeModelOptions): Promise<ModelServer> {
  const { listeningChecks, serveOpenAi } = await import("../../llm/openai/server.js");
  const { batchResponder } = await import("./responder.js");
  const { Encoder } = await import("./encoder.js");
  const { model, name, systemPrompt, templateOptions, stopStrings, maxTokens, ...settings } = checkOptions(options, {
    model: LanguageModel.engineOf,
    ...listeningChecks,
    name: optional(nonEmpty("a name")),
    systemPrompt: optional(text),
    templateOptions: checkTemplateOptions,
    stopStrings: checkStopStrings,
    maxTokens: optional(integer(1)),
  });
  model.requireAlive();
  if (templateOptions) model.facts.tokenizer.chatTemplate.checkOptions(templateOptions, "templateOptions");
  const defaults = { name: name ?? nameOf(model.facts), systemPrompt, templateOptions, stopStrings, maxTokens };
  const encoder = new Encoder(model.facts);
  const responder = batchResponder(batcherOf(options.model), encoder, defaults);
  const server = await serveOpenAi({ ...settings, responderFor: () => responder });
  const close = () => server.close().then(() => encoder.stop());
  return {
    url: server.url,
    name: defaults.name,
    get requests() {
      return server.requests;
    },
    close,
    [Symbol.asyncDispose]: close,
  };
}
