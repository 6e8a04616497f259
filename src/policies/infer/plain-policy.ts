// A policy whose arithmetic is plain JavaScript.
import { sum } from "../../core/statistics.js";
import { choicesOf, widthOf } from "../../envs/spaces.js";
import { ActionScaling } from "../action-scaling.js";
import { type Layer, mlpSpec, stateSize } from "../model-spec.js";
import { policyMethods } from "../policy-methods.js";
import type { PolicyMethods } from "../policy-types.js";
import type { Contents } from "./file.js";
import { readSpace, scalerOf } from "./inputs.js";
import { networkBuilder, requireEqual } from "./layers.js";

const normal = () => Math.sqrt(-2 * Math.log(1 - Math.random())) * Math.cos(2 * Math.PI * Math.random());

/** The best of some logits with this added to each is a draw from their softmax. */
const gumbel = () => -Math.log(-Math.log(Math.random()));

const stateless = new Float32Array();

export function plainPolicy({ observationSpace, actionSpace, settings, model, tensor }: Contents): PolicyMethods {
  const [observed, acted] = [readSpace(observationSpace), readSpace(actionSpace)];
  const [inputs, outputs, choices] = [widthOf(observed), widthOf(acted), choicesOf(acted)];
  const spec = model ?? mlpSpec(inputs, outputs, choices, settings);
  const { head } = spec;
  const numbers = outputs - sum(choices);
  const kind = numbers === 0 ? "categorical" : numbers === outputs ? "gaussian" : "mixed";
  if (head.kind !== kind || ("choices" in head && `${head.choices}` !== `${choices}`))
    throw Error("its action head does not fit its action space");
  const [logStd, scaling] =
    head.kind === "categorical" ? [stateless] : [tensor(head.logStd, numbers), ActionScaling.of(acted, head)];

  requireEqual("The model's inputs", spec.inputs, inputs);
  const scale = scalerOf(spec, tensor);
  const build = networkBuilder(spec.grids ?? [], tensor);
  const [shared, width] = build(spec.shared ?? [], inputs);
  const network = (layers: Layer[], size: number) => {
    const [forward, found] = build(layers, width);
    requireEqual("A network's outputs", found, size);
    return forward;
  };
  const [actor, critic] = [network(spec.actor, outputs), network(spec.critic, 1)];
  const criticRemembers = stateSize({ ...spec, critic: [] }) < stateSize(spec);

  return policyMethods({ observationSpace: observed, actionSpace: acted }, spec, scaling, {
    act(observations, masks, deterministic, actions, states = stateless) {
      const rows = observations.length / inputs;
      for (let row = 0, action = 0, flag = 0; row < rows; row++) {
        const state = states.subarray((row * states.length) / rows);
        const encoded = shared(scale(observations.subarray(row * inputs)), state);
        const results = actor(encoded, state);
        if (criticRemembers) critic(encoded, state);
        let next = 0;
        for (const count of choices) {
          let best: number | undefined;
          for (let choice = 0; choice < count; choice++) {
            const score = (results[next++] as number) + (deterministic ? 0 : gumbel());
            if (masks?.[flag++] === 0 || (best !== undefined && score <= best)) continue;
            best = score;
            actions[action] = choice;
          }
          action++;
        }
        for (const log of logStd)
          actions[action++] = (results[next++] as number) + (deterministic ? 0 : Math.exp(log) * normal());
      }
    },
    forward(row, results, value, state = stateless) {
      const encoded = shared(scale(row), state);
      results?.set(actor(encoded, state));
      value?.set(critic(encoded, state));
    },
    logStd: () => logStd,
  });
}
