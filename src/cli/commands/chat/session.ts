// `whorl chat`: reads messages and commands, and prints replies as they are written.
import type { GrpoSettings } from "../../../algorithms/grpo/options.js";
import { throwIfAborted } from "../../../core/abort.js";
import { boolean, checkOptions, integer, nullable, text, withDefault } from "../../../core/checks.js";
import { wholeOptions } from "../../../core/dotted-names.js";
import { describe, refuse, WhorlError } from "../../../core/errors.js";
import { countOf, formatCount, plainText } from "../../../core/format.js";
import { deriveSeed } from "../../../core/seeds.js";
import { chatOptionChecks } from "../../../llm/chat/messages.js";
import { replyMessage } from "../../../llm/chat/reply.js";
import { checkTemperatureOrZero, checkTopK, checkTopP, defaultModel, LanguageModel } from "../../../llm/model.js";
import { checkStopStrings } from "../../../llm/stopping.js";
import type { ToolCall } from "../../../llm/types.js";
import { type OpenModelOptions, openModel } from "../../../runs/open-model.js";
import { type ConfigFlags, configuredOptions } from "../../flags/config.js";
import { downloadBar, printResult, tell, warnIfWaiting, writeOutput } from "../../output.js";
import { runThenClose } from "../../signals.js";
import { Conversation } from "./conversation.js";
import { pipedMessages, type ReadMessage, typedMessages } from "./input.js";

export interface ChatFlags
  extends ConfigFlags,
    Pick<OpenModelOptions, "model" | "base" | "precision" | "quantize" | "device" | "threads"> {
  system?: string;
  showPrompt?: boolean;
  oneMessage?: boolean;
  seed?: number;
  json?: boolean;
}

const optionChecks = {
  chat: boolean,
  systemPrompt: withDefault(null, nullable(text)),
  ...chatOptionChecks,
  maxTokens: withDefault(1024, integer(1, 2 ** 20)),
  // As in a run's evaluations, so that the replies are those that were scored.
  temperature: withDefault(0, checkTemperatureOrZero),
  topK: checkTopK,
  topP: checkTopP,
  stopStrings: checkStopStrings,
};

/** The model is prompted as it was in training, but for what is asked. */
function optionsOf(asked: object, system: string | undefined, hasTemplate: boolean, trained?: GrpoSettings) {
  const { chat = hasTemplate, systemPrompt, tools, templateOptions, stopStrings } = trained ?? {};
  const base = { chat, systemPrompt, tools, templateOptions, stopStrings };
  const given = {
    ...base,
    ...wholeOptions(asked, base),
    ...(system !== undefined && { systemPrompt: system || null }),
  };
  const options = checkOptions(
    Object.fromEntries(Object.entries(given).filter(([, value]) => value !== null)),
    optionChecks,
  );
  if (!options.chat && options.systemPrompt !== null)
    throw refuse("--system", "left out, since this model is prompted with plain text", options.systemPrompt);
  return options;
}

const help = `/prompt       the exact text that the model read for its last reply
/system TEXT  sets the system prompt; with no text, removes it
/undo         forgets your last message, and the reply
/clear        forgets the whole conversation
/exit         ends, as Ctrl-D does
Ctrl-C stops a reply. A line that ends in \\ goes on in the next. To begin a message with /, type //`;

class ChatSession {
  readonly conversation: Conversation;
  readonly #model: LanguageModel;
  readonly #sampling: Pick<ReturnType<typeof optionsOf>, "temperature" | "topK" | "topP" | "stopStrings">;
  readonly #flags: ChatFlags;
  #replies = 0;

  constructor(model: LanguageModel, options: ReturnType<typeof optionsOf>, flags: ChatFlags) {
    const { temperature, topK, topP, stopStrings, ...settings } = options;
    this.conversation = new Conversation(model, settings);
    this.#model = model;
    this.#sampling = { temperature, topK, topP, stopStrings };
    this.#flags = flags;
  }

  /** Undefined at the end of the input, or at /exit. */
  async next(read: ReadMessage): Promise<string | undefined> {
    const call = this.conversation.pendingCall;
    const message = await read(call ? `result of ${plainText(JSON.stringify(call.function.name))}> ` : "> ");
    return message?.trim() === "/exit" ? undefined : message;
  }

