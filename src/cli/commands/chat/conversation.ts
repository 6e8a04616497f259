// A conversation's history, kept within the model's context.
import { WhorlError } from "../../../core/errors.js";
import { formatCount } from "../../../core/format.js";
import { LanguageModel } from "../../../llm/model.js";
import { asModelSeesIt } from "../../../llm/prompts.js";
import type { ChatMessage, ChatOptions, Prompt, ToolCall } from "../../../llm/types.js";

export interface ConversationSettings extends ChatOptions {
  /** Without it, each message is a plain prompt of its own. */
  chat: boolean;
  systemPrompt: string | null;
  maxTokens: number;
}

export class Conversation {
  /** All that has been said, even what the model no longer reads. */
  readonly messages: ChatMessage[] = [];
  readonly settings: ConversationSettings;
  /** The model's limit, in tokens. */
  readonly positions: number;
  readonly #model: LanguageModel;
  /** Of the first message that the model reads. */
  #start = 0;

  constructor(model: LanguageModel, settings: ConversationSettings) {
    this.#model = model;
    this.settings = settings;
    this.positions = LanguageModel.engineOf(model).facts.architecture.positions;
  }

  /** The first call of the last reply that has no result yet. */
  get pendingCall(): ToolCall | undefined {
    const last = this.messages.findLastIndex(({ role }) => role !== "tool");
    return this.messages[last]?.tool_calls?.[this.messages.length - 1 - last];
  }

  /** Adds the user's message, or the result of the pending call. */
  add(content: string): void {
    const call = this.pendingCall;
    this.messages.push(call ? { role: "tool", content, tool_call_id: call.id } : { role: "user", content });
  }

  /** Forgets the user's last message and all that followed it. */
  undo(): void {
    this.messages.length = this.#lastTurn();
    this.#start = Math.min(this.#start, this.#lastTurn());
  }

  clear(): void {
    this.messages.length = this.#start = 0;
  }

  /** The exact text that the model read for its last reply, or would read for a first message. */
  render(): string {
    const end = this.messages.findLastIndex(({ role }) => role !== "assistant") + 1;
    const messages = end === 0 ? [{ role: "user", content: "..." }] : this.messages.slice(this.#start, end);
    return this.#model.render(this.#promptOf(messages), this.chatOptions);
  }

  get chatOptions(): ChatOptions {
    const { tools, templateOptions } = this.settings;
    return { tools, templateOptions };
  }

  /**
   * What to generate the next reply from. The oldest exchanges are left out until the reply has a quarter of the
   * context, or all that it may use; `dropped` counts the messages that this call has left out.
   */
  nextRequest(): { prompt: Prompt; maxTokens: number; dropped: number } {
    const { messages, positions, settings } = this;
    const promptFrom = (start: number) => this.#promptOf(messages.slice(start));
    const roomFrom = (start: number) => positions - this.#model.encode(promptFrom(start), this.chatOptions).length;
    const last = this.#lastTurn();
    const mostRoom = roomFrom(last);
    if (mostRoom < 1) {
      const problem = `This message makes a prompt of ${formatCount(positions - mostRoom)} tokens`;
      throw new WhorlError("INVALID_ARGUMENT", `${problem}, and the model reads at most ${formatCount(positions)}`);
    }
    const wanted = Math.min(settings.maxTokens, Math.ceil(positions / 4), mostRoom);
    const earlier = this.#start;
    while (this.#start < last && (messages[this.#start]?.role !== "user" || roomFrom(this.#start) < wanted))
      this.#start++;
    const maxTokens = Math.min(settings.maxTokens, roomFrom(this.#start));
    return { prompt: promptFrom(this.#start), maxTokens, dropped: this.#start - earlier };
  }

  #lastTurn(): number {
    return Math.max(
      0,
      this.messages.findLastIndex(({ role }) => role === "user"),
    );
  }

  #promptOf(messages: ChatMessage[]): Prompt {
    const { chat, systemPrompt } = this.settings;
    return chat ? asModelSeesIt(messages, "prompt", { chat, systemPrompt }) : (messages.at(-1)?.content ?? "");
  }
}
