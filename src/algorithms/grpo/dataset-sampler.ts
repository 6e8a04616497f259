import { at } from "../../core/arrays.js";
import { deriveSeed } from "../../core/seeds.js";
import { chunksOf } from "../../core/statistics.js";
import { parseReply } from "../../llm/chat/reply.js";
import {
  completeAll,
  type Generated,
  type Sampling,
  type TextFacts,
  type TokenGenerator,
} from "../../llm/generator.js";
import { stopRule } from "../../llm/stopping.js";
import { growForests, responseOf } from "../search/grow.js";
import type { Datasets } from "./datasets.js";
import type { Example } from "./examples.js";
import type { GrpoSettings } from "./options.js";
import { collect } from "./row-set.js";
import { type Draw, type Group, type HeldOutPlan, type Sample, type Sampler, samplingOf } from "./sampler.js";

type Seeded = Example & { seed: number };

function unscored(
  { prompt, row, index, asked, tools, seed }: Seeded,
  member: number,
  completion: Generated & { text: string },
  facts: TextFacts,
  sampling: Sampling,
): Sample {
  const reply = parseReply(completion.tokenIds, { ...sampling, facts, prompt, tools, seed: deriveSeed(seed, member) });
  return { ...completion, prompt, row, index, asked, tools, reply, scores: [], total: null };
}

/** Completes a dataset's prompts, independently or as trees. */
export class DatasetSampler implements Sampler {
  readonly #datasets: Datasets;
  readonly #settings: GrpoSettings;

  constructor(datasets: Datasets, settings: GrpoSettings) {
    this.#datasets = datasets;
    this.#settings = settings;
  }

  async sampleGroups(count: number, draw: () => Draw, generator: TokenGenerator, signal: AbortSignal) {
    const { tree, numGenerations, maxCompletionLength } = this.#settings;
    const prompts = await this.#datasets.prompts("dataset", signal);
    const tryNext = () => {
      const { place, seed } = draw();
      const example = prompts.at(place);
      return example && { ...example, seed };
    };
    const examples = await collect(count, tryNext, signal);
    const sampling = samplingOf(this.#settings, generator.facts.stopTokenIds);
    if (!tree) return this.#complete(examples, numGenerations, generator, sampling, signal);

    const roots = examples.map(({ prompt, seed }) => ({ prompt, seed, maxCompletionLength }));
    const forests = await growForests(generator, roots, tree, sampling, signal);
    const { textOf } = stopRule(sampling, generator.facts.tokenizer);
    return forests.map((nodes, index): Group => {
      const example = at(examples, index);
      const leaves = nodes.map((_, node) => responseOf(nodes, node));
      const samples = leaves.map((leaf, member) =>
        unscored(example, member, { ...leaf, text: textOf(leaf.tokenIds) }, generator.facts, sampling),
      );
      return { samples, forest: { nodes, seed: example.seed } };
    });
  }

  async sampleHeldOut({ episodes, seedOf, sampling }: HeldOutPlan, generator: TokenGenerator, signal: AbortSignal) {
    const prompts = await this.#datasets.prompts("evalDataset", signal);
    const { items, skipped } = await prompts.first(episodes ?? Infinity, signal);
    const seeded = items.map((example, index) => ({ ...example, seed: seedOf(index) }));
    return { groups: await this.#complete(seeded, 1, generator, sampling, signal), skipped };
  }

  async #complete(
    examples: readonly Seeded[],
    groupSize: number,
    generator: TokenGenerator,
    sampling: Sampling,
    signal: AbortSignal,
  ): Promise<Group[]> {
    const maxTokens = this.#settings.maxCompletionLength;
    const requests = examples.flatMap(({ prompt, seed }) =>
      Array.from({ length: groupSize }, (_, member) => ({ prompt, maxTokens, seed: deriveSeed(seed, member) })),
    );
    const completions = await completeAll(generator, requests, sampling, signal);
    return chunksOf(completions, groupSize).map((group, index) => ({
      samples: group.map((completion, member) =>
        unscored(at(examples, index), member, completion, generator.facts, sampling),
      ),
    }));
  }
}
