// Groups of a text environment's episodes: its instances, their saved states, and the prompts that they begin with.
import { isDeepStrictEqual } from "node:util";
import { unlessAborted } from "../../core/abort.js";
import { at } from "../../core/arrays.js";
import { WhorlError } from "../../core/errors.js";
import { deriveSeed } from "../../core/seeds.js";
import { chunksOf } from "../../core/statistics.js";
import { type TextEnvFactory, TextInstance } from "../../envs/text.js";
import { badResult } from "../../envs/validation.js";
import { allFinished } from "../../envs/vector/vector-env.js";
import { checkMessages, checkTools } from "../../llm/chat/messages.js";
import type { TextFacts, TokenGenerator } from "../../llm/generator.js";
import { asModelSeesIt, encodePrompt } from "../../llm/prompts.js";
import type { PhaseTimer } from "../../training/diagnostics/phase-timer.js";
import type { Progress } from "./checkpoint.js";
import { type EpisodeStart, type Gather, playEpisodes } from "./env-episodes.js";
import { promptLimit } from "./examples.js";
import { chatOptionsOf, type GrpoSettings } from "./options.js";
import { type Draw, type HeldOutPlan, type Sample, type Sampler, samplingOf, type WarnOnce } from "./sampler.js";

const defaultEpisodes = 100;
const mostEvaluatedTogether = 64;
const mostSkipsInARow = 1000;

type Reset = Awaited<ReturnType<TextInstance["reset"]>>;
type Opening = Omit<EpisodeStart, "instance" | "seed">;

/** Plays a text environment. A group is instances that start from one seed and the first instance's curriculum. */
export class EnvSampler implements Sampler {
  readonly #factory: TextEnvFactory;
  readonly #settings: GrpoSettings;
  readonly #facts: TextFacts;
  readonly #warnOnce: WarnOnce;
  readonly #instances: TextInstance[] = [];
  readonly #made = new WeakSet<object>();
  /** The calls into the instances that an abort or an error stopped waiting for. */
  #unfinished: Promise<unknown> = Promise.resolve();
  #skipsInARow = 0;
  /** The progress that the instances stand at. After a load or a failed step, it is not the run's. */
  #standsAt: Progress | undefined;

  constructor(factory: TextEnvFactory, settings: GrpoSettings, facts: TextFacts, warnOnce: WarnOnce) {
    this.#warnOnce = warnOnce;
    this.#factory = factory;
    this.#settings = settings;
    this.#facts = facts;
  }

