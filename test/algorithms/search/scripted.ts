// Generators that follow a script, with a tokenizer in which id 1000 + n is " n".
import { setImmediate } from "node:timers/promises";
import { growChecks, valueChecks } from "../../../src/algorithms/search/options.js";
import { checkOptions } from "../../../src/core/checks.js";
import { deriveSeed } from "../../../src/core/seeds.js";
import { registerGenerator } from "../../../src/llm/generator.js";

export const growSettings = (options = {}) => checkOptions(options, growChecks);
export const valueSettings = (options = {}) => checkOptions(options, valueChecks);

export function scriptedFacts({ words = {}, positions = 100_000 } = {}) {
  const encode = (text) => Int32Array.from(text, (character) => character.charCodeAt(0));
  return {
    architecture: { vocab: 2000, positions },
    stopTokenIds: [0],
    tokenizer: {
      hasChatTemplate: false,
      specialId: () => undefined,
      hasText: () => true,
      addedToken: () => undefined,
      encode,
      encodeChat: (messages) => encode(messages.map(({ role, content }) => `<${role}>${content}`).join("")),
      decode: (ids) => Array.from(ids, (id) => words[id] ?? (id >= 1000 ? ` ${id - 1000}` : "x")).join(""),
    },
  };
}

/** Up to 12 tokens that the prompt and the seed decide. */
export function babble({ prompt, seed, maxTokens }) {
  const draw = (...path) => deriveSeed(seed, prompt.length, prompt.at(-1), ...path) / 2 ** 32;
  const wanted = 1 + Math.floor(12 * draw());
  const places = [...Array(Math.min(wanted, maxTokens)).keys()];
  return {
    tokens: places.map((place) => 1000 + Math.floor(10 * draw(place, 0))),
    logprobs: places.map((place) => -4 * draw(place, 1)),
    entropies: places.map((place) => 4 * draw(place, 2)),
    finish: wanted > maxTokens ? "length" : "stop",
  };
}

export const asGenerated = ({ tokens, logprobs, entropies, finish = "stop" }) => ({
  tokenIds: Int32Array.from(tokens),
  logprobs: Float32Array.from(logprobs),
  entropies: entropies ? Float32Array.from(entropies) : null,
  finishReason: finish,
});

/** As if four tokens were possible, and equally likely. */
function firstOther({ excluded }, generated) {
  const token = [1000, 1001, 1002, 1003].find((id) => !excluded.includes(id));
  return { ...generated, tokenIds: Int32Array.of(token ?? 0), remaining: 1 - excluded.length / 4 };
}

/** What `treeSearch` takes as its generator. It records what it was asked. */
export function scripted(script = babble, { entropies = true, ...facts } = {}) {
  const generator = {
    info: { kind: entropies ? "native" : "vllm", model: "script", logprobs: "afterTemperature", entropies },
    facts: scriptedFacts(facts),
    requests: [],
    plans: [],
    busy: 0,
    async generating(plan, work) {
      generator.plans.push(plan);
      generator.busy++;
      try {
        return await work(async (request) => {
          generator.requests.push(request);
          await setImmediate();
          const generated = asGenerated(await script(request));
          if (request.excluded) return firstOther(request, generated);
          return entropies ? generated : { ...generated, entropies: null };
        });
      } finally {
        generator.busy--;
      }
    },
  };
  registerGenerator(generator, generator);
  return generator;
}

export const endsEven = ({ completionIds }) => completionIds.at(-1) % 2 === 0;

export const untimed = ({ timings, ...result }) => result;
