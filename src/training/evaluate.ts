// Plays whole episodes with a copy of the policy, on environments of their own.
import { Pacer, throwIfAborted, unlessAborted } from "../core/abort.js";
import { awaitTask } from "../core/addon/background.js";
import { limits } from "../core/addon/limits.js";
import type { Episodes } from "../core/addon/types.js";
import { abortSignal, boolean, checkOptions, integer, withDefault } from "../core/checks.js";
import { deriveSeed, Stream } from "../core/seeds.js";
import type { BuiltinId } from "../envs/builtin.js";
import { requireSameSpaces } from "../envs/spaces.js";
import { type Actor, thenClose, type VectorEnv } from "../envs/vector/vector-env.js";
import { actingWith } from "../policies/policy.js";
import type { Agent, Collector } from "./collector.js";
import type { EvaluateOptions, Evaluation } from "./events.js";

type Plan = Required<EvaluateOptions>;

/** An algorithm's `evaluate`, for any that trains a policy on an environment. */
export async function evaluatePolicy(
  agent: Agent & { readonly steps: number; readonly settings: { seed: number } },
  env: BuiltinId | Collector,
  options: object,
): Promise<Evaluation> {
  const plan = checkOptions<Plan>(options, {
    episodes: withDefault(100, integer(1, limits.evaluationEpisodes)),
    seed: withDefault(agent.settings.seed, integer(0)),
    deterministic: withDefault(true, boolean),
    maxEpisodeSteps: withDefault(100_000, integer(1, 2 ** 31 - 1)),
    signal: abortSignal,
  });
  const { episodes, seed, deterministic, maxEpisodeSteps, signal } = plan;
  const [{ steps }, model] = [agent, agent.copyModel()];
  try {
    if (typeof env !== "string" && !env.vectorization) await env.chooseVectorization(agent, signal);
    throwIfAborted(signal);
    if (typeof env === "string")
      return summarize(
        await awaitTask(model.evaluate(env, episodes, maxEpisodeSteps, seed, deterministic), signal),
        steps,
      );
    const stream = deriveSeed(seed, Stream.evaluation);
    const envs = env.makeEvaluationEnvs(episodes, stream);
    return await thenClose(envs, async () => {
      requireSameSpaces(envs.codec, env.codec, "the evaluation environment", "training");
      return summarize(await playAll(actingWith(model, agent, stream, deterministic), envs, plan), steps);
    });
  } finally {
    model.dispose();
  }
}

// Copy i plays episodes i, i + size, and so on. Taking whichever end first would favour short ones.
async function playAll(act: Actor, envs: VectorEnv, plan: Plan): Promise<Episodes> {
  const returns = new Float64Array(plan.episodes);
  const lengths = new Float64Array(plan.episodes);
  const playing = Array.from({ length: envs.size }, (_, env) => env);
  const cutOff = new Uint8Array(envs.size);
  const actions = new Float32Array(envs.size * envs.codec.actionDimensions);
  const pacer = new Pacer(plan.signal);

  for (let remaining = plan.episodes; remaining > 0; ) {
    // An episode that was cut off never resets by itself: its copy waits until the others are done.
    await unlessAborted(Promise.resolve(envs.reset()), plan.signal);
    cutOff.fill(0);
    const counts = (env: number) => (playing[env] as number) < plan.episodes && !cutOff[env];
    while (playing.some((_, env) => counts(env))) {
      if (pacer.due) await pacer.pause();
      act(envs, actions);
      const skipped = envs.resetting?.slice();
      const pending = envs.step(actions);
      if (pending) await unlessAborted(pending, plan.signal);
      for (const [env, episode] of playing.entries()) {
        if (!counts(env) || skipped?.[env]) continue;
        const length = (lengths[episode] as number) + 1;
        lengths[episode] = length;
        returns[episode] = (returns[episode] as number) + (envs.rewards[env] as number);
        const ended = envs.terminated[env] || envs.truncated[env];
        if (!ended && length < plan.maxEpisodeSteps) continue;
        cutOff[env] = ended ? 0 : 1;
        playing[env] = episode + envs.size;
        remaining--;
      }
    }
  }
  return { returns, lengths };
}

export function summarize({ returns, lengths }: Episodes, steps: number): Evaluation {
  const mean = (values: Float64Array) => values.reduce((sum, value) => sum + value, 0) / values.length;
  const meanReturn = mean(returns);
  return {
    steps,
    episodes: returns.length,
    meanReturn,
    stdReturn: Math.sqrt(mean(returns.map((value) => (value - meanReturn) ** 2))),
    minReturn: returns.reduce((least, value) => Math.min(least, value)),
    maxReturn: returns.reduce((most, value) => Math.max(most, value)),
    meanLength: mean(lengths),
  };
}