  /** Puts the instances where the last completed step left them. A run that has gained instances leaves those new. */
  async restore(progress: Progress, signal: AbortSignal): Promise<void> {
    const stale = this.#standsAt !== progress;
    this.#standsAt = undefined;
    progress.envStates ??= await this.#saveStates(signal);
    const states = progress.envStates;
    if (!stale || !states) return;
    const instances = (await this.#open(signal)).slice(0, states.length);
    await this.#gather(signal)(instances.map((instance, index) => instance.loadState(at(states, index))));
  }

  /** Notes where the instances stand, in the progress that the step will commit. */
  async saveTo(next: Progress, signal: AbortSignal): Promise<void> {
    next.envStates = await this.#saveStates(signal);
    this.#standsAt = next;
  }

  async sampleGroups(
    count: number,
    draw: () => Draw,
    generator: TokenGenerator,
    signal: AbortSignal,
    timer: PhaseTimer,
  ) {
    const draws = Array.from({ length: count }, draw);
    const size = this.#settings.numGenerations;
    const gather: Gather = (calls) => timer.during("environment", () => this.#gather(signal)(calls));
    const instances = (await this.#open(signal)).slice(0, draws.length * size);
    const seedOf = (index: number) => at(draws, Math.floor(index / size)).seed;
    const first = at(await gather([at(instances, 0).reset({ seed: seedOf(0) })]), 0);
    const shared = first.curriculum === undefined ? {} : { curriculum: first.curriculum };
    const others = await gather(
      instances.slice(1).map((each, nth) => each.reset({ seed: seedOf(nth + 1), ...shared })),
    );

    const episodeStarts = chunksOf([first, ...others], size).flatMap((starts, group) => {
      const [members, { seed }] = [instances.slice(group * size, (group + 1) * size), at(draws, group)];
      const odd = starts.findIndex(
        ({ prompt, tools }) => !isDeepStrictEqual([prompt, tools], [at(starts, 0).prompt, at(starts, 0).tools]),
      );
      if (odd >= 0) {
        const problem = `${at(members, 0).name} and ${at(members, odd).name} began with different ${isDeepStrictEqual(at(starts, odd).prompt, at(starts, 0).prompt) ? "tools" : "prompts"} from the seed ${seed}`;
        throw new WhorlError("INVALID_ENV", `The ${problem}. reset() must depend on its seed and curriculum alone`);
      }
      const start = this.#encode(at(starts, 0), at(members, 0));
      return start ? members.map((instance, member) => ({ ...start, instance, seed: deriveSeed(seed, member) })) : [];
    });
    const sampling = samplingOf(this.#settings, generator.facts.stopTokenIds);
    const samples = await playEpisodes(episodeStarts, this.#settings, { generator, sampling, gather }, signal);
    return chunksOf(samples, size).map((group) => ({ samples: group }));
  }

  /** On new instances, so that no evaluation depends on another. */
  async sampleHeldOut(plan: HeldOutPlan, generator: TokenGenerator, signal: AbortSignal) {
    const { episodes = defaultEpisodes, seedOf, sampling } = plan;
    const gather: Gather = (calls) => unlessAborted(Promise.all(calls), signal);
    const [instances, samples]: [TextInstance[], Sample[]] = [[], []];
    try {
      for (let done = 0; done < episodes; done += mostEvaluatedTogether) {
        const count = Math.min(mostEvaluatedTogether, episodes - done);
        this.#fill(instances, count, true);
        const starts = await gather(
          instances.slice(0, count).map((each, nth) => each.reset({ seed: seedOf(done + nth) })),
        );
        const episodeStarts = starts.flatMap((reset, nth): EpisodeStart[] => {
          const start = this.#encode(reset, at(instances, nth));
          return start ? [{ ...start, instance: at(instances, nth), seed: seedOf(done + nth), index: done + nth }] : [];
        });
        samples.push(...(await playEpisodes(episodeStarts, this.#settings, { generator, sampling, gather }, signal)));
      }
    } catch (error) {
      // The first failure is the one to report.
      void Promise.allSettled(instances.map((instance) => instance.close()));
      throw error;
    }
    await allFinished(instances.map((instance) => instance.close()));
    if (samples.length === 0) {
      const { allows } = promptLimit(this.#settings, this.#facts);
      throw new WhorlError("INVALID_DATA", `All ${episodes} of the evaluation's prompts are too long: ${allows}`);
    }
    return { groups: samples.map((sample) => ({ samples: [sample] })), skipped: episodes - samples.length };
  }

  async close(): Promise<void> {
    await allFinished(this.#instances.splice(0).map((instance) => instance.close()));
  }

  /** Null if they cannot be saved. */
  async #saveStates(signal: AbortSignal): Promise<string[] | null> {
    const instances = await this.#open(signal);
    if (!instances.every(({ canSave }) => canSave)) return null;
    return this.#gather(signal)(instances.map((instance) => instance.saveState()));
  }

  async #open(signal: AbortSignal): Promise<TextInstance[]> {
    await unlessAborted(this.#unfinished, signal);
    this.#fill(this.#instances, this.#settings.promptsPerStep * this.#settings.numGenerations, false);
    return this.#instances;
  }

  #fill(instances: TextInstance[], count: number, evaluation: boolean): void {
    while (instances.length < count)
      instances.push(new TextInstance(this.#factory, { index: instances.length, evaluation }, this.#made));
  }

  #gather(signal: AbortSignal): Gather {
    return (calls) => {
      this.#unfinished = Promise.allSettled(calls);
      return unlessAborted(Promise.all(calls), signal);
    };
  }

  /** Undefined for a prompt that is too long, and skipped. */
  #encode({ prompt: text, tools, hasMisplacedTools }: Reset, { name }: TextInstance): Opening | undefined {
    if (hasMisplacedTools)
      this.#warnOnce("tools", "The model does not read observation.tools. Return { observation, tools } from reset()");
    let start: Opening;
    try {
      const isChat = this.#settings.chat && !(typeof text === "string" && this.#facts.tokenizer.isTemplated(text));
      const seen = asModelSeesIt(text, "observation.prompt", { ...this.#settings, chat: isChat });
      const chat = {
        ...chatOptionsOf(this.#settings),
        ...(tools !== undefined && { tools: checkTools(tools, "tools") }),
      };
      start = {
        prompt: encodePrompt(seen, "observation.prompt", this.#facts, chat),
        messages:
          typeof seen === "string" ? [{ role: "user", content: seen }] : checkMessages(seen, "observation.prompt"),
        chat: typeof seen === "string" ? undefined : chat,
      };
    } catch (problem) {
      throw badResult(`reset() of ${name}`, problem);
    }
    const { longest, allows } = promptLimit(this.#settings, this.#facts);
    this.#skipsInARow = start.prompt.length <= longest ? 0 : this.#skipsInARow + 1;
    if (this.#skipsInARow === 0) return start;
    const skipping = this.#settings.longPrompts === "skip";
    if (skipping && this.#skipsInARow < mostSkipsInARow) return undefined;
    const remedy = skipping ? `So were ${mostSkipsInARow} in a row` : 'Set longPrompts to "skip" to draw another';
    throw new WhorlError(
      "INVALID_DATA",
      `The prompt of ${name} is too long: it has ${start.prompt.length} tokens, and ${allows}. ${remedy}`,
    );
  }
}
