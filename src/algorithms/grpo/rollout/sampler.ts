// Groups of episodes that the user's own agent plays, each through an endpoint of its own.
import { randomBytes } from "node:crypto";
import { setMaxListeners } from "node:events";
import { throwIfAborted, whenAborted } from "../../../core/abort.js";
import { at } from "../../../core/arrays.js";
import { callable, integer, number, withDefault } from "../../../core/checks.js";
import { WhorlError } from "../../../core/errors.js";
import { deriveSeed } from "../../../core/seeds.js";
import { chunksOf } from "../../../core/statistics.js";
import { Batcher } from "../../../llm/batcher.js";
import type { Engine } from "../../../llm/engine.js";
import type { Sampling, TokenGenerator } from "../../../llm/generator.js";
import type { PhaseTimer } from "../../../training/diagnostics/phase-timer.js";
import type { Datasets } from "../datasets.js";
import type { GrpoSettings } from "../options.js";
import {
  type Draw,
  type HeldOutPlan,
  type Sample,
  type Sampler,
  samplingOf,
  type UncheckedResources,
  type WarnOnce,
} from "../sampler.js";
import type { Episode } from "./episode.js";
import { proxyAdvice } from "./proxy.js";
import type { Assignment, RunSetUp } from "./run.js";
import type { Rollout } from "./types.js";

const mostSkipsInARow = 1000;

export class RolloutSampler implements Sampler {
  readonly #engine: Engine;
  readonly #datasets: Datasets;
  readonly #agent: Pick<RunSetUp, "rollout" | "timeoutSeconds" | "hasRewards" | "settings">;
  readonly #concurrency: number;
  readonly #warnOnce: WarnOnce;
  #skipsInARow = 0;

