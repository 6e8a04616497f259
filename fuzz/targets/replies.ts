// What a model writes, as the rewards and the calibration environment read it. No reply may be an error.
import assert from "node:assert/strict";
import { matchesJson } from "../../src/llm/rewards/json/matches-json.js";
import { CalibrationEnv, exactMatch, hasTags, multipleChoice, numericAnswer, rewardLibrary } from "../../src/llm.js";
import { mutateJson, parsed } from "../mutations/json.js";
import { mutateText } from "../mutations/text.js";
import { jsonBytes, sample } from "../sample.js";

const mutate = mutateText([
  ...["<think>", "</think>", "<answer>", "</answer>", "<confidence>", "</confidence>", "####", "answer is ", "not "],
  ...["\\boxed{", "\\frac{", "\\text{", "\\sqrt", "^", "e999", ",000", " or ", "**", "(A) ", "B. ", "very sure", "1 "],
  ...[" million", " m^2", "!", "=", "<", "\\pm", "\\{", "\\cup", "^9^9", "i", "\\overline{3}", '"answer": ', "Check: "],
]);

/** It counts as accepted if it earns something, which shows that the answer was still found. */
function replySample(name: string, valid: string, score: (completion: string) => number, low = 0, high = 1) {
  return sample(name, valid, mutate, (input) => {
    let earned: number;
    try {
      earned = score(input.toString());
    } catch (error) {
      assert.fail(`A reply made ${name} throw ${error}`);
    }
    assert(earned >= low && earned <= high, `${name} gave ${earned}`);
    return earned > 0;
  });
}

function graded(name: string, reward: (input: { completion: string; row: object }) => number, answer: string) {
  const replies = [`<think>Is it 3, or (C)?</think>\nSo **the answer is** ${answer}.`, `\\boxed{${answer}}`];
  return replies.map((valid) => replySample(name, valid, (completion) => reward({ completion, row: { answer } })));
}

function quizzed(answer: string, grading: "text" | "math" | "python", question = "What is it?") {
  return (["brier", "weighted"] as const).map((reward) => {
    const quiz = new CalibrationEnv({ questions: [{ question, answer, grading }], split: "all", reward });
    const valid = `<think>Hm.</think><confidence>${reward === "brier" ? "85%" : "fairly sure"}</confidence>\n<answer>${answer}</answer>`;
    const score = (reply: string) => {
      quiz.reset();
      const { reward: earned, info } = quiz.step(reply);
      assert(info.confidence >= 0 && info.confidence <= 1, `The confidence is ${info.confidence}`);
      return earned;
    };
    return replySample(`${reward} on ${grading}`, valid, score, -0.4 - 0.8);
  });
}

const terms = ["heat flow", "entropy"];
const prose = `<think>Why?</think>${"Entropy rises, because the heat flow is one way; for example, ice melts. ".repeat(3)}`;
const surface = [
  rewardLibrary.formatExact(),
  rewardLibrary.formatApprox(),
  rewardLibrary.terminology({ terms }),
  rewardLibrary.interconnectionDepth({ terms, evidence: ["for example"] }),
  rewardLibrary.completeness(),
];
const scoreProse = (completion: string) =>
  surface.reduce((sum, reward) => sum + reward({ completion, row: { answer: prose, reference: prose } }), 0);
const tags = hasTags(["think", "answer"]);

const person = { name: "Ada", born: 1815, tags: ["maths", { site: "https://example.com" }] };
const personSchema = {
  type: "object",
  properties: { name: { type: "string", pattern: "^\\w" }, tags: { items: { $ref: "#/$defs/tag" } } },
  additionalProperties: { type: "integer", multipleOf: 5 },
  $defs: { tag: { anyOf: [{ type: "string" }, { properties: { site: { format: "url" } } }] } },
};
const fitsPerson = matchesJson({ schema: personSchema, ignoreOrder: true });
const scoreJson = (completion: string) => fitsPerson({ completion, row: { answer: person } });

const played = new CalibrationEnv();
played.reset();
played.step("<confidence>70</confidence><answer>4</answer>");

export const samples = [
  ...graded("exactMatch", exactMatch({ strict: false, ignoreCase: true }), "Paris"),
  ...graded("numericAnswer", numericAnswer({ tolerance: 0.01 }), "-1,234.5"),
  ...graded("numericAnswer", numericAnswer(), "\\frac{\\sqrt{3}}{2}"),
  ...graded("numericAnswer", numericAnswer(), "\\{(x+1)^2, [1, \\infty), 2 - 3i\\}"),
  ...graded("multipleChoice", multipleChoice(), "(B)"),
  replySample("hasTags", "<think>a</think><answer>b</answer>", (completion) => tags({ completion })),
  replySample("matchesJson", `See [1]:\n\`\`\`json\n${JSON.stringify(person)}\n\`\`\``, scoreJson),
  sample("a reply of JSON", jsonBytes(person), mutateJson(), (input) => scoreJson(input.toString()) > 0),
  sample("a row's JSON Schema", jsonBytes(personSchema), mutateJson(), (input) => {
    const row = { schema: input.toString() };
    return matchesJson({ schemaColumn: "schema", column: null })({ completion: JSON.stringify(person), row }) > 0;
  }),
  replySample("the reward library", prose, scoreProse, -7, 11),
  ...quizzed("The Eiffel Tower", "text"),
  ...quizzed("B", "text", "Which?\n(A) one\n(B) two"),
  ...quizzed("1 3/4", "math"),
  ...quizzed("{'a': [1, (2.5, None)]}", "python"),
  sample("a calibration environment's state", jsonBytes(played.saveState()), mutateJson(), (input) => {
    const quiz = new CalibrationEnv();
    quiz.loadState(parsed(input));
    quiz.reset();
    assert(Number.isFinite(quiz.step("4").observation.runningEce), "The calibration error is not finite");
  }),
];
