import { type Check, isObject, oneOf } from "../../core/checks.js";
import { refuse } from "../../core/errors.js";
import { builtinEnv, builtinIds } from "../../envs/builtin.js";
import { Codec, flag, flatArray, flatRow, observationAt } from "../../envs/codec.js";
import type { BatchedEnv, Env, EnvContext } from "../../envs/env.js";
import type { OpenEnvFace } from "../../envs/openenv/protocol.js";
import { checkEnvSource, type EnvSource } from "../../envs/source.js";
import { dimensionsOf, type Observation, type Space } from "../../envs/spaces.js";
import type { TextEnv, TextEnvFactory } from "../../envs/text.js";
import { inspectEnv, makeDistinct } from "../../envs/validation.js";
import {
  type EnvAdapter,
  NumericAdapter,
  numericSchemas,
  ownAdapter,
  ownSchemas,
  type Schemas,
  textAdapter,
  textSchemas,
} from "./adapters.js";

/** Whatever `serveEnv` takes. */
export type Servable = EnvSource | TextEnvFactory | "calibration";

export const checkServable: Check<Servable> = (value, name) =>
  typeof value === "string" ? oneOf([...builtinIds, "calibration"])(value, name) : checkEnvSource(value, name);

type Member = (Env | BatchedEnv | TextEnv) & { openEnv?: OpenEnvFace; listTasks?(): readonly object[] };

export interface Instance {
  adapter: EnvAdapter;
  schemas: Schemas;
  close(): unknown;
}

/** An environment as the server sees it, whatever its kind. */
export interface ServedEnv {
  metadata: OpenEnvFace["metadata"];
  schemas: Schemas;
  tasks: readonly object[] | undefined;
  /** `plain` passes over the environment's own `openEnv`, for whorl's client. */
  make(context: EnvContext, plain: boolean): Instance;
}

async function factoryOf(source: Servable): Promise<(context: EnvContext) => Member> {
  if (source === "calibration") {
    const { CalibrationEnv } = await import("../../tasks/calibration/env.js");
    return ({ evaluation }) => new CalibrationEnv({ split: evaluation ? "heldOut" : "training" });
  }
  if (typeof source === "string") return () => builtinEnv(source);
  return typeof source === "function" ? source : ({ evaluation }) => source.batched({ numEnvs: 1, evaluation });
}

/** Only a numeric environment has spaces. */
function kindOf(member: Member, batched: boolean) {
  if (isObject(member) && !batched && !("observationSpace" in member || "actionSpace" in member)) {
    if (typeof member.reset !== "function" || typeof member.step !== "function")
      throw refuse("What env returns", "an environment, ready at once, with reset and step", member, "INVALID_ENV");
    return {
      description: "A text environment",
      schemas: textSchemas,
      wrap: (env: Member) => textAdapter(env as TextEnv),
    };
  }
  const codec = new Codec(inspectEnv(member, "the environment"));
  return {
    description: "A numeric environment",
    schemas: numericSchemas(codec),
    wrap: (env: Member) => new NumericAdapter(batched ? unbatched(env as BatchedEnv, codec) : (env as Env), codec),
  };
}

/** Makes one instance to learn what the environment is, and closes it. */
export async function prepare(source: Servable, name: string | undefined): Promise<ServedEnv> {
  const factory = await factoryOf(source);
  const made = new WeakSet<object>();
  const create = (context: EnvContext) => makeDistinct(() => factory(context), made);
  const sample = create({ index: 0, evaluation: false });
  try {
    const kind = kindOf(sample, typeof source === "object");
    const own = sample.openEnv;
    const schemas = own ? ownSchemas(own) : kind.schemas;
    const metadata = own?.metadata ?? {
      name: typeof source === "string" ? source : "env",
      description: kind.description,
    };
    return {
      metadata: { ...metadata, name: name ?? metadata.name },
      schemas,
      tasks: own?.listTasks?.() ?? sample.listTasks?.(),
      make(context, plain) {
        const member = create(context);
        const close = () => member.close?.();
        if (member.openEnv && !plain) return { adapter: ownAdapter(member.openEnv), schemas, close };
        return { adapter: kind.wrap(member), schemas: kind.schemas, close };
      },
    };
  } finally {
    await sample?.close?.();
  }
}

/** A batch of one as an ordinary environment, whose caller resets it. */
function unbatched(batch: BatchedEnv, codec: Codec): Env {
  const { observationSpace, actionSpace } = codec;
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
      const actions = codec.newActions(1);
      actions.set(flatRow(actionSpace, action));
      const result = await batch.step(actions);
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
