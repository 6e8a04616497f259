// The calls of one episode, as a token tree. A call that continues an earlier one keeps the very ids that were sampled
// there, and any other starts a branch. So each token is trained on once, in the context that it was sampled in.
import { createHash } from "node:crypto";
import { deriveSeed } from "../../../core/seeds.js";
import type { Generated, TextFacts } from "../../../llm/generator.js";
import { commonPrefix, joinTokens } from "../../../llm/prompts.js";
import { TokenPath } from "../token-path.js";

/** What the model is to read, and the call whose prompt and reply that begins with. */
export interface Context {
  prompt: Int32Array;
  /** As it was rendered. Decoding the ids would not always give it back. */
  text: string;
  parent: Call | undefined;
}

export interface Call extends Context {
  seed: number;
  branch: Branch;
  reply?: Generated;
  /** The prompt's text and the reply's: with the reply's special tokens, and without them as the client got it. */
  spellings?: { exact: string; plain: string };
}

/** Calls of which each continues the one before. */
interface Branch {
  seed: number;
  calls: Call[];
}

const tokensOf = ({ prompt, reply }: Call) => joinTokens(prompt, reply?.tokenIds ?? []);

export class CallTree {
  readonly #facts: TextFacts;
  readonly #seed: number;
  readonly #branches: Branch[] = [];
  /** How many branches began with a prompt, by its hash. */
  readonly #repeats = new Map<number, number>();

  constructor(facts: TextFacts, seed: number) {
    this.#facts = facts;
    this.#seed = seed;
  }

  /** `encodeWhole` is for a text that continues no call. */
  contextOfText(text: string, encodeWhole: () => Int32Array): Context {
    const { tokenizer, stopTokenIds } = this.#facts;
    for (const parent of this.#answered()) {
      const { exact, plain } = parent.spellings as Required<Call>["spellings"];
      const spelling = [exact, plain].find((each) => text.startsWith(each));
      if (spelling === undefined) continue;
      const before = tokensOf(parent);
      const rest = tokenizer.encodeAfter(
        tokenizer.decode(before.subarray(-1), { special: true }),
        text.slice(spelling.length),
      );
      if (spelling === exact) return { prompt: joinTokens(before, rest), text, parent };
      // No client sees special tokens, so a reply is unchanged if its turn ends just where its plain text does.
      if (stopTokenIds.includes(rest[0] as number))
        return { prompt: joinTokens(before, rest[0] === before.at(-1) ? rest.subarray(1) : rest), text, parent };
    }
    return { prompt: encodeWhole(), text, parent: undefined };
  }

  contextOfIds(prompt: Int32Array): Context {
    const parent = this.#answered().find((call) => {
      const before = tokensOf(call);
      return commonPrefix(before, prompt) === before.length;
    });
    return { prompt, text: this.#facts.tokenizer.decode(prompt, { special: true }), parent };
  }

  /** With tokens that are put into the model's mouth. */
  withPrefill({ prompt, text, parent }: Context, prefill: Int32Array): Context {
    return { prompt: joinTokens(prompt, prefill), text: text + this.#decodeAfter(prompt, prefill, true), parent };
  }

  /** The first branch draws the seeds that a text environment's turns would. */
  add(context: Context): Call {
    const { parent, prompt } = context;
    const branch = parent && parent.branch.calls.at(-1) === parent ? parent.branch : this.#startBranch(prompt);
    const call = { ...context, branch, seed: deriveSeed(branch.seed, branch.calls.length) };
    branch.calls.push(call);
    return call;
  }

  answer(call: Call, reply: Generated): void {
    const spell = (special: boolean) => call.text + this.#decodeAfter(call.prompt, reply.tokenIds, special);
    call.reply = reply;
    call.spellings = { exact: spell(true), plain: spell(false) };
  }

  /** One for each branch, in an order that does not depend on that of parallel calls. */
  paths(): TokenPath[] {
    return this.#branches
      .toSorted((one, other) => one.seed - other.seed)
      .flatMap(({ calls }) => {
        let path: TokenPath | undefined;
        for (const { prompt, reply } of calls) {
          if (!reply) break;
          path ??= new TokenPath(prompt);
          path.append(prompt.subarray(path.prompt.length + path.length));
          path.append(reply.tokenIds, reply);
        }
        return path ?? [];
      });
  }

  /** A later branch's seed follows from its prompt, since calls that run side by side come in any order. */
  #startBranch(prompt: Int32Array): Branch {
    const hash = createHash("sha256").update(prompt).digest().readUInt32LE();
    const repeat = this.#repeats.get(hash) ?? 0;
    this.#repeats.set(hash, repeat + 1);
    const branch = { seed: this.#branches.length === 0 ? this.#seed : deriveSeed(this.#seed, hash, repeat), calls: [] };
    this.#branches.push(branch);
    return branch;
  }

  /** The longest first. */
  #answered(): Call[] {
    const lengthOf = ({ spellings }: Call) => spellings?.plain.length ?? 0;
    return this.#branches
      .flatMap(({ calls }) => calls.filter(({ reply }) => reply))
      .sort((one, other) => lengthOf(other) - lengthOf(one) || one.seed - other.seed);
  }

  /** By themselves, some vocabularies' tokens lose the space that they begin with. */
  #decodeAfter(earlier: Int32Array, tokenIds: Int32Array, special: boolean): string {
    const [{ tokenizer }, last] = [this.#facts, earlier.subarray(-1)];
    return tokenizer.decode(joinTokens(last, tokenIds), { special }).slice(tokenizer.decode(last, { special }).length);
  }
}