  constructor(
    engine: Engine,
    datasets: Datasets,
    settings: GrpoSettings,
    { rollout, rewards, rolloutConcurrency, rolloutTimeoutSeconds }: UncheckedResources,
    warnOnce: WarnOnce,
  ) {
    this.#engine = engine;
    this.#datasets = datasets;
    this.#agent = {
      rollout: callable<Rollout<object>>()(rollout, "rollout"),
      timeoutSeconds: withDefault(600, number(0.001, 86_400))(rolloutTimeoutSeconds, "rolloutTimeoutSeconds"),
      hasRewards: rewards !== undefined,
      settings,
    };
    this.#concurrency = withDefault(64, integer(1, 4096))(rolloutConcurrency, "rolloutConcurrency");
    this.#warnOnce = warnOnce;
  }

  async sampleGroups(
    count: number,
    draw: () => Draw,
    generator: TokenGenerator,
    signal: AbortSignal,
    timer: PhaseTimer,
  ) {
    const { settings } = this.#agent;
    const rows = await this.#datasets.rows("dataset", signal);
    const assignments = Array.from({ length: count }, draw).flatMap(({ place, seed }) =>
      Array.from({ length: settings.numGenerations }, (_, member) => ({
        ...rows.at(place),
        taskSeed: seed,
        seed: deriveSeed(seed, member),
      })),
    );
    const sampling = samplingOf(settings, generator.facts.stopTokenIds);
    const samples = await timer.during("environment", () =>
      this.#playAll(assignments, generator, sampling, signal, timer),
    );
    const groups = chunksOf(samples, settings.numGenerations).filter((group): group is Sample[] =>
      group.every(Boolean),
    );
    this.#skipsInARow = groups.length > 0 ? 0 : this.#skipsInARow + count;
    if (this.#skipsInARow >= mostSkipsInARow)
      throw new WhorlError("INVALID_DATA", `The first prompts of ${this.#skipsInARow} rollouts in a row are too long`);
    return groups.map((group) => ({ samples: group }));
  }

  async sampleHeldOut({ episodes, seedOf, sampling }: HeldOutPlan, generator: TokenGenerator, signal: AbortSignal) {
    const rows = (await this.#datasets.rows("evalDataset", signal)).first(episodes ?? Infinity);
    const assignments = rows.map((row, index) => ({ ...row, taskSeed: seedOf(index), seed: seedOf(index) }));
    const samples = await this.#playAll(assignments, generator, sampling, signal);
    const groups = samples.flatMap((sample, index) => (sample ? [{ samples: [{ ...sample, index }] }] : []));
    if (groups.length === 0)
      throw new WhorlError("INVALID_DATA", `The first prompts of all ${rows.length} held-out rollouts are too long`);
    return { groups, skipped: rows.length - groups.length };
  }

  /** The server lives only as long as this call. The first failure ends every episode. */
  async #playAll(
    assignments: readonly Assignment[],
    generator: TokenGenerator,
    sampling: Sampling,
    outer: AbortSignal,
    timer?: PhaseTimer,
  ): Promise<(Sample | undefined)[]> {
    const [{ serveOpenAi }, { runEpisode }] = await Promise.all([
      import("../../../llm/openai/server.js"),
      import("./run.js"),
    ]);
    const batcher = new Batcher(generator, { longest: await this.#longestSequence(outer) });
    const episodes = new Map<string, Episode>();
    const server = await serveOpenAi({ responderFor: (key) => episodes.get(key), maxRequests: 2 ** 16 });
    const controller = new AbortController();
    const { signal } = controller;
    setMaxListeners(0, signal);
    let waiting = 0;
    const lastCalls: Promise<void>[] = [];
    const setUp: RunSetUp = {
      ...this.#agent,
      facts: this.#engine.facts,
      batcher,
      sampling,
      signal,
      onWaiting(waits) {
        waiting += waits ? 1 : -1;
        timer?.enter(waiting > 0 ? "generation" : "environment");
      },
      open(episode) {
        const apiKey = `sk-${randomBytes(24).toString("hex")}`;
        episodes.set(apiKey, episode);
        return {
          endpoint: { baseURL: server.url, apiKey, model: episode.model },
          close() {
            episodes.delete(apiKey);
            lastCalls.push(episode.settled());
          },
        };
      },
    };

    const samples: (Sample | undefined)[] = [];
    let next = 0;
    const work = async () => {
      for (let index = next++; index < assignments.length; index = next++) {
        throwIfAborted(signal);
        samples[index] = await runEpisode(at(assignments, index), setUp);
      }
    };
    const stopListening = whenAborted(outer, () => controller.abort(outer.reason));
    const workers = Array.from({ length: Math.min(this.#concurrency, assignments.length) }, work);
    try {
      await Promise.all(workers);
    } finally {
      stopListening();
      controller.abort();
      await Promise.allSettled(workers);
      await Promise.all([server.close(), ...lastCalls]);
    }
    this.#warnOf(samples);
    return samples;
  }

  #warnOf(samples: readonly (Sample | undefined)[]): void {
    const unfinished = samples.find((sample) => sample?.rollout?.unfinished)?.rollout?.unfinished;
    if (unfinished && this.#agent.settings.unfinishedReward === null)
      this.#warnOnce(
        "unfinished",
        `${unfinished}\nSuch episodes get the lowest reward so far, and at most 0. To choose another, set unfinishedReward`,
      );
    if (samples.some((sample) => sample?.rollout?.abandoned))
      this.#warnOnce(
        "abandoned",
        "A rollout stopped waiting for a reply, so its reward may depend on the machine's speed. Replies are slow in training: raise the agent's time-outs, or lower rolloutConcurrency",
      );
    if (samples.includes(undefined)) this.#warnOnce("skipped", "Rows whose first prompts are too long are skipped");
    if (samples.every((sample) => sample?.rollout?.turns === 0))
      this.#warnOnce(
        "silent",
        `No rollout called the model. Give the agent's client endpoint.baseURL and endpoint.apiKey${proxyAdvice()}`,
      );
  }

  /** What the memory budget can generate and train on. */
  async #longestSequence(signal: AbortSignal): Promise<number> {
    const engine = this.#engine;
    const { cached, layerInputs } = await engine.exclusive(signal, () => engine.native.bytesPerToken());
    const fitting = Math.floor(engine.facts.budget.mostBytes / Math.max(cached, layerInputs));
    return Math.min(fitting, engine.facts.architecture.positions);
  }
}
