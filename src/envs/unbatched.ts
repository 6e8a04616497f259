import { flag, flatArray, observationAt } from "./codec.js";
import { dimensionsOf, type Observation, type Space } from "./spaces.js";
import type { BatchedEnv, Env } from "./types.js";

/** A batch of one as an ordinary environment, whose caller resets it. */
export function unbatched(batch: BatchedEnv): Env {
  const { observationSpace, actionSpace } = batch;
  let latest: Observation<Space> = [];
  const observe = (values: unknown, name: string) => {
    latest = observationAt(observationSpace, flatArray(values, dimensionsOf(observationSpace), name), 0);
    return latest;
  };
  return {
    observationSpace,
    actionSpace,
    async reset({ seed }) {
      const { observations, actionMasks, info } = await batch.reset({ seed });
      return { observation: observe(observations, "observations"), actionMask: actionMasks, info };
    },
    async step(action) {
      const result = await batch.step(typeof action === "number" ? Int32Array.of(action) : action);
      const only = (name: "rewards" | "terminated" | "truncated") => flatArray(result[name], 1, name)[0];
      const terminated = flag(only("terminated"), "terminated") === 1;
      const truncated = !terminated && result.truncated !== undefined && flag(only("truncated"), "truncated") === 1;
      const resetItself = (terminated || truncated) && batch.autoreset !== "next-step";
      const name = resetItself ? "finalObservations" : "observations";
      // After a true ending the last observation need not be given, and the one before it stands in.
      const observation = resetItself && terminated && !result[name] ? latest : observe(result[name], name);
      const { actionMasks: actionMask, info } = result;
      return { observation, reward: only("rewards") as number, terminated, truncated, actionMask, info };
    },
    close: () => batch.close?.(),
  };
}