  async answer(message: string, signal: AbortSignal): Promise<void> {
    const { conversation } = this;
    if (message.trim() === "") return;
    const [, command, argument = ""] = (!this.#flags.oneMessage && /^\/([a-z]+)(?:\s+(.*))?$/s.exec(message)) || [];
    if (command !== undefined) return this.#obey(command, argument.trim());
    conversation.add(this.#flags.oneMessage ? message : message.replace(/^\/\//, "/"));
    if (conversation.pendingCall) return;
    try {
      await this.#reply(signal);
    } catch (error) {
      conversation.messages.pop();
      throw error;
    }
  }

  #obey(command: string, argument: string): void {
    const { conversation } = this;
    const commands: Record<string, () => void> = {
      prompt: () => this.#print(`${conversation.render()}\n`),
      system() {
        if (!conversation.settings.chat)
          throw new WhorlError("INVALID_ARGUMENT", "A plain prompt has no system prompt");
        conversation.settings.systemPrompt = argument || null;
      },
      undo: () => conversation.undo(),
      clear: () => conversation.clear(),
      help: () => tell(help),
    };
    if (!Object.hasOwn(commands, command)) {
      const advice = "/help lists them, and a message that begins with / needs a second /";
      throw new WhorlError("INVALID_ARGUMENT", `There is no command ${describe(`/${command}`)}: ${advice}`);
    }
    if (argument !== "" && command !== "system") throw refuse(`/${command}`, "alone on its line", argument);
    commands[command]?.();
  }

  /** Standard output has only what the model says to the user, and what is asked for. */
  #print(text: string): void {
    if (this.#flags.json) process.stderr.write(plainText(text));
    else writeOutput(plainText(text));
  }

  /** A reply that is stopped stays in the history as far as it came. */
  async #reply(signal: AbortSignal): Promise<void> {
    const { conversation } = this;
    const { prompt, maxTokens, dropped } = conversation.nextRequest();
    const context = `the model's context of ${formatCount(conversation.positions)} tokens`;
    if (dropped > 0 && conversation.settings.chat)
      tell(`(To fit ${context}, it no longer reads the oldest ${countOf(dropped, "message")})`);
    if (this.#flags.showPrompt) tell(conversation.render());

    const seed = deriveSeed(this.#flags.seed ?? 0, this.#replies++);
    const pieces = this.#model.stream({
      prompt,
      maxTokens,
      seed,
      signal,
      ...this.#sampling,
      ...conversation.chatOptions,
    });
    const reply = { content: "", reasoning: "", toolCalls: [] as ToolCall[] };
    let [ending, isThinking] = ["", false];
    try {
      for await (const { content, reasoning, toolCalls, completion } of pieces) {
        if (reasoning !== "") process.stderr.write(`${isThinking ? "" : "(thinks) "}${plainText(reasoning)}`);
        if (isThinking && content !== "") process.stderr.write("\n");
        isThinking = content === "" && (isThinking || reasoning !== "");
        this.#print(content);
        reply.content += content;
        reply.reasoning += reasoning;
        reply.toolCalls.push(...toolCalls);
        if (completion?.finishReason !== "length") continue;
        const isFull = maxTokens < conversation.settings.maxTokens;
        ending = `(Cut off at ${isFull ? `the end of ${context}` : `${maxTokens} tokens. --set maxTokens=N allows more`})`;
      }
    } catch (error) {
      if (!signal.aborted) throw error;
      ending = "(Stopped)";
    }
    if (isThinking) process.stderr.write("\n");
    if (reply.content !== "" || reply.toolCalls.length === 0) this.#print("\n");
    for (const { function: call } of reply.toolCalls) this.#print(`(calls) ${call.name} ${call.arguments}\n`);
    if (ending) tell(ending);
    conversation.messages.push(replyMessage(reply));
  }
}

/** Ctrl-C stops only the reply, and a mistake only its message. */
async function converse(session: ChatSession): Promise<void> {
  let replying = new AbortController();
  process.on("SIGINT", () => replying.abort());
  const read = typedMessages();
  for (let message = await session.next(read); message !== undefined; message = await session.next(read)) {
    replying = new AbortController();
    await session.answer(message, replying.signal).catch((error) => {
      if (!(error instanceof WhorlError)) throw error;
      tell(`error: ${error.message}`);
    });
  }
}

async function answerAll(session: ChatSession, asOne: boolean, signal: AbortSignal): Promise<void> {
  const read = pipedMessages(asOne, signal);
  for (let message = await session.next(read); message !== undefined; message = await session.next(read)) {
    await session.answer(message, signal);
    throwIfAborted(signal);
  }
}

export async function chat(source: string | undefined, flags: ChatFlags): Promise<void> {
  const { base, precision, quantize, device, threads, system, oneMessage = false, json } = flags;
  const asked = await configuredOptions(flags);
  const loading = { model: flags.model, base, precision, quantize, device, threads, onProgress: downloadBar() };
  const { model, run } = await openModel(source, loading);
  if (run) await warnIfWaiting(run.checkpoint);
  const { hasChatTemplate } = LanguageModel.engineOf(model).facts.tokenizer;
  const options = optionsOf(asked, system, hasChatTemplate, run?.state.settings);
  const session = new ChatSession(model, options, flags);
  session.conversation.render(); // refuses options that the template does not take, before anything is typed

  if (!options.chat) tell("This model is prompted with plain text, so it continues each message by itself");
  if (process.stdin.isTTY && process.stderr.isTTY && !oneMessage) {
    const state = base ? " without its adapter" : run ? ` at step ${run.state.progress.steps}` : "";
    tell(`Talking to ${source ?? defaultModel}${state}. Ctrl-C stops a reply, Ctrl-D ends, and /help says more`);
    if (options.systemPrompt !== null) tell(`System prompt: ${options.systemPrompt}`);
    if (options.tools)
      tell(`Tools, whose results you type: ${options.tools.map((tool) => tool.function.name).join(", ")}`);
    await converse(session);
  } else {
    await runThenClose(undefined, (signal) => answerAll(session, oneMessage, signal));
  }
  if (json) printResult(json, { messages: session.conversation.messages }, []);
}
